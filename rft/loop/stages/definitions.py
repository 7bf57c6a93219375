"""Before the first mistake: the user's definitions go into the memory, as lessons."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.identity import digest
from rft.core.meanings import Meaning, meaning_of, stems
from rft.core.terminal import counted
from rft.core.types import DEFINITION, Definition, Example, Lesson, Reflection
from rft.data.notes import definitions_in
from rft.data.splits import Splits
from rft.loop.practice.knowledge import Knowledge
from rft.loop.state import Round
from rft.method.practice.defining import Definer, in_words
from rft.runs.planning.problems import Problems

_MOST_NAMED = 8


def define(round: Round) -> None:
    if not round.config.remembers or round.number != (not round.plan.starts_from_answers):
        return
    by_id = definitions_of(round.context.problems.splits, round.examples)
    if not by_id:
        return
    with round.context.memory.indexed() as index:
        # A lesson that an earlier run made of the same words may have been edited or retired since.
        stored = {id: index.get(id) for id in by_id}
    new = {id: one for id, one in by_id.items() if not (own := stored[id]) or own.question != in_words(one)}
    definer = Definer(Knowledge(round).evidence, list(by_id.values()))
    if not round.files.defined.exists():
        round.files.path.mkdir(parents=True, exist_ok=True)
        round.files.defined.write(list(_readings(round, definer, new)))
    round.files.defining.unlink(missing_ok=True)
    readings = [one for one in round.files.defined if one.example_id in new]
    lessons = [_lesson(round, new[one.example_id], one) for one in readings]
    round.context.memory.add(one for one in lessons if not stored[one.id])
    for one in (one for one in lessons if stored[one.id]):
        # What was withdrawn were its old words.
        round.context.memory.restore(one.id)
        round.context.memory.edit(one.id, lesson=one.lesson, question=one.question)
    round.context.progress.say(*_remarks(definer, [(new[one.example_id], one) for one in readings]))


def definitions_of(splits: Splits, examples: Iterable[Example]) -> dict[str, Definition]:
    """By their lessons' ids. The page comes first, and so has the say on a term that rows define too."""
    rows = (one for example in examples for one in definitions_in(example.evidence) if one.term)
    by_id: dict[str, Definition] = {}
    for one in (*splits.definitions, *rows):
        by_id.setdefault(digest(DEFINITION, stems(one.term) or one.text), one)
    return by_id


def most_calls(problems: Problems, config: Config) -> int:
    """To the reflector, for `rft check`. A local one is asked twice, for several replies."""
    if not (config.remembers and problems.parts.states):
        return 0
    terms = sum(bool(one.term) for one in definitions_of(problems.splits, problems.splits.train).values())
    return terms * (1 if config.reflector.is_remote else 2)


def _readings(round: Round, definer: Definer, new: dict[str, Definition]) -> Iterator[Reflection]:
    context, can_state = round.context, definer.evidence.parts.states
    given = {id: definer.as_given(one) for id, one in new.items() if one.term and can_state}
    asked = [id for id, meaning in given.items() if not meaning and context.reflector]
    asked = asked if round.calls_left == math.inf else asked[: int(round.calls_left)]
    for id in (id for id in new if id not in asked):
        yield _reading(id, given.get(id), screened="not_asked")
    if not asked:
        return
    reflector = round.reflector(round.files.defining)
    is_small = not round.config.reflector.is_remote
    requests = {id: definer.requests(new[id], reflector, round.prompt_builder, is_small) for id in asked}
    every = [one for own in requests.values() for one in own]
    with context.timed("reflect"), context.progress.stage("read definitions", len(every)) as tick:
        found = {}
        for index, completions in reflector.model.generate(every):
            found[index] = completions
            tick()
    in_order = (found[index] for index in range(len(every)))
    for id, own in requests.items():
        replies = list(itertools.islice(in_order, len(own)))
        yield replace(
            _reading(id, definer.as_replied(new[id], *replies)),
            text=replies[0][0].text,
            tokens=sum(one.tokens for some in replies for one in some),
            prompt_tokens=replies[0][0].prompt_tokens,
        )


def _reading(id: str, meaning: Meaning | None, screened: str | None = None) -> Reflection:
    lesson = str(meaning or "")
    return Reflection(example_id=id, wrong_answer="", error_type=DEFINITION, lesson=lesson, screened=screened)


def _lesson(round: Round, definition: Definition, reading: Reflection) -> Lesson:
    words = in_words(definition)
    return Lesson(
        id=reading.example_id,
        lesson=reading.lesson or words,
        question=words,
        error_type=DEFINITION,
        run=round.context.run_id,
        round=round.label,
    )


def _remarks(definer: Definer, readings: list[tuple[Definition, Reflection]]) -> Iterator[str]:
    if not definer.evidence.parts.states:
        return
    meanings = {one.term: meaning_of(reading.lesson) for one, reading in readings if one.term}
    read = [one.lesson for _, one in readings if one.lesson and one.screened != "not_asked"]
    if read:
        yield f"The reflector read {counted(len(read), 'definition')}. Check them with `rft memory list`:"
        yield from (f"  {line}" for line in read[:_MOST_NAMED])
    if unread := [term for term, meaning in meanings.items() if not meaning]:
        yield (
            f"Kept in words only, as no SQL for them passed the checks: {', '.join(unread[:_MOST_NAMED])}. "
            "Add the condition or formula to each definition, in backticks."
        )
    for meaning in (one for one in meanings.values() if one and definer.evidence.support(one) is None):
        origin = next(definer.evidence.against(meaning)).example.origin
        yield f"Not practised, as {origin} contradicts it: {meaning}. Correct one of the two."
