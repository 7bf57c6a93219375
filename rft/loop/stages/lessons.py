"""The stages that write lessons, store them, pick them for a retry and judge them by it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rft.core.disk.files import RecordStream
from rft.core.identity import unit_hash
from rft.core.types import Example, Lesson, Reflection, Retrieval
from rft.loop.round import Round
from rft.method.mistakes import Mistake
from rft.method.reflection import Reflector, unreflected
from rft.method.retrieval import to_lesson
from rft.method.retry import credits
from rft.method.sampling import Tick, by_problem, failures, solved
from rft.models.generation.journal import Journalled
from rft.runs.config.inheriting import chosen_values

_CREDITS_PER_COMMIT = 4096
_PROBLEMS_PER_UNUSED_LESSON, _FEWEST_CALLS = 16, 8


def reflect(round: Round) -> None:
    context, files = round.context, round.files
    if files.reflections.exists():
        files.replies.unlink(missing_ok=True)
        return
    seen = {
        (reflection.example_id, reflection.wrong_answer): replace(reflection, tokens=0, prompt_tokens=0)
        for earlier in range(1, round.number)
        for reflection in context.run.round(earlier).reflections
        if not reflection.screened
    }
    new = [one.example.id for one in _mistakes(round) if (one.example.id, one.wrong_answer) not in seen]
    new.sort(key=lambda example_id: unit_hash(round.seed("reflect"), example_id))
    asked = set(new[: _most_calls(round)] if context.reflector else ())

    def work(batch: list[Mistake], tick: Tick) -> Iterator[Reflection]:
        chosen = [one for one in batch if one.example.id in asked]
        written = iter(reflector(round, files.replies).reflect(chosen, tick) if chosen else ())
        for mistake in batch:
            if mistake.example.id in asked:
                yield next(written)
            else:
                tick()
                yield seen.get((mistake.example.id, mistake.wrong_answer)) or unreflected(mistake)

    with reflectors_turn(round, is_asked=bool(asked)):
        context.run_stage("reflect", files.reflections, lambda: _mistakes(round), work)
    warn_of_silence(round, [not one.text for one in files.reflections if one.example_id in asked])
    files.replies.unlink(missing_ok=True)


def _most_calls(round: Round) -> int | None:
    """Where the policy will never see its own written lessons, a few are enough for the reader."""
    config, shown = round.config, round.context.run.presentation.get()
    may_be_shown = shown.written if shown else config.memory.written is not False
    may_be_used = may_be_shown or round.context.problems.answers_can_be_masked
    if may_be_used or config.reflector.kind != "self" or "reflector.max_calls" in chosen_values(config):
        return config.reflector.max_calls
    few = max(_FEWEST_CALLS, len(round.examples) // _PROBLEMS_PER_UNUSED_LESSON)
    return min(few, config.reflector.max_calls or few)


def warn_of_silence(round: Round, is_empty: Sequence[bool]) -> None:
    if 2 * sum(is_empty) > len(is_empty):
        cure = (
            "It is the policy itself; name another with reflector=model reflector.name=MODEL"
            if round.config.reflector.kind == "self"
            else "Check reflector.name"
        )
        round.context.progress.say(
            f"The reflector wrote nothing in {sum(is_empty):,} of its {len(is_empty):,} replies, so those "
            f"calls teach nothing. {cure}, and raise reflector.max_tokens if it reasons."
        )


@contextmanager
def reflectors_turn(round: Round, is_asked: bool = True) -> Iterator[None]:
    """A second local model has the device to itself."""
    context = round.context
    if context.policy:
        # Trained on bare answers, a model no longer writes anything else.
        context.policy.use(None if context.limits.starts_from_answers else round.start)
        if is_asked and round.config.reflector.kind == "model":
            context.policy.close()
    yield
    if context.reflector and context.reflector is not context.policy:
        context.reflector.close()


def remember(round: Round) -> None:
    def lessons() -> Iterator[Lesson]:
        reflections = by_problem(round.examples, round.files.reflections)
        for (example, attempts), own in zip(round.attempts(), reflections, strict=True):
            for reflection in own:
                lesson = to_lesson(
                    example, reflection, attempts, round.task, round.context.run_id, round.number
                )
                if lesson.response or lesson.lesson:
                    yield lesson

    store(round, round.files.lessons, list(lessons()) if not round.files.lessons.exists() else [])


def store(round: Round, output: RecordStream[Lesson], lessons: list[Lesson]) -> None:
    def work(batch: list[Lesson], tick: Tick) -> Iterator[Lesson]:
        for stored in round.context.memory.add(batch):
            tick()
            yield stored

    round.context.run_stage("remember", output, lambda: lessons, work)


def retrieve(round: Round) -> None:
    """Unsolved problems, and a share of the solved ones: only on those can a lesson be seen to harm."""

    def chosen() -> Iterator[tuple[Example, bool]]:
        for example, attempts in round.attempts():
            if solved(attempts):
                if unit_hash(round.seed("retrieve"), example.id) < round.config.memory.solved_share:
                    yield example, True
            elif failures(attempts):
                yield example, False

    def work(batch: list[tuple[Example, bool]], tick: Tick) -> Iterator[Retrieval]:
        found = round.context.retriever.cases([example for example, _ in batch], shown)
        for (example, is_solved), cases in zip(batch, found, strict=True):
            tick()
            if cases or not is_solved:
                yield Retrieval(example_id=example.id, solved=is_solved, cases=cases)

    shown = round.shown
    round.context.run_stage("retrieve", round.files.retrieved, chosen, work)


def credit(round: Round) -> None:
    if round.files.credited.exists():
        return
    earned = (
        credit
        for example, retrieval, retries in round.retried()
        if retrieval
        for credit in credits(example, retrieval, retries, round.task, round.context.run_id, round.number)
    )
    effects: Counter[int] = Counter()
    while batch := list(itertools.islice(earned, _CREDITS_PER_COMMIT)):
        round.context.memory.credit(batch)
        effects.update(credit.effect for credit in batch)
    round.files.credited.write({"helpful": effects[1], "neutral": effects[0], "harmful": effects[-1]})


def _mistakes(round: Round) -> Iterator[Mistake]:
    return (Mistake(one, failed) for one, attempts in round.attempts() if (failed := failures(attempts)))


def reflector(round: Round, journal: Path) -> Reflector:
    model, limits, settings = round.context.reflector, round.context.limits, round.config.reflector
    assert model is not None
    return Reflector(
        model=Journalled(model, journal) if settings.kind == "server" else model,
        task=round.task,
        prompts=round.context.problems.prompts,
        max_tokens=limits.reflection_tokens,
        max_prompt_tokens=limits.reflection_prompt_tokens,
        temperature=settings.temperature,
        seed=round.seed("reflect"),
    )
