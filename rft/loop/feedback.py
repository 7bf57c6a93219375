"""`from_run`: the earlier run's feedback joins the training problems. None of it is ever measured."""

from collections.abc import Set
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.terminal import counted
from rft.core.types import Example
from rft.data.parsing.problem_ids import identified
from rft.data.splits import Splits
from rft.loop.inputs.fallback import is_from_fallback
from rft.memory import correcting
from rft.memory.memory import Memory
from rft.memory.store import find_store
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.corrected import corrections_of, from_fallback, standing
from rft.runs.store.exports import exports_of
from rft.runs.store.feedback import Feedback
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan
from rft.tasks.kinds import kind_of

_ORIGIN = "feedback/"


def is_correction(example: Example) -> bool:
    return example.origin.startswith(_ORIGIN)


def is_from_use(example: Example) -> bool:
    """A question that was served, and then corrected or answered by the fallback."""
    return is_correction(example) or is_from_fallback(example)


def fallbacks_answers(config: Config) -> list[Feedback]:
    """Oldest first."""
    given = (one for folder in _folders(config) for one in folder.feedback.all())
    return [one.feedback for one in from_fallback(standing(sorted(given, key=lambda one: one.time), None))]


def with_feedback(splits: Splits, config: Config) -> tuple[Splits, dict[str, str]]:
    """The splits with the corrections as responses, which are not yet checked; and where each came from."""
    earlier = RunFolder(config.from_run)
    splits = _still_corrected(splits)
    if not (corrections := _corrections(config)):
        return splits, {}
    recipe, kind = AnswerSettings.of(earlier, stored_config(earlier)), kind_of(config.task.name)
    plan = stored_plan(earlier)
    rows = (*splits.earlier, *splits.eval, *splits.validation, *splits.train)
    known = {one.id: one for one in rows if not is_from_fallback(one)}
    corrected, notes, overruled = {}, [], []
    for example, feedback in corrections:
        # As a row of data, the question may have come with the run's system turn or without.
        bare = identified(replace(example, context=())) if _is_bare(example, recipe) else example
        old = known.get(example.id) or known.get(bare.id)
        answer = old.answer if old and not plan.feedback_overrules else example.answer
        new = replace(old or example, answer=answer, origin=example.origin, solution=None, aliases=())
        try:
            kind.check_answers([new])
            response = recipe.asking_task([new]).gold(new) if plan.feedback_overrules else example.answer
        except InputError as error:
            notes.append(f"{error} It is not taught.")
            continue
        overruled += [old] if old and not is_correction(old) else []
        # The answer that the user saw is the very mistake to unlearn.
        attempts = (feedback.mistake,) if feedback.mistake else ()
        corrected[new.id] = replace(new, response=response, attempts=attempts)

    keys = {key for one in corrected.values() for key in one.source_keys}
    measured = {
        name: [one for one in getattr(splits, name) if keys.isdisjoint(one.source_keys)]
        for name in ("validation", "eval")
    }
    if any(getattr(splits, name) and not rows for name, rows in measured.items()):
        raise InputError(
            f"The feedback of {earlier.path} corrects every validation or every held-out problem, so nothing "
            "is left to measure. Give further rows as data.train."
        )
    if lost := len(splits.validation) + len(splits.eval) - sum(map(len, measured.values())):
        notes.insert(
            0, f"{lost:,} validation or held-out problems are no longer measured: a correction repeats each."
        )
    keeps_problems = (
        config.data.train or config.data.worked or plan.hands_on_problems or config.traits.imitates
    )
    train = {one.id: one for one in splits.train if keeps_problems} | corrected
    splits = replace(
        splits,
        train=list(train.values()) or splits.train,
        validation=measured["validation"],
        eval=measured["eval"],
        earlier=[*splits.earlier, *overruled],
        notes=[*notes, *splits.notes],
    )
    return splits, {id: one.origin for id, one in corrected.items()}


def carry_lessons(config: Config, memory: Memory, held_out: Set[str]) -> None:
    """Those that feedback became in other folders than the earlier run, unless it has dropped them."""
    if folders := [one for one in _other_folders(config) if find_store(one.memory)]:
        own, corrections = Memory.open(RunFolder(config.from_run).memory), _corrections(config)
        latest = {example.id: feedback.lesson_id for example, feedback in corrections}
        dropped = {one.lesson_id for _, one in corrections} - set(latest.values())
        dropped |= own.purged() | {one.id for one in own.lessons(status="deleted")}
        lessons = (one for folder in folders for one in Memory.open(folder.memory).lessons(status="active"))
        wanted = (one for one in lessons if correcting.is_correction(one) and one.id not in dropped)
        memory.correct([one for one in wanted if held_out.isdisjoint(one.sources)])


def _corrections(config: Config) -> list[tuple[Example, Feedback]]:
    """Oldest first."""
    found = (one for folder in _folders(config) for one in corrections_of(folder))
    return sorted(found, key=lambda one: one[1].time)


def _folders(config: Config) -> list[RunFolder]:
    return [RunFolder(config.from_run), *_other_folders(config)]


def _other_folders(config: Config) -> list[RunFolder]:
    paths = exports_of(RunFolder(config.from_run))
    if config.data.feedback:
        if not (named := RunFolder(config.data.feedback)).feedback.path.is_dir():
            raise InputError(f"data.feedback={named.path} has no feedback. Name an export or run that has.")
        paths.append(named.path.resolve())
    return list(map(RunFolder, dict.fromkeys(paths)))


def _still_corrected(splits: Splits) -> Splits:
    """A correction outlasts the row that it overruled, unless that row's answer has changed since."""
    latest = {one.id: one for one in splits.earlier}
    rows = (one for one in splits.earlier if not is_from_use(one))
    overruled = {one.id: one.answer for one in rows}
    holding = {
        row.id: last
        for row in splits.train
        if (last := latest.get(row.id)) and is_correction(last) and last.response and not is_correction(row)
        if overruled.get(row.id, row.answer) == row.answer
    }
    note = f"On {counted(len(holding), 'row')} of data.train, an earlier run's feedback holds over the file."
    train = [holding.get(row.id, row) for row in splits.train]
    return replace(splits, train=train, notes=[*[note] * bool(holding), *splits.notes])


def _is_bare(example: Example, recipe: AnswerSettings) -> bool:
    return tuple(turn["content"] for turn in example.context if "tools" not in turn) == recipe.system
