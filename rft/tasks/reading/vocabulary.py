"""Finding which one of a closed set of names (labels, or the texts of options) a response gives."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rft.core.identity import fold
from rft.tasks.reading.extraction import NEGATION, Final, split_explanation, unwrap
from rft.tasks.reading.verdicts import NAME, verdict

_TOKEN = re.compile(r"(?<![\w-])-\d++(?:\.\d++)*+|\d++(?:\.\d++)++|[^\W_]++|[^\s_]")
_INNER_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=\w)")
_DECORATION = {*"*`\"'“”‘’$", "\\"}
_KIND = "label|category|class|intent|sentiment|topic|option|choice"
# A name counts only where an answer can stand, so that an echo of the question, a longer unknown name
# and a list of names outside the set are not taken for it.
_LEAD_IN = re.compile(
    rf"(?:^[-•#(\[ ]*|(?:[:=>]|\b(?:is|are|was|be|s|as|about|under|belongs to"
    rf"|say|choose|pick|select|has|like|into|seems|sounds|expresses|indicates|{_KIND}))"
    r"(?: (?:a|an|the|clearly|definitely|probably|likely|most|mostly|overall|very|strongly)){0,3}[ (\[]*)$"
)
_LEAD_OUT = re.compile(
    rf"[)\] ]*(?:(?:{_KIND})|is (?:the )?(?:correct|right|best|answer)(?: (?:{_KIND}|answer))?)?[ .!。]*"
)
# After a name, these only say where or for whom it holds. Any other word may be part of a longer name.
_ASIDE = re.compile(r"(?:[:;,(]|(?:to me|overall|here|in (?:tone|nature|this|my)|based on|given)\b).*")
_CONTRAST = re.compile(r"\b(?:but|however|yet|though|although|and|also|maybe|perhaps|unless)\b|\?")
_THING = re.compile(
    r"(?:review|e ?-? ?mail|message|text|article|story|news|piece|comment|tweet|post|statement|sentence|one"
    r"|tone|opinion|view|attitude|question|request|query|report|case)\b"
)
_DISMISSED = re.compile(r"\b(?:nothing|no|not|neither|without|rather than)(?: [\w-]++){1,4}", re.I)
_DOUBT = re.compile(r"\b(?:or|either|if|whether|wrong|incorrect|unlikely|opposite)\b")

Key = tuple[str, ...]


def name_key(text: str) -> Key:
    """Equal for names that differ only in case, separators, quotes or closing punctuation."""
    tokens = _tokens(unwrap(text))
    while len(tokens) > 1 and tokens[-1] in ".?!":
        tokens = tokens[:-1]
    return tokens


@dataclass(frozen=True)
class Reading:
    """The name that a response gives, if it commits to exactly one."""

    name: str | None
    mentioned: tuple[str, ...] = ()


class Vocabulary:
    """A set of names. The first spelling of each is its canonical one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[Key, str] = {}
        for name in names:
            self._names.setdefault(name_key(name), name.strip())
        self._names.pop((), None)
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for key in self._names:
            self._lengths[key[0]].add(len(key))

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    def canonical(self, text: str) -> str | None:
        """The name that the whole of `text` spells."""
        return self._names.get(name_key(text))

    def read(self, final: Final) -> Reading:
        """The name that a final answer gives."""
        reading = self.read_plain(final)
        name = reading.name or verdict(final, self.masked)
        return Reading(name, (name,)) if name else reading

    def masked(self, text: str) -> tuple[str, set[str]]:
        """The text in lower case with `NAME` for each name, and those names."""
        tokens = _tokens(text)
        kept = [*tokens]
        for start, end in reversed([*self._spans(tokens)]):
            kept[start:end] = [NAME]
        return " ".join(kept) + " unknown" * self._has_longer_name(text), {*self.mentions(text)}

    def read_plain(self, final: Final) -> Reading:
        """Where it stands alone, or after words such as "it is"."""
        name = self.canonical(final.text)
        claim, explanation = (final.text, "") if name else split_explanation(final.text)
        if name is None:
            # An unmarked response commits to nothing while it goes on to speak of other names.
            rest = _DISMISSED.sub("", explanation) if final.mark in ("none", "tag", "box") else ""
            found = self.mentions(f"{claim}\n{rest}" if self.canonical(claim) or not rest else final.text)
            if len(found) != 1:
                return Reading(None, found)
            name = self._claimed(claim)
            if name is None and final.mark == "none":
                claim, explanation = split_explanation(_conclusion(final.text))
                name = self._claimed(claim)
            if name is None:
                return Reading(None, found)
        if final.is_withdrawn(explanation) or self._listed(explanation + final.after, name):
            return Reading(None, (name,))
        return Reading(name, (name,))

    def mentions(self, text: str) -> tuple[str, ...]:
        tokens = _tokens(text)
        return tuple(dict.fromkeys(self._names[tokens[start:end]] for start, end in self._spans(tokens)))

    def besides_names(self, text: str) -> list[str]:
        """The words and signs that are part of no name."""
        tokens = _tokens(text)
        named = {place for start, end in self._spans(tokens) for place in range(start, end)}
        return [token for place, token in enumerate(tokens) if place not in named]

    def _claimed(self, claim: str) -> str | None:
        tokens = _tokens(unwrap(claim))
        spans = list(self._spans(tokens))
        if not spans or self._has_longer_name(claim):
            return None
        start, end = spans[-1]
        before, after = (
            " ".join(token for token in part if token not in _DECORATION)
            for part in (tokens[:start], tokens[end:])
        )
        clause = re.split(r"[,.;]", before[-200:])[-1]
        if NEGATION.search(clause.replace("n t ", "n't ")) or _DOUBT.search(clause):
            return None
        stands_alone = _LEAD_IN.search(before[-200:]) and (
            _LEAD_OUT.fullmatch(after[:200])
            or ((before or after.startswith("(")) and _adds_nothing(after[:200]))
        )
        return self._names[tokens[start:end]] if stands_alone else None

    def _has_longer_name(self, text: str) -> bool:
        """As `billing_issue` is beside `billing`."""
        joined = (word for word in re.findall(r"\w++", text) if "_" in word.strip("_"))
        return any(self.mentions(word) and self.besides_names(word) for word in joined)

    def _listed(self, following: str, name: str) -> bool:
        """Whether another name stands by itself after the answer, as the next item of a list."""
        items = re.split(r"[\n,;.]|\s-\s", following)
        return any(self.canonical(item.strip("-* ")) not in (None, name) for item in items)

    def _spans(self, tokens: Key) -> Iterator[tuple[int, int]]:
        """Longest match first, so that "not spam" is not also read as "spam"."""
        start = 0
        while start < len(tokens):
            lengths = self._lengths.get(tokens[start], ())
            length = max((n for n in lengths if tokens[start : start + n] in self._names), default=0)
            if length:
                yield start, start + length
            start += length or 1


def _adds_nothing(after: str) -> bool:
    """Whether the rest of a sentence leaves the name before it standing, as in "a positive review"."""
    thing = _THING.match(after)
    rest = after[thing.end() :].strip() if thing else after
    is_clause = len(rest.split()) > 3 and re.search(r"\w \w", rest)  # and no list of single words
    is_explained = rest.startswith(":") or (is_clause and not _CONTRAST.search(rest))
    is_aside = _ASIDE.fullmatch(rest) and (is_explained or rest[0] not in ";,(")
    doubted = not rest.startswith(":") and any(one.search(rest) for one in (_CONTRAST, _DOUBT, NEGATION))
    return not doubted and (
        not rest.strip(" .!")
        or bool(is_aside)
        or bool(thing and rest.startswith(("about ", "of ", "on ", "toward")))
    )


def _conclusion(text: str) -> str:
    """The last sentence, unless what comes before it is a fragment, as in a list."""
    sentences = [each for each in re.split(r"[.!]\s|\n", text) if each.strip()]
    return sentences[-1] if len(sentences) > 1 and len(sentences[-2].split()) >= 3 else ""


def _tokens(text: str) -> Key:
    return tuple(_TOKEN.findall(_INNER_HYPHEN.sub(" ", fold(text).replace("\\_", "_"))))
