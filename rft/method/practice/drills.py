"""Problems that a task makes up by itself, with no model. They lend the wordings that few examples lack."""

from collections.abc import Sequence

from rft.core.identity import problem_id
from rft.core.types import Example, can_be_varied
from rft.method.practice.evidence import Solved
from rft.tasks.parts import Parts


def drills(
    parts: Parts, like: Sequence[Example], count: int, seed: int, held_back: bool = False
) -> list[Solved]:
    """Most are like the user's problems, and have their system turn. `held_back` ones have other wordings."""
    own = [one for one in like if can_be_varied(one) and not one.made_up]
    context = own[0].context if own else ()
    responses = [one.response or one.answer for one in own if one.context == context]
    made = parts.drills(count, seed, responses, held_back) if count else []
    return [
        Solved(
            Example(
                id=problem_id(question, *(turn["content"] for turn in context)),
                question=question,
                answer=response,
                context=context,
                origin="a made-up problem",
                made_up=True,
            ),
            response,
        )
        for question, response in made
    ]
