"""The user's definitions as lessons. One in words is put as a piece of a response, and checked."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rft.core.generation import Completion, Request
from rft.core.identity import derive_seed
from rft.core.meanings import Meaning, meanings_in, places, stems, text_at
from rft.core.types import Definition, Example, Message, user_turn
from rft.method.mistakes import fitted, shorten
from rft.method.practice.evidence import Evidence
from rft.method.reflection import Reflector, after_thinking, worked_turns
from rft.tasks.parts import Stated
from rft.tasks.presentation import PromptBuilder

_CODE = re.compile(r"```\w*\s(.+?)```|`([^`]+)`", re.S)
_RELATED = 4


def in_words(definition: Definition) -> str:
    return f"{definition.term}: {definition.text}" if definition.term else definition.text


@dataclass(frozen=True)
class Definer:
    evidence: Evidence
    definitions: Sequence[Definition]

    def as_given(self, definition: Definition) -> Meaning | None:
        """Where the user has written the piece itself, and little else."""
        spans = [one or other for one, other in _CODE.findall(definition.text)]
        found = (
            self._stated(definition, one, is_users=True) for one in (*spans, definition.text.rstrip("."))
        )
        # "`status = 3`, and over 40" says more than its code.
        whole = [one for one in found if one and one.is_whole]
        return self._meaning(definition, whole[0]) if len({one.piece.text for one in whole}) == 1 else None

    def request(
        self, definition: Definition, reflector: Reflector, builder: PromptBuilder, n: int
    ) -> Request:
        count, words = reflector.model.count_tokens, in_words(definition)
        # With what a question on these words is shown, such as its tables.
        asked = builder.bare(Example(id="", question=words, answer=""))
        setting = "\n\n".join(turn["content"] for turn in asked).replace(words, "").strip()
        others = (one for one in self.definitions if one.term and one is not definition)
        related = [in_words(one) for one in others if any(places(one.term, definition.text))][:_RELATED]

        def write(limit: int) -> list[Message]:
            render = reflector.prompts.render
            system = render("define_system", instruction=shorten(setting, 8 * limit, count))
            user = render(
                "define", term=definition.term, text=shorten(definition.text, limit, count), lessons=related
            )
            return [
                Message(role="system", content=system),
                *worked_turns(render("definitions_sql")),
                user_turn(user),
            ]

        return Request(
            messages=fitted(write, reflector.max_prompt_tokens, count),
            max_tokens=reflector.max_tokens,
            n=n,
            temperature=reflector.temperature,
            seed=derive_seed(reflector.seed, words),
        )

    def as_replied(self, definition: Definition, replies: Iterable[Completion]) -> Meaning | None:
        """Of those that pass: one that solved problems bear out, that fits the words, or the commonest."""
        lines = (after_thinking(one.text) for one in replies if one.finish == "stop")
        pieces = (own.piece for line in lines for own in meanings_in(line)[:1])
        votes = Counter(filter(None, (self._stated(definition, one, is_users=False) for one in pieces)))
        meanings = {one: self._meaning(definition, one) for one in votes if one.is_whole}
        support = {one: self.evidence.support(meaning) for one, meaning in meanings.items()}
        best = max(meanings, key=lambda one: (bool(support[one]), one.fit, votes[one]), default=None)
        return best and meanings[best]

    def _stated(self, definition: Definition, text: str, is_users: bool) -> Stated | None:
        others = (one for one in self.definitions if one.term and one is not definition)
        used = [one.text for one in others if not is_users and any(places(one.term, definition.text))]
        return self.evidence.parts.stated(text, definition.term, " ".join([definition.text, *used]), is_users)

    def _meaning(self, definition: Definition, stated: Stated) -> Meaning:
        """ "Late order" is cut to "late", which "late bulk orders" has too, unless something else is late."""
        term, words = definition.term, stems(definition.term)
        term = term.lower() if term.istitle() or term[1:].islower() else term
        whole = Meaning(term, stated.piece.text)
        if len(words) < 2 or words[-1] not in stems(stated.noun):
            return whole
        short = Meaning(text_at(range(len(words) - 1), term), whole.piece)
        is_shared = any(stems(one.term) != words and short.is_in(one.term) for one in self.definitions)
        return whole if is_shared or self.evidence.support(short) is None else short
