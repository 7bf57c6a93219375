"""Putting a phrase into a question, and taking it out.

A phrase keeps the place that it had beside its noun: "late orders", "orders from key accounts". The few
words listed here are English. In another language, less is recombined.
"""

import re
from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Literal

from rft.core.meanings import places, stems, text_at, words_in

_PREPOSITIONS = frozenset(stems("for from by to with in at on"))
IDIOMATIC = frozenset(stems("on at in"))
_JOINTS = frozenset(stems("and or not no t per each most"))
FILLERS = _PREPOSITIONS.union(
    stems("a an the of is are was were be been do does did have has had that which what who how many much"),
    stems("there all me my i we our it its and or show give find tell"),
)
_LONGEST_LINK = 3
_SORTING = re.compile(r"\b(?:\w+(?:ing|ical)|in) order\b|\border(?:ed)? by\b|\bordered\b", re.I)
_ASKING = re.compile(r"(?:what (?:is|are)|give me|show(?: me)?|name|list|find) (?:all )?(the .+)", re.I)
_ASKING_WHICH = re.compile(r"(?:what|which) (\w+) ((?:has|have|\w+s|\w+er|run|flow) .+)", re.I)
_NOT_VERBS = ("is", "does", "was")


@dataclass(frozen=True)
class Wording:
    text: str
    side: Literal["before", "after", "instead"]
    """Of the noun."""


def noun_in(question: str, nouns: Collection[str], taken: Set[int] = frozenset()) -> int | None:
    """The place of the word that names the subject, if just one does."""
    sorting = [one.span() for one in _SORTING.finditer(question)]
    found = [
        at
        for at, word in enumerate(words_in(question))
        if word.stem in nouns and at not in taken and not any(a <= word.start < b for a, b in sorting)
    ]
    return found[0] if len(found) == 1 else None


def wording_of(question: str, place: range, nouns: Collection[str], taken: Set[int]) -> Wording | None:
    """How the phrase at `place` goes with the noun. `taken` are the places of other pieces' words."""
    words, phrase = stems(question), text_at(place, question)
    if not place.start and phrase[1:].islower():
        phrase = phrase.lower()
    if words[place[-1]] in nouns:
        return Wording(phrase, "instead")
    noun = noun_in(question, nouns, {*taken, *place})
    if noun is not None and place.stop <= noun <= place.stop + 1 and words[place.stop] not in FILLERS:
        return Wording(phrase, "before")
    if phrase.isdecimal() and words[place.start - 1] != "in":
        return None  # what it counts may follow it
    if noun is not None and noun < place.start <= noun + 1 + _LONGEST_LINK:
        link = range(noun + 1, place.start)
        if taken.isdisjoint(link) and _JOINTS.isdisjoint(words[link.start : link.stop]):
            return Wording(text_at(range(noun + 1, place.stop), question), "after")
    if place.start and words[place.start - 1] in _PREPOSITIONS:
        return Wording(text_at(range(place.start - 1, place.stop), question), "after")
    return Wording(phrase, "instead") if noun is None and phrase.endswith("s") else None


def put_in(question: str, noun: int, wording: Wording) -> str:
    _, start, end = words_in(question)[noun]
    own = question[start:end]
    forms = {"before": f"{wording.text} {own}", "after": f"{own} {wording.text}", "instead": wording.text}
    return question[:start] + forms[wording.side] + question[end:]


def taken_out(question: str, wording: Wording) -> str | None:
    """None where words that belong to it may be left behind, as "region" is of "in the north region"."""
    place, words = next(places(wording.text, question), None), words_in(question)
    if place is None or wording.side == "instead":
        return None
    is_last = place.stop == len(words)
    if wording.side == "after" and not is_last and words[place.stop].stem not in FILLERS:
        return None
    before, after = question[: words[place.start].start], question[words[place[-1]].end :]
    return before.rstrip() + after if before else after.lstrip()


def with_words(question: str, old: str, new: str) -> str | None:
    found = list(re.finditer(rf"(?<!\w){re.escape(old)}(?!\w)", question))
    return question[: found[0].start()] + new + question[found[0].end() :] if len(found) == 1 else None


def noun_phrase(question: str, nouns: Collection[str]) -> str | None:
    """ "the largest state", of "What is the largest state?"."""
    text = question.strip().rstrip("?.! ")
    if found := _ASKING.fullmatch(text):
        return found[1]
    found = _ASKING_WHICH.fullmatch(text)
    if found and stems(found[1])[0] in nouns and found[2].split()[0] not in _NOT_VERBS:
        return f"the {found[1]} that {found[2]}"
    return None


def stands_alone(question: str, name: str) -> bool:
    """Whether a noun phrase could take its place. Not so in "the ohio river", or "austin texas"."""
    place, words = next(places(name, question), None), stems(question)
    if not place or not place.start:
        return False
    is_named = words[place.start - 1] in stems("the named called")
    return not is_named and (place.stop == len(words) or words[place.stop] in FILLERS)
