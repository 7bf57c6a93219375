"""The loop. Every stage skips what the run folder already holds, so starting is resuming from nothing."""

from rft.core.results import RoundResult, RunSummary
from rft.loop import stages
from rft.loop.conclusion import conclude, reopen
from rft.loop.context import RunContext
from rft.loop.round import Round
from rft.runs.display import round_line


def run_loop(context: RunContext) -> RunSummary:
    run, last = context.run, context.config.last_round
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
    context.progress.heading = ""
    return conclude(context, rounds)


def run_round(context: RunContext, number: int) -> RoundResult:
    config, round = context.config, Round(context, number)
    if not round.files.result.exists():
        if config.samples_in(number):
            stages.sample(round)
            if config.remembers:
                stages.reflect(round)
                stages.remember(round)
            if context.policy:
                stages.retrieve(round)
                stages.retry(round)
                stages.credit(round)
        if context.policy:
            stages.measure_untrained(round)
        if config.is_supervised(number):
            stages.demonstrate(round)
        else:
            stages.pair(round)
        stages.train(round)
        stages.evaluate(round)
    return stages.finish(round)
