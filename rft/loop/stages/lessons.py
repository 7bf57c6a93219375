"""The stages that write a step's lessons, and store them."""

from collections.abc import Iterator
from dataclasses import replace

from rft.core.disk.files import RecordStream
from rft.core.identity import unit_hash
from rft.core.types import Lesson, Reflection
from rft.loop.proposers.base import Proposer
from rft.loop.state import Round
from rft.method.mistakes import Mistake
from rft.method.reflection import unreflected
from rft.method.sampling import Tick
from rft.runs.store.folder import StepFolder

_PROBLEMS_PER_UNUSED_LESSON, _FEWEST_CALLS = 16, 8


def reflect(round: Round, step: Proposer) -> None:
    files = step.files
    if round.config.remembers and not files.reflections.exists() and (mistakes := list(step.mistakes())):
        _write_reflections(round, files, mistakes)
    files.replies.unlink(missing_ok=True)
    round.reflections |= {one.example_id: one for one in files.reflections}


def _write_reflections(round: Round, files: StepFolder, mistakes: list[Mistake]) -> None:
    context = round.context
    seen = {
        (reflection.example_id, reflection.wrong_answer): replace(reflection, tokens=0, prompt_tokens=0)
        for earlier in range(1, round.number)
        for reflection in context.run.round(earlier).reflections
        if not reflection.screened
    }
    new = [one.example.id for one in mistakes if (one.example.id, one.wrong_answer) not in seen]
    new.sort(key=lambda example_id: unit_hash(round.seed("reflect"), example_id))
    asked = set(new[: _most_calls(round)] if context.reflector else ())

    def work(batch: list[Mistake], tick: Tick) -> Iterator[Reflection]:
        chosen = [one for one in batch if one.example.id in asked]
        written = iter(round.reflector(files.replies).reflect(chosen, tick) if chosen else ())
        for mistake in batch:
            if mistake.example.id in asked:
                yield next(written)
            else:
                tick()
                yield seen.get((mistake.example.id, mistake.wrong_answer)) or unreflected(mistake)

    context.run_stage("reflect", files.reflections, lambda: mistakes, work)
    round.warn_of_silence(
        [not (one.text or one.lesson) for one in files.reflections if one.example_id in asked]
    )


def _most_calls(round: Round) -> int | None:
    """A few are enough for the reader where the lessons are switched off, or the answers are trained in."""
    settings, written = round.config.reflector, round.config.memory.written
    is_wanted = not round.plan.starts_from_answers if written is None else written
    may_be_used = is_wanted or round.context.problems.answers_can_be_masked
    if may_be_used or settings.kind != "self" or settings.max_calls != "auto":
        return settings.most_calls
    few = max(_FEWEST_CALLS, len(round.examples) // _PROBLEMS_PER_UNUSED_LESSON)
    return min(few, settings.most_calls or few)


def remember(round: Round, step: Proposer) -> None:
    if round.config.remembers and not step.files.lessons.exists() and (cases := list(step.cases())):
        store(round, step.files.lessons, cases)


def store(round: Round, output: RecordStream[Lesson], lessons: list[Lesson]) -> None:
    def work(batch: list[Lesson], tick: Tick) -> Iterator[Lesson]:
        for stored in round.context.memory.add(batch):
            tick()
            yield stored

    round.context.run_stage("remember", output, lambda: lessons, work)
