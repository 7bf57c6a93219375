"""Numbers and names as a page spells them."""

from dataclasses import dataclass, field

from rft.core import arms
from rft.core.results import Comparison
from rft.runs.results.display import NOISE_LEVEL

_LABEL_LENGTH = 200

UNDECIDED = "Too few validation problems to tell which arm is best"
IF_STOPPED = "If it has stopped, go on with: rft resume FOLDER"

ARMS = {name: arm.description for name, arm in arms.ARMS.items()} | {
    "nearest_copy": "copying the nearest training row's answer"
}
WHY_DROPPED = {
    "repeat": "It repeated a problem or a response",
    "retired_lesson": "It used the phrase of a retired lesson",
    "against_a_lesson": "Its response went against a lesson",
    "does_not_run": "Its query did not run",
    "returns_nothing": "Its query returned nothing",
    "not_asked_for": "Its response held something that the question did not ask for",
    "cannot_be_graded": "The grader could not tell its response from a wrong one",
    "second_answer_differs": "A second, independent answer did not agree",
}
"""Of practice."""
BEFORE_AND_AFTER_TRAINING = [
    *((arm.untrained.name, arm.name) for arm in arms.ARMS.values() if arm.is_trained),
    (arms.PREVIOUS.name, arms.DPO.name),
]


@dataclass(frozen=True)
class Conclusion:
    """What a page opens with."""

    headline: str
    lede: str
    findings: list[str] = field(default_factory=list)


def is_noise(p: float) -> bool:
    return p >= NOISE_LEVEL


def standing(change: Comparison) -> str:
    if is_noise(change.p_value):
        return "within noise"
    return "better" if change.fixed > change.broken else "worse"


def relation(change: Comparison) -> str:
    """What fits between "A is" and "B"."""
    return f"{standing(change)} {'of' if is_noise(change.p_value) else 'than'}"


def paired_counts(change: Comparison) -> str:
    unbroken = p_value(change.p_value).replace(" ", "\N{NO-BREAK SPACE}")
    return f"ahead on {change.fixed:,}, behind on {change.broken:,}, {unbroken}"


def p_value(p: float) -> str:
    # With two digits, 0.0496 would read as 0.05 beside a verdict that it is below that.
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"


def clip(text: str, limit: int = _LABEL_LENGTH) -> str:
    """A long text loses its middle, and says so: a response's final answer is at its end."""
    text = text.replace("\r\n", "\n")
    # The note takes room too.
    if len(text) <= limit + 40:
        return text
    start, end = limit - limit // 3, limit // 3
    gap = f"[…{len(text) - limit:,} characters left out…]" if limit > _LABEL_LENGTH else "[…]"
    return f"{text[:start]} {gap} {text[-end:]}"
