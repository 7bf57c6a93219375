"""The run folder. No other module knows its paths."""

import secrets
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from rft.core.disk.files import ImageFolder, RecordFile, RecordStream, write_lines
from rft.core.errors import InputError
from rft.core.results import Exploration, PracticeMade, RoundResult, RunSummary
from rft.core.types import (
    Attempt,
    Definition,
    Demonstration,
    Example,
    Lesson,
    Practice,
    PreferencePair,
    Reflection,
    Retrieval,
    user_turn,
)
from rft.runs.planning.plan import Plan
from rft.runs.store.evidence import Evidence
from rft.runs.store.feedback import FeedbackFolder

# Hydra puts its own files in a sweep's job folder before the job starts.
_TOLERATED = (".", "run.log")


@dataclass(frozen=True)
class StepFolder:
    path: Path
    retrieved: RecordStream[Retrieval]
    attempts: RecordStream[Attempt]
    reflections: RecordStream[Reflection]
    lessons: RecordStream[Lesson]

    @property
    def graded(self) -> RecordStream[Attempt]:
        """The attempts until all of them are there, and have been looked at for luck."""
        return RecordStream(self.attempts.path.with_suffix(".graded"), Attempt)

    @property
    def unverified(self) -> RecordStream[Reflection]:
        """The reflections until all of them are there, and have been verified."""
        return RecordStream(self.path / "reflections.unverified", Reflection)

    def reflected_so_far(self) -> set[str]:
        """The problems in the saved parts of `unverified`."""
        parts = self.unverified.path.with_suffix(".parts").glob("*.jsonl")
        return {one.example_id for part in parts for one in RecordStream(part, Reflection)}

    @property
    def practice(self) -> RecordStream[Practice]:
        return RecordStream(self.path / "made.jsonl", Practice)

    @property
    def made(self) -> RecordFile[PracticeMade]:
        return RecordFile(self.path / "made.json", PracticeMade)

    @property
    def replies(self) -> Path:
        return self.path / "replies.partial"


class RoundFolder:
    def __init__(self, path: Path, images: ImageFolder) -> None:
        self.path = path
        self._images = images
        self.attempts = RecordStream(path / "attempts.jsonl", Attempt)
        self.reflections = RecordStream(path / "reflections.jsonl", Reflection)
        self.defined = RecordStream(path / "defined.jsonl", Reflection)
        self.defining = path / "defined.partial"
        self.lessons = RecordStream(path / "lessons.jsonl", Lesson, images)
        self.retrieved = RecordStream(path / "retrieved.jsonl", Retrieval, images)
        self.retries = RecordStream(path / "retries.jsonl", Attempt)
        self.resamples = RecordStream(path / "resamples.jsonl", Attempt)
        self.practice = RecordStream(path / "practice.jsonl", Practice)
        self.practice_attempts = RecordStream(path / "practice_attempts.jsonl", Attempt)
        self.practice_made = RecordFile(path / "practice.json", PracticeMade)
        self.exploration = RecordFile(path / "exploration.json", Exploration)
        self.credited = RecordFile(path / "credited.json", dict[str, int])
        self.dropped = RecordFile(path / "dropped.json", dict[str, int])
        self.pairs = RecordStream(path / "pairs.jsonl", PreferencePair, images)
        self.traces = RecordStream(path / "traces.jsonl", Demonstration, images)
        self.training = path / "training"
        self.checkpoint = path / "checkpoint"
        self.result = RecordFile(path / "result.json", RoundResult)

    def step(self, number: int, proposer: str) -> StepFolder:
        path = self.path / "steps" / f"{number:02d}-{proposer}"
        return StepFolder(
            path,
            RecordStream(path / "retrieved.jsonl", Retrieval, self._images),
            RecordStream(path / "attempts.jsonl", Attempt),
            RecordStream(path / "reflections.jsonl", Reflection),
            RecordStream(path / "lessons.jsonl", Lesson, self._images),
        )

    def steps_are_over(self) -> bool:
        return self.credited.exists() or self.exploration.exists() or self.result.exists()

    def validation(self, arm: str) -> RecordStream[Attempt]:
        return RecordStream(self.path / "validation" / f"{arm}.jsonl", Attempt)


class WorkFolder:
    """What the folders of runs, diagnoses and sweeps share."""

    key, prefix = "run_dir", ""

    def __init__(self, path: str | Path | None) -> None:
        # With a random part, so that runs started in the same second do not share a folder.
        new = f"outputs/{self.prefix}{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = Path(new if path is None else path).expanduser()
        self.report = self.path / "report.html"
        self.resume_command = f"rft resume {shlex.quote(str(self.path))}"

    def locked(self) -> AcquireReturnProxy:
        cure = f"another {self.key}."
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(f"Another process is using {self.path}. Stop it, or use {cure}") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Use {cure}") from None


class RunFolder(WorkFolder):
    if_foreign = "a run. Name a new or an empty folder"

    def __init__(self, path: str | Path | None) -> None:
        super().__init__(path)
        self.config = self.path / "config.yaml"
        self.manifest = RecordFile(self.path / "manifest.json", dict)
        self.inventory = self.path / "inventory.json"
        self.data_notes = self.path / "data" / "notes.txt"
        self.images = ImageFolder(self.path, self.path / "data" / "images")
        self.given = RecordStream(self.path / "data" / "warmup.jsonl", Demonstration)
        self.definitions = RecordStream(self.path / "data" / "definitions.jsonl", Definition)
        self.question_replies = self.path / "questions.partial"
        self.earlier_pairs = RecordStream(self.path / "previous" / "pairs.jsonl", PreferencePair, self.images)
        self.earlier_given = RecordStream(self.path / "previous" / "warmup.jsonl", Demonstration)
        self.earlier_answers = RecordStream(
            self.path / "previous" / "answers.jsonl", Demonstration, self.images
        )
        self.earlier_practice = RecordStream(self.path / "previous" / "practice.jsonl", Practice)
        self.earlier_checkpoint = self.path / "previous" / "checkpoint"
        self.inherited = RecordFile(self.path / "previous" / "inherited.json", dict[str, int])
        self.tensorboard = self.path / "tensorboard"
        self.memory = self.path / "memory"
        self.feedback = FeedbackFolder(self.path / "feedback")
        self.batch = self.path / "batch"
        self.served = self.path / "served"
        self.bank = RecordFile(self.path / "bank.json", dict[str, int])
        self.plan = RecordFile(self.path / "plan.json", Plan)
        self.seconds = RecordFile(self.path / "seconds.json", dict[str, float])
        self.adapter = self.path / "adapter"
        self.mislabelled = RecordStream(self.path / "possibly_mislabelled.jsonl", dict)
        self.calibration = RecordFile(self.path / "calibration.json", Evidence)
        self.summary = RecordFile(self.path / "summary.json", RunSummary)
        self.log = self.path / "run.log"
        self.vllm_log = self.path / "vllm.log"

    def write_notes(self, notes: Iterable[str]) -> None:
        write_lines(self.data_notes, (f"{note}\n" for note in notes))

    def split(self, name: str) -> RecordStream[Example]:
        return RecordStream(self.path / "data" / f"{name}.jsonl", Example, self.images)

    def warm_up_rows(self) -> list[Demonstration]:
        """The user's own rows that this run, and those that it builds on, trained on."""
        return [*self.earlier_given, *self.given]

    def rows_beside_data(self) -> list[Demonstration]:
        """All that was trained on beside the training problems, and so must not be measured either."""
        practice = (
            Demonstration.of([user_turn(one.question)], one.response, kind="practice")
            for one in self.all_practice()
        )
        return [*self.warm_up_rows(), *practice]

    def other_set(self, name: str) -> RecordStream[Example]:
        return self.split(f"sets/{name}")

    def round(self, number: int) -> RoundFolder:
        """Round 0 is the start from the data's answers, with which round 1 may begin."""
        return RoundFolder(self.path / "rounds" / (f"{number:03d}" if number else "001/start"), self.images)

    def training_attempts(self) -> Iterator[Attempt]:
        """Of every round. Of the mends and reuses that were not taught, those that may be right by luck."""
        for files in map(self.round, range(1, self.rounds_begun() + 1)):
            yield from files.attempts
            yield from files.retries
            for path in sorted(files.path.glob("steps/*/attempts.jsonl")):
                yield from (
                    one
                    for one in RecordStream(path, Attempt)
                    if one.grade.doubt and one.aid in ("mend", "reuse")
                )

    def all_practice(self, before: int | None = None) -> Iterator[Practice]:
        """What the run was handed, and what its rounds have made: so far, or `before` that round."""
        yield from self.earlier_practice
        for number in range(self.rounds_begun() + 1 if before is None else before):
            yield from self.round(number).practice

    def rounds_begun(self) -> int:
        return len(list(self.path.glob("rounds/[0-9][0-9][0-9]")))

    def has_begun(self) -> bool:
        """Until it has, a run may be started again with other settings."""
        return self.config.exists() and bool(
            self.rounds_begun() or self.bank.exists() or self.inherited.exists()
        )

    def has_untrained_start(self) -> bool:
        """And nothing else, as when its training ran out of memory. Other settings may then be the cure."""
        start = self.round(0)
        has_trained = start.checkpoint.exists() or any(start.training.glob("*"))
        is_alone = list(start.path.parent.glob("*")) == [start.path] and not self.bank.exists()
        return is_alone and not has_trained and not start.result.exists()

    def start_has_asked_reflector(self) -> bool:
        """Requests in a batch count, since they may have been sent."""
        names = ("replies.partial", "reflections.*", "made.json")
        patterns = ("defined.*", *(f"steps/*/{one}" for one in names))
        return self.batch.exists() or any(any(self.round(0).path.glob(one)) for one in patterns)

    def drop_start(self) -> None:
        shutil.rmtree(self.memory, ignore_errors=True)
        for file in (self.seconds.path, self.inventory):
            file.unlink(missing_ok=True)
        shutil.rmtree(self.round(1).path.parent)

    def has_lessons(self) -> bool:
        """Whether any went into the memory, by the run's own files."""
        stored = any(path.stat().st_size for path in self.path.glob("rounds/**/lessons.jsonl"))
        given = self.bank.exists() or self.inherited.exists()
        return stored or given or (self.summary.exists() and self.summary.read().lessons > 0)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def arm(self, name: str) -> RecordStream[Attempt]:
        return RecordStream(self.path / "eval" / f"{name}.jsonl", Attempt)

    def samples(self, arm: str) -> RecordStream[Attempt]:
        """Several sampled answers to each held-out problem, for pass@k."""
        return RecordStream(self.path / "eval" / "samples" / f"{arm}.jsonl", Attempt)

    def measurements(self) -> Iterator[RecordStream[Attempt]]:
        """All answers to validation and held-out problems."""
        for pattern in ("rounds/**/validation/*", "eval/*", "eval/samples/*"):
            yield from (RecordStream(path, Attempt) for path in sorted(self.path.glob(f"{pattern}.jsonl")))

    def other_eval(self, name: str) -> "RunFolder":
        """The arms on other data, laid out as a run without rounds."""
        return RunFolder(self.path / "evals" / name)

    def set_summary_aside(self) -> None:
        if self.summary.exists():
            self.summary.path.replace(self.path / "summary.previous.json")

    def refuse_foreign(self) -> None:
        """A run never moves into a folder that holds something else."""
        if self.path.is_file() or (
            self.path.is_dir()
            and not self.manifest.exists()
            and any(not entry.name.startswith(_TOLERATED) for entry in self.path.iterdir())
        ):
            self.refuse_lost_manifest()
            raise InputError(f"run_dir={self.path} exists and is not {self.if_foreign}.")

    def refuse_lost_manifest(self) -> None:
        """So that a run which has lost it is not called some other folder."""
        if self.config.exists() and self.rounds_begun() and not (self.path / "manifest.json").exists():
            raise InputError(f"{self.path / 'manifest.json'} is missing. Restore it from a copy.")
