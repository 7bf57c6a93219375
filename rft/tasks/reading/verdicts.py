"""A name that a response gives in a sentence of its own making, as in "I would route this to billing".

A clause is a verdict if all its other words are such as verdicts are made of, in any order. So "hardly",
"away from" and every word that no one thought of leave the name unclaimed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rft.tasks.reading.extraction import NEGATION, Final, retracts

NAME = "\ue001"
"""Stands for a name in a clause."""

Reader = Callable[[str], tuple[str, set[str]]]
"""Gives a text in lower case with `NAME` for each name, and those names."""

_VOCABULARY = """
    i we my our it its this that these one they the a an here me us s d ll m re ve
    is are was be being been would will should must shall has am do does can safely
    to in into under as with for about of on at regarding i.e e
    say go goes going choose chose choosing pick select call put place placed file filed route routed send
    sent assign assigned label labelled labeled tag tagged mark marked classify classified categorize
    categorise categorized categorised treat consider considered regard rate read reads think believe conclude
    concern concerns relate relates related pertains refers belong belongs fall falls fit fits match matches
    correspond corresponds describe describes make makes leave leaves give gives point points lead leads mean
    means look looks seem seems sound sounds like express expresses indicate indicates suggest suggests why
    clearly definitely certainly obviously simply squarely probably likely most mostly overall very strongly
    best correct right appropriate suitable accurate closest final only clear typical classic
    answer option choice letter category class intent sentiment topic type kind bucket queue team department
    issue problem question request query inquiry enquiry matter case ticket complaint customer user
    message text email review comment article story post tweet statement sentence tone
"""
_WORDS = frozenset(_VOCABULARY.split())
_CONCLUDES = r"so|therefore|thus|hence|which|i\.e\.|that leaves|meaning|making"
_SENTENCE_END = re.compile(r"(?<!i\.e)(?<!\b[A-Z])[.!][*_\"'`]*+\s++|(?<=[^*\n]{3}[A-Z])\.\s++(?=\w++ \w)|\n")
_CLAUSE_START = re.compile(
    rf"[,;:—–]|\b(?=(?:{_CONCLUDES}|because|since|rather than|instead of)(?!\w))", re.I
)
_CONCLUSION = re.compile(rf"\W*+(?:{_CONCLUDES})(?!\w)", re.I)
_RULES_OUT = re.compile(r"\b(?:rather than|instead of|wrong|incorrect|ruled? out)\b", re.I)
_HEDGE = re.compile(
    r"\?|\b(?:or|either|if|unless|whether|might|may|could|maybe|perhaps|possibl[ey]|plausible|also|too\W*+$"
    r"|but|however|though|although|yet"
    r"|unsure|sure|many|some|tempting|mistake|so (?:is|does)|example|then again|other hand)\b",
    re.I,
)
_ONLY_MENTIONS = re.compile(r"\A\W*+(?:consider|call|go|read|look|say|think)\b|\ban? (?:option|choice)\b")
_REASON = re.compile(r"\W*+(?:because|since|as|given)\b", re.I)
_LONGEST_READ = 4000
# In words. A longer sentence that denies something, and names nothing, is an explanation.
_LONGEST_DENIAL = 8


@dataclass(frozen=True)
class _Clause:
    sentence: str
    names: set[str]
    is_verdict: bool
    rules_out: bool
    concludes: bool
    explains: bool


def verdict(final: Final, read: Reader) -> str | None:
    """The one name that has a verdict, if nothing else in the response speaks against it."""
    if len(final.text) > _LONGEST_READ or final.is_withdrawn():
        return None
    clauses = [*_clauses(final.text, read)]
    given = {name for one in clauses if one.is_verdict for name in one.names}
    if len(given) != 1:
        return None
    last = max(place for place, one in enumerate(clauses) if one.is_verdict)
    for place, one in enumerate(clauses):
        if (one.names or place >= last) and (_HEDGE.search(one.sentence) or retracts(one.sentence)):
            return None
        is_brief = len(one.sentence.split()) <= _LONGEST_DENIAL
        if one.rules_out and (one.names & given or (place > last and not one.names and is_brief)):
            return None
        # The rest of its sentence may otherwise be the rest of a list.
        if place > last and one.sentence == clauses[last].sentence and not (one.explains or one.rules_out):
            return None
        # Others may be weighed on the way to a conclusion.
        is_weighed = place < last and clauses[last].concludes and one.sentence != clauses[last].sentence
        if one.names - given and not one.rules_out and not is_weighed:
            return None
    return given.pop()


def _clauses(text: str, read: Reader) -> Iterator[_Clause]:
    sentences = [one for one in _SENTENCE_END.split(text) if one.strip(" *`")]
    for number, sentence in enumerate(sentences):
        led = is_denied = explains = False
        # A name alone is an item of a list, unless something leads up to it.
        follows_prose = 0 < number == len(sentences) - 1 and len(sentences[number - 1].split()) > 3
        for clause in filter(str.strip, _CLAUSE_START.split(sentence)):
            masked, names = read(clause)
            opening = _CONCLUSION.match(clause)
            concludes = led or bool(opening) or (follows_prose and not re.search(r"\w", masked))
            words = re.findall(r"[^\W_]++|\ue001", read(clause[opening.end() :])[0] if opening else masked)
            rules_out = bool(NEGATION.search(masked.replace("n ' t", "n't")) or _RULES_OUT.search(masked))
            is_verdict = (
                len(names) == 1
                and _WORDS.issuperset(word for word in words if word != NAME)
                and (concludes or {*words} - {NAME, "option", "choice", "the", "a"} != set())
                and not _ONLY_MENTIONS.search(masked)
                # "It is not the largest, which is option C."
                and not (is_denied and masked.lstrip().startswith(("which", "i . e", "i.e")))
            )
            explains = explains or bool(_REASON.match(clause))
            yield _Clause(sentence, names, is_verdict, rules_out, concludes, explains)
            led, is_denied = bool(opening) and not words, rules_out
