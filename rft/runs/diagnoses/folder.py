"""A diagnosis's folder, and the check that going on with it is never a silently different experiment."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rft.core.disk.files import RecordFile, RecordStream
from rft.core.errors import InputError
from rft.core.types import Retrieval
from rft.runs.diagnoses.records import FORMAT, Answer, Diagnosis, Reply
from rft.runs.diagnoses.table import headline
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder
from rft.runs.store.paths import anchored


@dataclass(frozen=True, kw_only=True)
class Start:
    """What a diagnosis was started with."""

    format: int = FORMAT
    config: dict[str, Any]
    fingerprints: dict[str, str | None]
    started_in: list[str] = field(default_factory=lambda: [str(Path.cwd())])


class DiagnosisFolder(RunFolder):
    if_foreign = "a diagnosis. Name a new or an empty folder; a run is diagnosed with diagnose.run=RUN"

    def __init__(self, path: str | Path | None) -> None:
        super().__init__(path)
        # Not under a run's name, so that a run and a diagnosis never move into each other's folder.
        self.manifest: RecordFile[Any] = RecordFile(self.path / "diagnosis.settings.json", Start)
        self.given_answers = RecordStream(self.path / "data" / "given_answers.jsonl", Answer)
        self.examined = RecordStream(self.path / "examined.jsonl", Answer)
        self.paid_replies = self.path / "replies.partial"
        self.retrieved = RecordStream(self.path / "retrieved.jsonl", Retrieval, self.images)
        self._stages = self.path / "replies"
        self.answers = RecordStream(self.path / "answers.jsonl", Answer)
        self.result = RecordFile(self.path / "diagnosis.json", Diagnosis)

    def replies(self, stage: str) -> RecordStream[Reply]:
        return RecordStream(self._stages / f"{stage}.jsonl", Reply)

    def start(self) -> Start:
        start: Start = self.manifest.read()
        if start.format > FORMAT:
            raise InputError(f"{self.path} has format {start.format}; this rft reads {FORMAT}. Upgrade rft.")
        return replace(
            start,
            config=anchored(migrate.config(start.config), self.path, start.started_in),
            fingerprints=migrate.diagnosis_fingerprints(start.config, start.fingerprints),
        )

    def is_begun(self) -> bool:
        """Until a model has replied, a diagnosis that failed may be started again with the cure applied."""
        sampled = not any(self.given_answers) and (self.answers.exists() or self.answers.items_done() > 0)
        return sampled or any(self._stages.rglob("*.jsonl"))

    def clear(self) -> None:
        self.result.path.unlink(missing_ok=True)
        self.paid_replies.unlink(missing_ok=True)
        for stream in (self.answers, self.given_answers, self.examined, self.retrieved):
            stream.remove()


def sweep_figures(path: str | Path) -> dict[str, tuple[int, int]] | None:
    """The main figures as counts and totals; None if the diagnosis is not finished."""
    if not (result := DiagnosisFolder(path).result.get()):
        return None
    return {name: (rate.count, rate.total) for name, rate in headline(result.overall).items()}
