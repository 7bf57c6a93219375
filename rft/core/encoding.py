"""Bytes to text, for files as editors and spreadsheets save them."""

import codecs
import re

from rft.core.errors import InputError

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Western text has an accent here and there; a run of high bytes is another script's encoding.
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff][\x80-\xff]{3}|(?:[\x81-\x9f][\x80-\xff]){3}")


def decode(data: bytes, name: str) -> tuple[str, list[str]]:
    """The text of file `name` with plain line ends, and a note if its encoding had to be guessed."""
    notes: list[str] = []
    encoding = _wide_encoding(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{name} is damaged {encoding.upper()} text. Save it again as UTF-8.") from error
        text = _decode_by_line(data, name, notes)
    # Joined files carry a byte-order mark at each joint, and DOS tools an end-of-file mark.
    text = re.sub("(?m)^\ufeff+", "", re.sub("\r\r?\n|\r", "\n", text)).rstrip("\x1a\0")
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{name} is not a text file, a workbook or Parquet. Save it as CSV in UTF-8.")
    # A table copied from a chat comes in a code fence. The lines stay, so that their numbers hold.
    if opening := re.match(r"(\s*)```\w*\n", text):
        text = opening[1] + "\n" + text[opening.end() :].rstrip().removesuffix("```")
    return text, notes


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each Latin letter.
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if abs(even - odd) > min(len(data), 400) // 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_by_line(data: bytes, name: str, notes: list[str]) -> str:
    """One line pasted in from Windows must not garble the accents of all the others."""
    lines = []
    for number, raw in enumerate(data.splitlines(), 1):
        try:
            lines.append(raw.decode("utf-8"))
            continue
        except UnicodeDecodeError as error:
            start = error.start
        line = raw.decode("cp1252", errors="replace")
        if "\ufffd" in line or _OTHER_SCRIPT.search(raw):
            raise InputError(f"{name}:{number} is not UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.")
        if not notes:
            notes.append(
                f"{name} is not UTF-8 and is read as Windows-1252. If "
                f"{line[max(0, start - 20) : start + 20]!r} on line {number} looks wrong, save it as UTF-8."
            )
        lines.append(line)
    return "\n".join(lines)
