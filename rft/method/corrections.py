"""Corrections: where the policy is stuck, the reflector writes a response and the grader checks it.

The reflector is asked as the policy is, with the same cases. It is not shown the reference, which it could
copy, nor the policy's attempt, which misleads a small reflector.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from rft.core.prompts import Prompts
from rft.core.types import Attempt, Message, user_turn
from rft.method.sampling import Draw, Sampler, Tick
from rft.tasks.references import is_teachable

PROBLEMS_AT_ONCE = 16
TRIES = 2
_LONGEST_FEEDBACK = 200


@dataclass(frozen=True, kw_only=True)
class Corrector:
    sampler: Sampler
    """Of the reflector."""
    prompts: Prompts

    def correct(self, draws: Sequence[Draw], tick: Tick) -> list[Attempt]:
        """Each problem's tries, in the order of `draws`. A try after the first has the grader's feedback."""
        tries: dict[str, list[Attempt]] = {draw.example.id: [] for draw in draws}
        waiting = [replace(draw, aid="correction", n=1) for draw in draws]
        for number in range(TRIES):
            sampler = replace(self.sampler, seed=self.sampler.seed + number)
            attempts = sampler.run(waiting, tick if number == 0 else lambda: None) if waiting else []
            for attempt in attempts:
                tries[attempt.example_id].append(attempt)
            waiting = [
                replace(draw, messages=[*draw.messages, *self._feedback(attempt)])
                for draw, attempt in zip(waiting, attempts, strict=True)
                if not is_teachable(attempt)
            ]
        return [attempt for own in tries.values() for attempt in own]

    def _feedback(self, attempt: Attempt) -> list[Message]:
        feedback = (attempt.grade.doubt or attempt.grade.feedback)[:_LONGEST_FEEDBACK]
        return [
            Message(role="assistant", content=attempt.response),
            user_turn(self.prompts.render("correct_again", feedback=feedback)),
        ]


def followers(attempts: Iterable[Attempt], source_of: Mapping[str, str]) -> dict[str, list[str]]:
    """For each corrected problem, those whose nearest case goes back to it. `attempts` are in the order made.

    `source_of` gives the problem that each case came from.
    """
    roots: dict[str, str] = {}
    chains: dict[str, list[str]] = {}
    for attempt in filter(is_teachable, attempts):
        if attempt.example_id in roots:
            continue
        if attempt.aid == "correction":
            roots[attempt.example_id], chains[attempt.example_id] = attempt.example_id, []
        elif root := roots.get(next((source_of[id] for id in attempt.lesson_ids if id in source_of), "")):
            roots[attempt.example_id] = root
            chains[root].append(attempt.example_id)
    return chains
