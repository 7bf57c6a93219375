"""What a run measured: the records behind `result.json` and `summary.json`."""

from dataclasses import dataclass, field

FORMAT = 1
"""The version of the run folder's layout."""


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


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """An arm against `base`, on the same problems."""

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


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    format: int = FORMAT
    run_dir: str
    eval: dict[str, Accuracy]
    """On the held-out set: `base`, `memory`, `dpo` and `dpo+memory`, as far as the method has them."""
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
