"""Multiple choice, by letter or by text. Options come from a column or the question, or are absent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rft.core.generation import Constraint
from rft.core.types import Example, Grade
from rft.tasks.prompted import PromptedTask, TaskSetup, brief
from rft.tasks.reading.extraction import (
    NEGATION,
    Final,
    offers_alternative,
    retracts,
    split_explanation,
    unwrap,
)
from rft.tasks.reading.final_claim import committed_answer
from rft.tasks.reading.verdicts import NAME, verdict
from rft.tasks.reading.vocabulary import Vocabulary, name_key
from rft.tasks.short.forms import any_of
from rft.tasks.short.labels import find_labels
from rft.tasks.short.options import (
    LEADING_LETTER,
    LETTERS,
    MARKER,
    Notation,
    find_notation,
    letter_of,
    letters_in,
    options_in,
    options_of,
    position_of_text,
    positions,
)

_ANNOUNCEMENT = re.compile(
    r"\b(?:(?:option|choice|one|it|letter) (?:is|would be|must be)|it['’]s|choose|pick|select|go with"
    r"|is(?= (?-i:\([A-Z]\)|[A-Z][.)] \w))):?\s++",
    re.I,
)
_LONE_LETTER = re.compile(
    r"(?<![\w'’])(?:[B-HJ]|[AI](?! (?!or\b|and\b)[a-z])|[b-h]|a(?! (?!or\b|and\b)\w))(?![\w'’])"
)
_CAPITAL = re.compile(r"(?<![\w'’.-])(?:[B-HJ]|[AI](?! (?!(?:or|and|is|fits)\b)[a-z]))(?![\w'’-])")
_CALLED_OPTION = re.compile(r"\b(?i:option|choice) \(?([A-Z])\b")
_LETTER_ASIDE = re.compile(r"(?<=\w) \((?:option )?([A-Z])\)(?=\.?\Z)")
_SEVERAL_FRAME = re.compile(
    r"\A[\w ]{0,30}\b(?:answers|options|choices)(?: are:?|:) | are (?:both |all )?(?:correct|right)\Z", re.I
)
_SOLE = re.compile(
    r"(?:only )?(?:option )?\(?([A-Z])\)? is (?:the )?(?:correct|right|best)(?: \w++)?(?=[;:])", re.I
)
_PRAISE = re.compile(r"\b(?:also|too|as well|correct|right|true|valid|possible)\b", re.I)
_MISLEADS = re.compile(r"\b(?:mistake|tempt|wrong|might|may|often|many|some)", re.I)
_LETTER_LAST = re.compile(r"(.{1,200}) \(([A-Z])\)")
_DISMISSAL = re.compile(r"\b(?:wrong|incorrect|false)\b", re.I)


def is_lettered(example: Example) -> bool:
    return bool(options_of(example)) or letter_of(example.answer) is not None


@dataclass(kw_only=True)
class ChoiceTask(PromptedTask):
    notation: Notation
    several: bool
    """Whether some problems have more than one right option."""
    unlettered: Vocabulary
    """The answers of problems with no options to letter, which are then told apart like labels."""

    def ask(self, example: Example) -> str:
        if not example.options or options_in(example.question) == options_of(example):
            return example.question
        lines = [f"{letter}. {text}" for letter, text in zip(LETTERS, options_of(example), strict=False)]
        return "\n".join([example.question, *lines])

    def written_answer(self, example: Example) -> str:
        for notation in (self.notation, "text"):
            if found := positions(example, notation):
                return ", ".join(LETTERS[position] for position in found)
        if len(letters := letters_in(example.answer)) > 1 and not example.answer.isalpha():
            return ", ".join(sorted(letters))
        return letter_of(example.answer) or self.unlettered.canonical(example.answer) or example.answer

    def form(self, examples: Sequence[Example]) -> Constraint | None:
        if not any(map(is_lettered, examples)):
            return Constraint("regex", any_of(sorted(self.unlettered.names)))
        return Constraint("options", "several" * self.several)

    def grade(self, example: Example, response: str) -> Grade:
        expected = self.written_answer(example)
        options = options_of(example)
        final = committed_answer(response)
        if is_lettered(example):
            several = _chosen_letters(final, options) if self.several or ", " in expected else None
            given = several or _chosen_letter(final, options) or verdict(final, partial(_masked, options))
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


def _chosen_letters(final: Final, options: tuple[str, ...]) -> str | None:
    """Two or more, each by its letter, its text or both."""
    for claim, explanation in ((final.text, ""), split_explanation(final.text)):
        claim = _SEVERAL_FRAME.sub("", unwrap(claim))
        items = filter(None, (item.strip("-* ") for item in re.split(r"[,;\n]| and ", claim)))
        letters = letters_in(claim) or [_chosen_letter(Final(item, "tag"), options) or "" for item in items]
        if len(set(letters)) > 1 and all(letters):
            return None if final.is_withdrawn(explanation) else ", ".join(sorted(set(letters)))
    return None


def _chosen_letter(final: Final, options: tuple[str, ...]) -> str | None:
    whole = unwrap(final.text.replace("**", ""))
    if (swapped := _LETTER_LAST.fullmatch(whole)) and position_of_text(swapped[1], options) is not None:
        whole = f"({swapped[2]}) {swapped[1]}"
    position = position_of_text(whole, options)
    letter: str | None
    if (sole := _SOLE.match(whole)) and not _PRAISE.search(whole, sole.end()):
        letter, following = sole[1].upper(), whole[sole.end() :]
    elif position is not None and len(whole) > 1:
        letter, following = LETTERS[position], ""
    else:
        letter, following = _letter_and_rest(whole, options, announced=final.mark != "none")
    if letter is None or (options and letter not in LETTERS[: len(options)]):
        bare = replace(final, text=_LETTER_ASIDE.sub("", final.text))
        position = position_of_text(Vocabulary(options).read_plain(bare).name or "", options)
        ambiguous = len(Vocabulary(options).names) < len(set(options))
        lettered = {
            *_CALLED_OPTION.findall(re.split(r"\. |\n", final.text)[0]),
            *_LETTER_ASIDE.findall(final.text),
        }
        return None if position is None or ambiguous or lettered - {LETTERS[position]} else LETTERS[position]
    if final.is_withdrawn(following) or _lists_others(
        following + final.after, letter, final.mark != "none", options
    ):
        return None
    return letter


def _masked(options: tuple[str, ...], text: str) -> tuple[str, set[str]]:
    """Options are named by their letters and by their texts."""
    offered = LETTERS[: len(options) or None]
    letters = {letter for letter in _CAPITAL.findall(text) if letter in offered}
    masked, names = Vocabulary(options).masked(
        _CAPITAL.sub(lambda one: NAME if one[0] in letters else one[0], text)
    )
    return masked, letters | {
        letter
        for letter, option in zip(LETTERS, options, strict=False)
        if name_key(option) in map(name_key, names)
    }


def _letter_and_rest(text: str, options: tuple[str, ...], announced: bool) -> tuple[str | None, str]:
    """The letter that `text` opens with, and its explanation. What stands beside the letter must agree."""
    match = LEADING_LETTER.match(unwrap(split_explanation(text)[0]))
    if match is None and not announced:
        last = [*_ANNOUNCEMENT.finditer(text)][-1:]
        lead_up = text[max(0, last[0].start() - 30) : last[0].start()] if last else ""
        if last and not NEGATION.search(lead_up[-20:]) and not _MISLEADS.search(lead_up):
            return _letter_and_rest(text[last[0].end() :], options, announced=True)
    if match is None:
        return None, ""
    letter = (match[1] or match[2]).upper()
    claim, explanation = split_explanation(text)
    beside = unwrap(claim)[match.end() :].strip()
    for label in (beside, explanation.partition("\n")[0]):
        position = position_of_text(label, options)
        if position is not None:
            agrees = options[position : position + 1] == options[LETTERS.index(letter) :][:1]
            return (letter if agrees else None), explanation.removeprefix(label)
    own = Vocabulary(options[LETTERS.index(letter) :][:1])
    other_texts = [name for name in Vocabulary(options).mentions(beside) if not own.canonical(name)]
    other_letters = {each.upper() for each in _LONE_LETTER.findall(beside)} - {letter}
    doubted = offers_alternative(beside) or retracts(beside) or _DISMISSAL.search(beside)
    return (None if other_texts or other_letters or doubted else letter), explanation


def _lists_others(following: str, letter: str, marked: bool, options: tuple[str, ...]) -> bool:
    """Whether other options follow as items of a list, and not in order to be ruled out or explained."""
    longest = max((len(option.split()) for option in options), default=None)
    for line in following.splitlines():
        ruled_out = NEGATION.search(line) or _DISMISSAL.search(line)
        explained = marked and longest and len(line.split()) > longest + 2 and not _PRAISE.search(line)
        others = {letter_of(line.lstrip("-*, ")), *MARKER.findall(line)} - {None, letter}
        if others and not ruled_out and not explained:
            return True
    return False


def build(setup: TaskSetup) -> ChoiceTask:
    unlettered = [example for example in setup.examples if not is_lettered(example)]
    notation = find_notation(setup.examples)
    several = any(len(positions(example, notation)) > 1 for example in setup.examples)
    return ChoiceTask(
        instruction=setup.instruction(lettered=not unlettered, several=several),
        reasoning=setup.reasoning,
        notation=notation,
        several=several,
        unlettered=find_labels(unlettered),
    )
