"""The lessons that can be checked and practised: `"late" means days_to_ship > 5`.

One is stored as that line and nothing else, so whoever edits the line has changed the lesson.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import snowballstemmer

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_SAYING = r"""["“'`]({}[^"“”`\n]{{1,200}}?)["”'`]\**\s+means?:?\s+"""
# A line may go on to another phrase.
_LINE = re.compile(
    rf"{_SAYING.format('?P<phrase>')}(?P<piece>[^\n]+?)(?=[,;]\s(?:and\s)?{_SAYING.format('?:')}|$)", re.M
)
stem = functools.lru_cache(maxsize=100_000)(snowballstemmer.stemmer("english").stemWord)
NEGATIONS = frozenset(
    map(stem, "not non no never t cannot except excluding ignoring besides without neither nor".split())  # noqa: SIM905
)
_NEGATION_REACH = 3


class Word(NamedTuple):
    stem: str
    start: int
    end: int


@functools.lru_cache(maxsize=2**15)
def words_in(text: str) -> tuple[Word, ...]:
    """Each character of a script without spaces counts as a word."""
    return tuple(Word(stem(one[0].casefold()), *one.span()) for one in _WORD.finditer(text))


@functools.lru_cache(maxsize=2**15)
def stems(text: str) -> tuple[str, ...]:
    return tuple(word.stem for word in words_in(text))


def places(phrase: str, text: str) -> Iterator[range]:
    """Where `text` has the phrase, but for case and endings; counted in words."""
    wanted, found = stems(phrase), stems(text)
    starts = (start for start, word in enumerate(found) if wanted and word == wanted[0])
    return (range(at, at + len(wanted)) for at in starts if found[at : at + len(wanted)] == wanted)


def text_at(place: range, text: str) -> str:
    words = words_in(text)
    return text[words[place.start].start : words[place[-1]].end] if place else ""


@dataclass(frozen=True)
class Meaning:
    phrase: str
    """Words of a question."""
    piece: str
    """What they call for in the response."""

    def __str__(self) -> str:
        return f'"{self.phrase}" means {self.piece}'

    def is_in(self, question: str) -> bool:
        return any(places(self.phrase, question))

    def is_asked_by(self, question: str, reach: int = _NEGATION_REACH) -> bool:
        """Of "orders that are not late", the lesson on "late" says nothing."""
        words = stems(question)
        before = (words[max(0, one.start - reach) : one.start] for one in places(self.phrase, question))
        return any(NEGATIONS.isdisjoint(own) and not {"other", "than"}.issubset(own) for own in before)

    def overlaps(self, other: "Meaning") -> bool:
        """Whether either's phrase holds the other's."""
        return self.is_in(other.phrase) or other.is_in(self.phrase)


class Glossary:
    """Lessons in their order. Finding those of a question takes no longer for there being many."""

    def __init__(self, meanings: Iterable[Meaning] = ()) -> None:
        self._order = {one: at for at, one in enumerate(dict.fromkeys(meanings))}
        self._by_first_word = defaultdict[str, list[Meaning]](list)
        for one in self._order:
            self._by_first_word[stems(one.phrase)[0]].append(one)

    def __iter__(self) -> Iterator[Meaning]:
        return iter(self._order)

    def within(self, question: str) -> list[Meaning]:
        found = (one for word in set(stems(question)) for one in self._by_first_word.get(word, ()))
        return sorted((one for one in found if one.is_in(question)), key=self._order.__getitem__)

    def asked_by(self, question: str) -> list[Meaning]:
        return [one for one in self.within(question) if one.is_asked_by(question)]


def meanings_in(text: str) -> list[Meaning]:
    found = (
        Meaning(one["phrase"].strip(), one["piece"].strip().removesuffix(".").strip("`*; "))
        for one in _LINE.finditer(text)
    )
    return [one for one in found if stems(one.phrase) and one.piece]


def meaning_of(lesson: str) -> Meaning | None:
    """None for a lesson of another kind."""
    found = meanings_in(lesson) if _LINE.fullmatch(lesson.strip()) else []
    return found[0] if len(found) == 1 else None
