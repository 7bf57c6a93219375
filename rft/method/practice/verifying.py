"""Verify: a lesson is kept only as far as the solved problems bear it out."""

import difflib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rft.core.meanings import Meaning, meanings_in, places, stems, text_at
from rft.core.types import Example, Reflection
from rft.method.practice.phrasing import FILLERS, IDIOMATIC
from rft.tasks.parts import Parts, Piece

# People's data has slips, and a query can be written in more than one way.
_CONTRADICTED_SHARE = 0.1
_COMMON_SHARE = 0.3
_LONGEST_PHRASE, _WORDS_SEARCHED = 8, 200
_SHORTEST_TELLING_WORD = 4


class Solved(NamedTuple):
    example: Example
    response: str

    @property
    def question(self) -> str:
        return self.example.question


class Evidence:
    """The user's problems that have a right response. Made-up ones prove nothing."""

    def __init__(self, solved: Iterable[Solved], parts: Parts) -> None:
        self.solved, self.parts = {one.example.id: one for one in solved}, parts
        self._by_word: dict[str, list[Solved]] = defaultdict(list)
        for one in self.solved.values():
            for word in dict.fromkeys(stems(one.question)):
                self._by_word[word].append(one)

    def support(self, meaning: Meaning) -> list[Solved] | None:
        """The problems that bear it out. None if too many contradict it."""
        rarest = min((self._by_word.get(word, []) for word in stems(meaning.phrase)), key=len)
        asking = [one for one in rarest if meaning.is_asked_by(one.question)]
        agreeing = [one for one in asking if self.parts.has(one.response, meaning.piece)]
        return agreeing if len(asking) - len(agreeing) <= _CONTRADICTED_SHARE * len(asking) else None

    def unexplained(self, question: str, response: str, meanings: Iterable[Meaning]) -> list[Piece]:
        """The pieces for which neither the question nor a lesson gives a reason."""
        reasons = [one.piece for one in meanings if one.is_in(question)]
        secret = (one for one in self.parts.pieces(question, response) if one.is_secret)
        return [one for one in secret if not any(self.parts.has(reason, one.text) for reason in reasons)]

    def tells_secret(self, meaning: Meaning) -> bool:
        """Whether it explains a piece that no question spells out."""
        return any(
            piece.is_secret and self.parts.has(meaning.piece, piece.text)
            for one in (self.support(meaning) or ())[:1]
            for piece in self.parts.pieces(one.question, one.response)
        )

    def verified(self, reflections: Sequence[Reflection], known: Sequence[Meaning]) -> list[Reflection]:
        """With each lesson cut down to what holds, or refused. Twins come out in the same words."""
        claims = [
            [self._checked(one, problem) for one in meanings_in(reflection.lesson)]
            if (problem := self.solved.get(reflection.example_id))
            else []
            for reflection in reflections
        ]
        sound = [one for own in claims for one in own if isinstance(one, Meaning)]
        kept = {
            one: self._twin(one, [*known, *sound]) for one in sound if self._is_whole(one, [*known, *sound])
        }

        def settled(reflection: Reflection, own: list[Meaning | str]) -> Reflection:
            if lines := dict.fromkeys(
                str(kept[one]) for one in own if isinstance(one, Meaning) and one in kept
            ):
                return replace(reflection, lesson="\n".join(lines), screened=None)
            if own:
                return replace(
                    reflection, lesson="", screened=own[0] if isinstance(own[0], str) else "partial"
                )
            is_generic = reflection.lesson and not self._is_specific(reflection)
            return replace(reflection, lesson="", screened="generic") if is_generic else reflection

        return list(map(settled, reflections, claims))

    def _checked(self, claim: Meaning, problem: Solved) -> Meaning | str:
        parts, pieces = self.parts, self.parts.pieces(problem.question, problem.response)
        # A large model adds remarks to its line.
        starts = (claim.piece[: cut.start()] for cut in reversed(list(re.finditer("[,;]|$", claim.piece))))
        piece = next((one for one in starts if parts.has(problem.response, one)), "")
        named = [one for one in pieces if parts.has(piece or claim.piece, one.text)]
        if found := self._for_secrets(claim, problem.question, pieces, named):
            return _with_preposition(found, claim, problem.question)
        if not piece or not claim.is_in(problem.question):
            return "not_in_problem"
        meaning = Meaning(claim.phrase, piece)
        says_nothing = stems(meaning.phrase) == stems(piece) or FILLERS.issuperset(stems(meaning.phrase))
        if says_nothing or any(one.is_secret or not any(places(one.said, claim.phrase)) for one in named):
            return "generic"
        # Without a copied word to tie them, one problem cannot show that a phrase and a piece go together.
        return meaning if len(self.support(meaning) or ()) >= (1 if named else 2) else "contradicted"

    def _for_secrets(
        self, claim: Meaning, question: str, pieces: Sequence[Piece], named: Sequence[Piece]
    ) -> Meaning | None:
        """A small model often gets half of its lesson right. Two problems that agree can mend the other."""
        matcher = difflib.SequenceMatcher(None, stems(question), stems(claim.phrase), autojunk=False)
        start, _, size = matcher.find_longest_match()
        claimed, anywhere = range(start, start + size), range(min(len(stems(question)), _WORDS_SEARCHED))
        secrets, own = ([one.text for one in some if one.is_secret] for some in (pieces, named))
        whole, own = self.parts.joined(secrets), own and [self.parts.joined(own), *own]
        # Where to look for the phrase, for which pieces, and how many problems must bear it out.
        tries = [
            (claimed, [whole, *own, *secrets], 2),
            (claimed, own, 1),
            (anywhere, own and [whole, *own], 2),
        ]
        for within, wanted, fewest in tries:
            phrases = (self._best_phrase(question, within, claimed, pieces, one) for one in wanted if one)
            support, meaning = max(filter(None, phrases), key=lambda one: one[0], default=(0, None))
            if support >= fewest:
                return meaning
        return None

    def _best_phrase(
        self, question: str, within: range, claimed: range, pieces: Sequence[Piece], piece: str
    ) -> tuple[int, Meaning] | None:
        """The phrase that most problems bear out, if one leads; without ends that other questions share."""

        @functools.cache
        def support(first: int, last: int) -> int:
            return len(self.support(Meaning(text_at(range(first, last + 1), question), piece)) or ())

        def is_its_own(at: int) -> bool:
            is_common = len(self._by_word[words[at]]) > max(2, _COMMON_SHARE * len(self.solved))
            is_noun = is_common or any(words[at] in stems(one.subject) for one in pieces)
            return bool(support(at, at)) or (at in claimed and not is_noun)

        words, ranked = stems(question), []
        copied = {at for one in pieces for place in places(one.said, question) for at in place}
        near = range(max(0, within.start - 1), min(len(words), within.stop + 1) if within else 0)
        ends = [at for at in near if words[at] not in FILLERS and at not in copied]
        for first, last in itertools.combinations_with_replacement(ends, 2):
            place = range(first, last + 1)
            if len(place) > _LONGEST_PHRASE or copied.intersection(place) or not set(place) & set(within):
                continue
            if (count := support(first, last)) > (first not in within or last not in within):
                has_own_ends = is_its_own(first) and is_its_own(last)
                rank = (count, has_own_ends, len(place) if has_own_ends else -len(place))
                ranked.append((rank, Meaning(text_at(place, question), piece)))
        ranked.sort(key=lambda one: one[0], reverse=True)
        is_clear = len(ranked) == 1 or (ranked and ranked[0][0] != ranked[1][0])
        return (ranked[0][0][0], ranked[0][1]) if is_clear else None

    def _is_whole(self, meaning: Meaning, others: Sequence[Meaning]) -> bool:
        """Not so if every problem with the phrase has some further piece that nothing explains."""
        left = (
            set(self.unexplained(one.question, one.response, others)) for one in self.support(meaning) or ()
        )
        return not (self.tells_secret(meaning) and set.intersection(*left))

    def _twin(self, meaning: Meaning, others: Sequence[Meaning]) -> Meaning:
        """The first that says all it says, in its words or in some of them."""
        covering = (
            one for one in others if one.is_in(meaning.phrase) and self.parts.has(one.piece, meaning.piece)
        )
        return min(covering, key=lambda one: (len(stems(one.phrase)), -len(one.piece)))

    def _is_specific(self, reflection: Reflection) -> bool:
        """Advice in free words must name something of this problem that most others lack."""
        if not self.parts.takes_advice or not (problem := self.solved.get(reflection.example_id)):
            return self.parts.takes_advice
        own = set(stems(f"{problem.question} {problem.response} {reflection.wrong_answer}")) - FILLERS
        return any(
            2 * len(self._by_word.get(word, ())) <= max(2, len(self.solved))
            and (len(word) >= _SHORTEST_TELLING_WORD or not word.isascii() or word.isdigit())
            for word in own.intersection(stems(reflection.lesson))
        )


def _with_preposition(meaning: Meaning, claim: Meaning, question: str) -> Meaning:
    """Of "on hold", the one word would do, and would read badly."""
    place = next(places(meaning.phrase, question))
    longer = text_at(range(max(0, place.start - 1), place.stop), question)
    is_idiom = len(place) == 1 and stems(longer)[0] in IDIOMATIC and any(places(longer, claim.phrase))
    return replace(meaning, phrase=longer) if is_idiom else meaning
