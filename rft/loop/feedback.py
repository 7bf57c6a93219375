"""`from_run`: the earlier run's feedback joins the training problems. None of it is ever measured."""

from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.types import Example
from rft.data.parsing.problem_ids import identified
from rft.data.splits import Splits
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.corrected import corrections_of
from rft.runs.store.folder import RunFolder
from rft.tasks.kinds import kind_of

_ORIGIN = "feedback/"


def is_correction(example: Example) -> bool:
    return example.origin.startswith(_ORIGIN)


def with_feedback(splits: Splits, config: Config) -> tuple[Splits, dict[str, str]]:
    """The splits with the corrections as responses, which are not yet checked; and where each came from."""
    earlier = RunFolder(config.from_run)
    if not (corrections := corrections_of(earlier)):
        return splits, {}
    recipe, kind = AnswerSettings.of(earlier, stored_config(earlier)), kind_of(config.task.name)
    checker_only = earlier.manifest.read().get("checker_only", False)
    known = {one.id: one for one in (*splits.earlier, *splits.eval, *splits.validation, *splits.train)}
    corrected, notes = {}, []
    for example, feedback in corrections:
        # As a row of data, the question may have come with the run's system turn or without.
        bare = identified(replace(example, context=())) if _is_bare(example, recipe) else example
        old = known.get(example.id) or known.get(bare.id)
        # The user's word is the new answer, but does not overrule expected rows or tests.
        answer = old.answer if old and checker_only else example.answer
        new = replace(old or example, answer=answer, origin=example.origin, solution=None, aliases=())
        try:
            kind.check_answers([new])
            response = example.answer if checker_only else recipe.asking_task([new]).gold(new)
        except InputError as error:
            notes.append(f"{error} It is not taught.")
            continue
        # The answer that the user saw is the very mistake to unlearn.
        is_mistake = feedback.response and not feedback.correct
        corrected[new.id] = replace(
            new, response=response, attempts=(feedback.response,) if is_mistake else ()
        )

    keys = {key for one in corrected.values() for key in one.source_keys}
    measured = {
        name: [one for one in getattr(splits, name) if keys.isdisjoint(one.source_keys)]
        for name in ("validation", "eval")
    }
    if not all(measured.values()):
        raise InputError(
            f"The feedback of {earlier.path} corrects every validation or every held-out problem, so nothing "
            "is left to measure. Give further rows as data.train."
        )
    if lost := len(splits.validation) + len(splits.eval) - sum(map(len, measured.values())):
        notes.insert(
            0, f"{lost:,} validation or held-out problems are no longer measured: a correction repeats each."
        )
    # Solved problems come back as replayed pairs. Only waves have a use for the old problems themselves.
    keeps_problems = config.data.train or config.data.worked or checker_only or config.traits.imitates
    train = {one.id: one for one in splits.train if keeps_problems} | corrected
    splits = replace(
        splits,
        train=list(train.values()) or splits.train,
        validation=measured["validation"],
        eval=measured["eval"],
        notes=[*notes, *splits.notes],
    )
    return splits, {id: one.origin for id, one in corrected.items()}


def _is_bare(example: Example, recipe: AnswerSettings) -> bool:
    return tuple(turn["content"] for turn in example.context if "tools" not in turn) == recipe.system
