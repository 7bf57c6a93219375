"""Where an export goes. It appears whole or not at all, and replaces only an untouched export of its kind."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rft.core.disk.files import RecordFile, publish
from rft.core.disk.storage import explain_storage_errors
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.memory.memory import Memory
from rft.memory.records import lessons_fingerprint
from rft.memory.store import find_store
from rft.runs.store.model_manifest import EXPORT_MANIFEST, export_header

_MODELS = ("adapter", "merged")
_MEMORYS_OWN = ("lessons.lance", "events.lance", "images", ".lock")


@dataclass(frozen=True)
class Destination:
    """A folder, or for data also a `.jsonl` file with its manifest and images beside it."""

    path: Path
    kind: str

    @classmethod
    def checked(cls, given: str | Path, kind: str) -> "Destination":
        destination, data = cls(Path(given).expanduser().resolve(), kind), kind not in _MODELS
        if destination.is_file and not data:
            raise InputError(f"A model is a folder, but {given} names a file. Give --to a folder.")
        if data and destination.path.suffix.lower() in (".json", ".csv", ".parquet", ".xlsx"):
            raise InputError(
                f"Data is exported as JSON Lines. Give --to a folder or a .jsonl file, not {given}."
            )
        destination._refuse_foreign()
        return destination

    @property
    def is_file(self) -> bool:
        return self.path.suffix.lower() == ".jsonl"

    @property
    def folder(self) -> Path:
        return self.path.parent if self.is_file else self.path

    @property
    def rows(self) -> str:
        return self.path.name if self.is_file else "train.jsonl"

    @property
    def images(self) -> str:
        return f"{self.path.stem}.images" if self.is_file else "images"

    @property
    def manifest(self) -> str:
        return f"{self.path.stem}.{EXPORT_MANIFEST}" if self.is_file else EXPORT_MANIFEST

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """An empty folder, whose content takes its place if all goes well. It must get a manifest."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with (
                explain_storage_errors(self.path, "export again, or give another --to."),
                tempfile.TemporaryDirectory(prefix=".rft-export-", dir=self.path.parent) as scratch,
            ):
                draft, earlier = Path(scratch, "draft"), Path(scratch, "earlier")
                draft.mkdir()
                earlier.mkdir()
                yield draft
                self._seal(draft)
                self._refuse_foreign()
                self._swap(draft, earlier)
        except OSError as error:
            raise InputError(
                f"Cannot export to {self.path}: {error}. Make room, or give another --to."
            ) from error

    @property
    def _places(self) -> list[Path]:
        """The rows come last, since whoever finds them expects the rest."""
        names = (self.images, self.manifest, self.rows)
        return [self.folder / name for name in names] if self.is_file else [self.path]

    def _swap(self, draft: Path, earlier: Path) -> None:
        moved: list[tuple[Path, Path]] = []
        try:
            for place in reversed(self._places):
                if place.exists():
                    moved.append((place, place.replace(earlier / place.name)))
            for place in self._places:
                if (new := draft / place.name if self.is_file else draft).exists():
                    publish(new, place)
                    moved.append((new, place))
        except BaseException:
            for origin, now in reversed(moved):
                now.replace(origin)
            raise

    def _seal(self, draft: Path) -> None:
        """Note what was written, so that a later export can tell whether it would destroy a change."""
        manifest = RecordFile(draft / self.manifest, dict)
        contents = {entry.name: self._fingerprint(entry) for entry in sorted(draft.iterdir())}
        manifest.write(manifest.read() | {"contents": contents})

    def _refuse_foreign(self) -> None:
        if not self.is_file and self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and not an earlier export. Give another --to.")
        header, cure = export_header(self.folder / self.manifest) or {}, "Remove it, or give another --to."
        if (kind := header.get("kind", self.kind)) != self.kind:
            raise InputError(f"{self.path} holds an export --as {kind}, which would be lost. {cure}")
        if header and "contents" not in header:
            raise InputError(
                f"{self.path} does not record its contents, so changes to it could be lost. {cure}"
            )
        contents = header.get("contents", {})
        for entry in filter(Path.exists, self._places if self.is_file else sorted(self.path.glob("*"))):
            if entry.name not in contents:
                raise InputError(
                    f"{entry} is not part of an earlier export, and would be lost. Give another --to."
                )
            if self._fingerprint(entry) != contents[entry.name]:
                # Earlier exports noted only the size of their weights.
                verb = "may have been" if str(contents[entry.name]).endswith(" bytes") else "was"
                raise InputError(f"{entry} {verb} changed after it was exported. {cure}")

    def _fingerprint(self, entry: Path) -> str:
        if entry.name == self.manifest:
            return digest((export_header(entry) or {}) | {"contents": None})
        if find_store(entry) == entry:
            # By its lessons, since a store's files can change when it is only opened.
            memory = Memory.open(entry)
            added = sorted(inner.name for inner in entry.iterdir() if inner.name not in _MEMORYS_OWN)
            lessons = lessons_fingerprint(one.lesson for one in memory.entries())
            return digest(lessons, memory.embedder.name, *added)
        if entry.is_dir():
            return digest({inner.name: self._fingerprint(inner) for inner in entry.iterdir()})
        with entry.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
