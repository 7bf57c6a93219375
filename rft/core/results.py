"""What a run measured: the records behind `result.json` and `summary.json`."""

from collections import Counter
from dataclasses import dataclass, field

FORMAT = 2
"""The version of the run folder's layout."""


@dataclass(frozen=True, kw_only=True)
class Revision:
    """First answers against final ones, among the responses that check themselves."""

    in_format: int
    first_correct: int
    fixed: int
    """Wrong at first, and right in the end."""
    broken: int


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    correct: int
    total: int
    accuracy: float
    ci95: tuple[float, float]
    """Wilson's interval."""
    unreadable: float
    """The share of responses with no answer in them, cut-off ones included."""
    truncated: int
    unknown: int
    """Problems that could not be graded, or did not fit the model. They count as not correct."""
    score: float
    """Mean partial credit."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The task's own, such as macro-F1."""
    revision: Revision | None = None
    made_up: int = 0
    """Of the total. A score on those says little of the user's problems."""
    unchecked: int | None = None
    """How many first responses were right, where the check has replaced some."""
    withheld: int = 0
    """Problems on which every response failed its check."""


def without_answer(score: Accuracy) -> int:
    """Responses that came to their end with no answer in them."""
    return round(score.unreadable * score.total) - score.truncated


@dataclass(frozen=True, kw_only=True)
class Slice:
    """The held-out problems with one label, or of one group."""

    total: int
    correct: dict[str, int]
    ci95: dict[str, tuple[float, float]]
    """Both by arm."""


@dataclass(frozen=True, kw_only=True)
class Fixes:
    unsolved: int
    solved_on_retry: int
    solved_on_resampling: int


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """An arm against another, on the same problems."""

    fixed: int
    broken: int
    p_value: float
    """McNemar's exact test."""


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    pairs: int
    """New and replayed."""
    learning_rate: float
    packed: bool
    steps: list[dict[str, float]]
    """TRL's log of each optimizer step: loss, margins, chosen log-probability and more."""


@dataclass(frozen=True, kw_only=True)
class Wave:
    """One step of a round's retries."""

    by_reflector: bool
    problems: int
    samples: int
    solved: int
    """Doubtful successes do not count."""
    shortcut: str | None = None
    """`mend` or `reuse`, for a step that draws no samples."""
    checks: int = 0
    """The responses that such a step tried."""


@dataclass(frozen=True, kw_only=True)
class Exploration:
    """What a round with waves found."""

    known: int
    """Problems that had a correct response before it: from earlier rounds, or from the user."""
    first_samples: list[Wave]
    """The unaided samples, as if drawn one for each problem at a time."""
    waves: list[Wave]
    control: Wave | None
    """Some of the unsolved problems, each with as many unaided samples as the waves spent on one."""
    doubtful: int
    """Problems whose only successes may be luck, and are not taught."""

    @property
    def solved(self) -> int:
        return self.known + sum(step.solved for step in (*self.first_samples, *self.waves))


@dataclass(frozen=True, kw_only=True)
class PracticeMade:
    kept: dict[str, int] = field(default_factory=dict)
    """By source."""
    dropped: dict[str, int] = field(default_factory=dict)
    """By reason."""
    calls: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    """These three are the reflector's."""

    def __add__(self, other: "PracticeMade") -> "PracticeMade":
        return PracticeMade(
            kept=dict(Counter(self.kept) + Counter(other.kept)),
            dropped=dict(Counter(self.dropped) + Counter(other.dropped)),
            calls=self.calls + other.calls,
            tokens=self.tokens + other.tokens,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
        )


@dataclass(frozen=True, kw_only=True)
class RoundResult:
    round: int
    problems: int
    samples: int
    verdicts: dict[str, int]
    unsolved: int
    """Problems with a failed sample and no correct one."""
    solved_on_retry: int
    solved_on_resampling: int
    """The control: unsolved problems that as many fresh unaided samples solved."""
    reflections: int
    screened: dict[str, int]
    """Problems whose case was kept without a written lesson, by reason."""
    pairs: dict[str, int]
    dropped: dict[str, int]
    """Problems with a failure that gave no pair, by reason."""
    chosen_tokens: float
    rejected_tokens: float
    """Mean lengths. DPO learns a gap between them first."""
    trained_pairs: int
    """New and replayed; 0 if the round did not train."""
    validation: dict[str, Accuracy]
    by_error_type: dict[str, Fixes] = field(default_factory=dict)
    """The types are the reflector's, and so model-labelled."""
    traces: dict[str, int] = field(default_factory=dict)
    """What a supervised round trained on in place of pairs, by kind."""
    exploration: Exploration | None = None
    written: int = 0
    """The different written lessons that were kept."""
    practice: PracticeMade | None = None

    @property
    def asked(self) -> int:
        """The mistakes that the reflector was asked about."""
        return self.reflections - self.screened.get("not_asked", 0)


@dataclass(frozen=True, kw_only=True)
class Start:
    """The supervised training on the data's answers with which round 1 began."""

    rows: dict[str, int]
    """By kind."""
    validation: dict[str, Accuracy]
    delivered: bool
    """No round's pairs improved on it, so it is the `dpo` arm."""
    reflections: int = 0
    """The mistakes of the base model that the reflector was asked about."""
    written: int = 0
    practice: PracticeMade | None = None


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    format: int = FORMAT
    run_dir: str
    eval: dict[str, Accuracy]
    """On the held-out set: `base`, `memory`, `dpo` and `dpo+memory`, as far as the method has them.

    A run that builds on another also has `previous`.
    """
    against_base: dict[str, Comparison]
    validation: dict[str, Accuracy]
    """The same arms on validation data, where every choice is made."""
    recommended: str | None
    """The arm to use."""
    best_round: int | None
    """The round delivered as `dpo`; None if no round trained."""
    rounds: list[RoundResult]
    lessons: int
    possibly_mislabelled: int
    seconds: dict[str, float]
    tokens: dict[str, int]
    """Tokens generated in each stage."""
    prompt_tokens: dict[str, int] = field(default_factory=dict)
    """Tokens read in each stage. A prompt counts once, however many samples it has."""
    nearest_copy: Accuracy | None = None
    """The control that needs no model: the answer of the nearest training row."""
    against_nearest_copy: dict[str, Comparison] = field(default_factory=dict)
    against_previous: dict[str, Comparison] = field(default_factory=dict)
    pass_at: dict[str, dict[int, float]] = field(default_factory=dict)
    """For each arm and k, the chance that one of k samples is correct."""
    by_label: dict[str, Slice] = field(default_factory=dict)
    by_group: dict[str, Slice] = field(default_factory=dict)
    other_sets: dict[str, dict[str, Accuracy]] = field(default_factory=dict)
    """The arms on each of `evaluation.sets`."""
    start: Start | None = None
    reason: str = ""
    """Why `recommended` was chosen."""
    undecided: bool = False
    """Validation data is too small to tell whether any arm beats the base model."""
    validation_against_base: dict[str, Comparison] = field(default_factory=dict)
    memory_head: int | None = None
    """The memory's last event when the held-out set was measured."""

    @property
    def arms(self) -> list[str]:
        """Those that the run has, though it may have had no held-out problems to measure them on."""
        return list(self.eval or self.validation)
