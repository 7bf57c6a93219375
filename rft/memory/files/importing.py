"""Reading a file of lessons. The whole file is checked before anything is stored."""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from rft.core.disk.encoding import read_text
from rft.core.disk.images import ImageError, open_image, stage_image
from rft.core.disk.lenient_json import JsonError, tidied, top_values
from rft.core.errors import InputError
from rft.core.types import Lesson, LessonStatus
from rft.memory.files.edits import take_edits
from rft.memory.memory import Memory
from rft.memory.practice import is_practice
from rft.memory.records import Entry, Event, EventKind, encodable

_EXPECTED = 'Each line must be a JSON object such as {"lesson": "...", "question": "..."}.'
_LESSON_KEYS = {field.name for field in fields(Lesson)}
_TEXT_KEYS = _LESSON_KEYS - {"images"}
_EVENT_KEYS = {field.name for field in fields(Event)} - {"lesson_id"}
_COUNTS = {"round", "uses", "helpful", "harmful"}
_CHOICES = {
    "status": get_args(LessonStatus),
    "kind": tuple(kind for kind in get_args(EventKind) if kind != "purged"),
    "effect": ("-1", "0", "1"),
    "pinned": ("true", "false"),
}


@dataclass(frozen=True)
class LessonFile:
    """The lessons of a file, and the keys in it that lessons do not have."""

    entries: list[Entry]
    ignored_keys: list[str]
    given_keys: list[set[str]]
    """Of each entry. A key that is left out says nothing of a lesson that the store has."""


@dataclass(frozen=True)
class Import:
    imported: int
    edited: int
    skipped: int
    practice: int = 0
    """Among the imported."""


def import_lessons(memory: Memory, file: LessonFile) -> Import:
    """Add the lessons that are new, and take the file's edits of the others."""
    stored = {entry.lesson.id: entry for entry in memory.entries()}
    copies = zip(file.entries, file.given_keys, strict=True)
    edited = sum(take_edits(memory, stored, entry, keys) for entry, keys in copies)
    imported = memory.adopt(file.entries)
    with memory.indexed() as index:
        practice = sum(is_practice(one) for one in index.lessons if one.id not in stored)
    return Import(imported, edited, len(file.entries) - imported - edited, practice)


def read_lessons(path: Path) -> LessonFile:
    """Read JSON Lines, or the JSON array that `rft memory list --json` prints."""
    entries, given = [], []
    first_with_id: dict[str, tuple[int, Entry]] = {}
    for line, row in _objects(path):
        try:
            entry = _entry(row, path.parent)
            first_line, first = first_with_id.setdefault(entry.lesson.id, (line, entry))
            if entry.lesson.id and first != entry:
                raise ValueError(f"line {first_line} has the same id. Change or remove one of the two ids.")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error} Nothing was imported.") from error
        entries.append(entry)
        given.append(set(row))
    return LessonFile(entries, sorted(set().union(*given) - _LESSON_KEYS - {"history"}), given)


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with the line that it starts on. Numbers stay as typed, so an answer of 1.50 is not 1.5."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} is a spreadsheet, and an import reads JSON Lines. {_EXPECTED}")
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_keyed)
    try:
        for line, row in top_values(tidied(read_text(path)), decoder):
            if not isinstance(row, dict):
                raise JsonError(line, ValueError("not an object"))
            yield line, row
    except JsonError as error:
        cause = getattr(error.fault, "msg", str(error.fault)).removesuffix(" at")
        raise InputError(f"{path}, line {error.line}: {cause}. {_EXPECTED} Nothing was imported.") from None


def _keyed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        name = re.sub(r"[ -]", "_", encodable(key).strip().lower())
        if name in row:
            raise ValueError(f"the key {name!r} appears twice")
        row[name] = value
    return row


def _entry(row: dict[str, Any], folder: Path) -> Entry:
    for key in ("lesson", "question"):
        if key not in row:
            raise ValueError(f"there is no {key!r}; the keys are {', '.join(row) or 'none'}. {_EXPECTED}")
    values = _checked(row, _TEXT_KEYS)
    values["images"] = _images(row.get("images") or [], folder)
    lesson = Lesson(lesson=values.pop("lesson", ""), question=values.pop("question", ""), **values)
    history = row.get("history") or []
    if not isinstance(history, list) or not all(isinstance(event, dict) for event in history):
        raise ValueError("'history' must be a list of events, as an export writes it.")
    # What an export wrote is always taken back.
    if not history and not lesson.question.strip():
        raise ValueError("'question' is empty. Lessons are found by their question, so give one.")
    if not history and not (lesson.lesson + lesson.answer + lesson.response).strip():
        raise ValueError("'lesson' is empty. Give a lesson, or an 'answer' to make it a worked case.")
    return Entry(lesson, tuple(_event(event, lesson.id) for event in history))


def _images(value: Any, folder: Path) -> tuple[str, ...]:
    images = [value] if isinstance(value, str) else value
    if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
        raise ValueError("'images' must be a list of paths or data URLs.")
    try:
        return tuple(_image(image, folder) for image in images)
    except ImageError as error:
        raise ValueError(f"{error}.") from error
    except binascii.Error as error:
        raise ValueError("a data URL in 'images' is not whole Base64.") from error


def _image(source: str, folder: Path) -> str:
    """A path counts from the file's folder."""
    if source.startswith("data:"):
        return stage_image(base64.b64decode(source.partition(",")[2].encode(errors="replace"), validate=True))
    path = folder / source
    open_image(path)
    return str(path)


def _event(row: dict[str, Any], lesson_id: str) -> Event:
    values = _checked(row, _EVENT_KEYS)
    if not {"id", "kind"} <= values.keys():
        raise ValueError("each event in 'history' needs an 'id' and a 'kind'.")
    return Event(lesson_id=lesson_id, **values)


def _checked(row: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: _value(key, value) for key, value in row.items() if key in keys and value is not None}


def _value(key: str, value: Any) -> Any:
    if isinstance(value, bool):
        value = json.dumps(value)
    if key == "details" and isinstance(value, dict):
        details = _checked(value, _TEXT_KEYS)
        return {name: list(item) if name == "sources" else item for name, item in details.items()}
    if key == "sources" and isinstance(value, list) and all(isinstance(source, str) for source in value):
        return tuple(map(encodable, value))
    if key in ("details", "sources") or not isinstance(value, str):
        expected = {"details": "an object", "sources": "a list of strings"}.get(key, "a single value")
        raise ValueError(f"{key!r} must be {expected}, not {json.dumps(value)[:60]}.")
    if key in _COUNTS:
        if not (number := re.fullmatch(r"\s*([0-9]{1,15})(\.0*)?\s*", value)):
            raise ValueError(f"{key!r} must be a whole number from 0 up, not {value[:60]!r}.")
        return int(number[1])
    if key in _CHOICES:
        if (choice := value.strip().lower()) not in _CHOICES[key]:
            raise ValueError(f"{key!r} must be one of {', '.join(_CHOICES[key])}, not {value[:60]!r}.")
        return json.loads(choice) if key in ("effect", "pinned") else choice
    return encodable(value)
