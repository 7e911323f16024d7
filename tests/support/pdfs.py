"""Small, real PDFs."""

import base64
import io

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def _named(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf(*pages, password=None):
    """A PDF with one line of text on each page. An empty text gives a blank page."""
    writer, file = PdfWriter(), io.BytesIO()
    font = _named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(200, 200), DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = _named(Font=_named(F1=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


def document(data, name="report.pdf"):
    encoded = base64.b64encode(data).decode()
    return {"type": "document", "mime_type": "application/pdf", "data": encoded, "name": name}
