"""Our HPACK literals, as a real HTTP/2 server reads them."""

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from h2.settings import SettingCodes
from hypothesis import example, given
from hypothesis import strategies as st

from bridge.net.http2.session import Http2Session

HEAD = [(":method", "POST"), (":scheme", "https"), (":authority", "host"), (":path", "/run")]
# A length takes a second byte from 127, and a block takes a second frame after 16 KiB.
LENGTHS = st.sampled_from([0, 1, 126, 127, 128, 254, 255, 256, 16_400])


@given(st.lists(st.tuples(LENGTHS, LENGTHS), max_size=2), st.sampled_from([0, 100, 4096, 65536]))
@example([(127, 127)], 0)
def test_a_server_reads_each_header_as_it_was_given(lengths, table_size):
    headers = HEAD + [("n" * (name or 1), "v" * value) for name, value in lengths]
    session = Http2Session()
    server = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
    server.decoder.max_header_list_size = 2**20
    server.initiate_connection()
    server.update_settings({SettingCodes.HEADER_TABLE_SIZE: table_size})
    session.receive(server.data_to_send())
    for _ in range(2):
        stream = session.open_stream(headers)
        events = server.receive_data(session.take_output())
        assert [it.headers for it in events if isinstance(it, RequestReceived)] == [headers]
        session.close_stream(stream)
    assert not server.decoder.header_table.dynamic_entries
