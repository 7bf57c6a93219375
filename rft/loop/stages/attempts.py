"""The stages in which the policy tries the training problems."""

from collections.abc import Iterator

from rft.core.errors import InputError
from rft.core.types import Attempt, Example
from rft.loop.feedback import is_correction
from rft.loop.round import Round
from rft.method.retry import retry_draws
from rft.method.sampling import Draw, Tick, by_problem, logged_attempts, trusted

_ENOUGH_TO_JUDGE_LIMIT = 16


def sample(round: Round) -> None:
    is_first = not any(map(round.config.samples_in, range(1, round.number)))

    def work(batch: list[Example], tick: Tick) -> Iterator[Attempt]:
        logged = [example for example in batch if is_first and example.attempts]
        given = trusted([one for example in logged for one in logged_attempts(example, round.task, tick)])
        # A corrected answer may have come from the memory, and says little of what the weights know.
        fresh = [one for one in batch if not is_first or not one.attempts or is_correction(one)]
        drawn = []
        if fresh and round.context.policy:
            n = round.config.sampling.n
            draws = [
                Draw(example=example, messages=round.prompt_builder.bare(example), n=n) for example in fresh
            ]
            drawn = round.sampler("sample").run(draws, tick)
            if is_first and batch[0] is round.examples[0]:
                _refuse_mostly_cut_off(round, drawn)
        for one, other in zip(by_problem(batch, given), by_problem(batch, drawn), strict=True):
            yield from one + other

    def problems() -> list[Example]:
        if is_first or not round.has_waves:
            return round.examples
        # What is solved keeps its pairs, so the samples go to the rest.
        tried = round.history(round.number - 1)
        return [one for one in round.examples if one.id not in round.known_responses or one.id not in tried]

    round.context.run_stage("sample", round.files.attempts, problems, work)


def _refuse_mostly_cut_off(round: Round, attempts: list[Attempt]) -> None:
    """Before anything is stored, so that the same folder takes the cure."""
    limits, cut = round.context.limits, sum(one.grade.verdict == "truncated" for one in attempts)
    is_intended = round.config.pairs.truncated != "auto" or limits.pair_settings.truncated
    if not is_intended and len(attempts) >= _ENOUGH_TO_JUDGE_LIMIT and 2 * cut > len(attempts):
        raise InputError(
            f"{cut:,} of the first {len(attempts):,} samples were cut off at {limits.attempt_tokens:,} "
            f"tokens, and cannot be graded. Try sampling.max_tokens={4 * limits.attempt_tokens}. To go on as "
            "it is, give pairs.truncated=true if running on is the mistake, or else pairs.truncated=false."
        )


def retry(round: Round) -> None:
    budget = round.config.sampling.retries or round.config.sampling.n
    may_see_own = round.context.problems.answers_can_be_masked

    def planned() -> Iterator[list[Draw]]:
        streams = (
            by_problem(round.examples, one) for one in (round.files.retrieved, round.files.reflections)
        )
        for example, retrievals, reflections in zip(round.examples, *streams, strict=True):
            reflection = next(iter(reflections), None) if may_see_own and not example.options else None
            for retrieval in retrievals:
                yield retry_draws(example, retrieval, reflection, round.prompt_builder, round.shown, budget)

    def work(batch: list[list[Draw]], tick: Tick) -> list[Attempt]:
        return round.sampler("retry").run([draw for draws in batch for draw in draws], tick)

    round.context.run_stage("retry", round.files.retries, planned, work)
