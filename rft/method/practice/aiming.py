"""What the reflector is asked to write practice on."""

import heapq
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rft.core.meanings import Glossary, Meaning, stems
from rft.method.practice.evidence import Evidence, Solved

# What questions spell out is practised along the way in every problem.
_PLAIN_SHARE = 0.1
_SOLVED_SHARE = 0.5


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
    in_words: Sequence[str] = (),
    missed: Sequence[Target] = (),
) -> list[Target]:
    """Each lesson by its weight, and each mistake that no lesson covers. Without mistakes, every problem.

    `wrong` and `advice` are by problem. Lessons that call for the same piece share its practice.
    `in_words` are the user's definitions that call for no known piece. Half of the calls go to the practice
    that the policy has `missed`.
    """
    aims, shares, rng = defaultdict[str, list[Target]](list), dict[str, float](), random.Random(seed)
    # A lesson that only drills bear out is on a template's words, which nobody need practise.
    weights = {one: weight for one, weight in weights.items() if not _is_on_drills(one, sources)}
    for meaning, weight in weights.items():
        shares[meaning.piece] = weight * (1 if sources.tells_secret(meaning) else _PLAIN_SHARE)
        own = [
            Target(one, str(meaning), wrong.get(one.example.id, "")) for one in sources.support(meaning) or ()
        ]
        aims[meaning.piece] += own or [Target(_nearest(sources, str(meaning)), str(meaning))]
    for text in in_words:
        aims[text], shares[text] = [Target(_nearest(sources, text), text)], 1
    glossary = Glossary(weights)
    for id, one in sources.solved.items():
        # A made-up problem stands for its tables, which need practice even where so plain a one is solved.
        if (id in wrong or not wrong or one.example.made_up) and not glossary.within(one.question):
            aims[one.response].append(Target(one, advice.get(id, ""), wrong.get(id, "")))
            shares.setdefault(one.response, _PLAIN_SHARE * (1 if id in wrong or not wrong else _SOLVED_SHARE))
    if missed:
        aims[""], shares[""] = list(missed), sum(shares.values()) or 1
    # In turns, so that few calls still reach every aim.
    turns = (((turn + rng.random()) / shares[key], key) for key in aims for turn in range(count))
    return [rng.choice(aims[key]) for _, key in heapq.nsmallest(count, turns)]


def _is_on_drills(meaning: Meaning, sources: Evidence) -> bool:
    support = sources.support(meaning)
    return bool(support) and all(one.example.made_up for one in support or ())


def _nearest(sources: Evidence, text: str) -> Solved:
    words = set(stems(text))
    return max(sources.solved.values(), key=lambda one: len(words.intersection(stems(one.response))))
