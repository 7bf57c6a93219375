"""Which arm to use, and why, from validation data alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rft.core.arms import BASE, DPO, DPO_MEMORY, MEMORY
from rft.core.results import Accuracy, Comparison
from rft.core.terminal import counted

_USUALLY_BEST_FIRST = (DPO_MEMORY.name, DPO.name, MEMORY.name)
# Only a gain is asked about, so the test is one-sided: 5%, which is this p-value, or so many standard errors.
_P_VALUE, _STANDARD_ERRORS = 0.1, 1.645
_WORTHWHILE_GAIN = 0.05


@dataclass(frozen=True)
class Advice:
    arm: str | None
    reason: str = ""
    undecided: bool = False
    """Validation data is too small to show a worthwhile gain, or to rule one out."""


def recommend(validation: Mapping[str, Accuracy], against_base: Mapping[str, Comparison]) -> Advice:
    """The best of the arms that beat the base model by the paired test. Without one, the base model."""
    if BASE.name not in validation:
        return Advice(None)
    if not (rivals := [arm for arm in _USUALLY_BEST_FIRST if arm in validation]):
        return Advice(BASE.name, "It is the only arm that this method delivers.")
    if validation[BASE.name].made_up:
        return _unless_harmed(rivals, against_base)
    clear = [arm for arm in rivals if _is_clear_gain(against_base[arm])]
    best = max(clear or rivals, key=lambda arm: validation[arm].correct)
    change, base = against_base[best], validation[BASE.name]
    figures = (
        f"{best} gets {validation[best].correct:,} of {base.total:,} and the base model {base.correct:,} "
        f"({change.fixed:,} fixed, {change.broken:,} broken)"
    )
    if clear:
        return Advice(best, f"On validation data {figures}, which is more than chance.")
    if all(_largest_gain(against_base[arm], base) < _WORTHWHILE_GAIN for arm in rivals):
        return Advice(BASE.name, f"No arm is clearly better on validation data: {figures}.")
    return Advice(
        BASE.name,
        f"With {counted(base.total, 'validation problem')}, it is not possible to tell whether any arm beats "
        f"the base model: {figures}. To find out, give more rows, as data.validation=FILE.",
        undecided=True,
    )


def _unless_harmed(rivals: Sequence[str], against_base: Mapping[str, Comparison]) -> Advice:
    """Made-up problems can show harm, but lack what was taught. They flatter a memory full of their like."""
    for arm in sorted(rivals, key=lambda arm: arm != DPO.name):
        change = against_base[arm]
        if not (change.broken > change.fixed and change.p_value < _P_VALUE):
            return Advice(arm, "That data is made up, so it shows only that nothing was harmed.")
    return Advice(BASE.name, "That data is made up, and every other arm did worse on it.")


def _is_clear_gain(change: Comparison) -> bool:
    return change.fixed > change.broken and change.p_value < _P_VALUE


def _largest_gain(change: Comparison, base: Accuracy) -> float:
    """In accuracy, that the data leaves possible: the upper end of Agresti and Min's interval."""
    lead, total = change.fixed - change.broken, base.total + 2
    error = math.sqrt(change.fixed + change.broken + 1 - lead**2 / total)
    return (lead + _STANDARD_ERRORS * error) / total
