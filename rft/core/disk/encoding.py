"""Bytes to text, for files as editors and spreadsheets save them."""

import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from rft.core.errors import InputError, explained
from rft.core.terminal import remark

_USUAL = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CURE = "save it as UTF-8. A run's data can also name its own: data.encoding=cp1251, utf-16-le or the like."


def decode(data: bytes, name: str, encoding: str | None = None) -> tuple[str, list[str]]:
    """The text of file `name` with plain line ends, and a note unless it is UTF-8."""
    if encoding is None:
        # Validity decides, and not looks, by which short or formula-laden UTF-8 can pass for something else.
        found = from_bytes(
            data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_USUAL, preemptive_behaviour=False
        ).best()
        encoding = found.encoding.replace("_", "-") if found else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line} cannot be read as {encoding}; {_CURE}") from None
    # Joined files carry a byte-order mark at each joint, and DOS tools an end-of-file mark.
    text = re.sub("(?m)^\ufeff+", "", re.sub("\r\r?\n|\r", "\n", text)).rstrip("\x1a\0")
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{name} is not text, or is UTF-16 without a byte-order mark; {_CURE}")
    if re.match("(?i)utf.?8", encoding):
        return text, []
    sample = re.search(r".{0,20}[^\x00-\x7f].{0,20}", text)
    doubt = f" If {sample[0]!r} looks wrong, {_CURE}" if sample else ""
    return text, [f"{name} is read as {encoding}.{doubt}"]


def read_text(path: Path) -> str:
    """A file other than data, such as a prompt."""
    with explained(f"Cannot read {path}", "Check the path."):
        text, notes = decode(path.read_bytes(), str(path))
    for note in notes:
        remark(note)
    return text
