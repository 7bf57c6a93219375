"""Practice that needs no model: the pieces of solved problems, put together anew.

Every step changes the question and the response together, or neither.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from inflection import underscore

from rft.core.meanings import Glossary, Meaning, places, stems, text_at
from rft.method.practice import phrasing
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.phrasing import Wording
from rft.method.practice.vetting import Draft
from rft.tasks.parts import Piece, Stated

# How often each step is taken. What has no lesson keeps the model from forgetting the rest.
_WITH_LESSON, _PLAINER, _OTHER_VALUE, _NESTED = 0.85, 0.7, 0.5, 0.4
# The commonest mistake is to drop one of several conditions.
_WITH_MORE, _LESSON_SHARE = (0.6, 0.3), 0.65
_MOST_CONDITIONS, _MOST_SOURCES, _TRIES = 3, 2000, 8
_NOUN_SHARE = 0.4
_EACH_FROM_USE, _MOST_FROM_USE = 0.05, 0.7
ENOUGH_SOURCES, _MOST_DRILLED = 200, 0.7


@dataclass(frozen=True)
class Part:
    """A piece of a response, with the words that call for it."""

    piece: Piece
    meaning: Meaning | None
    wording: Wording | None


class Recombiner:
    def __init__(
        self,
        evidence: Evidence,
        meanings: Mapping[Meaning, float],
        seed: int,
        written: Sequence[Solved] = (),
        drills: Sequence[Solved] = (),
        defined: Mapping[Meaning, Stated] | None = None,
        from_use: Collection[str] = (),
    ) -> None:
        """`meanings` come with their weights. `written` problems and `drills` lend their wordings.

        The `defined` lessons are put into problems even where none has them yet. The problems `from_use`
        were corrected or declined, and so are varied most.
        """
        self._evidence, self._parts, self._weights = evidence, evidence.parts, meanings
        self._glossary, self._rng = Glossary(meanings), random.Random(seed)
        solved = [*evidence.solved.values(), *written]
        self._sources = list(
            filter(self._is_understood, self._rng.sample(solved, min(len(solved), _MOST_SOURCES)))
        )
        self._drills, self._defined = list(drills), defined or {}
        self._with_problems = {meaning for meaning, one in self._defined.items() if one.problems}
        self._from_use = [one for one in self._sources if one.example.id in from_use]
        self._stock = [part for one in self._sources for part in self._parts_of(one.question, one.response)]

    def drafts(self) -> Iterator[Draft]:
        """Without end, and with repeats."""
        rng = self._rng
        # Drills fill up for the problems that are lacking.
        drilled = min(_MOST_DRILLED, 1 - len(self._sources) / ENOUGH_SOURCES) if self._drills else 0
        while self._sources or self._drills:
            is_drill = not self._sources or rng.random() < drilled
            sources = self._drills if is_drill else self._sources
            if self._from_use and rng.random() < min(_MOST_FROM_USE, _EACH_FROM_USE * len(self._from_use)):
                is_drill, sources = False, self._from_use
            draft = self._with_lesson(sources)
            for chance in _WITH_MORE:
                if rng.random() < chance:
                    draft = self._with_another(draft) or draft
            # A drill has its own values and columns already.
            for part in () if is_drill else self._parts_of(draft.question, draft.response):
                if not part.meaning and part.piece.kind and rng.random() < _OTHER_VALUE:
                    draft = self._varied(draft, part.piece) or draft
            if self._inner and rng.random() < _NESTED * (1 - _WITH_LESSON if self._taught else 1):
                draft = self._nested(draft) or draft
            yield draft

    def _is_understood(self, problem: Solved) -> bool:
        """What nothing explains may depend on the very words that are changed, as a total does on a price.

        One problem cannot show that such a piece is a lesson's, so that takes two.
        """
        question, response, evidence = problem.question, problem.response, self._evidence
        used = self._glossary.within(question)
        proven = [one for one in used if len(evidence.support(one) or ()) > 1]
        return not evidence.unexplained(question, response, used) and all(
            one.subject or one.kind for one in evidence.unexplained(question, response, proven)
        )

    def _with_lesson(self, sources: Sequence[Solved]) -> Draft:
        """Mostly. The lesson is drawn first, since few of the sources may be about its subject."""
        rng, part = self._rng, None
        if self._taught and rng.random() < _WITH_LESSON:
            (meaning,) = rng.choices(list(self._taught), [self._weights[one] for one in self._taught])
            if meaning in self._with_problems:
                question, response = rng.choice(self._defined[meaning].problems)
                return Draft(question, response, (rng.choice(sources).example,))
            part = rng.choice(self._taught[meaning])
            nouns = self._nouns[part.piece.subject]
            sources = [one for one in sources if nouns.intersection(stems(one.question))] or sources
        for source in rng.choices(sources, k=_TRIES):
            draft = Draft(source.question, source.response, (source.example,))
            if rng.random() < _PLAINER:
                draft = self._plainer(draft) or draft
            if made := self._with(draft, part) if part else draft:
                return made
        return draft

    def _with_another(self, draft: Draft) -> Draft | None:
        rng, words = self._rng, stems(draft.question)
        fitting = [one for one in self._addable if self._nouns[one.piece.subject].intersection(words)]
        wants_lesson = rng.random() < _LESSON_SHARE
        fitting = [one for one in fitting if bool(one.meaning) == wants_lesson] or fitting
        made = (self._with(draft, one) for one in rng.sample(fitting, min(len(fitting), _TRIES)))
        return next(filter(None, made), None)

    def _parts_of(self, question: str, response: str) -> list[Part]:
        pieces = self._parts.pieces(question, response)
        found: list[tuple[Piece, Meaning | None]] = [(one, None) for one in pieces if one.said]
        for meaning in self._glossary.asked_by(question):
            if piece := self._piece_of(meaning, pieces):
                said = text_at(next(places(meaning.phrase, question)), question)
                found.append((replace(piece, said=said), meaning))
        spans = [next(places(piece.said, question), range(0)) for piece, _ in found]
        lessons = {at for (_, reason), place in zip(found, spans, strict=True) if reason for at in place}
        parts = []
        for (piece, reason), place in zip(found, spans, strict=True):
            wording, taken = None, {at for other in spans if other != place for at in other}
            if piece.subject and place and not self._names_another(piece):
                wording = phrasing.wording_of(question, place, self._nouns[piece.subject], taken, lessons)
            parts.append(Part(piece, reason, wording))
        return parts

    def _names_another(self, piece: Piece) -> bool:
        """ "Active members" may call for a test on loans, and still are no loans."""
        last = stems(piece.said)[-1]
        return last not in self._nouns[piece.subject] and any(last in own for own in self._nouns.values())

    def _pieces(self, draft: Draft) -> list[Piece]:
        return self._parts.pieces(draft.question, draft.response)

    def _piece_of(self, meaning: Meaning, pieces: list[Piece]) -> Piece | None:
        """None unless whole pieces, about one subject, make up the lesson."""
        own = [one for one in pieces if not one.said and self._parts.has(meaning.piece, one.text)]
        own = [one for one in own if one.is_secret] or own
        text = self._parts.joined([one.text for one in own])
        is_whole = len({one.subject for one in own}) == 1 and self._parts.has(text, meaning.piece)
        return replace(own[0], text=text) if is_whole else None

    def _plainer(self, draft: Draft) -> Draft | None:
        worded = [one for one in self._parts_of(draft.question, draft.response) if one.wording]
        if not worded or not (wording := (part := self._rng.choice(worded)).wording):
            return None
        question = phrasing.taken_out(draft.question, wording)
        return draft.changed(question, self._parts.widened(draft.response, part.piece))

    def _with(self, draft: Draft, new: Part) -> Draft | None:
        own = self._parts_of(draft.question, draft.response)
        if any(places(new.piece.said, draft.question)):
            return None
        if not new.piece.subject:
            same = [one.piece for one in own if one.piece.kind == new.piece.kind]
            return self._swapped(draft, self._rng.choice(same), new.piece) if same else None
        taken = {at for one in own for place in places(one.piece.said, draft.question) for at in place}
        noun = phrasing.noun_in(draft.question, self._nouns[new.piece.subject], taken)
        if noun is None or not new.wording or sum(bool(one.piece.subject) for one in own) >= _MOST_CONDITIONS:
            return None
        # In the question's order, which is easiest to learn.
        earlier = (one.piece for one in own if one.piece.subject and _start(one.piece, draft.question) < noun)
        at = sum(self._parts.has(one.text, piece.text) for one in earlier for piece in self._pieces(draft))
        response = self._parts.narrowed(draft.response, new.piece, at)
        # "Invoice lines" is one noun.
        first = next(
            (one.start for one in places(underscore(new.piece.subject), draft.question) if noun in one), noun
        )
        return draft.changed(phrasing.put_in(draft.question, noun, new.wording, first), response)

    def _varied(self, draft: Draft, old: Piece) -> Draft | None:
        new = self._rng.choice(self._by_kind[old.kind] or [old])
        if new == old or self._rng.random() < _OTHER_VALUE:
            new = self._parts.alike(new, self._rng) or new
        return None if any(places(new.said, draft.question)) else self._swapped(draft, old, new)

    def _swapped(self, draft: Draft, old: Piece, new: Piece) -> Draft | None:
        question = phrasing.with_words(draft.question, old.said, new.said)
        return draft.changed(question, self._parts.swapped(draft.response, old, new))

    def _nested(self, draft: Draft) -> Draft | None:
        names = [one for one in self._pieces(draft) if one.subject and one.said]
        names = [one for one in names if phrasing.stands_alone(draft.question, one.said)]
        for phrase, inner in self._rng.choices(self._inner, k=_TRIES) if len(names) == 1 else ():
            question = phrasing.with_words(draft.question, names[0].said, phrase)
            if made := draft.changed(question, self._parts.nested(draft.response, names[0], inner.response)):
                return replace(made, sources=(*made.sources, inner.example))
        return None

    @cached_property
    def _taught(self) -> dict[Meaning, list[Part]]:
        """The lessons that can be put into other problems, each with the ways in which it is worded."""
        found: dict[Meaning, list[Part]] = {one: [] for one in self._weights}
        for one in (*self._stock, *self._stated):
            if one.meaning and (one.wording if one.piece.subject else one.piece.kind):
                found[one.meaning].append(one)
        return {meaning: own for meaning, own in found.items() if own or meaning in self._with_problems}

    @cached_property
    def _addable(self) -> list[Part]:
        return [one for one in (*self._stock, *self._stated) if one.wording]

    @cached_property
    def _stated(self) -> list[Part]:
        parts: list[Part] = []
        for meaning, stated in self._defined.items():
            piece = replace(stated.piece, text=meaning.piece, said=meaning.phrase)
            if piece.subject:
                nouns = self._nouns[piece.subject]
                parts += (
                    Part(piece, meaning, one) for one in phrasing.wordings_of_term(meaning.phrase, nouns)
                )
            elif piece.kind:
                parts.append(Part(piece, meaning, None))
        return parts

    @cached_property
    def _by_kind(self) -> dict[str, list[Piece]]:
        found = defaultdict(list)
        for piece in dict.fromkeys(one.piece for one in self._stock if not one.meaning):
            found[piece.kind].append(piece)
        return found

    @cached_property
    def _inner(self) -> list[tuple[str, Solved]]:
        nouns = set().union(*self._nouns.values())
        return [(text, one) for one in self._sources if (text := phrasing.noun_phrase(one.question, nouns))]

    @cached_property
    def _nouns(self) -> dict[str, set[str]]:
        """What questions call each subject: by its name, or else by the plural that most of them have."""
        about: dict[str, list[set[str]]] = defaultdict(list)
        plurals = set()
        for one in (*self._sources, *self._drills):
            pieces, words = self._parts.pieces(one.question, one.response), stems(one.question)
            plurals |= {word for at, word in enumerate(words) if phrasing.is_plural(one.question, at)}
            own = set(words).difference(phrasing.FILLERS, *(stems(piece.said) for piece in pieces))
            for subject in {piece.subject for piece in pieces if piece.subject}:
                about[subject].append(own)
        nouns: dict[str, set[str]] = defaultdict(set)
        for subject, questions in about.items():
            counts = Counter(word for words in questions for word in sorted(words))
            # Of "order_items", the last word.
            named = [word for word in stems(underscore(subject)) if word in counts][-1:]
            fewest = max(2, _NOUN_SHARE * len(questions))
            common = [word for word, count in counts.most_common() if count > fewest and word in plurals]
            nouns[subject] = set(named or common[:1])
        for stated in (one for one in self._defined.values() if one.piece.subject):
            nouns[stated.piece.subject] = nouns[stated.piece.subject] or {stems(stated.noun)[-1]}
        return nouns


def _start(piece: Piece, question: str) -> int:
    return next(places(piece.said, question), range(0)).start
