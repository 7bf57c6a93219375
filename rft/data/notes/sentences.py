"""The ways in which a sentence names a term. Those with punctuation hold in any language."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

OPEN, CLOSE = "\x02", "\x03"
"""Around emphasised words."""

_MOST_WORDS, _LONGEST_NAMING = 8, 200
_MARKED = rf"{OPEN}[^{CLOSE}]+{CLOSE}|\"[^\"]+\"|“[^”]+”|„[^“]+“|«[^»]+»|‘[^’]+’|(?<!\w)'[^']+'(?!\w)"
_ARTICLE = r"(?:(?:the (?:term|word|phrase)|an?|the)\s+)?"
_IF = r"(?:only )?(?:when(?:ever)?|if|once|as soon as|as long as|after)\b"
_CALLED = r"(?:called|considered|deemed|known as|referred to as|said to be|(?:count|class|treat)\w* as)"
_MEANS = (
    r"(?:means?|refers? to|stands? for|denotes?|represents?|equals?|is short for"
    r"|(?:is|are|can be) (?:defined|calculated|computed|measured) (?:as|by))\b"
)
_SEPARATOR = rf"(?::=|:(?=\s|$|{CLOSE}|[^\W\d])|：|(?<![<>!])=>?|\s(?:--?|->|\|)\s|[–—→\t])"


class Naming(NamedTuple):
    names: tuple[str, ...]
    text: str
    is_label: bool = False
    is_weak: bool = False
    """A plain "X is Y", which may only be saying more about another term."""


def _form(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)


# Where there is no `rest`, the term stands inside the sentence, which is kept whole.
_WORDED = (
    _form(r"(?:by|when (?:we|people|someone) says?) (?P<term>.+?),? (?:we|they) mean,? (?P<rest>)"),
    _form(r"we define (?P<term>.+?) as (?P<rest>)"),
    _form(rf"we (?:call|consider|count|treat) .+? (?P<term>{_MARKED})"),
    _form(rf"we (?:call|consider|count|treat) .+ as (?P<term>.+?)(?:,? {_IF}|\.?$)"),
    _form(rf"we (?:call|consider) {_ARTICLE}\w+ (?P<term>.+?),? {_IF}"),
    _form(rf"(?P<term>.+?) {_MEANS}[:,]?(?P<rest>)"),
    _form(rf".+? (?:(?:is|are) {_CALLED}|counts? as) (?P<term>.+?)(?:,? {_IF}|\.?$)"),
    _form(rf"(?:[\w-]+ ){{1,4}}?(?:is|are|becomes?) (?!\w+ed as\b)(?P<term>{_ARTICLE}\S+(?: \S+)?),? {_IF}"),
)
_LABELLED = re.compile(
    rf"(?P<term>(?>{_MARKED}|\([^()]*\)|[^:=：])+?|{OPEN}[^:]+)\s*(?P<mark>{_SEPARATOR}){CLOSE}?"
)
_COPULA = _form(r"(?P<term>.+?) (?:(?:is|are):? |(?=ha(?:s|ve)(?:n't)? ))(?P<rest>)")
_ASKED = _form(r"(?:Q: *)?(?:what|who) (?:is|are|counts as) (?P<term>.+)\?$")
_EMPHASISED = _form(rf"(?P<term>(?:an? )?{OPEN}[^{CLOSE}]+{CLOSE}(?: \([^()]*\))?)\.?\s+(?P<rest>)")
_SAYS_WHAT = _form(r"(?:an?|any\w*|one|ones|those|some(?:one|body|thing)|every|all|when|where)\b")
_SAYS_HOW = _form(
    r"(?:in|on|at|of|to|by|for|not|never|always|also|only|still|usually|more|less|over|under|above|below"
    r"|between|null|kept|shown|given|held|\w+ed)\b"
)
_NO_TERM = _form(
    r"(?:this|that|these|those|it|its|they|their|there|here|we|you|i|all|each|every\w*|some|most|if|when|which"
    r"|what|and|but|so|or|please|always|never|do|don't|use|see|select|from|where|in|for|note that)\s"
    r"|(?:this|that|these|it|they|there|here|which|we|notes?|nb|n\.b\.|examples?|e\.g\.|i\.e\.|sql|query|formula"
    r"|meaning|description|rule|logic|filter|condition|owner|author|source|todo|tip|important|warning|caveat"
    r"|remember|exceptions?|(?:last )?updated|(?:our |business )?(?:definitions?|glossary|terms|terminology)"
    r"|q|a|general|overview|introduction|conventions|misc\w*|other|https?)$"
)
_CLAUSE = _form(
    r"\b(?:that|which|who|whose|when|if|is|are|was|were|has|have|must|should|means|refers? to|stands for)\b"
)
_CODE = re.compile(r"[=<>`*:]|\w\(|\b(?:LIKE|BETWEEN|IS (?:NOT )?NULL|IN ?\()")
_LITERAL = re.compile(r"\s*(?:'[^']*'|-?[\d.]+|(?i:true|false))\s*(?:[.,;)]|$|(?i:and|or)\b)")
_ALSO = r"(?:or|aka|a\.k\.a\.?|also(?: known as| called)?|sometimes(?: called)?|short for)"
_END = re.compile(
    r"`[^`]*`|\([^()]*\)|(?<!\w)'[^'\n]*'(?!\w)|\b(?:e\.g|i\.e|a\.k\.a|vs|incl|excl|approx)\."
    rf"|(?P<end>[.!?][\"”]?\s+|[;。]\s*|\n|,\s+(?:and |while )?(?=(?:an? )?(?:{_MARKED})|"
    r"[\w ]+ refers? to|an? [\w ]{1,30} is (?:one|an?) ))"
)


def plain(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "").strip()


def sentences(lines: Sequence[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Each with its line. A line's end, a semicolon or a comma ends one only before another definition."""
    text = "\n".join(line for _, line in lines)
    ends = [one for one in _END.finditer(text) if one["end"]]
    start = 0
    for end, following in zip(ends, [*ends[1:], None], strict=False):
        before = text[start : end.start()]
        if end[0][0] not in ".!?。":
            named = naming(text[end.end() : following.start() if following else None])
            if not named or (end[0] == "\n" and _is_wrapped(before, text[end.end()], named)):
                continue
        elif end[0][0] == "." and re.fullmatch(rf"\d+|{OPEN}[^{CLOSE}]+{CLOSE}", before):
            continue
        stop = end.end() if end[0][0] in ".!?。;" else end.start()
        yield lines[text.count("\n", 0, start)][0], text[start:stop].replace("\n", " ").strip()
        start = end.end()
    if text[start:].strip():
        yield lines[text.count("\n", 0, start)][0], text[start:].replace("\n", " ").strip()


def _is_wrapped(before: str, first_letter: str, named: Naming) -> bool:
    """Whether a line that could be a definition only goes on with the one before it."""
    if before.endswith(":"):
        return not named.is_label
    is_cut = not named.is_label and first_letter.islower() and before[:1].isupper()
    return is_cut or bool(re.search(r"(?i)(?:[,=(+*/-]|\b(?:and|or|the|an?|of|where|when|with|if))$", before))


def naming(sentence: str) -> Naming | None:
    """None if the sentence defines nothing."""
    head = sentence[:_LONGEST_NAMING]
    if asked := _ASKED.match(head):
        return _naming(asked["term"], "")
    label = _LABELLED.match(head)
    if label and (named := _naming(label["term"], sentence[label.end() :])):
        # `status = 'paid'` is a condition.
        is_column = label["mark"] == "=" and re.fullmatch(r"[\w.`]+", label["term"].strip())
        value = re.split(f" {_MEANS}", named.text)[0]
        if not (is_column and (_LITERAL.match(value) or "." in label["term"])):
            return named._replace(is_label=True)
    for form in _WORDED:
        if not (found := form.match(head)):
            continue
        rest = sentence[found.end() :] if "rest" in form.groupindex else sentence
        named = _naming(found["term"], rest)
        if not named and "rest" in form.groupindex and _CODE.search(found["term"]):
            named = _naming(rest.rstrip(".;"), found["term"])  # status = 'A' means finished
        if named:
            return named
    if (found := _COPULA.match(head)) and (named := _naming(found["term"], sentence[found.end() :])):
        if re.search(_MARKED, found["term"]) or _SAYS_WHAT.match(named.text):
            return named
        # "Premium products are priced above 100", but not "Prices are shown in cents".
        is_narrowed = " " in named.names[0] and not sentence.lower().startswith("the ")
        says_how = _SAYS_HOW.match(named.text)
        if (
            is_narrowed
            if named.text.startswith(("has", "have"))
            else not says_how or (is_narrowed and re.search(r"\d", named.text))
        ):
            return named._replace(is_weak=True)
    if (found := _EMPHASISED.match(head)) and (named := _naming(found["term"], sentence[found.end() :])):
        return named._replace(is_label=True)
    return None


def heading_naming(text: str) -> Naming | None:
    text = asked["term"] if (asked := _ASKED.match(text)) else text
    return _naming(re.sub(r"^\d+(?:\.\d+)*[.)]\s+", "", text), "")


def is_label(line: str) -> bool:
    """Whether the line could be a term and nothing more."""
    words = plain(line)
    named = naming(line)
    is_short = len(words.split()) <= 6 and not words.endswith((".", ",", ";", "!"))
    return is_short and not (named and named.text) and heading_naming(line) is not None


def _naming(term: str, rest: str) -> Naming | None:
    """`VIP (or key account)` has two names, and `Revenue (in euros)` one, with a remark."""
    term, asides, others = term.strip().rstrip(",:?"), [], []
    bare = plain(re.sub(r"\s\([^()]*\)", "", term))
    for aside in re.findall(r"\s\(([^()]*)\)", term):
        other = re.sub(rf"(?i)^{_ALSO}[:,]?\s+", "", aside)
        is_short_form = _initials(bare.partition("/")[0]) == plain(aside).upper() or (
            bare.isupper() and not _SAYS_HOW.match(aside)
        )
        if other != aside or is_short_form or re.fullmatch(_MARKED, aside):
            others.append(other)
        else:
            asides.append(f"({aside})")
    term = re.sub(r"\s\([^()]*\)", "", term)
    parting = rf"(?i)({_MARKED})|,?\s+{_ALSO}\s+(?!more|less)|,\s+|\s/\s|(?<=\w\w)/(?=\w\w)"
    names = []
    for text in (term, *others):
        # Emphasis may span several names, and quotes hold just one.
        text = re.sub(parting, lambda one: one[1] or "\n", plain(text))
        names += [_name(one) for one in text.split("\n") if one.strip()]
    if not names or not all(names):
        return None
    return Naming(tuple(dict.fromkeys(names)), " ".join([*asides, rest.strip()]).strip())


def _name(text: str) -> str:
    """Empty if it cannot be one."""
    text = re.sub(rf"(?i)^{_ARTICLE}", "", text.strip().rstrip(":."))
    if re.fullmatch(rf"{_MARKED}|`[\w .-]+`", text):
        return text[1:-1].strip(" ,.")
    text = re.sub(_MARKED, lambda one: one[0][1:-1], text)
    is_name = len(text.split()) <= _MOST_WORDS and re.search(r"[^\W\d]", text)
    return (
        text if is_name and not (_NO_TERM.match(text) or _CLAUSE.search(text) or _CODE.search(text)) else ""
    )


def _initials(text: str) -> str:
    return "".join(word[0] for word in re.findall(r"\w+", re.sub(rf"(?i)^{_ARTICLE}", "", text))).upper()
