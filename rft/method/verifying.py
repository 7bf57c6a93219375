"""Verify: a lesson is kept only as far as the solved problems bear it out."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rft.core.meanings import Meaning, meanings_in, places, stems, text_at
from rft.core.types import Example, Reflection
from rft.method.practice.phrasing import FILLERS
from rft.tasks.parts import Parts, Piece

# People's data has slips, and a query can be written in more than one way.
_CONTRADICTED_SHARE = 0.1
_LONGEST_PHRASE = 8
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
        question, parts = problem.question, self.parts
        match = difflib.SequenceMatcher(
            None, stems(question), stems(claim.phrase), False
        ).find_longest_match()
        pieces = parts.pieces(question, problem.response)
        named = [one for one in pieces if parts.has(claim.piece, one.text)]
        secrets = [one.text for one in named if one.is_secret]
        if not match.size or not (secrets or parts.has(problem.response, claim.piece)):
            return "not_in_problem"
        if not secrets and any(one.said for one in named):
            return "generic"
        copied = {at for one in pieces for place in places(one.said, question) for at in place}
        claimed = range(match.a, match.a + match.size)
        wholes = [parts.joined(secrets), *secrets] if secrets else [claim.piece]
        found = [self._best_phrase(question, claimed, copied, piece) for piece in wholes]
        support, meaning = max(filter(None, found), key=lambda one: one[0], default=(0, None))
        if meaning is None:
            return "contradicted"
        # One problem cannot show which of a response's many words a phrase calls for.
        return meaning if secrets or support > 1 else "unproven"

    def _best_phrase(
        self, question: str, claimed: range, copied: set[int], piece: str
    ) -> tuple[int, Meaning] | None:
        """The one that most problems bear out, without the words at its ends that other questions use too."""

        def support(place: range) -> int:
            return len(self.support(Meaning(text_at(place, question), piece)) or ())

        words = stems(question)
        near = range(max(0, claimed.start - 2), min(len(words), claimed.stop + 2))
        telling = {at for at in near if words[at] not in FILLERS and support(range(at, at + 1))}
        ranked = []
        for start in near:
            for stop in range(start + 1, min(near.stop, start + _LONGEST_PHRASE) + 1):
                place, own = range(start, stop), set(range(start, stop))
                if own & copied or not own & set(claimed) or FILLERS.issuperset(words[start:stop]):
                    continue
                if (count := support(place)) > (not own <= set(claimed)):
                    has_own_ends = {start, stop - 1} <= telling
                    rank = (count, has_own_ends, len(place) if has_own_ends else -len(place))
                    ranked.append((rank, Meaning(text_at(place, question), piece)))
        best = max(ranked, key=lambda one: one[0], default=None)
        return best and (best[0][0], best[1])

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
        if not (problem := self.solved.get(reflection.example_id)):
            return True
        own = set(stems(f"{problem.question} {problem.response} {reflection.wrong_answer}")) - FILLERS
        return any(
            2 * len(self._by_word.get(word, ())) <= max(2, len(self.solved))
            and (len(word) >= _SHORTEST_TELLING_WORD or not word.isascii() or word.isdigit())
            for word in own.intersection(stems(reflection.lesson))
        )
