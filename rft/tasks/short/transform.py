"""Spatial transformations: the answer is calls such as `change_color(obj1, red)`, in any order.

The score is Reason-RFT's partial credit. The verdict is `correct` only for exactly the right calls.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rft.core.errors import InputError
from rft.core.generation import Constraint
from rft.core.identity import fold
from rft.core.types import Example, Grade
from rft.tasks.prompted import NOT_COMMITTED, PromptedTask, TaskSetup, brief, place
from rft.tasks.reading.extraction import NEGATION, offers_alternative, retracts
from rft.tasks.reading.final_claim import committed_answer
from rft.tasks.short.forms import any_of, listed

# A space before the bracket is allowed only in snake case, or "the cube (obj1)" would be a call.
_CALL = re.compile(r"\b(?:(?=[^\W_]*+_)(\w++) ?|(\w++))\(([^()]*+)\)")
_BROKEN_CALL = re.compile(r"\w\(|\bchange_\w")
_HEDGE = re.compile(r"\b(?:or|either|maybe|perhaps)\b", re.I)
_MOST_VALUES = 20
_MOST_REMARKS = 12


class Call(NamedTuple):
    function: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(self.arguments)})"

    @property
    def target(self) -> tuple[str, ...]:
        return self.arguments[:1]

    @property
    def value(self) -> tuple[str, ...]:
        return self.arguments[1:]


# What a given call must share with a correct one, beside its function, for each level of credit.
_CREDITS: list[tuple[float, Callable[[Call], object]]] = [
    (1.0, lambda call: call.arguments),
    (0.5, lambda call: call.target),
    (0.5, lambda call: call.value),
    (0.25, lambda call: None),
]


def parse_calls(text: str) -> list[Call]:
    return [
        Call(
            fold(snake or plain), tuple(fold(part.strip().strip("\"'`‘’“”")) for part in arguments.split(","))
        )
        for snake, plain, arguments in _CALL.findall(text.replace("\\_", "_"))
    ]


def find_signatures(examples: Sequence[Example]) -> dict[str, list[str]]:
    """Each function in the data with its values, or with none if they are too many to list."""
    values: dict[str, set[str]] = defaultdict(set)
    for example in examples:
        calls = parse_calls(example.answer)
        if not calls:
            raise InputError(
                f"{place(example)}: the answer {brief(example.answer)!r} holds no call such as "
                "change_color(obj1, red). Correct it, or choose another task."
            )
        for call in calls:
            values[call.function] |= {", ".join(call.value)} - {""}
    return {name: sorted(seen) if len(seen) <= _MOST_VALUES else [] for name, seen in sorted(values.items())}


@dataclass(kw_only=True)
class TransformTask(PromptedTask):
    def written_answer(self, example: Example) -> str:
        return "; ".join(map(str, parse_calls(example.answer)))

    def form(self, examples: Sequence[Example]) -> Constraint:
        answers = [parse_calls(one.answer) for one in examples]
        forms = []
        for name, values in find_signatures(examples).items():
            own = [call.arguments for calls in answers for call in calls if call.function == name]
            # The first argument names a thing, of which there are always more.
            target = _free([arguments[0] for arguments in own], ",")
            value = any_of(values) if values else _free([", ".join(arguments[1:]) for arguments in own], "")
            counts = {len(arguments) > 1 for arguments in own}
            rest = f"(?:, {value}){'?' * (False in counts)}" if True in counts else ""
            forms.append(rf"{any_of([name])}\({target}{rest}\)")
        return Constraint("regex", listed(f"(?:{'|'.join(forms)})", "; ", max(map(len, answers)) + 1))

    def grade(self, example: Example, response: str) -> Grade:
        final = committed_answer(response)
        text = final.text.replace("\\_", "_")
        given = parse_calls(text)
        prose = _CALL.sub(" ", text)
        if not given or _BROKEN_CALL.search(prose):
            fault = "has an unfinished call" if given else "gives no call"
            return Grade(
                "unreadable", feedback=f"The response {fault}. Expected: {self.written_answer(example)}."
            )
        doubted = NEGATION.search(prose) or _HEDGE.search(prose) or retracts(prose + final.after)
        if final.denied or doubted or offers_alternative(final.after):
            return NOT_COMMITTED
        expected = parse_calls(example.answer)
        if any(
            Counter(given) == Counter(parse_calls(answer)) for answer in (example.answer, *example.aliases)
        ):
            return Grade("correct", 1.0, "Every call is right.", _canonical(given))
        score, remarks = _compare(given, expected)
        return Grade("wrong", score, "; ".join(remarks[:_MOST_REMARKS]) + ".", _canonical(given))


def _free(seen: list[str], forbidden: str) -> str:
    """Any text that is not much longer than those seen."""
    spaces = "" if any(" " in text for text in seen) else " "
    return rf"[^()\n{forbidden}{spaces}]{{0,{2 * max(map(len, seen)) + 4}}}"


def _canonical(calls: list[Call]) -> str:
    return "; ".join(map(str, sorted(calls)))


def _compare(given: list[Call], expected: list[Call]) -> tuple[float, list[str]]:
    """Match each call at most once, best credit first, and say what became of it."""
    extra, missing = list(given), list(expected)
    total, remarks = 0.0, []
    for credit, shared in _CREDITS:
        for wanted in list(missing):
            alike = (
                call for call in extra if (call.function, shared(call)) == (wanted.function, shared(wanted))
            )
            if (match := next(alike, None)) is not None:
                extra.remove(match)
                missing.remove(wanted)
                total += credit
                remarks.append(
                    f"{wanted} is right" if match == wanted else f"{brief(str(match))} should be {wanted}"
                )
    remarks += [f"{call} is missing" for call in missing]
    remarks += [f"{brief(str(call))} is {'repeated' if call in expected else 'extra'}" for call in extra]
    return total / max(len(given), len(expected)), remarks


def build(setup: TaskSetup) -> TransformTask:
    instruction = setup.instruction(calls=find_signatures(setup.examples))
    return TransformTask(instruction=instruction, reasoning=setup.reasoning)
