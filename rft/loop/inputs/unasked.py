"""Saved queries without a question get one from the reflector. They are trained on, and never measured."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.generation import Completion, Request
from rft.core.identity import derive_seed, fold
from rft.core.meanings import stems
from rft.core.shape import same_shape
from rft.core.terminal import first_notes
from rft.core.types import Example, user_turn
from rft.data.files.rows import left_out
from rft.data.parsing.problem_ids import identified
from rft.data.splits import Splits
from rft.loop.context import RunContext
from rft.models.generation.journal import Journalled
from rft.runs.planning.limits import TokenLimits
from rft.runs.store.inventory import forget, update_inventory

_EXAMPLES, _DEFINITIONS, _LONGEST_QUESTION = 3, 8, 500
_PARTS = ("data/train.jsonl", "data/notes.txt")


def writes_questions(config: Config) -> bool:
    """The policy's own would be taught unchecked."""
    return config.has_reflector and config.reflector.kind != "self"


def to_ask_about(splits: Splits, config: Config) -> list[Example]:
    """Not those that the data has with a question: one of them may be held out."""
    known = {
        _spelling(one.answer) for one in (*splits.train, *splits.validation, *splits.eval) if not one.made_up
    }
    new = {_spelling(one.answer): one for one in splits.unasked if _spelling(one.answer) not in known}
    return list(new.values())[: config.reflector.most_calls] if writes_questions(config) else []


def unasked_notes(splits: Splits, config: Config) -> list[str]:
    # An earlier run may have written their questions.
    done = {one.answer for one in splits.train if one.model_written}
    if not (unasked := [one for one in splits.unasked if one.answer not in done]):
        return []
    if not writes_questions(config):
        return [
            f"Saved queries without a question are not used: {_origins(unasked)}. Write one in a "
            "comment above each, or name a reflector, as in reflector=model reflector.name=MODEL."
        ]
    wanted = to_ask_about(splits, config)
    others = [one for one in unasked if one not in wanted]
    return [
        *[f"The reflector writes the questions of {_origins(wanted)}, for training alone."] * bool(wanted),
        *[f"Left out as repeats, or beyond reflector.max_calls: {_origins(others)}."] * bool(others),
    ]


def with_written_questions(context: RunContext) -> RunContext:
    """They join the stored training problems before the first round, and are never written again."""
    run, splits = context.run, context.problems.splits
    if not splits.unasked:
        return context
    train = list(run.split("train"))
    wanted = to_ask_about(replace(splits, train=train), context.config)
    if wanted and not run.rounds_begun():
        written, notes = _written(context, wanted)
        forget(run, _PARTS)
        run.split("train").write(train := [*train, *written])
        run.write_notes(dict.fromkeys([*run.data_notes.read_text(encoding="utf-8").splitlines(), *notes]))
        update_inventory(run, _PARTS)
        context.progress.say(*first_notes(notes, f"see {run.data_notes}"))
    problems = replace(context.problems, splits=replace(splits, train=train))
    return replace(context, problems=problems, limits=TokenLimits(context.config, problems, context.plan))


def _written(context: RunContext, wanted: list[Example]) -> tuple[list[Example], list[str]]:
    run, reflector = context.run, context.reflector
    assert reflector is not None
    if context.config.reflector.kind == "server":
        reflector = Journalled(reflector, run.question_replies)
    with context.progress.stage("writing questions"):
        replies = dict(reflector.generate([_request(context, one) for one in wanted]))
    context.release_reflector()
    sets = [one for name in context.config.evaluation.sets for one in run.other_set(name)]
    taken = {stems(one.question) for one in (*context.problems.everything, *sets)}
    measured = {_spelling(one.answer) for one in sets}
    written, notes = [], []
    for at, example in enumerate(wanted):
        question = _question_in(replies[at][0], example.answer)
        if not question or stems(question) in taken or _spelling(example.answer) in measured:
            why = "it repeats another problem" if question else "the reflector wrote no question for it"
            notes.append(left_out(example.origin, why))
            continue
        taken.add(stems(question))
        written.append(identified(replace(example, question=question, model_written=True)))
        notes.append(f"{example.origin} has a model-written question: {question}")
    return written, notes


def _request(context: RunContext, example: Example) -> Request:
    problems, words = context.problems, set(stems(example.answer))
    own = [
        one
        for one in problems.splits.train
        if not (one.context != example.context or one.model_written or one.made_up)
    ]
    nearest = sorted(own, key=lambda one: -same_shape(one.answer, example.answer))[:_EXAMPLES]
    terms = [one for one in problems.splits.definitions if one.term]
    terms.sort(key=lambda one: -len(words & set(stems(one.text))))
    prompt = problems.prompts.render(
        "write_question",
        instruction=problems.task.instruction,
        lessons=[f"{one.term}: {one.text}" for one in terms[:_DEFINITIONS]],
        examples=[{"question": one.question, "response": problems.task.gold(one)} for one in nearest],
        response=example.answer,
    )
    return Request(
        messages=[user_turn(prompt)],
        max_tokens=context.limits.reflection_tokens,
        temperature=context.config.reflector.temperature,
        seed=derive_seed(context.config.seed, "question", example.id),
    )


def _question_in(reply: Completion, query: str) -> str:
    """Empty for a reply that is cut off, is a query, or has no word of the query."""
    said = reply.text.rpartition("</think>")[2] if reply.finish == "stop" else ""
    lines = (re.sub(r"(?i)^\W*question\W*:\W*", "", line).strip(' *"“”') for line in said.splitlines())
    question = next((line for line in lines if stems(line) and not line.endswith(":")), "")
    is_code = re.match(r"\W*(?:SELECT|WITH|sql)\b|(?i:response):", question)
    is_related = not question.isascii() or {one for one in stems(question) if len(one) > 2} & set(
        stems(query)
    )
    return question if is_related and not is_code and len(question) <= _LONGEST_QUESTION else ""


def _spelling(query: str) -> str:
    return fold(query).replace(" ", "").rstrip(";")


def _origins(examples: Sequence[Example]) -> str:
    return ", ".join(one.origin for one in examples[:10]) + f" and {len(examples) - 10:,} more" * (
        len(examples) > 10
    )
