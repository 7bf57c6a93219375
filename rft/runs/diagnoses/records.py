"""What a diagnosis writes down: `diagnosis.json`, and the rows of the files beside it."""

from dataclasses import dataclass, field

from rft.core.results import Comparison
from rft.core.types import REASONING_ERRORS, Verdict

FORMAT = 1
"""The version of these records."""

ERROR_TYPES = (*REASONING_ERRORS, "other")
UNLABELLED = "unlabelled"


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A first answer, given or sampled. Several may share a problem."""

    id: str
    row: int
    """The position of its problem in `data/eval.jsonl`."""
    response: str
    steps: tuple[str, ...] = ()
    """Empty where there are fewer than two."""
    marked: bool = False
    """Whether the data says which step is the first wrong one, or that none is."""
    mistake_step: int | None = None
    """From 1."""
    verdict: Verdict = "unknown"

    @property
    def right(self) -> bool:
        return self.verdict == "correct"


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a model said about one answer."""

    answer_id: str
    condition: str
    """One of `config.CONDITIONS`, or `judge`."""
    round: int = 1
    text: str
    reading: str
    """`flagged` or `passed`; a step's number or `none`; a verdict; an error type. Else `unreadable`."""
    tokens: int = 0
    prompt_tokens: int = 0
    """Both are 0 where the reply to the same greedy prompt was used again."""


@dataclass(frozen=True, kw_only=True)
class Rate:
    count: int
    total: int
    rate: float | None
    ci95: tuple[float, float] | None
    """Wilson's interval. Both are None where the total is 0."""


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """What the model said of a set of answers. The three counts add up to the total."""

    flagged: Rate
    passed: Rate
    unreadable: Rate


@dataclass(frozen=True, kw_only=True)
class Detection:
    wrong: Verdicts
    right: Verdicts
    """Those flagged are the false alarms."""
    right_with_wrong_step: Verdicts
    """The part of `right` in which the data marks a step as wrong."""
    p_value: float | None
    """Fisher's exact test of readable verdicts: are wrong and right answers flagged alike?"""


@dataclass(frozen=True, kw_only=True)
class Localisation:
    blamed: dict[str, int]
    """How often each step was named, or `none`."""
    unreadable: Rate
    exact: Rate
    """Of the answers whose first wrong step is marked."""
    chance: float | None
    """What naming a step at random scores."""
    commonest: Rate
    """What always naming the step that is most often marked scores."""
    p_value: float | None
    """Of so many hits or more, by chance."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """What became of the wrong answers, or of the right ones."""

    changed: Rate
    """Wrong → right, or right → wrong."""
    unreadable: Rate
    """No answer was found, or the reply was cut off or could not be graded."""
    against_control: Comparison | None = None
    """On the same answers: `fixed` are right here and not when resampled, and `broken` the reverse."""


@dataclass(frozen=True, kw_only=True)
class Correction:
    wrong: Change
    right: Change
    not_asked: int
    """Answers for which there was no hint or no lesson to give."""


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """After a round of revision. Where a reply cannot be read, the answer before it stands."""

    round: int
    correct: Rate
    fixed: Rate
    broken: Rate
    """Both against the first answers."""
    unreadable: Rate


@dataclass(frozen=True, kw_only=True)
class Figures:
    """For one set of answers. What was not asked is None or empty."""

    wrong: int
    right: int
    detection: Detection | None
    localisation: Localisation | None
    correction: dict[str, Correction]
    curve: list[CurvePoint]
    """From round 0, the first answers."""


@dataclass(frozen=True, kw_only=True)
class Slips:
    """Answers with a written equation that does not hold. No model is asked."""

    in_wrong: Rate
    in_right: Rate
    at_marked_step: Rate
    """Of the answers whose first wrong step is marked, those whose first slip is there."""


@dataclass(frozen=True, kw_only=True)
class ErrorTypes:
    judge: str
    labels: str = "model-labelled"
    figures: dict[str, Figures]
    """Of the wrong answers of each type, `unlabelled` included."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    format: int = FORMAT
    model: str
    run: str | None
    task: str
    data: str
    answers: str
    """`given` or `own`."""
    conditions: tuple[str, ...]
    first_verdicts: dict[str, int]
    """Of all first answers, before any subset is drawn. Only `correct` and `wrong` ones are examined."""
    problems: int
    """How many different ones the examined answers are about."""
    overall: Figures
    error_types: ErrorTypes | None
    slips: Slips
    by_slip: dict[str, Figures]
    """Of the wrong answers with a `slip`, and with `no slip`."""
    tokens: dict[str, int]
    """Generated in each condition."""
    notes: list[str] = field(default_factory=list)
