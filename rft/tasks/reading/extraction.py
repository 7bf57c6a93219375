"""Finding the one answer that a response commits to.

Thinking is dropped first. In what is left, answer tags outrank the other marks (`\\boxed{}`, `####`,
"the answer is"), and the last mark wins, so that a response may correct itself. Marks with nothing but
"or" or a comma between them are one hedged answer. Every pattern here runs in linear time.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

_THINKING_TAG = re.compile(r"<(/?)(think|thinking|reflection)\s*+>", re.I)
_ANSWER_TAG = re.compile(r"<(/?)(?:answer|output)\s*+>", re.I)
_BOX_OR_BRACE = re.compile(r"\\(?:boxed|fbox)\s*+\{|\\.|[{}]", re.S)
_STATEMENT = re.compile(
    r"\banswer(?: to (?:the|this|your) (?:question|problem))?[*_]{0,3}"
    r"(?:\s++(?:is|would be|will be|should be|must be)\b(?:[*_]{0,3}+:)?|[ \t]*+[:=：])"
    r"|^[#* ]{0,8}+(?:final )?answer[* ]{0,4}+$"
    r"|(?<!#)####(?!#)(?![ *]*+(?:step|explanation|verification|check|note|(?:final )?answer)\b)",
    re.I | re.M,
)
_REMARK = re.compile(
    r"(?:correct|right|indeed correct|consistent|reasonable|valid|verified|confirmed|unique|also|always"
    r"|in|as|the same|independent|given|rounded|expressed|based|an? [a-z]+)\b"
)
_CLAUSE_BREAK = re.compile(r"[.,;:!?\n]|\b(?:so|but|therefore|thus|hence|then|and)\b", re.I)
_SUPPOSED = re.compile(r"\b(?:if|whether|suppose|assume|assuming|unless)\b", re.I)
_CHECKING = re.compile(r"\b(?:check|verify|confirm|test)", re.I)
_JOINING_WORDS = {"or", "and", "maybe", "perhaps", "possibly", "the", "text", "quad", "qquad"}
_SENTENCE_END = re.compile(r"[.!。][*_\"'`]{0,3}+\s++|\n")
_REASON = re.compile(
    r"(?:[,(]\s?|\s)(?:because|since|which)\b|,\s(?:as|so|given|who|whose|where)\b|\s[-–—]\s", re.I
)
_ALTERNATIVE = re.compile(
    r"\W*+(?:(?:but|though|although) )?(?:or|maybe|perhaps|possibly"
    r"|(?:alternatively,? )?(?:it|that|this) (?:could|might|may|can)(?: also)? be)\b",
    re.I,
)
_RETRACTION = re.compile(
    r"\b(?:(?:that|this|which)(?:['’]s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|I was wrong|I made an? (?:mistake|error)|wait,? no|no,? wait|just kidding"
    r"|(?:wait|actually|no|sorry), it(?:['’]s| is| should be))\b"
    r"|\A\W*+(?:is (?:wrong|incorrect|not)\b|(?:no|not)\W*+\Z)",
    re.I,
)
_WRAPPERS = [(mark, mark) for mark in ("**", "__", "*", "`", '"', "'", "$")] + [
    ("“", "”"),
    ("‘", "’"),
    ("\\(", "\\)"),
    ("\\[", "\\]"),
    *((f"\\{command}{{", "}") for command in ("text", "textbf", "mathrm", "mathbf")),
]
_DEEPEST_WRAPPING = 6
_MOST_MARKS = 50

NEGATION = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|except|without|than|\w{1,8}n['’]t"
    r"|nicht|keine?|pas|non(?!-)|não|niet|не)\b|不是|不等于",
    re.I,
)


@dataclass(frozen=True)
class Final:
    """What a response puts forward as its answer."""

    text: str
    mark: Literal["tag", "box", "statement", "none"]
    """A tag or box shows where the answer ends. Otherwise `text` runs on to the end of the response."""
    after: str = ""
    """What follows a tag or box."""
    denied: bool = False
    """The response says that this is not the answer, or only supposes that it is."""

    def is_withdrawn(self, explanation: str = "") -> bool:
        """Whether it is denied, or what follows it offers another answer or takes it back."""
        following = explanation + self.after
        return self.denied or offers_alternative(following) or retracts(following)


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    text: str
    mark: Literal["tag", "box", "statement"]


def without_thinking(response: str) -> str:
    """The response outside its thinking tags. Thinking that is never closed runs to the end."""
    kept: list[str] = []
    depth = dict.fromkeys(("think", "thinking", "reflection"), 0)
    outermost, position = None, 0
    for tag in _THINKING_TAG.finditer(response):
        closing, name = bool(tag[1]), tag[2].lower()
        if outermost is None:
            # A lone closing tag means that the chat template opened it, so all before it was thinking.
            if closing:
                kept.clear()
            else:
                kept.append(response[position : tag.start()])
                outermost, depth[name] = name, 1
        elif name == outermost:
            depth[name] += -1 if closing else 1
            # A template and a model may both open `<think>`; one closing tag ends them both.
            if depth[name] == 0 or (closing and name == "think"):
                outermost = None
        position = tag.end()
    if outermost is None:
        kept.append(response[position:])
    return "\n".join(kept).strip()


def final_answer(response: str) -> Final:
    """The marked answer, or all that is not thinking when nothing is marked."""
    text = without_thinking(response)
    if tags := _tagged(text):
        outer = _last_of(tags, text)
        inner = _untagged(outer.text)
        if len(tags) > 1 and outer.text != tags[-1].text:
            return outer
        return outer if inner.mark == "none" else replace(inner, denied=inner.denied or outer.denied)
    return _untagged(_ANSWER_TAG.sub("", text).strip())


def split_explanation(text: str) -> tuple[str, str]:
    """An answer and the explanation after it. A fragment of a word or two is part of the answer: a list."""
    end = len(text)
    for stop in _SENTENCE_END.finditer(text):
        following = _SENTENCE_END.split(text[stop.end() : stop.end() + 200].lstrip(), maxsplit=1)[0]
        if len(following.split()) >= 3 or following.rstrip("* ").endswith(":"):
            end = stop.end()
            break
    if reason := _REASON.search(text, 0, end):
        end = reason.start()
    return text[:end].strip(), text[end:]


def offers_alternative(following: str) -> bool:
    """Whether the text after an answer goes on with "or ..." or the like."""
    return bool(_ALTERNATIVE.match(following))


def ends_in_denial(preceding: str) -> bool:
    """Whether the text before an answer ends with "not"."""
    return bool(re.search(r"(?:\bnot|n['’]t)(?: be)?[\s$*(\\:]*+\Z", preceding[-20:]))


def retracts(following: str) -> bool:
    """Whether the text after an answer takes it back."""
    return bool(_RETRACTION.search(following))


def unwrap(text: str) -> str:
    """`text` without the quotes, emphasis and full stop around it."""
    for _ in range(_DEEPEST_WRAPPING):
        before = text
        text = text.strip()
        text = text[:-1] if len(text) > 1 and text[-1] in ".。" else text
        for opening, closing in _WRAPPERS:
            inner = text[len(opening) : -len(closing)]
            if text.startswith(opening) and text.endswith(closing) and inner and closing not in inner:
                text = inner
        if text == before:
            break
    return text.strip()


def _untagged(text: str) -> Final:
    boxes = _boxed(text)
    statements = _stated(text, after=boxes[-1].end if boxes else 0, marked=bool(boxes))
    if statements:
        return _last_statement(statements, text)
    return _last_of(boxes, text) if boxes else Final(text, "none")


def _tagged(text: str) -> list[_Span]:
    spans, opening = [], None
    for tag in _ANSWER_TAG.finditer(text):
        if not tag[1]:
            opening = tag
        elif opening is not None:
            spans.append(_Span(opening.start(), tag.end(), text[opening.end() : tag.start()].strip(), "tag"))
            opening = None
    if opening is not None and text[opening.end() :].strip():
        spans.append(_Span(opening.start(), len(text), text[opening.end() :].strip(), "tag"))
    return spans


def _boxed(text: str) -> list[_Span]:
    spans, opening, depth = [], None, 0
    for token in _BOX_OR_BRACE.finditer(text):
        is_box = len(token[0]) > 2
        if opening is None:
            if is_box:
                opening, depth = token, 1
        elif is_box or token[0] == "{":
            depth += 1
        elif token[0] == "}" and (depth := depth - 1) == 0:
            spans.append(
                _Span(opening.start(), token.end(), text[opening.end() : token.start()].strip(), "box")
            )
            opening = None
    if opening is not None:
        # An unfinished box is an answer that was never given, and it supersedes the earlier ones.
        spans.append(_Span(opening.start(), len(text), "", "box"))
    return spans


def _stated(text: str, after: int, marked: bool) -> list[_Span]:
    """Where answers are announced. After one answer, "the answer is correct" is a remark and not another."""
    spans: list[_Span] = []
    for match in _STATEMENT.finditer(text, after):
        following = text[match.end() : match.end() + 40].lstrip(" *")
        clause = _clause_before(text, match.start())
        is_remark = _REMARK.match(following) or _SUPPOSED.search(clause) or _CHECKING.search(clause)
        if not ((marked or spans) and (is_remark or not following.strip())):
            spans.append(_Span(match.start(), match.end(), "", "statement"))
    return spans


def _last_statement(statements: list[_Span], text: str) -> Final:
    last = statements[-1]
    clause = _clause_before(text, last.start)
    hedged = len(statements) > 1 and bool(re.search(r"\bor\b", clause, re.I))
    # Emphasis may span the mark, as in "**Answer:** 5" and "**Answer: 5**".
    stated = text[last.end :].strip()
    if text.count("**", text.rfind("\n", 0, last.start) + 1, last.end) % 2:
        stated = stated.replace("**", "", 1).strip()
    return Final(
        stated, "statement", denied=hedged or bool(NEGATION.search(clause) or _SUPPOSED.search(clause))
    )


def _last_of(spans: list[_Span], text: str) -> Final:
    """The last span, joined with those that stand in a list with it."""
    last = first = spans[-1]
    parts, joint = [last.text], ", "
    for span in reversed(spans[-_MOST_MARKS:-1]):
        words = {word.lower() for word in re.findall(r"[^\W\d_]{2,}", text[span.end : first.start])}
        if not words <= _JOINING_WORDS or ("=" in text[span.end : first.start] and not words):
            break
        if words & {"or", "maybe", "perhaps", "possibly"} or last.mark == "tag":
            joint = " or "
        parts.append(span.text)
        first = span
    answer = joint.join(dict.fromkeys(part for part in reversed(parts) if part)) if last.text else ""
    return Final(answer, last.mark, text[last.end :], ends_in_denial(text[: first.start]))


def _clause_before(text: str, position: int) -> str:
    return _CLAUSE_BREAK.split(text[max(0, position - 60) : position])[-1]
