"""Plain numbers, as people and models write them, compared exactly and without SymPy."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

_REWRITES = [
    (r"[−–‐﹣－]", "-"),
    (r"％", "%"),
    (r"<<[^<>\n]*+>>", ""),
    (r"(?<=\d)(?:,\\! ?|\{,\}|\\[,; ]|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ","),
    (r"\\\\", r"\\\\ "),  # so that a row break is not read as the start of a command
    (r"(?<!\\)\\[,;:! ]|\\q?quad\b|~(?!\d)", " "),
    (r"\\(?:left|right|displaystyle|[bB]igg?)(?![a-zA-Z])|(?<!\\)\\[()\[\]]|\\?\$|[€£¥₹`]", ""),
    (r"(?<=[\w)])\*\*(?=[\d(])", "^"),
    (r"\*\*", ""),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"\\frac ?(\d) ?\{", r"\\frac{\1}{"),
    (r"(\\frac\{\d++\}) ?(\d)", r"\1{\2}"),
    (r"\\(?:text(?:bf|rm|it|normal)?|mathrm|mathbf|mbox) ?\{([^{}]*+)\}", r" \1"),
    (r" ?(?:°|degrees?) ?(?:C|[Cc]elsius)\b", " celsius"),
    (r" ?(?:°|degrees?) ?(?:F|[Ff]ahrenheit)\b", " fahrenheit"),
    (r"\b(?:miles? (?:per|an) hour|mi/hr?)\b", "mph"),
    (r"\b(?:(?:km|kilomet(?:er|re)s?) (?:per|an) hour|km/hr?)\b", "kph"),
    (r"\^ ?(?:\\circ|\{\\circ\})|°|\\degree\b", " degrees"),
    (r"\\%| per ?cent\b", "%"),
    (r"\b(?:negative|minus) (?=\d)", "-"),
    (r"[^\S\n]++", " "),
]
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_DIGITS = r"\d{1,300}+"
NUMBER = re.compile(
    rf"""(?<![\w.])(?P<sign>[-+]\ ?)?(?:
        (?:(?P<whole>{_DIGITS})(?:\ and\ |\ |(?=\\)))?
        (?:\\frac\{{(?P<top>-?{_DIGITS})\}}\{{(?P<bottom>-?{_DIGITS})\}}
          |(?P<over>{_DIGITS})\ ?/\ ?(?P<under>{_DIGITS})(?![.,]\d))
      | (?P<decimal>(?:[1-9]\d{{0,2}}(?:[,\ ]\d{{3}}(?!\d)){{1,99}}+|{_DIGITS})
                    (?:\.{_DIGITS})?|\.{_DIGITS})
        (?:(?:[eE]|\ ?(?:\\times|\\cdot|[x×*])\ ?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}}+)\}}?)?
    )(?!\d)(?:\ (?P<scale>hundred|thousand|million|billion|trillion|dozen)\b)?(?P<percent>\ ?%)?""",
    re.X,
)
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
# Each line is one unit. Two numbers in different units of these differ; any other word is passed over.
_UNIT_NAMES = """mm millimeter millimetre|cm centimeter centimetre|m meter metre|km kilometer kilometre
in inch inches|ft foot feet|yd yard|mi mile|mg milligram|g gram|kg kilogram|oz ounce|lb pound
ml milliliter millilitre|l liter litre|s sec second|min minute|h hr hour|day|week|month|year
cent penny pennies|dollar usd|euro eur|yen|rupee|degree|rad radian|am|pm|mph|kph|gallon|quart|pint|cup
ton tonne|acre|hectare|ms millisecond|decade|century centuries|celsius|fahrenheit"""
_CURRENCIES = {"$": "dollar", "€": "euro", "£": "lb", "¥": "yen", "₹": "rupee"}
_MONEY = re.compile(r"([$€£¥₹]) ?(?=[\d.])|(?<=\d) ?([€£¥₹])")
_POWERS = {"square": "²", "sq": "²", "cubic": "³", "2": "²", "3": "³", "²": "²", "³": "³"}
_UNIT = re.compile(r" ?(?:(square|sq|cubic)\.? )?([a-z]*+)(?:\^\{?([23])|([²³]))?")
DECIMAL_COMMA = re.compile(r"-?(?:\d{1,3}(?:[.\s]\d{3})++|\d++),\d++(?:\s?(?:[%€]|[a-zA-Z]{1,12}))?")
_UNITS = {
    spelling: line.split()[0]
    for line in re.split(r"[|\n]", _UNIT_NAMES)
    for name in line.split()
    for spelling in (name, f"{name}s")
}
_UNIT_TEXT = re.compile(r"(?:[ /-]?[^\W\d_²³]++\.?(?:\^\{?[23]\}?|[²³])?){0,6}+")
# Words that change the number before them, or leave it open.
QUALIFIER = re.compile(
    r"\b(?:or|not|pi|sqrt|root|squared|cubed|factorial|plus|minus|halves|half|thirds?|fourths|fifths"
    r"|tenths|hundredths|hundred|thousand|million|billion|sin|cos|tan|cot|log|ln|exp)\b",
    re.I,
)
_SCALES_OF_DEGREES = ({"degree", "celsius"}, {"degree", "fahrenheit"})
_ROUNDED_DIGITS = 6
_FLOAT_DIGITS = 15


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    percent: bool = False
    unit: str | None = None
    decimals: str | None = None
    """The digits as written, if it was written with a decimal point."""

    def __str__(self) -> str:
        places = next((n for n in range(30) if 10**n % self.value.denominator == 0), None)
        if not places:
            return f"{self.value}{'%' * self.percent}"
        whole, rest = divmod(int(abs(self.value) * 10**places), 10**places)
        return f"{'-' * (self.value < 0)}{whole}.{rest:0{places}}{'%' * self.percent}"

    def equals(self, other: "Quantity") -> bool:
        """25% is both 25 and 0.25, since data sets write it either way."""
        units = {self.unit, other.unit}
        if None not in units and len(units) > 1 and units not in _SCALES_OF_DEGREES:
            return False
        if self.percent != other.percent:
            share, plain = (self, other) if self.percent else (other, self)
            if share.value / 100 == plain.value:
                return True
        return self.value == other.value or self._rounds(other) or other._rounds(self)

    def _rounds(self, other: "Quantity") -> bool:
        """Whether this is a fraction as a long decimal (0.333333), or differs only by a float's noise."""
        if self.decimals is None:
            return False
        places = len(self.decimals.partition(".")[2])
        significant = len(self.decimals.replace(".", "").lstrip("0"))
        if min(places, significant) < _ROUNDED_DIGITS:
            return False
        error = abs(self.value - other.value)
        if significant > _FLOAT_DIGITS and error <= abs(other.value) / 10**_FLOAT_DIGITS:
            return True
        is_fraction = other.decimals is None and other.value.denominator > 1
        return is_fraction and error <= min(Fraction(1, 2 * 10**places), abs(other.value) / 10**5)


def plain_math(text: str) -> str:
    """`text` without what only changes how mathematics looks: delimiters, spacing, fonts, currency signs."""
    text = _VULGAR_FRACTION.sub(
        lambda sign: " " + unicodedata.normalize("NFKC", sign[0]).replace("⁄", "/"), text
    )
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def parse_quantity(text: str) -> Quantity | None:
    """The number that all of `text` is, with any unit. `text` has been through `plain_math`."""
    match = NUMBER.match(text)
    if match is None:
        return None
    rest = text[match.end() :]
    words = re.findall(r"[^\W\d_²³]+", rest.lower())
    if not _UNIT_TEXT.fullmatch(rest) or QUALIFIER.search(rest) or (words and not is_unit(rest)):
        return None
    return quantity_of(match)


def is_unit(rest: str) -> bool:
    """Whether the letters after a number are a unit or a word, and not a variable as in `2k` or `3 xy`."""
    match = re.match(r"([ /-]?)([^\W\d_²³]++)", rest)
    if match is None:
        return False
    word = match[2].lower()
    if word in _UNITS:
        return bool(match[1]) or len(word) > 1
    return bool(match[1]) and (
        len(word) > 2 or word in ("sq", "a", "an", "of", "at", "on", "to", "is", "as", "by")
    )


def quantity_of(match: re.Match[str]) -> Quantity | None:
    """The value of a match of NUMBER; None for a division by zero."""
    decimal = re.sub("[, ]", "", match["decimal"] or "")
    if decimal:
        value = Fraction(decimal) * Fraction(10) ** int(match["exponent"] or 0)
    elif denominator := int(match["bottom"] or match["under"]):
        value = int(match["whole"] or 0) + Fraction(int(match["top"] or match["over"]), denominator)
    else:
        return None
    value *= _SCALES.get(match["scale"], 1) * (-1 if "-" in (match["sign"] or "") else 1)
    named = _UNIT.match(match.string[match.end() : match.end() + 30].lower())
    unit = _UNITS.get(named[2]) if named and named[2] != "in" else None
    if named and unit:
        unit += _POWERS.get(named[1] or named[3] or named[4], "")
    return Quantity(value, bool(match["percent"]), unit, decimal if "." in decimal else None)


def with_decimal_point(text: str) -> str:
    """For text in which a comma is the decimal mark, and a point groups thousands."""
    is_grouped = re.fullmatch(r"-?[1-9]\d{0,2}(?:[.\s]\d{3})++", text)
    if not is_grouped and not DECIMAL_COMMA.fullmatch(text):
        return text
    return re.sub(r"[.\s](?=\d)", "", text).replace(",", ".")


def other_currency(answer: str, said: str, expected: Quantity, given: Quantity | None) -> bool:
    """Whether both name their money and it differs. `plain_math` drops the signs, so the texts are read."""

    def money(text: str, number: Quantity | None) -> set[str]:
        if number and number.unit in ("cent", *_CURRENCIES.values()):
            return {number.unit}
        return {_CURRENCIES[before or after] for before, after in _MONEY.findall(text)}

    # A lone pair of dollar signs is LaTeX.
    wanted, offered = (
        money(re.sub(r"(?<!\\)\$([^$\n]{1,40}(?<![\s\\]))\$", r"\1", text), number)
        for text, number in ((answer, expected), (said, given))
    )
    return bool(wanted and offered) and wanted.isdisjoint(offered)
