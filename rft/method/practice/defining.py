"""The user's definitions as lessons. One in words is put as a piece of a response, and checked."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rft.core.generation import Completion, Constraint, Request
from rft.core.identity import derive_seed
from rft.core.meanings import NEGATIONS, Meaning, meanings_in, places, stems, text_at
from rft.core.types import Definition, Example, Message, user_turn
from rft.method.mistakes import fitted, shorten
from rft.method.practice.evidence import Evidence
from rft.method.reflection import Reflector, after_thinking, worked_turns
from rft.tasks.parts import Stated
from rft.tasks.presentation import PromptBuilder

_CODE = re.compile(r"```\w*\s(.+?)```|`([^`]+)`", re.S)
_ASIDE = re.compile(r"[()]|[.;:]\s|\n")
_GOES_ON = NEGATIONS.union(stems("exclude unless outside and or plus minus less times per sum average"))
_RELATED, _TRIES = 4, 4


def in_words(definition: Definition) -> str:
    return f"{definition.term}: {definition.text}" if definition.term else definition.text


@dataclass(frozen=True)
class Definer:
    evidence: Evidence
    definitions: Sequence[Definition]

    def as_given(self, definition: Definition) -> Meaning | None:
        """Where the user has written the piece itself, and little else."""
        text, stated = definition.text, self.evidence.parts.stated
        # "`status = 3`, and over 40" says more than its code. An aside or another sentence does not.
        clauses = _ASIDE.split(_CODE.sub("\0", text))
        said = " ".join(one for one in clauses if "\0" in one).replace("\0", "")
        # Nor is the code all of "except `x`", "the sum of `x`" or "`x` that was sold twice".
        after = (one.partition("\0")[2].replace("\0", "") for one in clauses)
        if _GOES_ON.intersection(stems(said)) or any(len(stems(one)) > 2 for one in after):
            return None
        spans = [one or other for one, other in _CODE.findall(text)] or [text.rstrip(".")]
        found = (stated(one, definition.term, said, True) for one in spans)
        whole = [one for one in found if one and one.is_whole]
        return self._meaning(definition, whole[0]) if len({one.piece.text for one in whole}) == 1 else None

    def requests(
        self, definition: Definition, reflector: Reflector, builder: PromptBuilder, is_small: bool
    ) -> list[Request]:
        """A small model is often right once in a few tries, the more if it can name only what exists."""
        count, words = reflector.model.count_tokens, in_words(definition)
        # With what a question on these words is shown, such as its tables.
        asked = builder.bare(Example(id="", question=words, answer=""))
        setting = "\n\n".join(turn["content"] for turn in asked).replace(words, "").strip()
        related = list(map(in_words, self._used_by(definition)))

        def write(limit: int) -> list[Message]:
            render, text = reflector.prompts.render, shorten(definition.text, limit, count)
            system = render("define_system", instruction=shorten(setting, 8 * limit, count))
            user = render("define", term=definition.term, text=text, lessons=related)
            return [
                Message(role="system", content=system),
                *worked_turns(render("definitions_sql")),
                user_turn(user),
            ]

        free = Request(
            messages=fitted(write, reflector.max_prompt_tokens, count),
            max_tokens=reflector.max_tokens,
            n=_TRIES if is_small else 1,
            temperature=reflector.temperature,
            seed=derive_seed(reflector.seed, words),
        )
        form = is_small and self.evidence.parts.form(definition.term, self._in_full(definition))
        line = f'Lesson: "[^"\\n]{{1,{len(definition.term)}}}" means ({form})'
        return [free, replace(free, constraint=Constraint("regex", line))] if form else [free]

    def as_replied(
        self, definition: Definition, free: Iterable[Completion], held: Iterable[Completion] = ()
    ) -> Meaning | None:
        """Of those that pass: one that solved problems bear out, that fits the words, or the commonest."""
        votes = Counter(self._read(definition, free))
        # Held to a form, a model writes something even where it has no idea.
        votes.update(one for one in self._read(definition, held) if one.fit > 0)
        meanings = {one: self._meaning(definition, one) for one in votes}
        support = {one: self.evidence.support(meaning) for one, meaning in meanings.items()}
        best = max(meanings, key=lambda one: (bool(support[one]), one.fit, votes[one]), default=None)
        return meanings[best] if best else None

    def _read(self, definition: Definition, replies: Iterable[Completion]) -> list[Stated]:
        lines = (after_thinking(one.text) for one in replies if one.finish == "stop")
        pieces = (own.piece for line in lines for own in meanings_in(line)[:1])
        found = (
            self.evidence.parts.stated(one, definition.term, self._in_full(definition), False)
            for one in pieces
        )
        return [one for one in found if one and one.is_whole]

    def _used_by(self, definition: Definition) -> list[Definition]:
        """Also through one another."""
        found = [definition]
        for user in found:
            others = (one for one in self.definitions if one.term and any(places(one.term, user.text)))
            found += [one for one in others if all(one.text != own.text for own in found)]
        return found[1 : 1 + _RELATED]

    def _in_full(self, definition: Definition) -> str:
        return " ".join(one.text for one in (definition, *self._used_by(definition)))

    def _meaning(self, definition: Definition, stated: Stated) -> Meaning:
        """ "Late order" is cut to "late", which "late bulk orders" has too, unless something else is late."""
        term, words = definition.term, stems(definition.term)
        term = term.lower() if term.istitle() or term[1:].islower() else term
        whole = Meaning(term, stated.piece.text)
        if not stated.short:
            return whole
        short = Meaning(text_at(range(stated.short), term), whole.piece)
        is_shared = any(stems(one.term) != words and short.is_in(one.term) for one in self.definitions)
        return whole if is_shared or self.evidence.support(short) is None else short
