"""The numbers and dates in a definition: how a query may write each, and on which side of it the rows lie."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from dateutil import parser
from dateutil.relativedelta import relativedelta
from sqlglot import exp
from text_to_num import alpha2digit

from rft.tasks.sql.luck.wording import Wording, parts_of

Bound = type[exp.Binary]

_UP = "more|greater|higher|larger|bigger|longer|later|heavier"
_DOWN = "less|fewer|lower|smaller|shorter|earlier"
_OVER, _UNDER = rf"(?:{_UP}) than|over|above|after|exceed\w*", f"(?:{_DOWN}) than|under|below|before"
_OR = r"N(?: \w+){0,2} (?:or|and)"
_RANGE, _OTHER_END = "between {0} and {1}|from {0} to {1}", r"(?:\w+ )?\W?\d\S*(?: \w+){0,2}"
# The first that fits holds. `N` stands for the quantity.
_BOUNDS: dict[Bound, str] = {
    exp.GTE: rf"(?:at least|since|or after|not? (?:{_UNDER})|>=|≥) N|{_OR} (?:{_UP}|over|above|after|up)\b"
    r"(?! than| \d)|" + _RANGE.format(r"N(?: \w+)?", _OTHER_END),
    exp.LTE: rf"(?:at most|up to|or before|not? (?:{_OVER})|<=|≤) N|{_OR} (?:{_DOWN}|under|below|before)\b"
    r"(?! than| \d)|" + _RANGE.format(_OTHER_END, "N"),
    exp.GT: f"(?:{_OVER}|>) N",
    exp.LT: f"(?:{_UNDER}|<) N",
}
# Each unit in the smallest of its kind.
_UNITS: tuple[dict[str, float], ...] = (
    {"ms|millis|millisecond": 1, "sec|second": 1e3, "min|minute": 6e4, "hr|hour": 36e5, "day": 864e5}
    | {"week": 7 * 864e5},
    {"day": 1, "month": 365 / 12, "year": 365},
    {"cent|pence": 1, "[$€£]|usd|eur|gbp|euro|dollar|pound": 100},
    {"g|gram": 1, "kg|kilo|kilogram": 1e3, "tonne": 1e6},
    {"mm": 1, "cm": 10, "metre|meter": 1e3, "km|kilometre|kilometer": 1e6},
    {"byte": 1, "kb": 1e3, "mb|megabyte": 1e6, "gb|gigabyte": 1e9},
    {"byte": 1, "kb": 2**10, "mb|megabyte": 2**20, "gb|gigabyte": 2**30},
)
_TIMES = {"k": 1e3, "m": 1e6, " thousand": 1e3, " million": 1e6}
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_QUANTITY = re.compile(
    rf"(?<![\w.])(?:(?P<day>\d{{4}}-\d\d-\d\d|{_DAY} (?:of )?{_MONTH},? \d{{4}}|{_MONTH} {_DAY},? \d{{4}})"
    rf"|(?P<month>\d{{4}}-(?:0\d|1[0-2])|{_MONTH} \d{{4}})"
    r"|(?P<sign>[$€£] ?)?(?P<number>\d+(?:,\d{3})*(?:\.\d+)?)(?!\d|(?:st|nd|rd|th)\b)"
    rf"(?P<times>(?:{'|'.join(_TIMES)})\b)?(?=[ -]?(?P<unit>%|per ?cent|[€$£]|[a-z]+))?)"
)


@dataclass(frozen=True)
class Quantity:
    number: float | None
    unit: str
    period: tuple[date, date] | None
    """Its first day, and the first day after it."""
    bound: Bound | None

    def values(self, column: str = "") -> list[float]:
        """In the unit that the column's name gives, or else in any that it may be stored in."""
        if self.number is None:
            return []
        if self.unit.replace(" ", "") in ("%", "percent"):
            return [self.number, self.number / 100]
        named, possible = list[float](), [self.number]
        for kind in _UNITS:
            for size in _sizes(kind, self.unit):
                named += (self.number * size / own for own in _sizes(kind, *parts_of(column)))
                possible += (self.number * size / own for own in kind.values() if own < size)
        return named or possible

    @property
    def days(self) -> list[str]:
        """The first, the last, and the one after."""
        if not self.period:
            return []
        return [str(one) for one in (self.period[0], self.period[1] - relativedelta(days=1), self.period[1])]

    def is_written(self, literal: exp.Literal, column: str = "") -> bool:
        text = literal.name.strip("%")
        if literal.is_string and re.match(r"\d{4}-\d\d", text):
            return text[:10] in self.days or any(one.startswith(text) for one in self.days[:1])
        numbers = map(float, Wording(text).all_numbers)
        values = self.values(column)
        if self.unit == "%" and isinstance(literal.parent, exp.Mul):
            values += [1 + values[1], 1 - values[1]]  # with tax, or after a discount
        return any(math.isclose(one, own) for one in numbers for own in values)

    def test(self, kind: Bound, literal: exp.Literal) -> tuple[Bound, str]:
        """A comparison with it, as the words have it. "After 2023" begins when that year has ended."""
        if not (self.bound and self.period and re.fullmatch(r"\d{4}-\d\d-\d\d", literal.name)):
            return self.bound or kind, literal.name
        first, last, after = self.days
        forms: dict[Bound, list[tuple[Bound, str]]] = {
            exp.GTE: [(exp.GTE, first)],
            exp.GT: [(exp.GTE, after), (exp.GT, last)],
            exp.LT: [(exp.LT, first)],
            exp.LTE: [(exp.LT, after), (exp.LTE, last)],
        }
        return (kind, literal.name) if (kind, literal.name) in forms[self.bound] else forms[self.bound][0]


def quantities(text: str) -> Iterator[Quantity]:
    # "One that is late" has no number.
    text = alpha2digit(" ".join(text.lower().split()).encode(errors="replace").decode(), "en", 2)
    for found in _QUANTITY.finditer(text):
        digits = (found["number"] or "").replace(",", "")
        number = float(digits) * _TIMES.get(found["times"], 1) if digits else None
        unit = (found["sign"] or found["unit"] or "").strip()
        marked = f"{text[: found.start()]}N{text[found.end() :]}".replace("N%", "N")
        yield Quantity(number, unit, _period(found), _bound(marked))


def converts(number: float, text: str) -> bool:
    """Whether it leads to or from a unit that the text names, as 60000 does for "in minutes"."""
    words = re.findall(r"[a-z]+|[$€£%]", text.lower())
    ratios = [size / own for kind in _UNITS for size in _sizes(kind, *words) for own in kind.values()]
    ratios += [100] * any(one.startswith(("%", "percent")) for one in words)
    return any(math.isclose(number, max(one, 1 / one)) for one in ratios)


def _sizes(kind: dict[str, float], *words: str) -> list[float]:
    return [size for names, size in kind.items() if any(re.fullmatch(f"(?:{names})s?", one) for one in words)]


def _period(found: re.Match[str]) -> tuple[date, date] | None:
    year = found["number"] if re.fullmatch(r"(19|20)\d\d", found[0]) else None
    spans = (relativedelta(days=1), relativedelta(months=1), relativedelta(years=1))
    for text, span in zip((found["day"], found["month"], year), spans, strict=True):
        with contextlib.suppress(ValueError, OverflowError):
            if text:
                first = parser.parse(text, default=datetime(2000, 1, 1)).date()
                return first, first + span
    return None


def _bound(marked: str) -> Bound | None:
    found = ((kind, re.search(form, marked)) for kind, form in _BOUNDS.items())
    kind, cue = next(((kind, cue) for kind, cue in found if cue), (None, None))
    return None if not cue or Wording(marked[: cue.start()]).cues("negation") else kind
