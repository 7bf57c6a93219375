"""What the reflector is asked to write practice on."""

import heapq
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rft.core.meanings import Glossary, Meaning
from rft.method.practice.evidence import Evidence, Solved

# What questions spell out is practised along the way in every problem.
_PLAIN_SHARE = 0.1


@dataclass(frozen=True)
class Target:
    """What one call is to give practice on."""

    problem: Solved
    lesson: str = ""
    wrong: str = ""
    """The policy's response."""


def aimed(
    sources: Evidence,
    weights: Mapping[Meaning, float],
    wrong: Mapping[str, str],
    advice: Mapping[str, str],
    count: int,
    seed: int,
) -> list[Target]:
    """Each lesson by its weight, and each mistake that no lesson covers. Without mistakes, every problem.

    `wrong` and `advice` are by problem. Lessons that call for the same piece share its practice.
    """
    aims, shares, rng = defaultdict[str, list[Target]](list), dict[str, float](), random.Random(seed)
    for meaning, weight in weights.items():
        shares[meaning.piece] = weight * (1 if sources.tells_secret(meaning) else _PLAIN_SHARE)
        for one in sources.support(meaning) or ():
            aims[meaning.piece].append(Target(one, str(meaning), wrong.get(one.example.id, "")))
    glossary = Glossary(weights)
    for id, one in sources.solved.items():
        if (id in wrong or not wrong) and not glossary.within(one.question):
            aims[one.response].append(Target(one, advice.get(id, ""), wrong.get(id, "")))
    # In turns, so that few calls still reach every aim.
    turns = (
        ((turn + rng.random()) / shares.get(key, _PLAIN_SHARE), key) for key in aims for turn in range(count)
    )
    return [rng.choice(aims[key]) for _, key in heapq.nsmallest(count, turns)]
