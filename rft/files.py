"""Records on disk. A file appears whole or not at all, and is on the disk before it appears."""

import functools
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from rft.errors import InputError

T = TypeVar("T")

_adapter = functools.cache(TypeAdapter)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        # A lone surrogate becomes the JSON escape that it came from.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.writelines(lines)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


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


def _parse(kind: type[T], text: str, where: str) -> T:
    try:
        return _adapter(kind).validate_python(json.loads(text))  # type: ignore[arg-type]
    except ValueError as error:
        reason = " ".join(str(error).splitlines()[:3])
        raise InputError(f"{where} is damaged: {reason}. Restore it, or use a new run_dir.") from None


class RecordFile(Generic[T]):
    """One record, as JSON."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self.path = path
        self._kind: Any = kind

    def exists(self) -> bool:
        return self.path.exists()

    def read(self) -> T:
        return _parse(self._kind, self.path.read_text(encoding="utf-8-sig"), str(self.path))

    def write(self, record: T) -> None:
        text = json.dumps(_adapter(self._kind).dump_python(record), ensure_ascii=False, indent=2)
        write_lines(self.path, [text, "\n"])


class RecordStream(Generic[T]):
    """Records as JSON Lines. A long stage saves them in parts, which outlive a crash."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self.path = path
        self._kind: Any = kind
        self._parts = path.with_suffix(".parts")

    def exists(self) -> bool:
        return self.path.exists()

    def __iter__(self) -> Iterator[T]:
        """The records; none if the stage has not finished."""
        if self.exists():
            with self.path.open(encoding="utf-8-sig", newline="\n") as file:
                for number, line in enumerate(file, 1):
                    if line.strip():
                        yield _parse(self._kind, line, f"{self.path}:{number}")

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
            with part.open(encoding="utf-8", newline="\n") as file:
                yield from file

        write_lines(self.path, itertools.chain.from_iterable(map(lines, sorted(self._parts.glob("*.jsonl")))))
        shutil.rmtree(self._parts, ignore_errors=True)

    def _line(self, record: T) -> str:
        values = _adapter(self._kind).dump_python(record, exclude_none=True)
        return json.dumps(values, ensure_ascii=False) + "\n"
