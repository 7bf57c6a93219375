"""`task.repair` and `task.reuse`: patterns worth a check, made without seeing the strings."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import rft
from rft.tasks.regex.patterns import LONGEST, Term, find_pattern, joined, leaves, terms
from rft.tasks.regex.wording import Wording, read_wording

_MOST_EDITS, _MOST_READINGS, _MOST_LAYOUTS = 32, 8, 48
_MOST_PARTS = 12


def repair(question: str, response: str) -> list[str]:
    """The description's parts alone, and then the response with some of them edited in."""
    pattern = find_pattern(response)
    if pattern is None or len(pattern) > LONGEST:
        return []
    return [response.replace(pattern, one) for one in _variants(read_wording(question), pattern)]


def reuse(question: str, case: rft.Case) -> list[str]:
    """The case's pattern, with this description's parts in the places of its own."""
    old, new, pattern = read_wording(case.question), read_wording(question), find_pattern(case.response)
    if pattern is None or not old.parts or len(old.parts) != len(new.parts):
        return []
    slots = list(_slots(leaves(pattern), old))
    fitted = (
        joined(
            one if isinstance(one, Term) else [*parts, new.separator or old.separator][one] for one in slots
        )
        for parts in itertools.islice(_readings(new), _MOST_READINGS)
    )
    return [case.response.replace(pattern, one) for one in dict.fromkeys(fitted)]


def _slots(own: list[Term], wording: Wording) -> Iterator[Term | int]:
    """The terms, with its number in the place of each of the description's parts. The separator is last."""
    parts = [*wording.parts, (wording.separator,)]
    spelled = [(at, _meanings(leaves(one))) for at, part in enumerate(parts) for one in part if one]
    meanings, place, due = _meanings(own), 0, 0
    while place < len(own):
        fits = [(at, len(one)) for at, one in spelled if meanings[place : place + len(one)] == one]
        # Two parts may be spelled alike.
        at, size = min(fits, key=lambda fit: (fit[0] - due) % len(parts), default=(None, 1))
        yield own[place] if at is None else at
        place, due = place + size, due if at is None or at == len(wording.parts) else at + 1


def _meanings(found: list[Term]) -> list[object]:
    return [one.meaning for one in found]


def rivals(question: str, pattern: str) -> list[str]:
    """Its variants that have less in them which the description does not name, or lack less that it does."""
    wording = read_wording(question)
    own = _misfit(wording, pattern)
    return [one for one in _variants(wording, pattern) if _misfit(wording, one) < own] if own else []


def _misfit(wording: Wording, pattern: str) -> int:
    """Two for each thing that only one of them has, and one for a part in a less likely reading."""
    found, named = _content(pattern), [list(map(_content, part)) for part in wording.parts]
    known = _content(wording.separator).union(*itertools.chain(*named))
    ranks = (max((min(at, 1) for at, one in enumerate(part) if one <= found), default=2) for part in named)
    return 2 * len(found - known) + sum(ranks)


@functools.lru_cache(maxsize=4096)
def _content(pattern: str) -> frozenset[object]:
    """What it matches and how often, in any order."""
    kept = (one for one in leaves(pattern) if one.characters or one.times or one.atom.isalnum())
    return frozenset(one.meaning for one in kept)


def _variants(wording: Wording, pattern: str) -> list[str]:
    if not (whole := rebuilt(wording)):
        return []
    edited = itertools.islice(_edits(terms(pattern), terms(whole[0])), _MOST_EDITS)
    return [one for one in dict.fromkeys((*whole, *edited)) if one and one != pattern]


def rebuilt(wording: Wording) -> list[str]:
    """Patterns of nothing but the description's parts, the likeliest first."""
    if not 0 < len(wording.parts) <= _MOST_PARTS:
        return []
    readings = itertools.islice(_readings(wording), _MOST_READINGS)
    return [*itertools.islice((one for parts in readings for one in _layouts(parts, wording)), _MOST_LAYOUTS)]


def _readings(wording: Wording) -> Iterator[list[str]]:
    """A spelling for each part: the likeliest, then all the second ones, and then one part at a time."""
    first = [part[0] for part in wording.parts]
    yield first
    yield [part[len(part) > 1] for part in wording.parts]
    for at, part in enumerate(wording.parts):
        yield from ([*first[:at], one, *first[at + 1 :]] for one in part[1:])


def _layouts(parts: Sequence[str], wording: Wording) -> Iterator[str]:
    """The parts in a row, or shared out among the items of a list."""
    whole, between, length = joined(parts), wording.separator, wording.length
    if not between:
        yield whole
    elif not length:
        yield f"{whole}({between}{whole})*"
    else:
        yield between.join([whole] * length)
        for cut in range(1, len(parts)):
            head, tail = joined(parts[:cut]), joined(parts[cut:])
            yield between.join([head, *[tail] * (length - 1)])
            yield between.join([*[head] * (length - 1), tail])
        for cuts in itertools.combinations(range(1, len(parts)), length - 1):
            yield between.join(joined(parts[a:b]) for a, b in itertools.pairwise((0, *cuts, None)))


def _edits(own: list[Term], named: list[Term]) -> Iterator[str]:
    """Where the pattern differs from the description, either may be right. The fewest changes come first."""
    blocks = SequenceMatcher(None, _meanings(own), _meanings(named), False).get_opcodes()
    choices = [(joined(own[a:b]), joined(named[c:d]), kind) for kind, a, b, c, d in blocks]
    differing = [at for at, one in enumerate(choices) if one[2] != "equal"]
    for size in range(1, len(differing) + 1):
        for changed in itertools.combinations(differing, size):
            yield joined(one[at in changed] for at, one in enumerate(choices))
