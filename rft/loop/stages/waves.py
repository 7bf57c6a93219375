"""The stage that retries in waves. Each wave has files of its own, which are joined when the last is over."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rft.core.identity import unit_hash
from rft.core.results import Exploration, Wave
from rft.core.types import Attempt, Case, Example, Reflection, Retrieval
from rft.loop.round import Round
from rft.loop.stages import lessons
from rft.loop.stages.shortcuts import Shortcuts
from rft.method import exploration
from rft.method.exploration import SAMPLES_PER_TRY, OpenProblem, Unsolved, best_first, with_doubt
from rft.method.mistakes import Mistake
from rft.method.reflection import unreflected
from rft.method.retrieval import best_success, to_case
from rft.method.sampling import Draw, Sampler, Tick, by_problem, failures, solved
from rft.runs.store.folder import WaveFolder
from rft.tasks.prompted import brief
from rft.tasks.references import is_teachable

_FRUITLESS_BATCHES, _CORRECTED_AT_ONCE = 3, 16


def explore(round: Round) -> None:
    if not round.files.exploration.exists():
        _Waves(round).run()


class _Waves:
    def __init__(self, round: Round) -> None:
        self.round, self.context, self.config = round, round.context, round.config
        self.examples = {example.id: example for example in round.examples}
        earlier = (one for n in range(1, round.number + 1) for one in self.context.run.round(n).attempts)
        self.common = set() if self.context.problems.kind.few_answers else exploration.common_results(earlier)
        self.attempts: dict[str, list[Attempt]] = defaultdict(list)
        self.reflections: dict[str, Reflection] = {}
        self.retrievals: dict[str, Retrieval] = {}
        self.shortcuts = Shortcuts(round)

    def run(self) -> None:
        round, first = self.round, [with_doubt(one, self.common) for one in self.round.files.attempts]
        round.files.attempts.write(first)
        self._keep(first)
        given = {id: text for id, text in round.known_responses.items() if id in self.examples}
        # Earlier rounds have stored their own.
        self._remember(round.files.wave(0), first, round.given_responses)
        frontier = self._frontier(given)
        unsolved = [problem.example for problem in frontier.open.values()]
        steps: list[Wave] = []
        while step := self._shortcut(len(steps) + 1, frontier) or self._next_step(len(steps) + 1, frontier):
            steps.append(step)
        self._join(len(steps))
        round.files.exploration.write(
            Exploration(
                known=len(given),
                first_samples=list(_one_at_a_time(one for one in first if one.example_id not in given)),
                waves=[step for step in steps if step.samples or step.checks],
                control=self._resample(unsolved, frontier),
                doubtful=sum(solved(self.attempts[example_id]) for example_id in frontier.open),
            )
        )

    def _frontier(self, known: Iterable[str]) -> Unsolved:
        sampling, done = self.config.sampling, set(known)
        problems = {
            id: OpenProblem(self.examples[id], best_score=max(one.grade.score for one in own))
            for id, own in self.attempts.items()
            if id not in done and not best_success(own) and any(one.grade.verdict != "unknown" for one in own)
        }
        retries = exploration.retries_per_problem(sampling)
        waves = exploration.DEFAULT_WAVES if sampling.waves is None else sampling.waves
        return Unsolved(problems, budget=retries * len(problems), most_waves=waves)

    def _shortcut(self, number: int, frontier: Unsolved) -> Wave | None:
        files = self.round.files.wave(number)
        # A resumed run repeats its steps as they were, although the memory holds later ones' cases by now.
        if files.retrieved.exists():
            return None
        if not files.shortcuts.exists():
            with self.context.timed("retry"):
                made = self.shortcuts.next_step(list(frontier.open.values()), self.attempts)
            if not made:
                return None
            files.shortcuts.write(self._stamped(made, number))
        tried = list(files.shortcuts)
        self.shortcuts.record(tried)
        # Each problem's first success. The failures are not the policy's, and stay out of its record.
        found = {one.example_id: one for one in reversed(tried) if is_teachable(one)}
        self._keep(found.values())
        self._remember(files, list(found.values()), {})
        for example_id in found:
            del frontier.open[example_id]
        return Wave(
            by_reflector=False,
            problems=len({one.example_id for one in tried}),
            samples=0,
            solved=len(found),
            shortcut=tried[0].aid,
            checks=len(tried),
        )

    def _next_step(self, number: int, frontier: Unsolved) -> Wave | None:
        by_reflector = self._is_reflectors_turn(number, frontier)
        if not (size := self._corrections_wanted(frontier) if by_reflector else frontier.wave_size):
            return None
        frontier.record(self._step(number, frontier, size, by_reflector), by_reflector)
        return frontier.steps[-1]

    def _is_reflectors_turn(self, number: int, frontier: Unsolved) -> bool:
        if frontier.has_stalled:
            if frontier.stalled_early and not self._corrections_wanted(frontier):
                return False
            return self.config.traits.retries_with_memory
        if not frontier.corrections_pay_better or not (offered := self._corrections_wanted(frontier)):
            return False
        # A step that began with more problems than the reflector takes is resumed as the wave that it is.
        return sum(1 for _ in self.round.files.wave(number).retrieved) <= offered

    def _corrections_wanted(self, frontier: Unsolved) -> int:
        settings = self.config.reflector
        is_other = self.context.reflector and settings.kind != "self"
        if not is_other or frontier.fruitless_corrections >= _FRUITLESS_BATCHES:
            return 0
        # Each may take a second call, for its lesson.
        spent = frontier.calls + len(self.reflections)
        calls_left = math.inf if settings.max_calls is None else settings.max_calls - spent
        untried = sum(not problem.corrected for problem in frontier.open.values())
        return int(min(_CORRECTED_AT_ONCE, untried, calls_left / 2))

    def _step(self, number: int, frontier: Unsolved, size: int, by_reflector: bool) -> list[Attempt]:
        files = self.round.files.wave(number)
        if not files.retrieved.exists():
            with self.context.timed("retrieve"):
                picked = (
                    self._for_reflector(frontier, size) if by_reflector else self._promising(frontier, size)
                )
            files.retrieved.write(picked)
        retrievals = list(files.retrieved)
        self.retrievals |= {one.example_id: one for one in retrievals}
        draws = list(map(self._draw, retrievals))
        if by_reflector:
            self._correct(number, files, draws)
        else:

            def work(batch: list[Draw], tick: Tick) -> list[Attempt]:
                return self._stamped(self.round.sampler(f"wave {number}").run(batch, tick), number)

            title = f"wave {frontier.waves_run + 1} ({len(frontier.open):,} unsolved)"
            self.context.run_stage("retry", files.attempts, lambda: draws, work, title)
        attempts = list(files.attempts)
        self._keep(attempts)
        self.reflections |= {one.example_id: one for one in files.reflections}
        self._remember(files, attempts, {})
        return attempts

    def _promising(self, frontier: Unsolved, size: int) -> list[Retrieval]:
        """Those with the nearest new cases, and then those that have had the fewest tries, with others."""
        problems = list(frontier.open.values())
        if self._corrections_wanted(frontier) and not len(self.context.memory):
            return []  # a stall: more unaided samples would only repeat those that solved nothing
        if not self.config.traits.retries_with_memory or not len(self.context.memory):
            problems.sort(key=lambda problem: (problem.tries, -problem.best_score))
            return [Retrieval(example_id=one.example.id, solved=False, cases=()) for one in problems[:size]]
        ranked = [
            (promise, problem.best_score, Retrieval(example_id=problem.example.id, solved=False, cases=cases))
            for problem, cases in zip(problems, self._cases(problems), strict=True)
            if (promise := problem.promise(self.round.task.ask(problem.example), cases)) is not None
        ]
        ranked.sort(key=lambda row: row[:2], reverse=True)
        picked = {retrieval.example_id: retrieval for _, _, retrieval in ranked[:size]}
        rest = [problem for problem in problems if problem.example.id not in picked]
        rest = sorted(rest, key=lambda problem: (problem.tries, -problem.best_score))[: size - len(picked)]
        others = self.context.retriever.cases(
            [problem.example for problem in rest], self.round.shown, [problem.seen for problem in rest]
        )
        return [*picked.values()] + [
            Retrieval(example_id=problem.example.id, solved=False, cases=cases)
            for problem, cases in zip(rest, others, strict=True)
            if cases
        ]

    def _for_reflector(self, frontier: Unsolved, size: int) -> list[Retrieval]:
        """At random, which favours the kinds of problem that are most common."""
        seed = self.round.seed("correct")
        untried = [problem for problem in frontier.open.values() if not problem.corrected]
        picked = sorted(untried, key=lambda problem: unit_hash(seed, problem.example.id))[:size]
        return [
            Retrieval(example_id=problem.example.id, solved=False, cases=cases)
            for problem, cases in zip(picked, self._cases(picked), strict=True)
        ]

    def _cases(self, problems: Sequence[OpenProblem]) -> list[tuple[Case, ...]]:
        return self.context.retriever.cases([problem.example for problem in problems], self.round.shown)

    def _draw(self, retrieval: Retrieval) -> Draw:
        example, builder = self.examples[retrieval.example_id], self.round.prompt_builder
        if not retrieval.cases:
            return Draw(example=example, messages=builder.bare(example), n=SAMPLES_PER_TRY)
        return Draw.with_cases(builder, example, retrieval.cases, self.round.shown, SAMPLES_PER_TRY)

    def _correct(self, number: int, files: WaveFolder, draws: list[Draw]) -> None:
        if files.reflections.exists():
            return
        reflector = lessons.reflector(self.round, files.replies)
        sampler = Sampler(
            policy=reflector.model,
            task=self.round.task,
            max_tokens=self.context.limits.correction_tokens,
            temperature=reflector.temperature,
            seed=self.round.seed(f"correct {number}"),
        )

        def correct(batch: list[Draw], tick: Tick) -> list[Attempt]:
            return self._stamped(
                sampler.run([replace(one, aid="correction", n=1) for one in batch], tick), number
            )

        def mistakes() -> Iterator[Mistake]:
            for attempt in filter(is_teachable, files.attempts):
                if failed := failures(best_first(self.attempts[attempt.example_id])):
                    example = replace(
                        self.examples[attempt.example_id], answer=attempt.response, solution=None
                    )
                    yield Mistake(example, failed)

        with lessons.reflectors_turn(self.round):
            self.context.run_stage("reflect", files.attempts, lambda: draws, correct, "correct")
            self.context.run_stage("reflect", files.reflections, mistakes, reflector.reflect)
        lessons.warn_of_silence(self.round, [not one.response.strip() for one in files.attempts])
        files.replies.unlink(missing_ok=True)

    def _stamped(self, attempts: Iterable[Attempt], number: int) -> list[Attempt]:
        return [replace(with_doubt(attempt, self.common), wave=number) for attempt in attempts]

    def _keep(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.attempts[attempt.example_id].append(attempt)

    def _remember(self, files: WaveFolder, attempts: Sequence[Attempt], given: dict[str, str]) -> None:
        if not self.config.remembers:
            return
        successes = {
            id: best_success(self.attempts[id]) for id in dict.fromkeys(a.example_id for a in attempts)
        }
        responses = {id: one.response for id, one in successes.items() if one} | given
        round, run_id = self.round, self.context.run_id
        cases = [
            to_case(self.examples[id], response, self._reflection(id), round.task, run_id, round.number)
            for id, response in responses.items()
        ]
        lessons.store(round, files.lessons, cases)

    def _reflection(self, example_id: str) -> Reflection:
        found = self.reflections.get(example_id)
        if not (failed := failures(best_first(self.attempts.get(example_id, ())))):
            return found or Reflection(example_id=example_id, wrong_answer="")
        found = found or unreflected(Mistake(self.examples[example_id], failed))
        # What a query returned says little beside the query that was right.
        is_program = self.context.problems.kind.needs.verbatim
        return replace(found, wrong_answer=brief(failed[0].response)) if is_program else found

    def _join(self, steps: int) -> None:
        """Into the files that a round without waves has, so that all that follows reads both alike."""
        files, ids = self.round.files, self.examples
        files.retries.write(one for id in ids for one in self.attempts.get(id, ()) if one.wave)
        files.retrieved.write(self.retrievals[id] for id in ids if id in self.retrievals)
        if self.config.remembers:
            files.reflections.write(self._reflection(id) for id in ids if failures(self.attempts.get(id, ())))
            files.lessons.write(one for number in range(steps + 1) for one in files.wave(number).lessons)

    def _resample(self, unsolved: list[Example], frontier: Unsolved) -> Wave | None:
        """The control. It is only counted: teaching its successes would add to the method's budget."""
        spent = sum(step.samples for step in frontier.steps)
        if not self.config.traits.retries_with_memory or not any(step.solved for step in frontier.steps):
            return None
        round, seed = self.round, self.round.seed("resample")
        some = sorted(unsolved, key=lambda example: unit_hash(seed, example.id))[
            : exploration.CONTROL_PROBLEMS
        ]
        n = math.ceil(spent / len(unsolved))
        draws = [Draw(example=example, messages=round.prompt_builder.bare(example), n=n) for example in some]

        def work(batch: list[Draw], tick: Tick) -> list[Attempt]:
            return [with_doubt(one, self.common) for one in round.sampler("resample").run(batch, tick)]

        self.context.run_stage("retry", round.files.resamples, lambda: draws, work, "control without cases")
        found = sum(bool(best_success(own)) for own in by_problem(some, round.files.resamples))
        return Wave(by_reflector=False, problems=len(some), samples=n * len(some), solved=found)


def _one_at_a_time(attempts: Iterable[Attempt]) -> Iterator[Wave]:
    """What each problem's first, second and later sample added."""
    own = [list(group) for _, group in itertools.groupby(attempts, key=lambda one: one.example_id)]
    first_success = [next((i for i, one in enumerate(group) if is_teachable(one)), None) for group in own]
    for index in range(max(map(len, own), default=0)):
        count = sum(len(group) > index for group in own)
        yield Wave(by_reflector=False, problems=count, samples=count, solved=first_success.count(index))
