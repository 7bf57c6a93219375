"""What a question's words name and ask for.

The cues are English. In another language none is found, so the rows and the model's likelihood decide alone.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator

from text_to_num import alpha2digit

from rft.core.meanings import stem

_HIGH = "highest largest biggest greatest longest tallest heaviest widest densest most maximum max".split()  # noqa: SIM905
_LOW = "lowest smallest shortest fewest cheapest lightest sparsest least minimum min".split()  # noqa: SIM905
_EXTREME = "|".join((*_HIGH, *_LOW, "oldest|youngest|newest|latest|earliest|fastest|slowest"))
_CUES = {
    "high": "(?<!at )(?:{})".format("|".join(_HIGH)),
    "low": "(?<!at )(?:{})".format("|".join(_LOW)),
    "extreme": rf"(?<!at )(?:{_EXTREME})",
    "ranking": r"\w{2,}est|most|least|top|bottom|best|worst|first|last|recent",
    "sort": r"sort(?:ed)?|order(?:ed)? by|in (?:\w+ )?order of|alphabetical(?:ly)?|chronological(?:ly)?"
    r"|ascending|descending|(?:in|de)creasing order|rank(?:ed)? (?:\w+ ){0,3}by"
    r"|(?:\w{2,}est|most|least|best|worst) (?:\w+ ){0,3}first"
    r"|(?:\w{2,}est|most|least) to (?:the )?(?:\w{2,}est|most|least)",
    "distinct": "distinct|different|unique|without (?:duplicates|repeats)",
    "average": "average|avg|mean",
    "sum": "total|sum|summed|combined|altogether",
    "count": "how many|number of|count",
    "negation": "not|no|never|without|except|excluding|other than|n t",
    "inclusive": r"at (?:least|most)|or (?:more|less|fewer|later|earlier|above|below|equal|after|before)"
    r"|up to|since|not? (?:more|less|fewer|later|earlier) than",
    "strict": r"(?:more|less|fewer|\w+er) than|over|under|above|below|after|before|exceed\w*",
    "either": "either|or(?! (?:more|less|fewer|later|earlier|above|below|equal|after|before))",
    "pattern": r"contain\w*|start\w*|begin\w*|end\w*|like|substring|letter|includ\w*|mention\w*",
}
# Words that frame a question, even where a column or a stored value is spelled the same.
FRAMING = frozenset(
    """all and any are but can count each find for from get give has have how its list many much name names
    new none not number one order other out per return show tell than that the their there this total was were
    what when where which who with yes you""".split()  # noqa: SIM905
)
_SHORTEST_PREFIX, _LONGEST_PHRASE, _FEWEST_WORDS, _LONGEST_QUESTION = 4, 6, 3, 4000
_SMALLER_UNITS = {"minute": (60,), "hour": (60, 3600), "day": (24, 86_400), "week": (7,), "year": (12, 365)}
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")


def words_of(text: str) -> list[str]:
    """Without case or accents."""
    return [word.casefold() for word in as_typed(text)]


def as_typed(text: str) -> list[str]:
    plain = "".join(one for one in unicodedata.normalize("NFKD", text) if not unicodedata.combining(one))
    return re.findall(r"[^\W_]+", plain)


@functools.lru_cache(maxsize=100_000)
def parts_of(name: str) -> tuple[str, ...]:
    """The words of `order_date` or `OrderDate`."""
    return tuple(words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2])))


class Wording:
    """Its methods give words by their places in the question.

    The question is the text's last line of some length. What comes before, such as earlier turns,
    definitions or a schema, can vouch for a constant, and asks for nothing.
    """

    def __init__(self, text: str) -> None:
        lines = reversed(text.splitlines())
        question = next((line for line in lines if len(line.split()) >= _FEWEST_WORDS), text)[
            -_LONGEST_QUESTION:
        ]
        self.all_text = " ".join(words_of(text))
        self.all_numbers = [one.replace(",", "") for one in _NUMBER.findall(text)]
        self.words = words_of(question)
        self.numbers = [one.replace(",", "") for one in _NUMBER.findall(question)]
        self.capitalised = {
            place for place, word in enumerate(as_typed(question)) if place and not word.islower()
        }
        self._text = " ".join(self.words)
        self._spelled = _NUMBER.findall(alpha2digit(self._text.encode(errors="replace").decode(), "en", 0))
        self._like = functools.cache(self._words_like)
        self.cues = functools.cache(self._cues)

    def named_by(self, name: str) -> set[int]:
        return set().union(*map(self._like, parts_of(name)))

    def names_whole(self, name: str) -> bool:
        return all(map(self._like, parts_of(name)))

    def spells(self, name: str) -> set[int]:
        """Where the name stands as it is, but for its endings."""
        stems, parts = list(map(stem, self.words)), list(map(stem, parts_of(name)))
        starts = (start for start in range(len(stems)) if stems[start : start + len(parts)] == parts)
        return {start + step for start in starts for step in range(len(parts))}

    def mentions(self, constant: str, *, is_bound: bool = False) -> bool:
        """A date counts if its year is named, and a number in any unit."""
        if number := _NUMBER.match(constant.lstrip("-")):
            given = (form for own in (*self.all_numbers, *self._spelled) for form in self.in_any_unit(own))
            return any(is_about(number[0], form, is_bound) for form in given)
        return bool(self.named_by(constant)) or f" {' '.join(words_of(constant))} " in f" {self.all_text} "

    def in_any_unit(self, number: str) -> list[str]:
        """A span of time may be stored in a smaller unit."""
        unit = number.isdecimal() and re.search(rf"\b{number} ({'|'.join(_SMALLER_UNITS)})s?\b", self._text)
        return [number, *(str(int(number) * factor) for factor in (_SMALLER_UNITS[unit[1]] if unit else ()))]

    def phrases(self) -> Iterator[range]:
        count = len(self.words)
        return (
            range(start, end)
            for start in range(count)
            for end in range(start + 1, min(start + _LONGEST_PHRASE, count) + 1)
        )

    def text(self, places: range) -> str:
        return " ".join(self.words[places.start : places.stop])

    def _cues(self, cue: str) -> set[int]:
        """Where each begins."""
        return {
            self._text.count(" ", 0, one.start()) for one in re.finditer(rf"\b(?:{_CUES[cue]})\b", self._text)
        }

    def _words_like(self, part: str) -> set[int]:
        def is_like(word: str) -> bool:
            # As in "indep" for "independence", "dense" for "density", and "language" in "countrylanguage".
            pairs = ((part, word), (stem(word), part))
            is_short_for = any(
                len(short) >= _SHORTEST_PREFIX and long.startswith(short) for short, long in pairs
            )
            is_inside = len(stem(word)) > _SHORTEST_PREFIX and stem(word) in part
            return stem(word) == stem(part) or ((is_short_for or is_inside) and word not in FRAMING)

        return {place for place, word in enumerate(self.words) if is_like(word)}


def is_about(constant: str, number: str, is_bound: bool) -> bool:
    """5000 may be "5k", 0.2 "20%", and the bound in `> 2` "at least 3"."""
    digits = [re.sub(r"\D", "", one).strip("0") for one in (constant, number)]
    is_next = abs(float(constant.replace(",", "")) - float(number.replace(",", ""))) == 1
    return digits[0] == digits[1] or (is_bound and is_next)
