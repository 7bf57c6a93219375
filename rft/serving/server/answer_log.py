"""The latest answers, kept so that feedback can name one by its id alone, also after a restart."""

import json
import sqlite3
import threading
import time
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from rft.core.disk.images import keep_image, stage_image
from rft.core.errors import InputError
from rft.core.types import shown_images
from rft.runs.store.feedback import Feedback

KEPT_ANSWERS = 100_000
_ANSWERS_PER_SWEEP = 1000
# An image is stored when its request begins, and named by a row only when that ends.
_IMAGE_GRACE_SECONDS = 3600
_RECORD = TypeAdapter(Feedback)


class AnswerLog:
    def __init__(self, folder: Path, on_disk: bool) -> None:
        """If not `on_disk`, `folder` gets only the images, which a model reads from files."""
        self._images = folder / "images"
        self._lock = threading.Lock()
        path = folder / "answers.sqlite" if on_disk else ":memory:"
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
                "CREATE TABLE IF NOT EXISTS answers (id TEXT UNIQUE, images TEXT, record TEXT)"
            )
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The log of answers, {path}, cannot be written ({error}). Mend it, or use --no-log."
            ) from None

    def keep_image(self, content: bytes) -> str:
        """The path of a file with this image, for as long as an answer to it is kept."""
        staged = Path(stage_image(content))
        try:
            kept = keep_image(staged, self._images)
            kept.touch()
            return str(kept)
        finally:
            staged.unlink()

    def put(self, answer: Feedback) -> None:
        names = " ".join(Path(path).name for path in shown_images(answer.example))
        row = answer.id, names, json.dumps(asdict(answer))
        with self._lock:
            number = self._database.execute("INSERT INTO answers VALUES (?, ?, ?)", row).lastrowid or 0
            if number % _ANSWERS_PER_SWEEP == 0:
                self._forget(number - KEPT_ANSWERS)

    def get(self, id: str) -> Feedback | None:
        with self._lock:
            row = self._database.execute("SELECT record FROM answers WHERE id = ?", [id]).fetchone()
        return _RECORD.validate_python(json.loads(row[0])) if row else None

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _forget(self, last: int) -> None:
        self._database.execute("DELETE FROM answers WHERE rowid <= ?", [last])
        if files := list(self._images.glob("rft-*")):
            rows = self._database.execute("SELECT images FROM answers WHERE images != ''")
            needed = {name for (names,) in rows for name in names.split()}
            for file in files:
                if file.name not in needed and file.stat().st_mtime < time.time() - _IMAGE_GRACE_SECONDS:
                    file.unlink()
