"""Records on disk. A file appears whole or not at all, and is on the disk before it appears."""

import functools
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from rft.core.errors import InputError

T = TypeVar("T")

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_adapter = functools.cache(TypeAdapter)


@contextmanager
def drafted(path: Path, name: str = "") -> Iterator[Path]:
    """A file that becomes `path` if all goes well. Writers that hold no lock each need their own `name`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}{name}.draft")
    try:
        yield draft
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str], name: str = "") -> None:
    # A lone surrogate becomes the JSON escape that it came from.
    with (
        drafted(path, name) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        file.writelines(lines)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file or folder its name."""
    for file in draft.rglob("*") if draft.is_dir() else [draft]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    draft.replace(path)


def copy_folder(source: Path, path: Path) -> None:
    draft = path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(source, draft)
    shutil.rmtree(path, ignore_errors=True)
    publish(draft, path)


@dataclass(frozen=True)
class ImageFolder:
    """Where records' images are kept. The files name them relative to `root`, so that it can move."""

    root: Path
    folder: Path

    def keep(self, path: str) -> str:
        from rft.core.disk.images import keep_image

        return keep_image(path, self.folder).relative_to(self.root).as_posix()

    def find(self, name: str) -> str:
        return str((self.folder / Path(name).name).absolute())


def _move_images(value: Any, move: Callable[[str], str]) -> None:
    if isinstance(value, dict):
        if images := value.pop("images", None):
            value["images"] = list(map(move, images))
        # The other mappings are the user's own.
        for key in ("prompt", "context", "cases"):
            for part in value.get(key, ()):
                _move_images(part, move)


def _parse(kind: type[T], text: bytes, where: str, images: ImageFolder | None = None) -> T:
    try:
        values = json.loads(text)
        if images and b'"images"' in text:
            _move_images(values, images.find)
        return _adapter(kind).validate_python(values)  # type: ignore[arg-type]
    except (ValueError, RecursionError) as error:
        reason = " ".join(str(error).splitlines()[:3])[:300]
        raise InputError(f"{where} is damaged: {reason}. Restore it from a copy.") from None


class RecordFile(Generic[T]):
    """One record, as JSON."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self.path = path
        self._kind: Any = kind

    def exists(self) -> bool:
        return self.path.exists()

    def read(self) -> T:
        try:
            return _parse(self._kind, self.path.read_bytes(), str(self.path))
        except FileNotFoundError:
            raise InputError(f"{self.path} is missing. Restore it from a copy.") from None

    def get(self) -> T | None:
        return self.read() if self.exists() else None

    def write(self, record: T) -> None:
        text = json.dumps(_adapter(self._kind).dump_python(record), ensure_ascii=False, indent=2)
        write_lines(self.path, [text, "\n"])


class RecordStream(Generic[T]):
    """Records as JSON Lines. A long stage saves them in parts, which outlive a crash."""

    def __init__(self, path: Path, kind: type[T], images: ImageFolder | None = None) -> None:
        self.path = path
        self._kind: Any = kind
        self._images = images
        self._parts = path.with_suffix(".parts")

    def exists(self) -> bool:
        return self.path.exists()

    def __iter__(self) -> Iterator[T]:
        """The records; none if the stage has not finished."""
        if self.exists():
            with self.path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    if line.strip():
                        yield _parse(self._kind, line, f"{self.path}:{number}", self._images)

    def write(self, records: Iterable[T]) -> None:
        write_lines(self.path, map(self._line, records))

    def remove(self) -> None:
        shutil.rmtree(self._parts, ignore_errors=True)
        self.path.unlink(missing_ok=True)

    def items_done(self) -> int:
        """How many of the stage's inputs the saved parts cover."""
        return max((int(part.stem) for part in self._parts.glob("*.jsonl")), default=0)

    def write_part(self, items_done: int, records: Iterable[T]) -> None:
        write_lines(self._parts / f"{items_done:09d}.jsonl", map(self._line, records))

    def join_parts(self) -> None:
        def lines(part: Path) -> Iterator[str]:
            with part.open("rb") as file:
                for number, line in enumerate(file, 1):
                    _parse(dict, line, f"{part}:{number}")
                    yield line.decode()

        write_lines(self.path, itertools.chain.from_iterable(map(lines, sorted(self._parts.glob("*.jsonl")))))
        shutil.rmtree(self._parts, ignore_errors=True)

    def _line(self, record: T) -> str:
        values = _adapter(self._kind).dump_python(record, exclude_none=True)
        if self._images:
            _move_images(values, self._images.keep)
        return json.dumps(values, ensure_ascii=False) + "\n"


def inert(cell: str) -> str:
    """A leading apostrophe makes a spreadsheet show a formula and not run it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell
