"""The loop. Every stage skips what the run folder already holds, so starting is resuming from nothing."""

from rft.core.results import RoundResult, RunSummary
from rft.loop import stages
from rft.loop.conclusion import conclude, reopen
from rft.loop.context import RunContext
from rft.loop.round import Round
from rft.runs.display import round_line
from rft.runs.doubts import is_dead_end


def run_loop(context: RunContext) -> RunSummary:
    run, last = context.run, context.config.last_round
    if run.summary.exists() and is_dead_end(run.summary.read().rounds[-1]):
        return run.summary.read()
    if not run.round(last).result.exists():
        reopen(context)
    elif run.summary.exists():
        return run.summary.read()

    if context.trainer and not run.rounds_begun():
        with context.progress.stage("trial training step"):
            context.trainer.trial(*context.limits.longest_pair)
    rounds = []
    for number in range(1, last + 1):
        context.progress.heading = f"round {number}/{last}:"
        rounds.append(run_round(context, number))
        context.progress.say(round_line(rounds[-1]))
        if is_dead_end(rounds[-1]):
            break
    context.progress.heading = ""
    return conclude(context, rounds)


def run_round(context: RunContext, number: int) -> RoundResult:
    config, round = context.config, Round(context, number)
    if not round.files.result.exists():
        if config.samples_in(number):
            stages.sample(round)
            if round.has_waves:
                stages.explore(round)
            else:
                _retry_once(round)
        if context.policy:
            stages.measure_untrained(round)
        if config.is_supervised(number):
            stages.demonstrate(round)
        else:
            stages.pair(round)
        stages.train(round)
        stages.evaluate(round)
    return stages.finish(round)


def _retry_once(round: Round) -> None:
    """Where the data has responses, every mistake is a case at once, and there is nothing to pass on."""
    if round.config.remembers:
        stages.reflect(round)
        stages.remember(round)
    if round.context.policy:
        stages.retrieve(round)
        stages.retry(round)
        stages.credit(round)
