"""Writing a memory to a file: JSON Lines, which lose nothing, or CSV, for reading in a spreadsheet."""

import base64
import csv
import json
import mimetypes
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from rft.core.disk.files import drafted, inert
from rft.core.disk.images import ImageError
from rft.core.errors import InputError
from rft.core.types import Lesson
from rft.memory.records import Entry

# JSON allows these raw, but some readers split lines at them and terminals act on them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def entry_json(entry: Entry) -> dict[str, Any]:
    history = [{k: v for k, v in vars(event).items() if k != "lesson_id"} for event in entry.history]
    return vars(entry.lesson) | {"history": history}


def _with_images(entry: Entry) -> dict[str, Any]:
    """The images go into the file, so that it is all that must be sent; last, to keep the text readable."""
    row = entry_json(entry)
    images = row.pop("images")
    return row | {"images": [_inline(Path(path)) for path in images]}


def _inline(image: Path) -> str:
    """The file's own bytes: as a PNG, a photograph would be several times larger."""
    try:
        content = base64.b64encode(image.read_bytes()).decode()
    except OSError as error:
        cure = "Restore it from a copy, or purge its lesson."
        raise ImageError(f"The image {image} cannot be read: {error.strerror}. {cure}") from error
    return f"data:{mimetypes.guess_type(image.name)[0] or 'application/octet-stream'};base64,{content}"


def _json_line(value: object) -> str:
    """Not ASCII, so that lessons in any script can be read and edited in the file."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match.group()):04x}", json.dumps(value, ensure_ascii=False))


def write_entries(entries: Sequence[Entry], path: Path) -> None:
    """The file appears whole or not at all. It is CSV if its name says so."""
    as_csv = path.suffix.lower() == ".csv"
    # A pipe, such as /dev/stdout, must be written to and not replaced.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    try:
        with (
            nullcontext(path) if in_place else drafted(path, str(os.getpid())) as target,
            # Without the byte-order mark, Excel misreads UTF-8.
            target.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as file,
        ):
            if as_csv:
                _write_csv(entries, file)
            else:
                file.writelines(_json_line(_with_images(entry)) + "\n" for entry in entries)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Give another file name.") from error


def _write_csv(entries: Sequence[Entry], file: TextIO) -> None:
    writer = csv.DictWriter(file, [field.name for field in fields(Lesson)], quoting=csv.QUOTE_ALL)
    writer.writeheader()
    for entry in entries:
        lesson = entry.lesson
        cells = vars(lesson) | {"sources": " ".join(lesson.sources), "images": "\n".join(lesson.images)}
        writer.writerow({name: inert(str(cell)) for name, cell in cells.items()})
