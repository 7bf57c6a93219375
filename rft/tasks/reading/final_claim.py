"""What a whole response stands by, for the built-in graders. `extraction` then finds the answer in that.

1. A response ends where the model begins a question or a turn of its own.
2. An answer in JSON, after "Label:" or in another language is a marked answer like any other.
3. What comes after an answer can replace it or withdraw it. In doubt it is withdrawn.
"""

import contextlib
import itertools
import json
import re
from dataclasses import replace

from rft.tasks.reading.extraction import NEGATION, Final, final_answer, without_thinking
from rft.tasks.reading.json_values import bracketed
from rft.tasks.reading.languages import with_english_marks
from rft.tasks.reading.quoted_formats import is_introduced_as_format, without_formats

_NEW_TURN = re.compile(
    r"(?:^[#*> ]{0,8}+|(?<=[.!] )(?=Question:|Q:))(?:(?:next|new|another|follow-up|bonus) )?"
    r"(?:q|question|problem|exercise|example|user|human|customer|instruction|input|text|message|review|tweet"
    r"|email|sentence|pregunta|frage|domanda|pergunta|问题)(?: ?\d{1,3})?\*{0,2} ?[:：]|<\|[a-z_]{3,20}\|>"
    r"|^(?:user|human)$",
    re.I | re.M,
)
_FIELD = "answer|label|category|class|classification|intent|sentiment|topic|option|choice|result|prediction"
_FIELD_NAME = re.compile(rf"(?:(?:final|correct|predicted|best|selected)[ _]?)?(?:{_FIELD})", re.I)
_FIELD_LINE = re.compile(
    rf"^([#*\- ]{{0,8}}+){_FIELD_NAME.pattern}(?:(?=\*{{0,2}}:)| [-–—→]>?(?= ))", re.I | re.M
)
_FIELD_TAG = re.compile(rf"(?<=<)(/?)(?:{_FIELD})(?=>)", re.I)
_KEY = re.compile(r"\{\s*+[\"']")
_QUESTION = re.compile(r"^[^\n?]{12,400}+\?", re.M)
_FENCED = re.compile(r"```[\w+-]*+\n(.*?)\n?```", re.S)
_OPENS = r"(?:^|(?<=[.!?…] )|(?<=[.!?…]\*\* )|(?<=[,—–] ))[*_(#> ]{0,6}+"
_TAKES_BACK = re.compile(
    rf"{_OPENS}(?:(?:correction|corrected|edit|update|revised)(?: \w++)?\*{{0,2}}:"
    r"|(?:oops|whoops|sorry|apologies|my (?:apologies|mistake|bad|error)|on second thoughts?|never ?mind)\b)"
    r"|\b(?:I (?:meant?|misread|miscounted|miscalculated|forgot|overlooked|missed|was wrong|apologi[sz]e)"
    r"|(?:scratch|ignore|disregard|forget) (?:that|the above|my)|take (?:that|it) back|let me correct"
    r"|(?:can['’]?t|cannot) be (?:right|correct))\b",
    re.I | re.M,
)
_HESITATES = re.compile(
    rf"{_OPENS}(?:but )?(?:wait|actually|hmm++|hold on|nope|no(?=,| wait)"
    r"|(?:up)?on (?:closer|further|reflection))\b"
    r"|\bI (?:now |just )?reali[sz]e|\blet(?: me|['’]s) re(?:do|think|consider|calculate|compute)",
    re.I | re.M,
)
_CONFIRMS = re.compile(
    r"\b(?:yes|confirm\w*+|checks out|holds|stands|matches"
    r"|(?:is|['’]s|was|looks) (?:indeed )?(?:right|correct))\b|✓",
    re.I,
)
_REPLACES = re.compile(
    r"(?:\bI meant?|\b(?:correct|right|actual|real) \w++ (?:is|should be)"
    r"|\b(?:it|that)(?:['’]s| is| should be)"
    r"|\A\W*+(?:wait|nope|no wait),(?=\s*+\S++\s*+\Z)|\bmake (?:it|that)"
    r"|\b(?:correction|corrected|edit|update)\*{0,2}:\*{0,2}(?=\s*+\S++\s*+\Z))\s++",
    re.I,
)
_CONDITION = re.compile(
    r"(?:^|[.;!] )[-* ]*+(?:but )?(?:if|otherwise|assuming|depending)\b[^.\n]*+", re.I | re.M
)
_ABOUT_IT = re.compile(r"\b(?:I|we|our|but|that|this|sure|right|correct)\b", re.I)
_LOOKS_BACK, _MOST_TURNS = 4000, 20


def own_turn(response: str) -> str:
    """What is said in reply. A question that the response begins by repeating is part of that."""
    text = without_thinking(response)
    for count, turn in enumerate(_NEW_TURN.finditer(text, 0, _LOOKS_BACK * 10)):
        before = text[: turn.start()].strip()
        # Steps may be set out as questions too, but then no answer has come before them.
        opens_reply = count > 0 or not before or before.endswith(":")
        if not opens_reply or count > _MOST_TURNS or _marked(before).mark != "none":
            return before
    # With no heading, a new problem shows as a question between two answers that is not a second thought.
    for question in itertools.islice(_QUESTION.finditer(text, 0, _LOOKS_BACK), _MOST_TURNS):
        before, rest = text[: question.start()].strip(), text[question.start() :]
        if (first := final_answer(before)).mark != "none" and final_answer(rest).mark != "none":
            return (
                text
                if last_revision(f"{first.text}{first.after}\n{rest}") or _ABOUT_IT.search(question[0])
                else before
            )
    return text


def committed_answer(response: str) -> Final:
    text = own_turn(response)
    final = _marked(text)
    following = (final.after if final.mark in ("box", "tag") else final.text)[-_LOOKS_BACK:]
    if revision := last_revision(following, after_answer=final.mark in ("box", "tag")):
        if final.mark == "none" and _HESITATES.match(revision) and not _REPLACES.search(revision):
            # With nothing marked it may be on its way to an answer, which its end then gives.
            return final
        return _replacement(revision) or replace(final, denied=True)
    return replace(final, denied=True) if _depends_on_a_condition(text) else final


def last_revision(following: str, after_answer: bool = True) -> str:
    """The end of the text after an answer, from where it last has second thoughts that it does not settle."""
    cues = [cue for kind in (_TAKES_BACK, _HESITATES) for cue in kind.finditer(following)]
    cues = [cue for cue in cues if after_answer or following[: cue.start()].strip()]
    if not cues:
        return ""
    revision = following[max(cue.start() for cue in cues) :]
    only_checks = all(cue.re is _HESITATES for cue in cues)
    confirmed = _CONFIRMS.search(revision) and not NEGATION.search(revision)
    return "" if only_checks and confirmed else revision


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[1] if fenced and "```" not in fenced[1] else text


def _marked(text: str) -> Final:
    if (value := _field_of(unfenced(text))) is not None:
        return Final(value, "tag")
    final = final_answer(_FIELD_TAG.sub(r"\1answer", with_english_marks(text)))
    if final.mark == "none" and len(_FIELD_LINE.findall(text)) == 1:
        final = final_answer(
            _FIELD_LINE.sub(lambda line: f"{line[1]}Answer{':' * (not line[0][-1].isalpha())}", text)
        )
    return _object_in(final) or replace(final, text=unfenced(final.text))


def _object_in(final: Final) -> Final | None:
    """The answer in the one JSON object that stands in prose, or just after a mark."""
    text = without_formats(final.text)
    objects = [span for span in bracketed(text) if _KEY.match(span)]
    if len(objects) != 1 or not (value := _field_of(objects[0]) or _field_of(objects[0].replace("'", '"'))):
        return None
    before, _, after = re.sub(r"```\w*+", "", text).partition(objects[0])
    if is_introduced_as_format(before) or (final.mark != "none" and before.strip()):
        return None
    lead_up = re.split(r"[.!:,\n]", before[-200:])[-1]
    return Final(value, "tag", after + final.after, final.denied or bool(NEGATION.search(lead_up)))


def _field_of(text: str) -> str | None:
    """The answer in a JSON object; "" if the object has no one field that is."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text, parse_float=str, parse_int=str), dict):
            is_sole = len(fields) == 1 and not NEGATION.search(min(fields).replace("_", " "))
            named = [value for key, value in fields.items() if is_sole or _FIELD_NAME.fullmatch(key)]
            items = named[0] if len(named) == 1 and isinstance(named[0], list) else named
            return ", ".join(dict.fromkeys(one if isinstance(one, str) else json.dumps(one) for one in items))
    return None


def _replacement(revision: str) -> Final | None:
    """Only one that is stated outright, in the revision's last words."""
    *_, last = None, *_REPLACES.finditer(revision)
    stated = revision[last.end() :].strip() if last else ""
    if (
        not 0 < len(stated.split()) <= 4
        or NEGATION.search(stated)
        or re.search(r"\?|wrong|incorrect", stated)
    ):
        return None
    return Final(stated, "statement")


def _depends_on_a_condition(text: str) -> bool:
    """Whether it gives one answer for one case, and another for another."""
    cases = (final_answer(case[0]) for case in _CONDITION.finditer(text[-_LOOKS_BACK:]))
    return len({case.text for case in cases if case.mark != "none"}) > 1
