"""Files as editors and spreadsheets save them."""

import codecs
import re

from raild.model.errors import FormatError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise FormatError("this is not a text file; save it as UTF-8 text")
    return re.sub(r"\r+\n?" if "\r\r\n" in text else r"\r\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def whole_number(text: str | None) -> int | None:
    """A counter's value; None for anything else, such as 'N/A (no PMA)'."""
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else None
