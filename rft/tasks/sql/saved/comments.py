"""Which question a saved query answers: by the comment above it, the one after it, or its file's name."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from rft.core.meanings import words_in
from rft.core.prompts.follow_ups import opens_as_follow_up
from rft.tasks.sql.saved.statements import Comment, Statement

_LONGEST_LINE = 2000
_MARKS = re.compile(r"^\s*(?:--+|/\*+!?|\{#|#+|//+|REM\b)|(?:\*+/|#\})\s*$")
_BORDER = re.compile(r"^\s*[-=*#~_+|/─━═│║]+(?=\s|$)|(?<!\S)[-=*#~_+|/─━═│║]+\s*$|^\s*[=*]{2,}|[-=*]{2,}\s*$")
_NUMBER = re.compile(
    r"(?i)^(?:(?:q|query|question|task|exercise|report|step|no\.?) ?#?\d+[a-z]?(?:[.):]|\s[-–—]|\s|$)"
    r"|[#(]?\d{1,3}(?:\.\d+)*[a-z]?(?:[.):]|\s[-–—])(?!\d)|#\d+\b)\s*"
)
_FIELD = re.compile(r"@?(?P<key>[^\W\d][\w -]{0,24}?)\s*[:：]\s*(?P<value>.*)|@(?P<tag>\w+)\s*(?P<rest>.*)")
# Best first. The empty key is that of plain text.
_ASKING = ("follow-up", "follow up", "question", "q", "description", "desc", "purpose", "doc", "")
_NAMING = ("summary", "title", "report", "query", "name", "query name", "report name")
_ABOUT_THE_FILE = re.compile(
    r"(?i)(?:(?:last|date) )?(?:authors?|owner|by|date|created?|written|updated|modified|changed|run)"
    r"(?: (?:by|on|at|date))?|version|tags?|ticket|jira|database|db|db_id|schema|server|dialect|notes?|nb"
    r"|param(?:eter)?s?|args|inputs?|returns?|source|file(?: ?name)?|usage|licen[cs]e|results?|expected"
    r"|output|answer|section|category|team|status|schedule|history|change ?log|see|tables?|contact|used by"
)
_NO_QUESTION = re.compile(
    r"(?i)(?:todo|fixme|xxx|copyright|\(c\)|©|noqa|noinspection|sqlfluff|spdx|https?://|-\*-|vim:"
    r"|(?:created|written|added|updated|modified|generated) (?:by\b|on\b|\d)|\d{4}-\d\d-\d\d\b)"
    r"|(?:[:@$]\w+|\?\d*|\{\{ ?\w+ ?\}\}|\w+)\s*:?=|(?:[:@$]\w+|\{\{ ?\w+ ?\}\})\s*(?::|\s-)"
    r"|(?-i:[a-z_]+): (?:'.*'|[\d.-]+)$"
)
_CODE = re.compile(
    r"(?:SELECT|WITH|INSERT|UPDATE|DELETE|CREATE|DROP)(?:\s.*[a-z*\d(].*|$)"
    r"|(?!Select (?!.* (?i:from) ))(?i:select|insert|update|delete|create|drop)\s.*(?:[*=;]|\w\(|\w[_.]\w)"
    r"|select \w+(?:, ?\w+)* from \w+$"
)
_MORE_CODE = re.compile(
    r"(?i)(?:from|where|and|or|(?:\w+ )?join|on|(?:group|order) by|having|limit|union)\b|[()]"
)
_QUESTION = re.compile(
    r"(?i).*[?？]|(?:how|what|which|who|whose|when|where|list|show|find|give|get|count|name)\b"
)
_SAYS_NOTHING = re.compile(
    r"(?i)v?\d+|q\d*|(?:sql|query|queries|untitled|script|scratch|console|report|test|te?mp|new|old|final|copy"
    r"|draft|misc|ad|hoc|adhoc|my|saved|backup|wip|file|of|the)\d*"
)


class Asked(NamedTuple):
    text: str = ""
    follows: bool = False
    """It goes on from the query before it."""


class _Paragraph(NamedTuple):
    asked: Asked
    has_code: bool
    first_line: int
    last_line: int


def questions_of(statements: Sequence[Statement], file: str) -> list[Asked]:
    """One for each statement; empty where the file does not say."""
    queries = [at for at, one in enumerate(statements) if one.is_query]
    heads = {at: _head(statements, at) for at in queries}
    above = {at: _paragraphs(head.above) for at, head in heads.items()}
    ends = {one.last_line for one in statements}
    nearest = {at: own[-1] for at, own in above.items() if own}
    gaps = sum(
        one.last_line < heads[at].line - 1 and one.first_line - 1 not in ends for at, one in nearest.items()
    )
    asks_below = any(one.line == last.last_line + 1 for last in statements[-1:] for one in last.beside)
    # Else a comment that stands apart is the title of the file or of a section.
    gaps_are_usual = len(queries) == 1 or gaps > len(queries) / 2
    found = [Asked() for _ in statements]
    for at in queries:
        choices = [_after(statements[at])]
        if own := next((one for one in reversed(above[at]) if one.asked.text or one.has_code), None):
            is_near = own.last_line >= heads[at].line - 1 and heads[at].outer[0] != "USE"
            if is_near or (not own.has_code and (gaps_are_usual or _QUESTION.match(own.asked.text))):
                choices.insert(0, own.asked)
        # A question right under its query, with a gap before the next.
        for below in above.get(at + 1, [])[:asks_below]:
            is_under = (
                below.first_line == statements[at].last_line + 1 and below.last_line < heads[at + 1].line - 1
            )
            if is_under and not any(one.text for one in choices) and _QUESTION.match(below.asked.text):
                choices.append(above[at + 1].pop(0).asked)
        found[at] = max(choices, key=lambda one: (bool(_QUESTION.match(one.text)), bool(one.text)))
    if len(queries) == 1 and not found[queries[0]].text:
        found[queries[0]] = Asked(_from_name(PurePath(file).stem))
    return found


def _head(statements: Sequence[Statement], at: int) -> Statement:
    """The one that has the query's comments: above `DECLARE @year`, they are about what follows."""
    while at and statements[at - 1].is_setting:
        if any(one.asked.text for one in _paragraphs(statements[at].above)):
            break
        at -= 1
    return statements[at]


def _after(statement: Statement) -> Asked:
    """At the end of a longer query, a comment may be about its last line alone."""
    for one in _paragraphs(statement.beside)[:1]:
        is_whole = statement.line == statement.last_line == one.first_line
        is_near = one.first_line <= statement.last_line + 1
        if is_near and not one.has_code and (is_whole or _QUESTION.match(one.asked.text)):
            return one.asked
    return Asked()


def _paragraphs(comments: Sequence[Comment]) -> list[_Paragraph]:
    runs: list[list[Comment]] = []
    for comment in comments:
        if not runs or comment.line > runs[-1][-1].last_line + 1:
            runs.append([])
        runs[-1].append(comment)
    return [_Paragraph(*_read(run), run[0].line, run[-1].last_line) for run in runs]


def _read(comments: Sequence[Comment]) -> tuple[Asked, bool]:
    """The question in comments without a gap between them, and whether a disabled query ends them."""
    fields: dict[str, str] = {}
    key: str | None = ""
    indent, in_code, ends_in_code, is_parted = 0, False, False, False
    for own_indent, line in _lines(comments):
        is_deeper = own_indent > indent
        if _CODE.match(line) or (in_code and (is_deeper or _MORE_CODE.match(line))):
            indent = indent if in_code else own_indent
            in_code, ends_in_code = not line.endswith(";"), True
            continue
        if not line or line == "-":
            key, is_parted = "", is_parted or line == "-"
            continue
        field = _FIELD.fullmatch(line := _NUMBER.sub("", line))
        name = field and (field["key"] or field["tag"]).lower()
        if field and name in (*_ASKING, *_NAMING):
            key, line = name, field["value"] or field["rest"] or ""
        elif _NO_QUESTION.match(line) or (name and _ABOUT_THE_FILE.fullmatch(name)):
            key = None
        elif (
            key not in _ASKING and not is_deeper and (key or not line[:1].islower() or _QUESTION.match(line))
        ):
            key = ""
        elif key is None:
            continue
        indent = indent if is_deeper and not field else own_indent
        if key is not None and line:
            # What stands before a rule is a heading, and what stands before a disabled query is that one's.
            if ends_in_code or (is_parted and not key and not _QUESTION.match(fields.get("", ""))):
                fields.pop(key, None)
            fields[key] = f"{fields.get(key, '')} {line}".strip()
            in_code = ends_in_code = is_parted = False
    # One word in a banner, or in capitals, is a section's title.
    word = fields.get("", "")
    is_word = (
        len(comments) == 1
        and word.istitle()
        and word.isalpha()
        and _MARKS.sub("", comments[0].text[:_LONGEST_LINE]).strip() == word
    )
    return Asked(word) if is_word and not _SAYS_NOTHING.fullmatch(word) else _best(fields), ends_in_code


def _best(fields: dict[str, str]) -> Asked:
    texts = {key: fields[key] for key in (*_ASKING, *_NAMING) if key in fields}
    for key, text in texts.items():
        if key in _NAMING or " " not in text:
            text = re.sub(r"(?i)\s+:\w+(?: :\S+)*$|\(.*\)\W*$|\.sql$", "", text)  # sqlc's `:many`
            texts[key] = text if " " in text or not text.isascii() else _from_name(text)
    usable = [key for key, text in texts.items() if _says_something(text) or (key in _ASKING[:4] and text)]
    if not usable:
        return Asked()
    key = max(usable, key=lambda one: one in _ASKING[:4] or texts[one].endswith("?"))
    return Asked(texts[key], key.startswith("follow") or opens_as_follow_up(texts[key]))


def _lines(comments: Sequence[Comment]) -> Iterator[tuple[int, str]]:
    """Each with its indent, and without marks and borders. A rule is "-"."""
    for comment in comments:
        for raw in comment.text.expandtabs().split("\n"):
            inner = _MARKS.sub("", raw[:_LONGEST_LINE])
            line = inner if _CODE.match(inner.strip()) else _BORDER.sub("", inner)
            is_rule = not re.search(r"[\w()]", line.replace("_", "")) and len(raw.strip()) > 4
            yield len(line) - len(line.lstrip()), "-" if is_rule else " ".join(line.split())


def _from_name(name: str) -> str:
    """`03_top-customers_v2` asks for the top customers, and `query7` for nothing."""
    name = re.sub(
        r"(?i)^(?:\d{4}-?\d\d-?\d\d|q?\d{1,3}|query\d+)[ ._-]+"
        r"|(?:[ _-]+(?:v\d+|final|copy|old|new|\(\d\)))+$",
        "",
        name,
    )
    text = " ".join(
        re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Z][a-z])|_|(?<!\d)-|-(?!\d)", " ", name).split()
    )
    if not _says_something(text):
        return ""
    text = text if " " in name else text.lower()
    return text[0].upper() + text[1:]


def _says_something(text: str) -> bool:
    words = [text[one.start : one.end] for one in words_in(text)]
    is_asking = text.endswith(("?", "？")) and bool(words)
    return is_asking or (
        len(words) > 1 and any(not _SAYS_NOTHING.fullmatch(one) for one in words) and not _is_title(words)
    )


def _is_title(words: list[str]) -> bool:
    """`Sales queries` names a collection."""
    return len(words) <= 3 and words[-1].lower() in ("queries", "reports", "scripts", "section")
