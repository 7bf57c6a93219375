"""The stages that write a step's lessons, and store them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from rft.core.disk.files import RecordStream
from rft.core.identity import unit_hash
from rft.core.meanings import Glossary, meanings_in
from rft.core.types import Lesson, Reflection
from rft.loop.practice.knowledge import Knowledge
from rft.loop.proposers.base import Proposer
from rft.loop.state import Round
from rft.method.mistakes import Mistake
from rft.method.practice.grouping import examined, one_of_each_kind
from rft.method.practice.verifying import implied, verified
from rft.method.reflection import unreflected
from rft.method.sampling import Tick
from rft.runs.store.folder import StepFolder

_OWN_CALLS = 64


def reflect(round: Round, step: Proposer) -> None:
    files = step.files
    if round.config.remembers and not files.reflections.exists() and (mistakes := list(step.mistakes())):
        _write_reflections(round, files, mistakes)
    files.unverified.remove()
    files.replies.unlink(missing_ok=True)
    round.reflections |= {one.example_id: one for one in files.reflections}


def _write_reflections(round: Round, files: StepFolder, mistakes: list[Mistake]) -> None:
    context, knowledge = round.context, Knowledge(round)
    evidence, meanings = knowledge.evidence, knowledge.glossary
    mistakes = [examined(one, evidence, meanings) for one in mistakes]
    seen = {
        (reflection.example_id, reflection.wrong_answer): replace(reflection, tokens=0, prompt_tokens=0)
        for earlier in range(round.number)
        for reflection in context.run.round(earlier).reflections
        if not reflection.screened
    }
    new = [one for one in mistakes if (one.example.id, one.wrong_answer) not in seen]
    new.sort(key=lambda one: unit_hash(round.seed("reflect"), one.example.id))
    # A problem that is retried with its own reflection needs one of its own.
    worth_asking = new if context.problems.answers_can_be_masked else one_of_each_kind(new)
    # Saved replies come first, since an edit or an upgrade may have changed what is worth asking.
    saved = files.reflected_so_far()
    asked = [one for one in mistakes if one.example.id in saved]
    asked += [one for one in worth_asking if one.example.id not in saved]
    asked = asked[: _most_calls(round)] if context.reflector else []

    def work(batch: list[Mistake], tick: Tick) -> list[Reflection]:
        return round.reflector(files.replies).reflect(batch, tick)

    context.run_stage("reflect", files.unverified, lambda: asked, work)
    written = {one.example_id: one for one in verified(list(files.unverified), evidence, meanings)}
    round.warn_of_silence([not one.text for one in written.values() if one.screened != "not_asked"])
    files.reflections.write(
        written.get(one.example.id) or seen.get((one.example.id, one.wrong_answer)) or unreflected(one)
        for one in mistakes
    )


def _most_calls(round: Round) -> int | None:
    """The policy reflects on the device that samples and trains, so it takes only the commonest kinds."""
    settings, left = round.config.reflector, round.calls_left
    is_sparing = settings.kind == "self" and settings.max_calls == "auto"
    if is_sparing and not round.config.memory.written and not round.context.problems.answers_can_be_masked:
        return int(min(left, _OWN_CALLS))
    return None if left == math.inf else int(left)


def remember(round: Round, step: Proposer) -> None:
    if round.config.remembers and not step.files.lessons.exists():
        stated = [one for one in step.files.reflections if meanings_in(one.lesson)]
        is_reflecting = round.config.reflects and (not step.number or step.files.reflections.exists())
        implies = is_reflecting and round.context.problems.parts.recombines
        written = _written(round, stated, implies) if stated or implies else []
        if lessons := [*step.cases(), *written]:
            store(round, step.files.lessons, lessons)


def _written(round: Round, stated: list[Reflection], implies: bool) -> list[Lesson]:
    """The reflector's lessons, and then any that the solved problems imply."""
    knowledge = Knowledge(round)
    if implies:
        new = (meaning for one in stated for meaning in meanings_in(one.lesson))
        stated = [*stated, *implied(knowledge.evidence, Glossary([*knowledge.glossary, *new]))]
    return list(knowledge.new_lessons(stated))


def store(round: Round, output: RecordStream[Lesson], lessons: list[Lesson]) -> None:
    def work(batch: list[Lesson], tick: Tick) -> Iterator[Lesson]:
        for stored in round.context.memory.add(batch):
            tick()
            yield stored

    round.context.run_stage("remember", output, lambda: lessons, work)
