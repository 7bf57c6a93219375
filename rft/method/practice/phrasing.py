"""Putting a phrase into a question, and taking it out.

A phrase keeps the place that it had beside its noun: "late orders", "orders from key accounts". The few
words listed here are English. In another language, less is recombined.
"""

import re
from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Literal

from inflection import pluralize

from rft.core.meanings import NEGATIONS, places, stems, text_at, words_in

_PREPOSITIONS = frozenset(stems("for from by to with in at on"))
IDIOMATIC = frozenset(stems("on at in"))
_OF_STATE = frozenset(stems("out under over past off up"))
_OPENERS = _PREPOSITIONS.union(stems("of that which who"))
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
    is_attached: bool = True
    """Whether it stood so in its own question, which then still asks something without it."""


def noun_in(question: str, nouns: Collection[str], taken: Set[int] = frozenset()) -> int | None:
    """The place of the word that names the subject, if just one does."""
    sorting = [one.span() for one in _SORTING.finditer(question)]
    found = [
        at
        for at, word in enumerate(words_in(question))
        if word.stem in nouns and at not in taken and not any(a <= word.start < b for a, b in sorting)
    ]
    return found[0] if len(found) == 1 else None


def is_plural(question: str, at: int) -> bool:
    word = text_at(range(at, at + 1), question).lower()
    return word.endswith("s") and not word.endswith(("ss", "ous")) and word != stems(question)[at]


def wording_of(
    question: str, place: range, nouns: Collection[str], taken: Set[int], lessons: Set[int]
) -> Wording | None:
    """How the phrase at `place` goes with the noun.

    `taken` are the places of other pieces' words, and `lessons` those of all lessons' phrases.
    """
    is_value = place.start not in lessons
    words, phrase = stems(question), text_at(place, question)
    if not place.start and phrase[1:].islower():
        phrase = phrase.lower()
    if words[place[-1]] in nouns:
        return None if is_value else Wording(phrase, "instead")
    noun = noun_in(question, nouns, {*taken, *place})
    if noun is None and not is_value and is_plural(question, place[-1]):
        return Wording(phrase, "instead")
    if noun is None:
        # A lesson's words may stand for it, as in "whales in York".
        noun = max((at for at in lessons if at < place.start and is_plural(question, at)), default=None)
    # In "the ohio river" and "the city of york", the value is a name, and narrows nothing down.
    if noun is None or (is_value and not is_plural(question, noun)):
        return None
    if place.stop <= noun <= place.stop + 1 and words[place.stop] not in FILLERS:
        return Wording(phrase, "before")
    if phrase.isdecimal() and words[place.start - 1] != "in":
        return None  # what it counts may follow it
    start = 1 + max(at for at in (noun, *taken) if at == noun or noun < at < place.start)
    if start <= place.start and _is_link(range(start, place.start), question, is_value):
        return Wording(text_at(range(start, place.stop), question), "after")
    if noun < place.start and words[place.start - 1] in _PREPOSITIONS:
        return Wording(text_at(range(place.start - 1, place.stop), question), "after", is_attached=False)
    if is_value:
        return None
    return Wording(phrase, "after" if words[place.start] in _PREPOSITIONS else "before", is_attached=False)


def wordings_of_term(term: str, nouns: Collection[str]) -> list[Wording]:
    """For a phrase that no question has. Its part of speech is not known, so some of these read badly."""
    words = stems(term)
    if words[-1] in nouns and len(words) > 1:
        return [Wording(text_at(range(len(words) - 1), term), "before")]
    predicate = Wording(f"that are {term}", "after")
    if words[0] in _PREPOSITIONS | _OF_STATE:
        return [Wording(term, "after"), predicate]
    before, many = Wording(term, "before"), term if is_plural(term, len(words) - 1) else pluralize(term)
    as_noun = [
        Wording(many, "instead"),
        *(Wording(f"{one} {many}", "after") for one in ("from", "for", "of")),
    ]
    return [before, *as_noun] if len(words) > 1 or many == term else [before] * 4 + [predicate]


def _is_link(link: range, question: str, is_value: bool) -> bool:
    """ "placed in" and "that are" tie words to a noun. "live in" and "are in" are the sentence's own verb."""
    words = stems(question)[link.start : link.stop]
    if not words:
        return not is_value
    is_opener = words[0] in _OPENERS or text_at(link[:1], question).endswith(("ed", "ing"))
    return is_opener and len(words) <= _LONGEST_LINK and _JOINTS.isdisjoint(words)


def put_in(question: str, noun: int, wording: Wording, first: int | None = None) -> str | None:
    """None where it would split a compound, such as "loan fee", or put many in the place of one.

    A noun of several words begins at `first`.
    """
    words = words_in(question)
    start, end = words[noun if first is None else first].start, words[noun].end
    is_compound = noun + 1 < len(words) and words[noun + 1].stem not in FILLERS and question[end] in " -'’"
    if not is_plural(question, noun) and (
        wording.side == "instead" or (wording.side == "after" and is_compound)
    ):
        return None
    own = question[start:end]
    forms = {"before": f"{wording.text} {own}", "after": f"{own} {wording.text}", "instead": wording.text}
    return question[:start] + forms[wording.side] + question[end:]


def taken_out(question: str, wording: Wording) -> str | None:
    """None where words that belong to it may be left behind, as "region" is of "in the north region"."""
    place, words = next(places(wording.text, question), None), words_in(question)
    if place is None or wording.side == "instead" or not wording.is_attached:
        return None
    is_last = place.stop == len(words)
    if wording.side == "after" and not is_last and words[place.stop].stem not in FILLERS:
        return None
    # "Non-bulk orders" would become "non orders".
    if place.start and words[place.start - 1].stem in NEGATIONS | {"and", "or"}:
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
    """Whether a noun phrase could take its place. Not so in "the ohio river" or "the city york"."""
    place, words = next(places(name, question), None), stems(question)
    if not place or not place.start:
        return False
    is_named = words[place.start - 1] in stems("the named called") or words[: place.start][-2:-1] == ("the",)
    return not is_named and (place.stop == len(words) or words[place.stop] in FILLERS)
