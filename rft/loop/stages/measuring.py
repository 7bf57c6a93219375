"""The stages that measure a round on validation data, and sum it up."""

from rft.core.arms import BASE, DPO, DPO_MEMORY, MEMORY, PREVIOUS, Arm
from rft.core.results import RoundResult
from rft.loop.answering import answer_all
from rft.loop.stages.tally import tally_round
from rft.loop.state import Round
from rft.runs.store.inventory import take_stock_of_round


def measure_untrained(round: Round) -> None:
    """Done before training, while the first round's model is still loaded."""
    if round.context.policy is None or round.is_start:
        return
    if round.number == 1:
        if round.config.from_run and round.start:
            _validate(round, PREVIOUS)
        _validate(round, BASE)
    if _has_memory(round) and (round.number == 1 or not round.config.trains):
        _validate(round, MEMORY)


def evaluate(round: Round) -> None:
    if round.files.checkpoint.exists():
        _validate(round, DPO)
        if _has_memory(round):
            _validate(round, DPO_MEMORY)


def finish(round: Round) -> RoundResult:
    if not round.files.result.exists():
        result = tally_round(round.number, round.files, round.examples, round.context.problems)
        round.context.tracker.round(result)
        round.files.result.write(result)
        take_stock_of_round(round.context.run, round.number)
    return round.files.result.read()


def _has_memory(round: Round) -> bool:
    return round.config.measures_memory and (round.is_start or round.config.samples_in(round.number))


def _validate(round: Round, arm: Arm) -> None:
    checkpoint = {"trained": round.files.checkpoint, "earlier": round.start}.get(arm.weights)
    shown = round.presentation if arm.with_memory else None
    examples = round.context.problems.splits.validation
    output = round.files.validation(arm.name)
    answer_all(round.context, output, examples, checkpoint, shown, f"validate {arm.name}")
