"""A run's practice, counted."""

from collections.abc import Iterable

from rft.core.results import PracticeMade, RoundResult, RunSummary, Start


def all_made(results: Iterable[RoundResult | Start]) -> PracticeMade:
    return sum((one.practice for one in results if one.practice), PracticeMade())


def practice_behind_weights(summary: RunSummary) -> int:
    """The made-up problems of the start, and of the rounds that trained up to the delivered one."""
    start, best = summary.start, summary.best_round
    if best is None:
        return 0
    later = [] if start and start.delivered else summary.rounds
    trained = (one for one in later if one.round <= best and one.trained_pairs)
    return sum(all_made([*filter(None, [start]), *trained]).kept.values())
