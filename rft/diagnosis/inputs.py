"""What is diagnosed: the problems, any answers that come with them, and a finished run's settings."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rft.core.config.data import COLUMN_KEYS
from rft.core.config.schema import Config
from rft.core.errors import InputError, nearest
from rft.core.identity import digest, unit_hash
from rft.core.types import Example
from rft.data.files.names import plain_name
from rft.data.parsing.cells import cell_text, lookup, structured
from rft.data.parsing.columns import RESPONSE_COLUMNS
from rft.data.parsing.examples import output_text
from rft.data.sources import Source, read_source
from rft.data.splits import Splits, subset
from rft.diagnosis.reading import split_steps
from rft.runs.config.inheriting import chosen_values, on_top_of, values_of
from rft.runs.diagnoses.records import Answer
from rft.runs.planning.other_rows import are_alike, beside_run, read_other
from rft.runs.planning.problems import row_needs
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.damage import FOR_MEASURING
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits
from rft.runs.store.trust import refuse_strange_code
from rft.tasks.kinds import kind_of

# What stays the user's to say when a run is diagnosed. The run's prompts come from its own copy.
_NOT_INHERITED = (
    *("run_dir", "from_run", "seed", "method", "given", "preset", "prompts", "memory.bank", "warmup.file"),
    *(f"{section}." for section in ("backend", "reflector", "diagnose", "data", "dpo")),
)


@dataclass(frozen=True, kw_only=True)
class DiagnosisInputs:
    splits: Splits
    """The problems are its `eval`. The rest only tells the task its labels or fields."""
    given: list[Answer]
    """Not yet graded. Empty if the model answers for itself."""
    notes: list[str]

    @property
    def fingerprint(self) -> str:
        # A problem's id covers its images' pixels, whose paths change when the folder moves.
        rows = [(one.id, one.answer, one.aliases, one.group, one.columns) for one in self.splits.eval]
        return digest(rows, [dataclasses.astuple(answer) for answer in self.given])


def with_run_settings(config: Config) -> Config:
    """`config` on top of the settings of `diagnose.run`, so that its model is asked as it was trained."""
    if config.diagnose.run is None:
        return config
    run = RunFolder(config.diagnose.run)
    stored = stored_config(run, FOR_MEASURING)
    if not run.summary.exists():
        raise InputError(f"diagnose.run={run.path} is not finished. Finish it with `rft resume`.")
    if stored.model.name is None:
        raise InputError(f"{run.path} has no model. Use model.name and memory.bank={run.path} instead.")
    recipe = AnswerSettings.of(run, stored)
    own = chosen_values(config) | {"diagnose.run": str(run.path.resolve())}
    # Another file is read as the run's was, or the rows and groups that it trained on would go unnoticed.
    columns = COLUMN_KEYS if config.data.eval or config.data.train else ()
    merged = on_top_of(
        values_of(recipe.as_basis(stored, own)),
        recipe.without_same_task(own),
        carries=lambda key: key in columns or not key.startswith(_NOT_INHERITED),
        binds=("model.name",),
        refusal=lambda key: f"diagnose.run brings its own model, {stored.model.name}. Remove {key}.",
    )
    refuse_strange_code(run, merged, own)
    return merged


def data_source(config: Config) -> str:
    return config.data.eval or config.data.train or f"the held-out problems of {config.diagnose.run}"


def load_inputs(config: Config) -> DiagnosisInputs:
    data, needs = config.data, row_needs(config.task)
    source, others = _source(config)
    if data.eval and data.train:
        others += read_source(data.train, "train", data, needs).examples
    rows = subset(source.examples, data.eval_limit, data.seed)
    drawn = set(map(id, rows))
    rest = [example for example in source.examples if id(example) not in drawn]
    others += sorted(rest, key=lambda example: unit_hash("subset", data.seed, example.id))
    notes = [*source.notes]
    given = _given_answers(config, source, rows, notes) if config.diagnose.answers != "own" else []
    if not given:
        rows = list({example.id: example for example in rows}.values())
    problems = [replace(one, attempts=(), columns=one.columns if needs.whole_rows else {}) for one in rows]
    unseen = [
        replace(one, images=(), context=(), attempts=(), columns=one.columns if needs.whole_rows else {})
        for one in others
    ]
    splits = Splits(train=unseen, eval=problems, columns=source.columns)
    return DiagnosisInputs(splits=splits, given=given, notes=[*notes, *source.problems])


def _source(config: Config) -> tuple[Source, list[Example]]:
    """With those of the run's rows that tell the task its labels or fields."""
    named = config.data.eval or config.data.train
    needs = replace(row_needs(config.task), whole_rows=True)
    if config.diagnose.run is None:
        return read_source(str(named), "eval", config.data, needs), []
    run = RunFolder(config.diagnose.run)
    own, stored = stored_splits(run), stored_config(run)
    rows = [*own.train, *own.validation, *own.eval, *own.earlier]
    if named is None:
        if not own.eval:
            raise InputError(f"{run.path} has no held-out problems. Name some with data.eval=FILE.")
        return Source(own.eval), rows
    users = [f"data.{key}" for key, value in vars(config.data).items() if value != getattr(stored.data, key)]
    task = config.task.name if config.task.name == AnswerSettings.of(run, stored).task else None
    source = beside_run(read_other(named, config.data, users, needs), own, run.rows_beside_data(), task)
    return source, rows if task and are_alike(source.examples, own, task) else []


def _given_answers(config: Config, source: Source, rows: list[Example], notes: list[str]) -> list[Answer]:
    settings, name = config.diagnose, data_source(config)
    columns = {plain_name(column): column for example in source.examples for column in example.columns}
    free = {plain: column for plain, column in columns.items() if column not in source.columns.values()}

    def named(key: str, value: str | None) -> str | None:
        if value and plain_name(value) not in columns:
            raise InputError(
                f"diagnose.{key} names {value!r}, but {name} has no such column. "
                f"Did you mean {nearest(value, columns.values())!r}?"
            )
        return value and columns[plain_name(value)]

    mistake = named("mistake_key", settings.mistake_key) or free.get("mistake_index")
    # Without marks, a column of steps may well be the reference solution.
    steps = named("steps_key", settings.steps_key) or (free.get("steps") if mistake else None)
    response = next((free[usual] for usual in RESPONSE_COLUMNS if usual in free), None)
    if config.data.attempts_key and not settings.steps_key:
        steps, response = None, None
    column = steps or config.data.attempts_key or response
    if column is None and settings.answers == "auto":
        return []

    # The lines of a plain answer, such as an indented JSON object, are no steps.
    has_steps = kind_of(config.task.name).reasons or config.task.reasoning
    answers: list[Answer] = []
    seen: Counter[str] = Counter()
    for row, example in enumerate(rows):
        listed = _listed_steps(lookup(example.columns, steps)) if steps else ()
        if steps or response:
            texts: Sequence[str] = [
                "\n".join(listed) if steps else output_text(example.columns.get(str(response)))
            ]
        else:
            texts = example.attempts
        for text in filter(None, texts):
            # Marks count lines, unless the data lists the steps itself.
            parts = listed or (_listed_steps(text) if mistake else split_steps(text) if has_steps else ())
            seen[key := digest(example.id, text)] += 1
            answers.append(
                Answer(
                    id=digest(key, seen[key]),
                    row=row,
                    response=text,
                    steps=parts if len(parts) > 1 else (),
                    marked=mistake in example.columns,
                    mistake_step=_marked_step(example, mistake, len(parts)) if mistake else None,
                )
            )
    if not answers:
        raise InputError(
            f"{name} has no given answers{f' in {column!r}' if column else ''}. Name their column with "
            "data.attempts_key or diagnose.steps_key, or let the model answer: diagnose.answers=own."
        )
    notes.append(f"The answers in {column!r} are examined; diagnose.answers=own samples the model's instead.")
    if empty := len(rows) - len({answer.row for answer in answers}):
        notes.append(f"{empty:,} rows have no answer there, and are left out.")
    return answers


def _listed_steps(value: Any) -> tuple[str, ...]:
    value = structured(value)
    if isinstance(value, list):
        return tuple(map(cell_text, value))
    return tuple(line.strip() for line in cell_text(value).split("\n") if line.strip())


def _marked_step(example: Example, column: str, steps: int) -> int | None:
    text = cell_text(example.columns.get(column)).removesuffix(".0")
    if text in ("", "-1"):
        return None
    if not re.fullmatch("[0-9]{1,6}", text) or int(text) >= steps:
        raise InputError(
            f"{example.origin}: {column} is {text[:40]!r}, but the answer has {steps} steps. "
            "Count them from 0, and leave it empty if none is wrong."
        )
    return int(text) + 1


def choose(
    answers: Sequence[Answer], problems: Sequence[Example], size: int | None, seed: int
) -> list[Answer]:
    """The answers that are right or wrong; with a `size`, a seeded choice of as many of each."""
    readable = [answer for answer in answers if answer.verdict in ("correct", "wrong")]
    if size is None:
        return readable
    # A problem comes twice only when every other has come once, since the intervals assume independence.
    uses: Counter[str] = Counter()
    ranks: dict[str, tuple[int, int]] = {}
    for answer in sorted(readable, key=lambda answer: unit_hash("balanced", seed, answer.id)):
        ranks[answer.id] = (uses[problem := problems[answer.row].id], len(ranks))
        uses[problem] += 1
    sides = [
        sorted((one.id for one in readable if one.right == side), key=ranks.__getitem__)
        for side in (True, False)
    ]
    half = min(size // 2, *map(len, sides))
    chosen = {*sides[0][:half], *sides[1][:half]}
    return [answer for answer in readable if answer.id in chosen]
