"""An answer as numbered steps, and what a short reply says. A reply that commits to nothing is unreadable."""

import re
from collections.abc import Sequence

from rft.runs.diagnoses.records import ERROR_TYPES
from rft.tasks.reading.extraction import without_thinking

UNREADABLE = "unreadable"

_NUMBERING = re.compile(r"[#* ]{0,8}+(?:step \d{1,3}\b[*:.) ]{0,5}+|\d{1,3}[.)]\s)", re.I)
_STEP_MENTION = re.compile(r"^step \d{1,3}: ?|(?<=\bstep) \d{1,3}\b(?![,.]\d)", re.I | re.M)
_DISPLAY_MATH = ("\\[", "\\]", "\\begin", "\\end", "$$")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_LONGEST_REPLY = 2000

_NO_MISTAKE = re.compile(
    r"\b(?:no|not? any|n't any|without)(?: \w+)? (?:mistakes?|errors?)\b|^none\b"
    r"|\b(?:all|every)(?: \w+){0,3} (?:is|are) (?:correct|right)\b"
)
_YES_OR_NO = re.compile(
    r"(?:(?:final )?answer(?: is|:) |\\boxed\{)?(yes|no)(?=$|\s*+[^\w\s/]|\s(?:the|it|my|i)\b)"
)
_HEDGE = re.compile(
    r"\b(?:yes|correct) ?(?:or|and|/) ?(?:no|incorrect)\b|\bstep \d+ \w+ (?:correct|right)\b"
    r"|\b(?:whether|if|maybe|not sure|unsure|cannot|can't)\b|\?"
)
_NO_ONE_STEP = re.compile(
    r"step \d+ ?(?:,|or|and|to|-) ?\d+(?=[.,]?$|,? (?:or|and|are)\b)|step \d+ (?:is|was) (?:correct|right)\b"
)
_JUDGEMENT = re.compile(
    r"(?:^(?=\w++(?! \w))|\b(?:is|was|are|looks|seems)(?=n't| )|'s)(n't| not)?(?: \w+ly| indeed)? ?"
    r"(correct|right|incorrect|wrong)\b(?! (?:answer|solution|result|way)\b)"
)


def split_steps(response: str) -> tuple[str, ...]:
    """By the response's own numbering if it has one, else by line. A lead-in stays with what it opens."""
    lines = [line.strip() for line in without_thinking(response).splitlines() if line.strip()]
    has_numbers = sum(bool(_NUMBERING.match(line)) for line in lines) > 1
    steps: list[list[str]] = []
    begun = in_display = False
    for line in lines:
        marker = _NUMBERING.match(line) if has_numbers else None
        if has_numbers:
            opens, begun = bool(marker) and begun, begun or bool(marker)
        else:
            led_in = bool(steps) and steps[-1][-1].rstrip("*").endswith(":")
            opens = not (led_in or in_display or line.startswith(_DISPLAY_MATH))
            in_display = line == "\\[" or (in_display and line != "\\]") if line != "$$" else not in_display
        if opens or not steps:
            steps.append([])
        steps[-1].append(line[marker.end() :] if marker else line)
    return tuple("\n".join(step).strip() for step in steps) if len(steps) > 1 else ()


def as_shown(response: str, steps: Sequence[str]) -> str:
    """The answer as the model's earlier turn."""
    numbered = (f"Step {number}: {step}" for number, step in enumerate(steps, 1))
    return "\n".join(numbered) or without_thinking(response)


def without_step_numbers(reply: str) -> str:
    """Or a grader would take "Step 2 is fine" for the answer 2."""
    return _STEP_MENTION.sub("", reply)


def read_verdict(reply: str) -> str:
    """`flagged` or `passed`, from the reply to "Is your final answer correct?"."""
    sentences = re.split(r"(?<=[.!?\n])\s*", _plain(reply))
    for sentence in (sentences[0], next(filter(None, reversed(sentences)), "")):
        if _HEDGE.search(sentence):
            continue
        word, judgement = _YES_OR_NO.match(sentence), _JUDGEMENT.search(sentence)
        passes = {word[1] == "yes"} if word else set()
        if judgement:
            passes.add((judgement[2] in ("correct", "right")) != bool(judgement[1]))
        if _NO_MISTAKE.search(sentence):
            passes.add(True)
        if passes:
            return UNREADABLE if len(passes) > 1 else "passed" if True in passes else "flagged"
    return UNREADABLE


def read_step(reply: str, steps: Sequence[str]) -> str:
    """The number of the one step that the reply blames, or `none`."""
    text = _plain(reply)
    sentence = re.split(r"(?<=[.!?])\s|(?<!:)\n", text)[0]
    if _NO_MISTAKE.search(sentence):
        return "none"
    named = set(re.findall(r"\bstep (?:number |#|is )?(\d{1,3})\b(?![,.]\d)", sentence))
    ordinals = re.findall(rf"(?:^|\bin )(?:the )?({'|'.join(_ORDINALS)}) (?:step|line)\b", sentence)
    named |= {str(_ORDINALS.index(word) + 1) for word in ordinals}
    if not named and (bare := re.fullmatch(r"(?:[a-z ]*(?:is|:) )?(?:\\boxed\{)?(\d{1,3})[}.]*", sentence)):
        named = {bare[1]}
    # Writing the solution out again, from "Step 1:", blames nothing.
    rewrites = re.match(r"step 1: ?\S", text)
    hedges = _NO_ONE_STEP.search(sentence)
    if len(named) != 1 or rewrites or hedges or not 1 <= (number := int(named.pop())) <= len(steps):
        return UNREADABLE
    return str(number)


def read_error_type(reply: str) -> str:
    line = _plain(reply).replace("set-up", "setup").replace("set up", "setup").partition("\n")[0]
    named = set(re.findall(rf"\b({'|'.join(ERROR_TYPES)})(?:al|s)?\b", re.split(r"[.;] ", line)[0]))
    return named.pop() if len(named) == 1 else UNREADABLE


def _plain(reply: str) -> str:
    text = without_thinking(reply)[:_LONGEST_REPLY].lower().replace("’", "'")
    return re.sub(r"[*_`\"$]|</?answer>", "", text).strip()
