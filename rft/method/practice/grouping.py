"""Which mistakes are alike, so that the reflector is asked about each kind and not about each one."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from rft.core.meanings import Glossary
from rft.method.mistakes import Mistake
from rft.method.practice.evidence import Evidence
from rft.tasks.parts import error_type, tokens

# A second gives a small model another chance, and a lesson another wording.
_ASKED_OF_A_KIND = 2


def examined(mistake: Mistake, evidence: Evidence, glossary: Glossary) -> Mistake:
    """With what the right response has that the wrong one lacks."""
    problem, parts = evidence.solved.get(mistake.example.id), evidence.parts
    wrong = mistake.failures[0].response
    if not problem or not (pieces := parts.pieces(problem.question, problem.response)):
        return mistake
    lacking = [one for one in pieces if one.is_secret and not parts.has(wrong, one.text)]
    unexplained = evidence.unexplained(problem.question, problem.response, glossary.within(problem.question))
    missing = [one.text for one in unexplained] if set(unexplained) & set(lacking) else []
    typed = error_type(pieces, parts.pieces(problem.question, wrong)) or "wrong form"
    if lacking:
        return replace(mistake, missing=parts.joined(missing), error_type=typed, kind=tuple(missing) or None)
    copied = tokens(" ".join([problem.question, wrong, *(one.text for one in pieces if one.said)]))
    return replace(
        mistake, error_type=typed, kind=(typed, *sorted(set(tokens(problem.response)) - set(copied)))
    )


def one_of_each_kind(mistakes: Iterable[Mistake]) -> list[Mistake]:
    """First those that lack a piece, which only a lesson can explain; and the commonest kinds first."""
    kinds = defaultdict(list)
    for one in mistakes:
        if one.kind is not None:
            kinds[one.kind or one.example.id].append(one)
    ranked = sorted(kinds.values(), key=lambda own: (not own[0].missing, -len(own)))
    seconds = (own[1:_ASKED_OF_A_KIND] for own in ranked if own[0].missing)
    firsts = [own[0] for own in ranked]
    unexplained = sum(bool(one.missing) for one in firsts)
    return [*firsts[:unexplained], *itertools.chain(*seconds), *firsts[unexplained:]]
