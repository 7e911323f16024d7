"""The bounds that a host can run into. Each is refused with `limit_exceeded`."""

KIB = 1024
MIB = 1024 * KIB
# The most characters or bytes that one call into C should get, as it holds up all other threads.
STRETCH = 128 * KIB

MAX_LINE_BYTES = 64 * MIB
MAX_NESTING = 200
# The JSON values in one line or body. A value of three bytes can take a hundred in memory.
MAX_VALUES = 500_000
MAX_MESSAGE_BYTES = 32 * MIB
MAX_OPEN_RUNS = 256
MAX_OPEN_QUERIES = 1024
MAX_PENDING_STEERS = 64
# For all the image and PDF files of one request or tool result: what a line could have held.
MAX_IMAGE_FILE_BYTES = 48 * MIB
# For a PDF that is sent as its text: the characters, and the CPU time to read them.
MAX_DOCUMENT_TEXT = 16 * MIB
MAX_DOCUMENT_SECONDS = 60
# The characters of a final text that is held back to be read as JSON.
MAX_ANSWER_TEXT = 4 * MIB
# How often the same call may be refused, with no call carried out in between.
MAX_SAME_REFUSALS = 12
# The text and images of a history that is sent whole. Past it, a run is a `context_overflow`.
MAX_HISTORY_BYTES = 64 * MIB
