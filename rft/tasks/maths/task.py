"""Mathematics. Plain numbers, words and numerals in other bases are compared here; the rest in a worker."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rft.core.errors import InputError
from rft.core.identity import fold
from rft.core.row_needs import Vetted
from rft.core.types import Example, Grade, Verdict
from rft.tasks.maths.asked_form import asked_forms, can_be_reduced, repeats
from rft.tasks.maths.clock import Time, parse_time
from rft.tasks.maths.prose import claimed_math, claimed_time
from rft.tasks.maths.quantities import (
    DECIMAL_COMMA,
    QUALIFIER,
    Quantity,
    other_currency,
    parse_quantity,
    plain_math,
    with_decimal_point,
)
from rft.tasks.prompted import PromptedTask, TaskSetup, brief, place, worked_steps
from rft.tasks.reading.extraction import final_answer, unwrap
from rft.tasks.reading.final_claim import committed_answer
from rft.tasks.workers.worker import Worker, WorkerError

_WORDS = re.compile(r"\(([A-Za-z])\)|((?!inf|sqrt)[A-Za-z]{3,}+(?:[ '-][A-Za-z]{2,}+)*+|[Nn]o)")
_IN_BASE = re.compile(r"([0-9A-F]++)_\{?(\d++)\}?")
_ARITHMETIC = re.compile(r"(?:[\d.,()+*/×÷ -]|\\times|\\cdot|\\div)++")
_OPERATION = re.compile(r"[\d)] ?(?:[-+*×÷]|\\)")
_TRAILING_UNIT = re.compile(r"(?: (?:[a-z]{3,}+|cm|mm|km|ft|sq)){1,3}(?:\^\{?[23]\}?)?\Z")
_NO_VALUE = re.compile(r"n/?a|n\.a\.|nan|null|<na>|[-–—?]++|#[a-z/0]++[!?]?", re.I)
_LONGEST_EXPRESSION = 2000


@dataclass(kw_only=True)
class MathTask(PromptedTask):
    worker: Worker

    def written_answer(self, example: Example) -> str:
        """The answer alone, even if the data gives it at the end of a solution."""
        return _bare(example.answer)

    def gold(self, example: Example) -> str:
        answer = self.written_answer(example)
        if not self.reasoning:
            return answer
        steps = worked_steps(example)
        final = final_answer(steps)
        if final.mark == "box" and final.text == answer and len(final.after) < 10 and not final.denied:
            return steps
        quantity = parse_quantity(plain_math(answer))
        boxed = str(quantity) if quantity and re.fullmatch(r"-?\d+\.0+", answer) else answer
        return f"{steps}\nThe answer is \\boxed{{{boxed}}}.".strip()

    def grade(self, example: Example, response: str) -> Grade:
        answers = (example.answer, *example.aliases)
        grades = [self._against(_bare(answer), response, example.question) for answer in answers]
        return next((grade for grade in grades if grade.correct), grades[0])

    def close(self) -> None:
        self.worker.close()

    def _against(self, answer: str, response: str, question: str) -> Grade:
        expected = unwrap(plain_math(answer))
        number = _quantity(expected)
        final = committed_answer(response)
        if (time := parse_time(expected)) and (":" in expected or claimed_time(final)):
            return _grade_time(time, claimed_time(final), expected)
        verbatim = bool(expected) and unwrap(plain_math(final.text)) == expected
        given = claimed_math(final, numeric=number is not None)
        if given is None and verbatim and not final.denied and len(final.after) < 3:
            given = expected
        if given is None or (final.mark == "none" and number and not re.search(r"\d", given)):
            return Grade(
                "unreadable", feedback=f"The response commits to no one final answer. It is {answer}."
            )
        try:
            verdict = "correct" if verbatim else self._verdict(expected, given)
            if number and other_currency(answer, final.text, number, _quantity(given)):
                verdict = "wrong"
            if verdict == "correct" and not verbatim and not self._is_in_form(question, expected, given):
                feedback = f"{brief(given)} has the right value, but the problem asks for the form {answer}."
                return Grade("wrong", 0.0, feedback, given)
        except WorkerError as error:
            return Grade("unknown", feedback=f"{brief(given)} could not be compared with {answer}: {error}.")
        if verdict == "correct":
            return Grade(verdict, 1.0, "The final answer is right.", str(number or expected))
        if verdict == "unreadable":
            return Grade(
                verdict, feedback=f"{brief(given)} is not a finished answer. The answer is {answer}."
            )
        return Grade(
            verdict, 0.0, f"The final answer is {answer}, not {brief(given)}.", str(_quantity(given) or given)
        )

    def _is_in_form(self, question: str, expected: str, given: str) -> bool:
        expected, given = (_without_unit(one.rpartition("=")[2].strip()) for one in (expected, given))
        forms, is_number = asked_forms(question), parse_quantity(given) is not None
        if repeats(question, expected, given, is_number):
            return False
        if "simplified" in forms and can_be_reduced(given) and not can_be_reduced(expected):
            return False
        if not forms or (is_number and parse_quantity(expected)) or _WORDS.fullmatch(given):
            return True
        return bool(self.worker.call(expected=expected, given=given, forms=forms))

    def _verdict(self, expected: str, given: str) -> Verdict:
        number, given_number = _quantity(expected), _quantity(given)
        if number and not given_number and "=" in given and not _unknown(given):
            return "unreadable"  # an equation that is still to be solved
        if number and number.value.denominator > 1 and DECIMAL_COMMA.fullmatch(given):
            given_number = _quantity(with_decimal_point(given))
        if number and given_number:
            return _of(
                number.equals(given_number)
                and _unknown(expected) in ("", _unknown(given) or _unknown(expected))
            )
        if expected.replace(" ", "") == given.replace(" ", "") and not number:
            return "correct"
        # To SymPy a word is a product of letters, so that "stop" equals "post".
        if _WORDS.fullmatch(expected) or _WORDS.fullmatch(given):
            return _of(fold(expected).strip("()") == fold(given).strip("()"))
        # It also drops a numeral's base. The question names the base, so the response may leave it out.
        if based := _IN_BASE.fullmatch(expected):
            other = _IN_BASE.fullmatch(given)
            return _of(other.groups() == based.groups() if other else given == based[1])
        if _IN_BASE.fullmatch(given):
            return "wrong"
        # Otherwise repeating an arithmetic question would answer it.
        if number and _ARITHMETIC.fullmatch(given) and _OPERATION.search(given):
            return "unreadable"
        if len(given) > _LONGEST_EXPRESSION or not _balanced(given):
            return "unreadable"
        same = self.worker.call(expected=_without_unit(expected), given=_without_unit(given))
        return "unreadable" if same is None else _of(same)


def vet(examples: Sequence[Example], form: str | None) -> Vetted:
    """`12,5` is a number to some and two numbers to others, and only a decimal point elsewhere tells."""
    with_comma = [one for one in examples if DECIMAL_COMMA.fullmatch(one.answer)]
    if form == "decimal_comma":
        return _with_values([replace(one, answer=with_decimal_point(one.answer)) for one in examples])
    doubtful = [one for one in with_comma if not parse_quantity(one.answer)]
    others = (one.answer for one in examples if not DECIMAL_COMMA.fullmatch(one.answer))
    if (
        doubtful
        and form is None
        and not any(re.search(r"\d\.\d\d?(?!\d)|[,\\]", answer) for answer in others)
    ):
        raise InputError(
            f"{place(doubtful[0])}: the answer {doubtful[0].answer!r} may have a decimal comma, or be "
            "two numbers. Say which, with data.answer_form=decimal_comma or data.answer_form=as_written."
        )
    return _with_values(examples)


def _with_values(examples: Sequence[Example]) -> Vetted:
    """Among numbers, `n/a` is a spreadsheet's word for an empty cell, and no quotient."""
    are_numbers = 2 * sum(parse_quantity(one.answer) is not None for one in examples) > len(examples)
    return Vetted(
        [
            f"its answer {one.answer!r} stands for no value"
            if are_numbers and _NO_VALUE.fullmatch(one.answer)
            else one
            for one in examples
        ]
    )


def _grade_time(expected: Time, given: Time | None, written: str) -> Grade:
    if given is None:
        return Grade("unreadable", feedback=f"The response commits to no one time. It is {written}.")
    if expected.equals(given):
        return Grade("correct", 1.0, "The final answer is right.", written)
    shown = f"{given.hour or 12}:{given.minute:02} {given.half}{'m' * bool(given.half)}".strip()
    return Grade("wrong", 0.0, f"The final answer is {written}, not {shown}.", shown)


def _bare(answer: str) -> str:
    final = final_answer(answer)
    text = (final.text.partition("\n")[0] if final.mark == "statement" else final.text) or answer
    return text.strip()


def _quantity(text: str) -> Quantity | None:
    """The number that `text` is, or that ends a chain such as `x = 3 + 4 = 7`."""
    working, _, result = text.rpartition("=")
    if re.search(r"[,;<>!≠]|\\[lgn]e|\b(?:or|and)\b", working):
        return None
    # An equation such as `x + y = 7` is not the number 7.
    if (
        working
        and not _unknown(text)
        and re.search(r"(?<![\\a-zA-Z])[a-wyzA-Z]|(?<!\d )\bx|\dx(?! ?\d)", working)
    ):
        return None
    return parse_quantity(result.strip())


def _unknown(text: str) -> str:
    """The name that `text` gives a value to."""
    match = re.match(r"(\\?[A-Za-z]++(?:_\{?\w++\}?|\(\w++\))?) ?=", text)
    return match[1] if match else ""


def _without_unit(text: str) -> str:
    unit = _TRAILING_UNIT.search(text)
    return text[: unit.start()] if unit and not QUALIFIER.search(unit[0]) else text


def _balanced(text: str) -> bool:
    """A stray closing brace would end the box that the expression is parsed in, and hide the rest."""
    depth = 0
    for token in re.findall(r"\\.|[{}]", text):
        depth += (token == "{") - (token == "}")
        if depth < 0:
            return False
    return depth == 0


def _of(same: bool) -> Verdict:
    return "correct" if same else "wrong"


def build(setup: TaskSetup) -> MathTask:
    worker = Worker("rft.tasks.maths.symbolic:comparer", setup.settings.timeout)
    return MathTask(instruction=setup.instruction(), reasoning=setup.reasoning, worker=worker)
