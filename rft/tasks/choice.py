"""Multiple choice, by letter or by text. Options come from a column or the question, or are absent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from rft.core.errors import InputError
from rft.core.types import Example, Grade
from rft.tasks.extraction import (
    NEGATION,
    Final,
    final_answer,
    offers_alternative,
    retracts,
    split_explanation,
    unwrap,
)
from rft.tasks.labels import find_labels
from rft.tasks.prompted import PromptedTask, TaskSetup, brief, place
from rft.tasks.vocabulary import Vocabulary, name_key

LETTERS = ascii_uppercase
Notation = Literal["text", "letter", "from 0", "from 1"]

_MARKER = re.compile(r"(?<!\S)\(?([A-Za-z])[).:](?=\s)")
_LEADING_LETTER = re.compile(
    r"(?i:(?:option|choice|letter):?\s++)?"
    r"(?:[(\[]([A-Za-z])[)\]][.:,]?|([A-Za-z])(?:[).:,](?!\w)|\Z|(?=\n| \(| is\b)))"
)
_ANNOUNCEMENT = re.compile(
    r"\b(?:(?:option|choice|one|it|letter) (?:is|would be|must be)|it['’]s|choose|pick|select|go with):?\s++",
    re.I,
)
_LONE_LETTER = re.compile(
    r"(?<![\w'’])(?:[B-HJ]|[AI](?! (?!or\b|and\b)[a-z])|[b-h]|a(?! (?!or\b|and\b)\w))(?![\w'’])"
)
_DISMISSAL = re.compile(r"\b(?:wrong|incorrect|false)\b", re.I)


def options_in(question: str) -> tuple[str, ...]:
    """The texts after the question's last run of markers such as `(A)`, `B)` or `C.`."""
    best: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for marker in _MARKER.finditer(question):
        if marker[1] in "Aa":
            run = [marker]
        elif run and ord(marker[1]) == ord(run[-1][1]) + 1:
            run.append(marker)
            best = run
    ends = [marker.start() for marker in best[1:]] + [len(question)]
    texts = (question[marker.end() : end].strip() for marker, end in zip(best, ends, strict=False))
    return tuple(text.partition("\n")[0].rstrip(",; ") for text in texts)


def options_of(example: Example) -> tuple[str, ...]:
    """The options' texts, without letters of their own."""
    own = options_in("\n".join(example.options))
    return (
        own if own and len(own) == len(example.options) else example.options or options_in(example.question)
    )


def find_notation(examples: Sequence[Example]) -> Notation:
    """How the data names the correct option, decided for all rows: one "2" may be a text or a position."""
    listed = [example for example in examples if options_of(example)]
    for example in listed:
        if len(options_of(example)) > len(LETTERS):
            raise InputError(f"{place(example)} has more options than there are letters. Use task=labels.")
    notations: tuple[Notation, ...] = ("text", "letter", "from 0", "from 1")
    fitting = [each for each in notations if all(_position(example, each) is not None for example in listed)]
    if fitting == ["from 0", "from 1"]:
        raise InputError(
            f"{place(listed[0])}: the answers are positions, but may count from 0 or from 1. "
            "Give each as a letter or as the option's text."
        )
    if fitting:
        return fitting[0]
    for example in listed:
        if _position(example, "text") is None and _position(example, "letter") is None:
            raise InputError(
                f"{place(example)}: the answer {brief(example.answer)!r} is neither the letter nor the text "
                f"of one of its options ({brief(' | '.join(options_of(example)))}). Correct the row."
            )
    return "letter"


def is_lettered(example: Example) -> bool:
    return bool(options_of(example)) or _letter_of(example.answer) is not None


@dataclass(kw_only=True)
class ChoiceTask(PromptedTask):
    notation: Notation
    unlettered: Vocabulary
    """The answers of problems with no options to letter, which are then told apart like labels."""

    def ask(self, example: Example) -> str:
        if not example.options or options_in(example.question) == options_of(example):
            return example.question
        lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, options_of(example), strict=False)]
        return "\n".join([example.question, *lines])

    def written_answer(self, example: Example) -> str:
        for notation in (self.notation, "text"):
            if (position := _position(example, notation)) is not None:
                return LETTERS[position]
        return _letter_of(example.answer) or self.unlettered.canonical(example.answer) or example.answer

    def grade(self, example: Example, response: str) -> Grade:
        expected, options, final = self.written_answer(example), options_of(example), final_answer(response)
        if is_lettered(example):
            given = _chosen_letter(final, options)
        else:
            given = Vocabulary([*self.unlettered.names, expected]).read(final).name
        named = dict(zip(LETTERS, options, strict=False))
        shown = {
            key: f"{key} ({brief(named[key])})" if key in named else key for key in (expected, given) if key
        }
        if given is None:
            return Grade(
                "unreadable", feedback=f"The response picks no single option. It is {shown[expected]}."
            )
        if given == expected or named.get(given, given) == named.get(expected):
            return Grade("correct", 1.0, "The choice is right.", expected)
        return Grade("wrong", 0.0, f"The answer is {shown[expected]}, not {shown[given]}.", given)


def _position(example: Example, notation: Notation) -> int | None:
    options, answer = options_of(example), example.answer.strip()
    if notation == "text":
        position = _position_of_text(answer, options)
    elif notation == "letter":
        letter = _letter_of(answer)
        position = LETTERS.index(letter) if letter else None
    else:
        position = int(answer) - (notation == "from 1") if re.fullmatch(r"\d\d?", answer) else None
    return position if position in range(len(options)) else None


def _position_of_text(text: str, options: tuple[str, ...]) -> int | None:
    """Case decides only between options that differ in nothing else, such as the genotypes Aa and aa."""
    for key in (unwrap, name_key):
        if matches := [i for i, option in enumerate(options) if key(option) == key(text)]:
            return matches[0] if len({options[i] for i in matches}) == 1 else None
    return None


def _letter_of(text: str) -> str | None:
    match = _LEADING_LETTER.match(unwrap(text))
    return (match[1] or match[2]).upper() if match else None


def _chosen_letter(final: Final, options: tuple[str, ...]) -> str | None:
    whole = unwrap(final.text.replace("**", ""))
    position = _position_of_text(whole, options)
    letter: str | None
    if position is not None and len(whole) > 1:
        letter, following = LETTERS[position], ""
    else:
        letter, following = _letter_and_rest(whole, options, announced=final.mark != "none")
    if letter is None or (options and letter not in LETTERS[: len(options)]):
        position = _position_of_text(Vocabulary(options).read(final).name or "", options)
        ambiguous = len(Vocabulary(options).names) < len(set(options))
        return None if position is None or ambiguous else LETTERS[position]
    if final.is_withdrawn(following) or _lists_others(following + final.after, letter):
        return None
    return letter


def _letter_and_rest(text: str, options: tuple[str, ...], announced: bool) -> tuple[str | None, str]:
    """The letter that `text` opens with, and its explanation. What stands beside the letter must agree."""
    match = _LEADING_LETTER.match(unwrap(split_explanation(text)[0]))
    if match is None and not announced:
        last = [*_ANNOUNCEMENT.finditer(text)][-1:]
        if last and not NEGATION.search(text[max(0, last[0].start() - 20) : last[0].start()]):
            return _letter_and_rest(text[last[0].end() :], options, announced=True)
    if match is None:
        return None, ""
    letter = (match[1] or match[2]).upper()
    claim, explanation = split_explanation(text)
    beside = unwrap(claim)[match.end() :].strip()
    for label in (beside, explanation.partition("\n")[0]):
        position = _position_of_text(label, options)
        if position is not None:
            agrees = options[position : position + 1] == options[LETTERS.index(letter) :][:1]
            return (letter if agrees else None), explanation.removeprefix(label)
    own = Vocabulary(options[LETTERS.index(letter) :][:1])
    other_texts = [name for name in Vocabulary(options).mentions(beside) if not own.canonical(name)]
    other_letters = {each.upper() for each in _LONE_LETTER.findall(beside)} - {letter}
    doubted = offers_alternative(beside) or retracts(beside) or _DISMISSAL.search(beside)
    return (None if other_texts or other_letters or doubted else letter), explanation


def _lists_others(following: str, letter: str) -> bool:
    """Whether other options follow as items of a list, and not in order to be ruled out."""
    for line in following.splitlines():
        ruled_out = NEGATION.search(line) or _DISMISSAL.search(line)
        if not ruled_out and {_letter_of(line.lstrip("-*, ")), *_MARKER.findall(line)} - {None, letter}:
            return True
    return False


def build(setup: TaskSetup) -> ChoiceTask:
    unlettered = [example for example in setup.examples if not is_lettered(example)]
    return ChoiceTask(
        instruction=setup.instruction(lettered=not unlettered),
        reasoning=setup.reasoning,
        notation=find_notation(setup.examples),
        unlettered=find_labels(unlettered),
    )
