"""Verify: a lesson is kept only as far as the solved problems bear it out."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rft.core.meanings import NEGATIONS, Glossary, Meaning, meanings_in, places, stems, text_at
from rft.core.types import Reflection
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.phrasing import FILLERS, IDIOMATIC
from rft.tasks.parts import Piece

_COMMON_SHARE = 0.3
_LONGEST_PHRASE, _WORDS_SEARCHED = 8, 200
_SHORTEST_TELLING_WORD = 4
_SAY_NOTHING = FILLERS | NEGATIONS
# A phrase that no question has, so that all of the question is searched for the true one.
_ANY, _PROBLEMS_SEARCHED = "rftphrase", 3


def verified(reflections: Sequence[Reflection], evidence: Evidence, known: Glossary) -> list[Reflection]:
    """With each lesson cut down to what holds, or refused. Twins come out in the same words."""
    claims = [
        [_Claim(one, problem, evidence).checked() for one in meanings_in(reflection.lesson)]
        if (problem := evidence.solved.get(reflection.example_id))
        else []
        for reflection in reflections
    ]
    sound = dict.fromkeys(one for own in claims for one in own if isinstance(one, Meaning))
    glossary = Glossary([*known, *sound])
    twins = {one: _twin(one, glossary, evidence) for one in sound}
    kept = {one: str(twin) for one, twin in twins.items() if _is_whole(twin, glossary, evidence)}

    def settled(reflection: Reflection, own: list[Meaning | str]) -> Reflection:
        if lines := dict.fromkeys(kept[one] for one in own if isinstance(one, Meaning) and one in kept):
            return replace(reflection, lesson="\n".join(lines), screened=None)
        if own:
            return replace(reflection, lesson="", screened=own[0] if isinstance(own[0], str) else "partial")
        is_generic = reflection.lesson and not _is_specific(reflection, evidence)
        return replace(reflection, lesson="", screened="generic") if is_generic else reflection

    return list(map(settled, reflections, claims))


def implied(evidence: Evidence, known: Glossary) -> list[Reflection]:
    """Lessons that need no reflector: a condition that nothing explains, and the phrase that it goes with."""
    claims: dict[str, list[Reflection]] = {}
    for one in evidence.solved.values():
        unexplained = evidence.unexplained(one.question, one.response, known.within(one.question))
        if piece := evidence.parts.joined([own.text for own in unexplained if own.subject]):
            claim = Reflection(example_id=one.example.id, wrong_answer="", lesson=str(Meaning(_ANY, piece)))
            claims.setdefault(piece, []).append(claim)
    some = [one for own in claims.values() for one in own[:_PROBLEMS_SEARCHED]]
    return [one for one in verified(some, evidence, known) if one.lesson]


@dataclass(frozen=True)
class _Claim:
    """A lesson as the reflector wrote it, with the problem that it was written on."""

    meaning: Meaning
    problem: Solved
    evidence: Evidence

    def checked(self) -> Meaning | str:
        """What holds of it, or why nothing does."""
        claim, parts = self.meaning, self.evidence.parts
        # A large model adds remarks to its line.
        starts = (
            claim.piece[: cut.start()]
            for cut in reversed(list(re.finditer(r"(?:[,;] | \()(?=[a-z])|$", claim.piece)))
        )
        piece = next((one for one in starts if parts.has(self.problem.response, one)), "")
        named = [one for one in self._pieces if parts.has(piece or claim.piece, one.text)]
        if found := self._for_secrets(named):
            return self._with_preposition(found)
        if not piece or not claim.is_in(self.problem.question):
            return "not_in_problem"
        meaning = Meaning(claim.phrase, piece)
        words = set(stems(meaning.phrase))
        says_nothing = (words >= set(stems(piece)) and "(" not in piece) or words <= FILLERS
        if says_nothing or any(one.is_secret or not any(places(one.said, claim.phrase)) for one in named):
            return "generic"
        # Without a copied word to tie them, one problem cannot show that a phrase and a piece go together.
        return meaning if len(self.evidence.support(meaning) or ()) >= (1 if named else 2) else "contradicted"

    @cached_property
    def _pieces(self) -> list[Piece]:
        return self.evidence.parts.pieces(self.problem.question, self.problem.response)

    @property
    def _words(self) -> tuple[str, ...]:
        return stems(self.problem.question)

    @cached_property
    def _claimed(self) -> range:
        """As much of the phrase as the question has."""
        matcher = difflib.SequenceMatcher(None, self._words, stems(self.meaning.phrase), autojunk=False)
        start, _, size = matcher.find_longest_match()
        return range(start, start + size)

    @cached_property
    def _copied(self) -> set[int]:
        return {
            at for one in self._pieces for place in places(one.said, self.problem.question) for at in place
        }

    def _for_secrets(self, named: Sequence[Piece]) -> Meaning | None:
        """A small model often gets half of its lesson right. Two problems that agree can mend the other."""
        secrets, own = ([one.text for one in some if one.is_secret] for some in (self._pieces, named))
        as_claimed = [own, *([one] for one in own)]
        # Where to look for the phrase, for which pieces, and how many problems must bear it out.
        tries = [
            (self._claimed, [secrets, *as_claimed, *([one] for one in secrets)], 2),
            (self._claimed, as_claimed, 1),
            (range(min(len(self._words), _WORDS_SEARCHED)), [secrets, *as_claimed] if own else [], 2),
        ]
        for within, choices, fewest in tries:
            phrases = (self._best_phrase(within, texts) for texts in choices if texts)
            support, meaning = max(filter(None, phrases), key=lambda one: one[0], default=(0, None))
            if support >= fewest:
                return meaning
        return None

    def _best_phrase(self, within: range, texts: Sequence[str]) -> tuple[int, Meaning] | None:
        """The phrase that most problems bear out, if one leads; without ends that other questions share."""
        piece, ranked = self.evidence.parts.joined(texts), []
        for place in self._phrases(within):
            reaches_out = place.start not in within or place[-1] not in within
            if (count := len(self._support(place, piece))) > reaches_out:
                has_own_ends = self._is_its_own(place.start, piece) and self._is_its_own(place[-1], piece)
                ranked.append(((count, has_own_ends, len(place) if has_own_ends else -len(place)), place))
        if not ranked:
            return None
        (rank, place), *rest = sorted(ranked, key=lambda one: one[0], reverse=True)
        if (rest and rest[0][0] == rank) or any(self._is_another_words(text, place) for text in texts):
            return None
        return rank[0], self._meaning(place, piece)

    def _phrases(self, within: range) -> Iterator[range]:
        """Those that overlap `within`, and reach at most a word beyond it."""
        words = self._words
        near = range(max(0, within.start - 1), min(len(words), within.stop + 1))
        for first in near:
            for last in range(first, min(near.stop, first + _LONGEST_PHRASE)):
                place = range(first, last + 1)
                is_phrase = FILLERS.isdisjoint((words[first], words[last])) and self._copied.isdisjoint(place)
                says_something = not _SAY_NOTHING.issuperset(words[first : last + 1])
                if is_phrase and says_something and any(at in within for at in place):
                    yield place

    def _is_its_own(self, at: int, piece: str) -> bool:
        """Whether the word tells of the piece, and not of what is asked about."""
        word, evidence = self._words[at], self.evidence
        is_common = len(evidence.with_word(word)) > max(2, _COMMON_SHARE * len(evidence.solved))
        is_noun = is_common or any(word in stems(one.subject) for one in self._pieces)
        return bool(self._support(range(at, at + 1), piece)) or (at in self._claimed and not is_noun)

    def _is_another_words(self, text: str, place: range) -> bool:
        """In "junior gold members", what "gold" calls for elsewhere is no part of "junior"."""
        if sum(one.is_secret for one in self._pieces) < 2:
            return False
        own = self._meaning(place, text)
        return any(
            not own.is_in(problem.question)
            for at, word in enumerate(self._words[:_WORDS_SEARCHED])
            if at not in place and at not in self._copied and word not in _SAY_NOTHING
            for problem in self._support(range(at, at + 1), text)
        )

    def _with_preposition(self, meaning: Meaning) -> Meaning:
        """Of "on hold", the one word would do, and would read badly."""
        place = next(places(meaning.phrase, self.problem.question))
        longer = self._meaning(range(max(0, place.start - 1), place.stop), meaning.piece)
        is_idiom = len(place) == 1 and stems(longer.phrase)[0] in IDIOMATIC
        return longer if is_idiom and longer.is_in(self.meaning.phrase) else meaning

    def _meaning(self, place: range, piece: str) -> Meaning:
        return Meaning(text_at(place, self.problem.question), piece)

    def _support(self, place: range, piece: str) -> list[Solved]:
        return self.evidence.support(self._meaning(place, piece)) or []


def _twin(meaning: Meaning, glossary: Glossary, evidence: Evidence) -> Meaning:
    """The first that says all it says, in its words or in some of them."""
    covering = (
        one for one in glossary.within(meaning.phrase) if evidence.parts.has(one.piece, meaning.piece)
    )
    return min(covering, key=lambda one: (len(stems(one.phrase)), -len(one.piece)), default=meaning)


def _is_whole(meaning: Meaning, glossary: Glossary, evidence: Evidence) -> bool:
    """Not so if every problem with the phrase has some further piece that no other phrase explains."""
    if not evidence.tells_secret(meaning):
        return True
    left: set[Piece] | None = None
    for problem in evidence.support(meaning) or ():
        others = (one for one in glossary.within(problem.question) if not meaning.overlaps(one))
        unexplained = set(evidence.unexplained(problem.question, problem.response, [meaning, *others]))
        if not (left := unexplained if left is None else left & unexplained):
            return True
    return False


def _is_specific(reflection: Reflection, evidence: Evidence) -> bool:
    """Advice in free words must name something of this problem that most others lack."""
    if not evidence.parts.takes_advice or not (problem := evidence.solved.get(reflection.example_id)):
        return evidence.parts.takes_advice
    own = set(stems(f"{problem.question} {problem.response} {reflection.wrong_answer}")) - FILLERS
    return any(
        2 * len(evidence.with_word(word)) <= max(2, len(evidence.solved))
        and (len(word) >= _SHORTEST_TELLING_WORD or not word.isascii() or word.isdigit())
        for word in own.intersection(stems(reflection.lesson))
    )
