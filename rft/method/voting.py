"""Where answers are labels, the nearest cases vote, and those of the winning label come first.

The votes are the weights of kernel ridge regression. Cases that say the same thing share one vote, so one
that matches the question, such as a user's correction, is not outvoted by many that are merely near.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rft.memory.index import teaching
from rft.memory.practice import is_on_phrase
from rft.memory.records import Hit

_SHARPNESS = 3
_RIDGE = 0.01


def by_vote(hits: Sequence[Hit], vectors: np.ndarray) -> list[Hit]:
    """`vectors` are those of the hits' lessons."""
    # A lesson on a phrase is a copy of its case, and would take half of that case's vote.
    places = [place for place, hit in enumerate(hits) if not is_on_phrase(hit.lesson)]
    voters, vectors = [hits[place] for place in places], vectors[places]
    among = _kernel(vectors @ vectors.T) + _RIDGE * np.eye(len(voters))
    votes: dict[tuple[str, ...], float] = defaultdict(float)
    weights = np.linalg.solve(among, _kernel(np.array([hit.score for hit in voters])))
    for hit, vote in zip(voters, weights, strict=True):
        votes[teaching(hit.lesson)] += vote
    return sorted(hits, key=lambda hit: (not hit.lesson.pinned, -votes[teaching(hit.lesson)], -hit.score))


def _kernel(similarities: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (similarities.astype(np.float64) - 1))
