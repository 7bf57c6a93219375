"""The loop. Every stage skips what the run folder already holds, so starting is resuming from nothing."""

from rft.core.results import RoundResult, RunSummary
from rft.loop import stages
from rft.loop.conclusion import conclude, reopen
from rft.loop.context import RunContext
from rft.loop.schedule import schedule_of
from rft.loop.state import Round
from rft.runs.results.caveats import is_dead_end
from rft.runs.results.display import round_line
from rft.runs.results.evaluation import gained_nothing


def run_loop(context: RunContext) -> RunSummary:
    run, last = context.run, context.config.last_round
    if run.summary.exists() and _is_over(context, (summary := run.summary.read()).rounds):
        return summary
    if not run.round(last).result.exists():
        reopen(context)
    elif run.summary.exists():
        return run.summary.read()

    if context.trainer and not run.rounds_begun():
        with context.progress.stage("trial training step"):
            context.trainer.trial(*context.limits.longest_pair)
    if context.plan.starts_from_answers:
        context.progress.heading = "start:"
        context.progress.say(round_line(run_round(context, 0)))
    rounds: list[RoundResult] = []
    while len(rounds) < last and not _is_over(context, rounds):
        context.progress.heading = f"round {len(rounds) + 1}/{last}:"
        rounds.append(run_round(context, len(rounds) + 1))
        context.progress.say(round_line(rounds[-1]))
    context.progress.heading = ""
    return conclude(context, rounds)


def run_round(context: RunContext, number: int) -> RoundResult:
    """Round 0 is the start from the answers."""
    round = Round(context, number)
    schedule = schedule_of(round)
    if not round.files.steps_are_over():
        stages.remember_answers(round)
        stages.define(round)
        for step in schedule.steps():
            stages.check(round, schedule, step)
            stages.reflect(round, step)
            stages.remember(round, step)
        if schedule.taken:
            stages.join(round, schedule.taken)
            schedule.sum_up()
    if not round.files.result.exists():
        stages.measure_untrained(round)
        if round.is_supervised:
            stages.demonstrate(round)
        else:
            stages.pair(round, schedule)
        stages.train(round, schedule)
        stages.evaluate(round)
    return stages.finish(round)


def _is_over(context: RunContext, rounds: list[RoundResult]) -> bool:
    """Before `rounds` says so. A user who names the number gets them all, unless nothing is solved."""
    if not rounds or context.run.round(len(rounds) + 1).path.exists():
        return False
    start = context.run.round(0).result.get()
    may_stop = start is not None and context.config.rounds is None
    return is_dead_end(rounds[-1]) or (may_stop and gained_nothing([*filter(None, [start]), *rounds]))
