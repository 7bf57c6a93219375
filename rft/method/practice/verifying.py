"""Verify: a lesson is kept only as far as the solved problems bear it out."""

import difflib
import functools
import itertools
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
        """A small model often gets half of its lesson right. Two problems that agree can mend the other."""
        question, parts = problem.question, self.parts
        matcher = difflib.SequenceMatcher(None, stems(question), stems(claim.phrase), autojunk=False)
        match, pieces = matcher.find_longest_match(), parts.pieces(question, problem.response)
        claimed, anywhere = range(match.a, match.a + match.size), range(len(stems(question)))
        secrets = [one.text for one in pieces if one.is_secret]
        named = [one for one in secrets if parts.has(claim.piece, one)]
        is_there = parts.has(problem.response, claim.piece)
        is_spelled_out = any(one.said and parts.has(claim.piece, one.text) for one in pieces)
        whole, own = parts.joined(secrets), [parts.joined(named), *named] if named else []
        # Where to look for the phrase, for which pieces, and how many problems must bear it out.
        tries = [
            (claimed, [whole, *own, *secrets], 2),
            (claimed, own, 1),
            (anywhere, own and [whole, *own], 2),
        ]
        tries += [(claimed, [claim.piece], 2)] * (is_there and not named and not is_spelled_out)
        copied = {at for one in pieces for place in places(one.said, question) for at in place}
        for within, wanted, fewest in tries:
            found = (self._best_phrase(question, within, copied, one) for one in dict.fromkeys(wanted) if one)
            support, meaning = max(filter(None, found), key=lambda one: one[0], default=(0, None))
            if meaning and support >= fewest:
                return _with_preposition(meaning, claim, question)
        if not claimed or not (is_there or named):
            return "not_in_problem"
        return "spelled_out" if is_spelled_out and not named else "contradicted"

    def _best_phrase(
        self, question: str, claimed: range, copied: set[int], piece: str
    ) -> tuple[int, Meaning] | None:
        """The one that most problems bear out, without words at its ends that other questions use too."""

        @functools.cache
        def support(place: range) -> int:
            return len(self.support(Meaning(text_at(place, question), piece)) or ())

        words, ranked = stems(question), []
        near = range(max(0, claimed.start - 1), min(len(words), claimed.stop + 1, _WORDS_SEARCHED))
        ends = [at for at in near if words[at] not in FILLERS and at not in copied]
        for first, last in itertools.combinations_with_replacement(ends, 2):
            place = range(first, last + 1)
            if len(place) > _LONGEST_PHRASE or copied.intersection(place) or not set(place) & set(claimed):
                continue
            if (count := support(place)) > (first not in claimed or last not in claimed):
                has_own_ends = all(support(range(at, at + 1)) for at in (first, last))
                rank = (count, has_own_ends, len(place) if has_own_ends else -len(place))
                ranked.append((rank, Meaning(text_at(place, question), piece)))
        ranked.sort(key=lambda one: one[0], reverse=True)
        is_clear = len(ranked) == 1 or (ranked and ranked[0][0] != ranked[1][0])
        return (ranked[0][0][0], ranked[0][1]) if is_clear else None

    def _is_whole(self, meaning: Meaning, others: Sequence[Meaning]) -> bool:
        """Not so if every problem with the phrase has some further piece that nothing explains."""
        left = [
            {piece.text for piece in self.unexplained(one.question, one.response, others)}
            for one in self.support(meaning) or ()
        ]
        is_secret = any(
            piece.is_secret and self.parts.has(meaning.piece, piece.text)
            for one in (self.support(meaning) or ())[:1]
            for piece in self.parts.pieces(one.question, one.response)
        )
        return not (is_secret and set.intersection(*left))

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
