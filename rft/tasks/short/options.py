"""A problem's options, and which of them its answer names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Literal, get_args

from rft.core.errors import InputError
from rft.core.row_needs import Vetted
from rft.core.types import Example
from rft.tasks.prompted import brief, place
from rft.tasks.reading.extraction import unwrap
from rft.tasks.reading.vocabulary import name_key

LETTERS = ascii_uppercase
Notation = Literal["text", "letter", "from_0", "from_1"]
_NOTATIONS: tuple[Notation, ...] = get_args(Notation)
_MEANINGS = {
    "text": "the options' texts",
    "letter": "their letters",
    "from_0": "positions that count from 0",
    "from_1": "positions that count from 1",
}
_JOINT = re.compile(r"\s*+(?:[,;|&]\s*+(?:and )?|(?<=\s)and )|\s++")
_OWN_LETTER = re.compile(r"\(?([A-Za-z]) ?[).:]\s*+(?=\S)")

MARKER = re.compile(r"(?<!\S)\(?([A-Za-z])(?: ?\)|[.:])(?=\s)")
LEADING_LETTER = re.compile(
    r"(?i:(?:option|choice|letter):?\s++)?"
    r"(?:[(\[]([A-Za-z])[)\]][.:,]?|([A-Za-z])(?:[).:,](?!\w)|\Z|(?=\n| \(| is\b)))"
)


def options_in(question: str) -> tuple[str, ...]:
    """The texts after the question's last run of markers such as `(A)`, `B)` or `C.`."""
    best: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for marker in MARKER.finditer(question):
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
    marks = [_OWN_LETTER.match(option) for option in example.options]
    if len(marks) > 1 and all(
        mark and mark[1].upper() == own for mark, own in zip(marks, LETTERS, strict=False)
    ):
        return tuple(mark.string[mark.end() :] for mark in marks if mark)
    # One cell may hold them all, each after its letter.
    packed = options_in(example.options[0]) if len(marks) == 1 else ()
    return packed or example.options or options_in(example.question)


def _position(answer: str, options: tuple[str, ...], notation: Notation) -> int | None:
    if notation == "text":
        position = position_of_text(answer, options)
    elif notation == "letter":
        letter = letter_of(answer)
        position = LETTERS.index(letter) if letter else None
    else:
        position = int(answer) - (notation == "from_1") if re.fullmatch(r"\d\d?", answer) else None
    return position if position in range(len(options)) else None


def position_of_text(text: str, options: tuple[str, ...]) -> int | None:
    """Case decides only between options that differ in nothing else, such as the genotypes Aa and aa."""
    for key in (unwrap, name_key):
        if matches := [i for i, option in enumerate(options) if key(option) == key(text)]:
            return matches[0] if len({options[i] for i in matches}) == 1 else None
    return None


def letter_of(text: str) -> str | None:
    match = LEADING_LETTER.match(unwrap(text))
    return (match[1] or match[2]).upper() if match else None


def letters_in(text: str) -> list[str]:
    """Of a text that is only a list of letters, as "A, C", "(A) and (C)" or "AC"."""
    bare = re.sub(r"[()\[\]\"'*.]|\b(?:[Bb]oth|[Oo]ptions?)\b", "", text).strip()
    parts = list(bare) if re.fullmatch(r"A?B?C?D?E?F?G?H?", bare) else _JOINT.split(bare)
    return [part.upper() for part in parts] if all(re.fullmatch("[A-Za-z]", part) for part in parts) else []


def positions(example: Example, notation: Notation) -> list[int]:
    """Of the options that the answer names; none if it does not name options in this notation."""
    options, answer = options_of(example), example.answer.strip()
    if notation == "letter" and len(letters := letters_in(answer)) > 1:
        found = [_position(letter, options, notation) for letter in letters]
    elif (one := _position(answer, options, notation)) is not None:
        return [one]
    else:
        parts = (
            _JOINT.split(answer.strip("[]"))
            if notation != "text"
            else re.split(r"[;|,\n]", answer.strip("[]"))
        )
        found = [_position(part.strip(" \"'"), options, notation) for part in parts if part.strip()]
    return [] if None in found else sorted({one for one in found if one is not None})


def find_notation(examples: Sequence[Example]) -> Notation:
    """How the data names the correct option, decided for all rows: one "2" may be a text or a position."""
    listed = [example for example in examples if options_of(example)]
    for example in listed:
        if len(options_of(example)) > len(LETTERS):
            raise InputError(f"{place(example)} has more options than there are letters. Use task=labels.")
    fitting = [each for each in _NOTATIONS if all(positions(example, each) for example in listed)]
    if fitting == ["from_0", "from_1"]:
        raise _two_readings(listed[0], fitting)
    if fitting:
        return fitting[0]
    for example in listed:
        if not positions(example, "text") and not positions(example, "letter"):
            raise InputError(f"{place(example)}: {_misfit(example)}. Correct the row.")
    return "letter"


def vet(examples: Sequence[Example], form: str | None) -> Vetted:
    """The notation that most rows have decides, and a row that does not fit it is left out."""
    listed = [one for one in examples if 0 < len(options_of(one)) <= len(LETTERS)]
    tried = [each for each in _NOTATIONS if form not in _NOTATIONS or each == form]
    counts = Counter({each: sum(bool(positions(one, each)) for one in listed) for each in tried})
    best = [each for each in tried if counts[each] == max(counts.values())]
    for one in listed if form != "as_written" else ():
        if len({tuple(found) for each in best if (found := positions(one, each))}) > 1:
            raise _two_readings(one, best)

    # Where every row fits and no key overrules, the task finds the same notation by itself.
    as_they_are = form not in _NOTATIONS and counts[best[0]] == len(listed)

    def read(example: Example) -> Example | str:
        if as_they_are or not 0 < len(options_of(example)) <= len(LETTERS):
            return example
        # Letters and texts may be mixed in one file. Positions may not.
        order: list[Notation] = [best[0]] if best[0].startswith("from") else [best[0], "letter", "text"]
        found = next(filter(None, (positions(example, each) for each in order)), None)
        return (
            replace(example, answer=", ".join(f"({LETTERS[one]})" for one in found))
            if found
            else _misfit(example)
        )

    return Vetted(list(map(read, examples)))


def _misfit(example: Example) -> str:
    return (
        f"the answer {brief(example.answer)!r} is neither the letter nor the text of one of its options "
        f"({brief(' | '.join(options_of(example)))})"
    )


def _two_readings(example: Example, notations: Sequence[Notation]) -> InputError:
    return InputError(
        f"{place(example)}: the answers, such as {brief(example.answer)!r}, may be "
        f"{' or '.join(_MEANINGS[each] for each in notations)}. Say which, with "
        f"{' or '.join(f'data.answer_form={each}' for each in notations)}."
    )
