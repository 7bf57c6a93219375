"""Pair: a correct response against a failed one, under the bare prompt.

The chosen response comes from the best source that has one: the user's worked row; the policy unaided, with
other problems' lessons, or with its own masked reflection; a mend; the reflector; or the data's answer.
The grader has accepted each. What was found with help is thus trained in as if it had needed none.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from rft.core.config.schema import PairSettings
from rft.core.identity import unit_hash
from rft.core.tools.calls import tools_of
from rft.core.types import Aid, Attempt, Example, Grade, Message, PreferencePair, Source, Tool, images_of
from rft.method.retry import MASK
from rft.method.sampling import failures
from rft.tasks.protocol import Task
from rft.tasks.references import is_teachable, known_response

_CITATION = re.compile(
    r"\b(?:the|this|that|these|those|your|my|given|provided|above) "
    r"(?:hint|lesson|note|reflection|advice|feedback)s?\b"
    r"|\b(?:previous|earlier|above|other|last|worked) (?:example|problem|case|attempt|try|mistake)s?\b"
    r"|\b(?:example|problem|case)s? above\b|^lesson:|" + re.escape(MASK),
    re.I | re.M,
)

_SOURCE_OF_AID: dict[Aid, Source] = {
    "none": "own",
    "lesson": "lesson",
    "reuse": "lesson",
    "reflection": "reflection",
    "mend": "mend",
    "correction": "correction",
}


class Encoder(Protocol):
    """The part of a chat format that pairing needs."""

    template_kwargs: dict

    def prepare(self, messages: Sequence[Message]) -> list[Message]: ...
    def encode_prompt(self, messages: Sequence[Message]) -> list[int]: ...
    def encode_answer(
        self, text: str, sampled: Sequence[int] = (), tools: Sequence[Tool] = ()
    ) -> list[int]: ...
    def has_control_tokens(self, answer_ids: Sequence[int], tools: Sequence[Tool] = ()) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Pairer:
    task: Task
    settings: PairSettings
    """With no `auto` left."""
    encoder: Encoder | None
    """None where there is no policy; the pairs then hold text alone."""
    max_length: int
    retries_are_controls: bool = True
    """Unaided retries only measure the lessons. Using them too would double the method's sample budget."""
    reformat: Callable[[str], str | None] = str
    """Puts a correct response into the format that the policy has been taught, if that can be done."""
    tools: Sequence[Tool] = ()
    """Of the problem at hand."""

    def pair(
        self, example: Example, prompt: list[Message], attempts: Sequence[Attempt], retries: Sequence[Attempt]
    ) -> list[PreferencePair] | str:
        """The problem's pairs, or why it has none. Only a problem that the policy failed has any."""
        if not failures(attempts):
            return []
        if (tools := tools_of(prompt)) != list(self.tools):
            return replace(self, tools=tools).pair(example, prompt, attempts, retries)
        pool = [*attempts, *(one for one in retries if one.aid != "none" or not self.retries_are_controls)]
        prompt_length = len(self.encoder.encode_prompt(prompt)) if self.encoder else 0

        correct = list(self._reformatted(self._correct(example, pool)))
        failed = failures(pool)
        chosen, why_no_chosen = self._usable(example, correct, prompt_length, "no_correct_answer")
        rejected, why_no_rejected = self._usable(example, [("own", one) for one in failed], prompt_length, "")
        if not chosen or not rejected:
            return why_no_rejected if chosen else why_no_chosen
        chosen = [(source, one) for source, one in chosen if source == chosen[0][0]]
        combinations = zip(itertools.cycle(chosen), rejected[: self.settings.per_problem])
        return [self._pair(example, prompt, source, good, bad) for (source, good), (_, bad) in combinations]

    def _correct(self, example: Example, pool: Sequence[Attempt]) -> Iterator[tuple[Source, Attempt]]:
        def given(response: str) -> Attempt:
            return Attempt(example_id=example.id, response=response, grade=Grade("correct", 1.0))

        if example.response:
            yield "worked", given(example.response)
        for aid, source in _SOURCE_OF_AID.items():
            yield from ((source, one) for one in pool if one.aid == aid and is_teachable(one))
        gold = gold_is_used(self.settings.gold, example) and known_response(self.task, example)
        if gold and all(one.response != gold or one.grade.correct for one in pool):
            yield "gold", given(gold)

    def _reformatted(self, correct: Iterable[tuple[Source, Attempt]]) -> Iterator[tuple[Source, Attempt]]:
        for source, one in correct:
            if (text := self.reformat(one.response)) is not None:
                yield source, one if text == one.response else replace(one, response=text, token_ids=())

    def _usable(
        self, example: Example, candidates: Iterable[tuple[Source, Attempt]], prompt_length: int, if_none: str
    ) -> tuple[list[tuple[Source, Attempt]], str]:
        judged = [(candidate, self._flaw(example, candidate[1], prompt_length)) for candidate in candidates]
        return [candidate for candidate, flaw in judged if not flaw], judged[0][1] if judged else if_none

    def _flaw(self, example: Example, attempt: Attempt, prompt_length: int) -> str:
        if attempt.grade.verdict == "truncated" and not self.settings.truncated:
            return "only_truncated"
        if attempt.aid != "none" and self.settings.prompt == "bare" and cites_help(example, attempt):
            return "cites_lesson"
        tokens = self._tokens(attempt)
        if self.encoder and self.encoder.has_control_tokens(tokens, self.tools):
            return "control_tokens"
        return "too_long" if prompt_length + len(tokens) > self.max_length else ""

    def _tokens(self, attempt: Attempt) -> tuple[int, ...]:
        # A correction's tokens are the reflector's.
        if attempt.token_ids and attempt.aid != "correction":
            return attempt.token_ids
        if self.encoder is None:
            return ()
        return tuple(self.encoder.encode_answer(attempt.response, tools=self.tools))

    def _pair(
        self, example: Example, prompt: list[Message], source: Source, chosen: Attempt, rejected: Attempt
    ) -> PreferencePair:
        def turn(attempt: Attempt) -> list[Message]:
            message = Message(role="assistant", content=attempt.response)
            return self.encoder.prepare([*prompt, message])[-1:] if self.encoder else [message]

        return PreferencePair(
            prompt=self.encoder.prepare(prompt) if self.encoder else prompt,
            chosen=turn(chosen),
            rejected=turn(rejected),
            example_id=example.id,
            source=source,
            chosen_token_ids=self._tokens(chosen),
            rejected_token_ids=self._tokens(rejected),
            chat_template_kwargs=self.encoder.template_kwargs or None if self.encoder else None,
            images=images_of(prompt) or None,
        )


def gold_is_used(gold: object, example: Example) -> bool:
    """`gold` is the plan's."""
    return example.solution is not None if gold == "with_solution" else bool(gold)


def cites_help(example: Example, attempt: Attempt) -> bool:
    """Trained on "as the hint says", a model learns to cite what it cannot see."""
    own_words = f"{example.question} {example.answer}".lower()
    return any(
        match[0].lower().split()[-1] not in own_words for match in _CITATION.finditer(attempt.response)
    )


def with_replay(
    rounds: Sequence[Iterable[PreferencePair]], share: float, seed: int
) -> Iterator[PreferencePair]:
    """The last round's pairs, and for a `share` of the other problems their latest earlier ones.

    A round that trained only on what still fails would undo what the rounds before it won.
    """
    covered: set[str] = set()
    for age, pairs in enumerate(reversed(rounds)):
        seen = set()
        for pair in pairs:
            if pair.example_id not in covered and (age == 0 or unit_hash(seed, pair.example_id) < share):
                seen.add(pair.example_id)
                yield pair
        covered |= seen
