"""What an English description names, in its order: "2 to 4 capital letters, then a dash".

This is a word list and no parser. It suggests edits and raises doubts, and the strings decide.
"""

import functools
import itertools
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rft.tasks.regex.patterns import Term, terms

_LONGEST, _LONGEST_LIST = 2000, 12
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SIGNS = {
    r"dash(?:es)?|hyphens?": "-",
    r"commas?": ",",
    r"semi[- ]?colons?": ";",
    r"colons?": ":",
    r"dots?|periods?|full ?stops?": ".",
    r"underscores?": "_",
    r"slash(?:es)?": "/",
    r"spaces?": " ",
    r"at signs?": "@",
}
_CLASSES = {
    r"(?:letters? in )?(?:capitals?|upper[- ]?case)(?: letters?| characters?)?": "A-Z",
    r"(?:letters? in )?(?:lower[- ]?cases?|small)(?: letters?| characters?)?": "a-z",
    r"alphanumerics?(?: characters?)?": "A-Za-z0-9",
    r"special characters?": "^A-Za-z0-9",
    r"letters?|alphabets?": "A-Za-z",
    r"(?:digits?|numbers?(?! of)|numerics?|numerals?)(?: numbers?| numeric)?(?: values?)?": "0-9",
}
# The first is what the words say, and any other what people also mean by them.
_COUNTS = {
    r"(?:between )?(\d+) ?(?:-|–|to|or) ?(\d+)": ["{0},{1}"],
    r"between (\d+) and (\d+)": ["{0},{1}"],
    r"(?:at ?least |minimum of )?(\d+) ?(?:or more|\+|plus)": ["{0},"],
    r"(?:at ?least|minimum of) (\d+)": ["{0},"],
    r"more than (\d+)": ["{above},", "{0},"],
    r"(?:up ?to|at most|no more than|maximum of) (\d+)": ["1,{0}", "0,{0}"],
    r"(\d+) or (?:less|fewer)": ["1,{0}", "0,{0}"],
    r"(?:any|arbitrary) (?:number|amount) of": ["1,", "0,"],
    r"(?<!number )(?<!digit )(\d+)(?!'s)": ["{0}"],
}
_WORDS = {
    "quoted": r"""["“”] ?([^\s"“”]{1,40}) ?["“”]s?"""
    r"""|(?<![a-z])['‘`] ?([^\s'‘’`]{1,40}) ?['’`]s?"""
    r"|(\w)'s|(?-i:([B-HJ-TV-Z])s)|(?:(?<=number )|(?<=digit ))(\d+)s?",
    "parts": r"(?:sub)?strings|parts|groups|sections|segments|sequences|times",
    "separated": r"sep[ae]rat\w+",
    "was_optional": r"(?:is|are) (?:also )?optional|\(optional\)",
    "optional": r"option\w*",
    "not": r"not|non|isn't|aren't|other than|except|without|but",
    "or": r"and/or|or",
    "and": r"and|,",
    "then": r"then|follow\w*|next|after|end\w*|start\w*|begin\w*|around|before|between"
    r"|first|second|third|last|final\w*|string|[.;]",
    "text": r"(?-i:[b-zB-HJ-Z]|[a-z]+[A-Z]\w*|[A-Z]{2,}[a-z]*)",
}
_QUOTE = r"""(?:"[^"]++"|“[^”]++”|'[^']++'|`[^`]++`)"""
_EXAMPLES = re.compile(
    r"(?:(?P<denied>(?:\bnot|n't|\bnever) (?:match|accept)|\brejects?|\bbut not)"
    r"|(?:^|(?<=[.;:!?])\s+)"  # a sentence's start: "the end must match" is about a part
    r"(?:(?:it )?(?:should |must )?(?:match(?:es)?|accepts?)|examples?|for example|e\.g\.))"
    rf"[:,]? (?P<quotes>{_QUOTE}(?:(?:,? (?:and|or) |, ){_QUOTE})*+)"
    r"(?=\s*(?:[.;)]|,? but not|,? and (?:not|reject)|$))",
    re.I,
)
_OTHER = re.compile(r"[^\W\d]+|.", re.S)
_KINDS: list[tuple[str, Any, re.Pattern[str]]] = [
    (kind, value, re.compile(rf"(?:{words})(?:(?<![a-z])|(?![a-z']))", re.I))
    for kind, table in (("count", _COUNTS), ("sign", _SIGNS), ("class", _CLASSES))
    for words, value in table.items()
] + [
    (kind, None, re.compile(rf"(?:{words})(?:(?<![a-z])|(?![a-z']))", re.I)) for kind, words in _WORDS.items()
]


class _Token(NamedTuple):
    kind: str
    value: Any
    word: str


@dataclass
class _Item:
    text: str
    """A constant, or what stands between a class's brackets."""
    is_class: bool
    counts: list[str]
    is_plural: bool

    @property
    def atom(self) -> str:
        return f"[{self.text}]" if self.is_class else _escaped(self.text)


@dataclass
class _Phrase:
    items: list[_Item] = field(default_factory=list)
    """Alternatives."""
    is_optional: bool = False


@dataclass(frozen=True)
class Wording:
    parts: tuple[tuple[str, ...], ...]
    """Each as the patterns that it may mean, the likeliest first."""
    separator: str
    """Of a list, as a pattern."""
    length: int | None
    """Of that list, where it says."""
    constants: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def read_wording(question: str) -> Wording:
    tokens = _tokens(question[:_LONGEST])
    separator, length = _take_list(tokens)
    constants = tuple(value for kind, value, _ in tokens if kind == "text")
    return Wording(tuple(map(_spellings, _phrases(tokens))), separator, length, constants)


def quoted_examples(question: str) -> list[tuple[str, bool]]:
    """The whole strings that it quotes, each with whether it must match. In doubt a quote is only a part."""
    return [
        (quote[1:-1], not found["denied"])
        for found in _EXAMPLES.finditer(question[:_LONGEST])
        for quote in re.findall(_QUOTE, found["quotes"])
    ]


def _tokens(question: str) -> list[_Token]:
    """The words that are on the list."""
    text = re.sub(
        rf"(?<![\"'])\b(?:{'|'.join(_NUMBERS)})\b",
        lambda found: str(_NUMBERS.index(found[0].lower())),
        " ".join(question.split()),
        flags=re.I | re.A,
    )
    is_shouted = 2 * sum(map(str.isupper, text)) > len(text)
    tokens, position = [], 0
    while position < len(text):
        kind, value, found = next(
            ((kind, value, found) for kind, value, words in _KINDS if (found := words.match(text, position))),
            ("", "", _OTHER.match(text, position)),
        )
        assert found
        position = found.end()
        if kind == "count":
            value = [
                one.format(*found.groups(), above=int(found[1]) + 1 if found.groups() else 0) for one in value
            ]
        elif kind == "quoted":  # a sentence's own stop is often put inside the quotes
            kind, value = "text", re.sub(r"(?<=[^,.])[,.]$", "", found[found.lastindex or 0])
        elif kind == "text":
            kind, value = "" if is_shouted else kind, found[0]
        if kind:
            tokens.append(_Token(kind, value, found[0]))
    return tokens


def _take_list(tokens: list[_Token]) -> tuple[str, int | None]:
    """Removes the sign of "three dash separated strings", or of "three strings separated by dashes"."""
    kinds = [one.kind for one in tokens]
    beside = (place for at, kind in enumerate(kinds) if kind == "separated" for place in (at - 1, at + 1))
    signs = [at for at, one in enumerate(tokens) if one.kind in ("sign", "text") and not one.value.isalnum()]
    if (place := next((at for at in beside if at in signs), None)) is None:
        return "", None
    separator = tokens.pop(place).value
    pairs = itertools.pairwise(one for one in tokens if one.kind != "separated")
    count = next((one.value[0] for one, noun in pairs if (one.kind, noun.kind) == ("count", "parts")), "")
    return _escaped(separator), int(count) if count.isdigit() and 0 < int(count) <= _LONGEST_LIST else None


def _phrases(tokens: list[_Token]) -> list[_Phrase]:
    phrases: list[_Phrase] = []
    counts: list[str] = []
    since = {"then"}  # the kinds of word since the last item
    for kind, value, word in tokens:
        if kind == "was_optional" and phrases:
            phrases[-1].is_optional = True
        elif kind in ("count", "parts", "then"):
            counts = value if kind == "count" else []
        if kind not in ("class", "sign", "text"):
            since.add(kind)
            continue
        is_class = kind == "class"
        text = f"^{value}".removeprefix("^^") if is_class and "not" in since else value
        item = _Item(text, is_class, counts, is_plural=is_class and word.lower().endswith("s"))
        last = phrases[-1].items[-1] if phrases else None
        if last and not since and kind != "sign" and last.is_class != is_class:  # capital "S", or "S" letters
            phrases[-1].items[-1] = replace(item, counts=last.counts) if last.is_class else last
        elif last and _is_alternative(last, since):
            phrases[-1].items.append(item)
        else:
            phrases.append(_Phrase([item], "optional" in since))
        counts, since = [], set()
    return phrases


def _is_alternative(last: _Item, since: set[str]) -> bool:
    """As in "2 letters or 3 digits", and in "letters and digits"."""
    return "then" not in since and (
        "or" in since or (since == {"and"} and last.is_plural and not last.counts)
    )


def _spellings(phrase: _Phrase) -> tuple[str, ...]:
    first, *others = items = phrase.items
    usual = ["1", "1,"] if any(one.is_class for one in items) else ["1"]
    found = []
    for count in first.counts or (usual[::-1] if any(one.is_plural for one in items) else usual):
        if not any(one.counts for one in others):
            found.append(_repeated(_either(items), count))
        if others:
            found.append(f"({'|'.join(_repeated(one.atom, [*one.counts, count][0]) for one in items)})")
    return tuple(dict.fromkeys(_repeated(one, "0,1") if phrase.is_optional else one for one in found))


def _either(items: list[_Item]) -> str:
    if len(items) == 1:
        return items[0].atom
    if any(one.text[0] == "^" if one.is_class else len(one.text) > 1 for one in items):
        return f"({'|'.join(one.atom for one in items)})"
    inner = (one.text if one.is_class else re.sub(r"[-\\\]\[^]", r"\\\g<0>", one.text) for one in items)
    return f"[{''.join(dict.fromkeys(inner))}]"


def _repeated(pattern: str, count: str) -> str:
    if count == "1":
        return pattern
    mark = {"0,1": "?", "0,": "*", "1,": "+"}.get(count, f"{{{count}}}")
    return pattern + mark if terms(pattern + mark) == [Term(pattern, mark)] else f"({pattern}){mark}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
