"""Reflection tuning with a check: rows in which the policy, told what the check found, answers again.

The wrong answer and the feedback are turns of the prompt, so only the right answer is trained on. A mistake
that the check cannot see gives no row: a model that is taught to correct those changes its mind at random.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from rft.core.generation import Completion, Request
from rft.core.trace_format import has_trace_tags
from rft.core.types import Attempt, Demonstration, Example
from rft.loop.state import Round, grouped
from rft.method.answering.answerer import Answerer
from rft.method.answering.objections import Objector
from rft.method.retrieval import best_success
from rft.method.sampling import failures

_MISTAKES_PER_PROBLEM = 2


def second_tries(round: Round) -> Iterator[Demonstration | str]:
    """For the user's problems and the practice, or why one has none."""
    tried = grouped(itertools.chain(round.history(round.number), round.files.practice_attempts))
    answerer = Answerer(round.task, Objector(round.context.memory, round.context.problems.parts))
    for example in (*round.examples, *(one.example(round.task.reasoning) for one in round.files.practice)):
        found = best_success(tried[example.id])
        known = example.response or (round.plan.gold is True and round.known_response(example))
        if right := known or (found and found.response):
            yield from _rows(round, answerer, example, right, tried[example.id])
        else:
            yield "no_correct_answer"


def _rows(
    round: Round, answerer: Answerer, example: Example, right: str, tried: list[Attempt]
) -> Iterator[Demonstration | str]:
    bare = Request(messages=round.prompt_builder.bare(example), max_tokens=round.plan.answer_tokens)
    # The first answer is taught too, or the model would unlearn it.
    kind = "practice" if example.origin == "practice" or example.made_up else "solved"
    first = Demonstration.of(bare.messages, right, example_id=example.id, kind=kind)

    def after(response: str) -> Demonstration | None:
        draft = answerer.draft(example, bare, Completion(response))
        return replace(first, prompt=answerer.told(draft).messages) if draft.is_objected_to else None

    yield first
    if false_alarm := after(right):
        yield replace(false_alarm, kind="kept")
    own = (one for one in failures(tried) if one.aid != "correction" and one.grade.verdict != "truncated")
    mistakes = [one.response for one in own if not has_trace_tags(one.response)]
    rows = list(itertools.islice(filter(None, map(after, mistakes)), _MISTAKES_PER_PROBLEM))
    yield from (replace(one, kind="corrected") for one in rows)
    if mistakes and not rows:
        yield "passes_check"
