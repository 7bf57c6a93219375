"""Format 1, as format 2. No other module knows format 1.

Readers get what they ask for in memory. Only a resume writes, under the run's lock: first `rewrite`, which
may be repeated, and then the manifest, which makes the run format 2. No file of format 1 is deleted.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rft.core.arms import BASE
from rft.core.config.schema import Config
from rft.core.config.task import TaskSettings, is_server
from rft.core.disk.files import RecordFile, RecordStream
from rft.core.errors import InputError
from rft.core.generation import Constraint, Decoding
from rft.core.identity import digest
from rft.core.prompts import LESSONS_TEMPLATE, Prompts
from rft.core.results import FORMAT, Comparison, RunSummary
from rft.core.types import Attempt
from rft.data.parsing.problem_ids import shared_system
from rft.data.splits import SPLITS, Splits
from rft.models.checkpoint import CheckpointFolder
from rft.runs.advice import recommend
from rft.runs.config.checks import to_config
from rft.runs.planning import settling
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.plan import Plan
from rft.runs.planning.problems import Problems
from rft.runs.store.folder import RoundFolder, RunFolder
from rft.runs.store.inventory import Entry, checksum, inventory_of
from rft.runs.store.paths import anchored, function_file, started_in
from rft.tasks.judge import rubric_file
from rft.tasks.kinds import is_reasoning, kind_of
from rft.tasks.presentation import Presentation

if TYPE_CHECKING:
    from rft.memory.store import Store

# Each default that could not be told from a choice, and what now stands for it.
_UNSET = {
    "rounds": (2, None),
    "sampling.temperature": (0.8, None),
    "dpo.epochs": (1.0, None),
    "warmup.epochs": (1.0, None),
    "reflector.max_calls": (2000, "auto"),
}
_MANIFEST_KEYS = (
    *("started_in", "fingerprints", "grader", "faulty_templates"),
    *("instruction", "users_instruction", "prompts", "lessons_template", "system", "tools"),
)
_GONE_TEMPLATES = ("rule", "correct_again")
_GRADER, _PROMPTS = "the grader", "the prompts folder"
_TASK_KEYS = (
    *("name", "instruction", "instruction_file", "reasoning", "schema", "function", "edited", "threshold"),
    *("database", "ordered", "duplicates", "tools", "rubric", "verdicts", "timeout", "memory_mb", "workers"),
)
_PROPOSERS = {"mend": "repair", "reuse": "reuse", "correction": "correct"}
_CHECKED_BYTES = 2**26
_CHECK_TOKENS, _START_TEMPERATURE = 96, 1.2


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's, a job's or a diagnosis's."""
    if stored.get("preset") is not None:
        return stored
    values: dict[str, Any] = copy.deepcopy(stored) | {"preset": []}
    for key, (usual, unset) in _UNSET.items():
        section, _, name = key.rpartition(".")
        own = values.get(section, {}) if section else values
        if own.get(name) == usual and key not in values.get("given", ()):
            own[name] = unset
    return values


def jobs(stored: Any) -> list[dict[str, Any]]:
    """Those of `sweep.json`."""
    try:
        return [
            {"number": place} | job | {"config": config(job["config"])} for place, job in enumerate(stored)
        ]
    except (TypeError, KeyError, AttributeError):
        raise ValueError("it is not a list of jobs") from None


def diagnosis_fingerprints(stored_config: Mapping[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """That of the templates may cover some that have since been deleted."""
    return stored if "preset" in stored_config else stored | {_PROMPTS: None}


def eval_fingerprints(
    manifest: dict[str, Any], task: TaskSettings, questions: Callable[[dict], str], now: str
) -> dict[str, str]:
    """Of the arms on other data. `questions` is their fingerprint under some of the task's settings."""
    is_same = manifest["format"] < FORMAT and manifest["fingerprints"]["questions"] == questions(
        {key: value for key, value in asdict(task).items() if key in _TASK_KEYS}
    )
    return manifest["fingerprints"] | ({"questions": now} if is_same else {})


def inventory(run: RunFolder) -> dict[str, Entry]:
    """For a run that has none, or one that may have gaps, what its own results imply."""
    try:
        entries = inventory_of(run).get()
    except InputError:
        raise InputError(f"{run.inventory} is damaged. Delete it: it only lists the other files.") from None
    manifest, implied = run.manifest.get() or {}, dict[str, Entry]()
    if entries is not None and manifest.get("format") == FORMAT:
        return entries
    # Results that cannot be read are named by their own entries.
    with suppress(InputError) if "summary.json" in (entries or ()) else nullcontext():
        for path, count in _implied_by_results(run):
            known = implied.get(name := run.name_of(path), Entry())
            implied[name] = Entry(0 if manifest.get("rewritten") else max(count, known.records))
    for name, entry in (entries or {}).items():
        is_large = entry.checksum and int(entry.checksum.partition("-")[0]) > _CHECKED_BYTES
        implied[name] = replace(entry, checked_bytes=_CHECKED_BYTES) if is_large else entry
    return implied


def summary(stored: RunSummary) -> RunSummary:
    """Without a reason, only the counts are known. It is undecided if it would be with the arms agreeing on
    all other problems."""
    if stored.reason or BASE.name not in (validation := stored.validation):
        return stored
    leads = {arm: one.correct - validation[BASE.name].correct for arm, one in validation.items()}
    at_best = {
        arm: Comparison(fixed=max(lead, 0), broken=max(-lead, 0), p_value=min(1, 2 * 0.5 ** abs(lead)))
        for arm, lead in leads.items()
    }
    counts = ", ".join(f"{arm} {one.correct:,}/{one.total:,}" for arm, one in validation.items())
    undecided = recommend(validation, at_best).undecided
    return replace(stored, reason=f"On validation data: {counts}.", undecided=undecided)


def memory_head(run: RunFolder, stored: RunSummary, store: "Store") -> int:
    """Where none was noted, the run's own last event."""
    if stored.memory_head is not None:
        return stored.memory_head
    return max((place for place, _ in store.events(run=[run.manifest.read()["id"]])), default=0)


def stored_run(run: RunFolder, typed: Callable[[], dict[str, Any]]) -> "StoredRun":
    manifest = run.manifest.read()
    if isinstance(number := manifest.get("format"), int) and number > FORMAT:
        raise InputError(f"{run.path} has format {number}; this rft reads {FORMAT}. Upgrade rft.")
    is_current = number == FORMAT
    if not manifest.keys() >= {"format", "id", "model_revision", *_MANIFEST_KEYS * is_current}:
        raise InputError(f"{run.manifest.path} is damaged. Restore it from a copy.")
    return StoredRun(run, manifest) if is_current else _FormatOne(run, manifest, typed)


@dataclass
class StoredRun:
    """What differs between the formats, as the present one has it."""

    run: RunFolder
    stored: dict[str, Any]
    """The manifest."""

    def manifest(self, worded: bool) -> dict[str, Any]:
        return dict(self.stored)

    def plan(self, with_limits: bool) -> Plan:
        return self.run.plan.read()

    def grader(self, task: TaskSettings, now: list[str]) -> list[str]:
        """Its fingerprints."""
        return self.stored["grader"]

    def worked_out_from_rows(self) -> dict[str, Any]:
        """What the manifest must be given before rows are taken out."""
        return {}

    def rewrite(self, plan: Plan) -> None:
        """Its files but the manifest, in the present format."""


@dataclass
class _FormatOne(StoredRun):
    typed: Callable[[], dict[str, Any]]
    """Reads the config."""

    def manifest(self, worded: bool) -> dict[str, Any]:
        stored, fingerprints = self.stored, self.stored.get("fingerprints", {})
        kept = ("id", "versions", "model_revision", "rewritten")
        manifest = {key: stored[key] for key in kept if key in stored} | {
            "format": FORMAT,
            "started_in": self._started_in,
            "fingerprints": {
                name: one for name, one in fingerprints.items() if name not in (_GRADER, _PROMPTS)
            },
            "faulty_templates": [],
        }
        if not worded:
            return manifest
        stored, task = self.worded, self._config.task
        rows = (example for name in SPLITS for example in self.run.split(name))
        has_own = task.instruction is not None or task.instruction_file is not None
        return manifest | {
            "instruction": stored["instruction"],
            "users_instruction": stored["instruction"] if has_own else None,
            "prompts": {name: one for name, one in stored["prompts"].items() if name not in _GONE_TEMPLATES},
            "lessons_template": stored.get("lessons_template") or Prompts().sources[LESSONS_TEMPLATE],
            "system": list(stored["system"] if "system" in stored else shared_system(rows)),
            "tools": stored.get("tools", []),
        }

    def plan(self, with_limits: bool) -> Plan:
        run, config = self.run, self._config
        file = RecordFile(run.path / "presentation.json", Presentation)
        shown = file.read() if run.summary.exists() and config.measures_memory else file.get()
        stored = self.worded if with_limits else self.stored
        sampling, traits, reasons = config.sampling, config.traits, is_reasoning(config.task)
        checker_only, starts = stored.get("checker_only", False), stored.get("starts_from_answers", False)
        decoding, tokens = Decoding(**stored.get("decoding", {})), stored.get("answer_tokens", 0)
        # Only a thinking model's answers had a top_p.
        thinks = stored.get("thinks", decoding.top_p < 1)
        in_waves = bool((checker_only or sampling.waves or traits.retries_unaided) and config.model.name)
        has_shortcuts = in_waves and sampling.shortcuts and traits.retries_with_memory
        has_shortcuts = has_shortcuts and "database" in kind_of(config.task.name).keys
        gold, truncated = settling.pair_sources(config, thinks, reasons, checker_only)
        is_searching = starts and sampling.temperature is None
        return Plan(
            checker_only=checker_only,
            schedule="waves" if in_waves else "one_retry",
            repairs=has_shortcuts,
            reuses=has_shortcuts and not reasons and not thinks,
            starts_from_answers=starts,
            answer_epochs=settling.answer_epochs(config, sum(1 for _ in run.split("train"))) if starts else 1,
            form=Constraint(**stored["form"]) if stored.get("form") else None,
            decoding=decoding,
            temperature=_START_TEMPERATURE if is_searching else sampling.plain_temperature,
            attempt_tokens=(tokens - _CHECK_TOKENS) // 2 if config.warmup.traces else tokens,
            answer_tokens=tokens,
            presentation=shown or settling.presentation_for(config, in_waves),
            gold=gold,
            truncated=truncated,
            sampled_in_4bit=stored.get("sampled_in_4bit", bool(config.model.quantization)),
        )

    def grader(self, task: TaskSettings, now: list[str]) -> list[str]:
        """`now`, unless the fewer that format 1 took show a change."""
        named = (Path(name).expanduser() for name in (task.schema, task.database, task.tools) if name)
        files = [function_file(task.function or ""), *named, rubric_file(task.rubric)]
        found = digest([checksum(file, _CHECKED_BYTES) for file in files if file and file.is_file()])
        return now if self.stored.get("fingerprints", {}).get(_GRADER, found) == found else []

    def worked_out_from_rows(self) -> dict[str, Any]:
        return self.worded

    def rewrite(self, plan: Plan) -> None:
        self.run.plan.write(plan)
        for files in map(self.run.round, range(1, self.run.rounds_begun() + 1)):
            if not files.steps_are_over():
                (_waves_to_steps if plan.schedule == "waves" else _retry_to_steps)(files)

    @cached_property
    def worded(self) -> dict[str, Any]:
        """The first manifests lack their wording: work it out again, and prove that it is the same."""
        if "instruction" in self.stored:
            return self.stored
        run, config = self.run, self._config
        # Opening a folder runs no code, and contacts no server, that it names.
        if is_server(config.task.database or ""):
            raise InputError(f"{run.manifest.path} has lost the run's instruction. Restore it as it was.")
        config = replace(
            config, model=replace(config.model, trust_remote_code=False), reflector=Config().reflector
        )
        train, validation, held_out = (list(run.split(name)) for name in SPLITS)
        splits = Splits(train=train, validation=validation, eval=held_out)
        problems = replace(Problems.of(config, splits, grades=False), form=None)
        instruction, prompts = problems.task.instruction, problems.prompts.replaced
        for name, text in {"the instruction": instruction, _PROMPTS: prompts}.items():
            if digest(text) != self.stored.get("fingerprints", {}).get(name):
                raise InputError(f"Since {run.path} was made, {name} has changed. Restore it as it was.")
        limits = TokenLimits(config, problems)
        return self.stored | {
            "instruction": instruction,
            "prompts": prompts,
            "answer_tokens": limits.answer_tokens,
            "thinks": bool(limits.chat and limits.chat.thinks),
        }

    @cached_property
    def _started_in(self) -> list[str]:
        """Where the run's folder still ends in the `run_dir` that was typed, the rest of it."""
        typed = Path(self.typed().get("run_dir") or "/") if self.run.config.exists() else Path("/")
        place, depth = self.run.path.resolve(), len(typed.parts)
        is_known = depth and not typed.is_absolute() and place.parts[-depth:] == typed.parts
        return started_in(place, place.parents[depth - 1]) if is_known else []

    @cached_property
    def _config(self) -> Config:
        return to_config(anchored(self.typed(), self.run.path, self._started_in))


def _retry_to_steps(files: RoundFolder) -> None:
    sample, retry = files.step(0, "sample"), files.step(1, "retry")
    _move(files.path / "replies.partial", sample.replies)
    for old, new in (
        (files.reflections, sample.reflections),
        (files.lessons, sample.lessons),
        (files.retrieved, retry.retrieved),
        (files.retries, retry.attempts),
    ):
        for suffix in (".parts", ".jsonl"):
            _move(old.path.with_suffix(suffix), new.path.with_suffix(suffix))


def _waves_to_steps(files: RoundFolder) -> None:
    """A wave that has only picked its problems is left, and picked again."""
    for wave in sorted(files.path.glob("waves/[0-9]*")):
        _move(wave / "shortcuts.jsonl", wave / "attempts.jsonl")
        made = [*wave.glob("attempts.jsonl"), *wave.glob("attempts.parts/*.jsonl")]
        aids = (one.aid for path in made for one in RecordStream(path, Attempt))
        # Paid replies are corrections that were not yet graded.
        aid = next(aids, "correction" if (wave / "replies.partial").exists() else None)
        if made or aid or not int(wave.name):
            proposer = _PROPOSERS.get(str(aid), "with_cases") if int(wave.name) else "sample"
            _move(wave, files.step(int(wave.name), proposer).path)


def _move(old: Path, new: Path) -> None:
    if old.exists():
        new.parent.mkdir(parents=True, exist_ok=True)
        old.replace(new)


def _implied_by_results(run: RunFolder) -> Iterator[tuple[Path, int]]:
    """The files that a run's own counts speak of, and their least records."""
    if run.has_begun():
        yield run.split("train").path, 1
    summary = run.summary.get()
    numbers = range(1, run.rounds_begun() + 1)
    stored = (file.read() for number in numbers if (file := run.round(number).result).exists())
    for result in summary.rounds if summary else stored:
        files, log = run.round(result.round), CheckpointFolder(run.round(result.round).checkpoint).log
        counts = {
            run.split("train").path: result.problems,
            files.result.path: 1,
            files.attempts.path: result.samples,
            files.reflections.path: result.reflections,
            files.retries.path: result.solved_on_retry,
            files.pairs.path: sum(result.pairs.values()),
            files.traces.path: sum(result.traces.values()),
            log.path: min(result.trained_pairs, 1),
        }
        yield from ((path, count) for path, count in counts.items() if count)
    if summary:
        for arm, score in summary.eval.items():
            yield from ((file.path, score.total) for file in (run.split("eval"), run.arm(arm)))
        yield from ((run.split("validation").path, score.total) for score in summary.validation.values())
        if summary.possibly_mislabelled:
            yield run.mislabelled.path, summary.possibly_mislabelled
        if summary.best_round:
            yield CheckpointFolder(run.adapter).log.path, 1
