"""Values as spreadsheets, psql, BI tools and Python print them.

A column is read in one way throughout. No way is guessed: the query's own values show which one fits.
"""

import ast
import contextlib
import datetime
import re
from collections.abc import Callable, Hashable, Iterator, Set
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal, InvalidOperation
from functools import partial

from dateutil import parser

Value = str | None

_NULLS = {"", "null", "\\n", "(null)", "[null]", "<null>", "nan", "nat", "<na>"}
_TRUTHS = dict.fromkeys(("1", "t", "true", "y", "yes"), True) | dict.fromkeys(
    ("0", "f", "false", "n", "no"), False
)
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d{1,3})?", re.I)
_DECORATION = re.compile(r"[$€£¥₹%]|^[A-Z]{3}\s|\s[A-Z]{3}$")
_GROUPED = r"[-+]?(?:[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}|0|[1-9]\d*|(?={1}))(?:{1}\d+)?"
_WITH_POINT = re.compile(_GROUPED.format(r"[,\s'’]", r"\."))
_WITH_COMMA = re.compile(_GROUPED.format(r"[.\s'’]", ","))
_STORED_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
_LONGEST_VALUE = 60
# Past this a fraction is the result of a division, and no stored value such as a price.
_MOST_STORED_DECIMALS = 3
_NO_DAY, _ANOTHER_DAY = datetime.datetime(1904, 1, 1), datetime.datetime(1908, 3, 2)

_BUILDERS: dict[str, Callable[..., object]] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
    "timezone": datetime.timezone,
}
_WRAPPERS = re.compile(r"Decimal|UUID|Timestamp|(float|u?int)\d+|str_|datetime64")
_NAMES = {"utc": datetime.UTC, "UTC": datetime.UTC, "nan": None, "NaT": None, "True_": True, "False_": False}


def python_value(text: str) -> object:
    """What Python printed after fetching rows. Nothing is run. Raises ValueError."""
    try:
        return _built(ast.parse(text, mode="eval").body)
    except (SyntaxError, TypeError, LookupError, OverflowError, RecursionError, MemoryError) as error:
        raise ValueError from error


def _built(node: ast.expr | None) -> object:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_built, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_built, keys), map(_built, values), strict=True))
        case ast.Name(name) | ast.Attribute(attr=name):
            return _NAMES[name]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), given, named):
            if _WRAPPERS.fullmatch(name):
                return _built(given[0])
            if name == "ZoneInfo":
                return datetime.UTC if "UTC" in ast.unparse(node) else None
            return _BUILDERS[name](*map(_built, given), **{str(one.arg): _built(one.value) for one in named})
    return ast.literal_eval(node or "")


def spelling_of(values: Set[Value], written: Set[Value]) -> dict[Value, Value] | None:
    """Which of `written` stands for each of `values`, if that accounts for all of both."""
    if len(written) > len(values) + len(_NULLS):
        return None
    same: dict[Value, Value] = {value: value for value in values & written}
    nulls = [one for one in written - values if one is None or one.casefold() in _NULLS]
    same |= dict.fromkeys({None, ""} & values - written, nulls[0]) if nulls else {}
    if None in values and None not in same:
        return None
    own, theirs = ({one for one in side if one is not None} for side in (values, written))
    own, theirs = own - same.keys(), theirs - set(nulls)
    for stored, exported in _readings(own, theirs):
        by_meaning = {exported(one): one for one in theirs}
        spelling = dict(same)
        for value in own:
            if (meaning := next((one for one in stored(value) if one in by_meaning), None)) is None:
                break
            spelling[value] = by_meaning[meaning]
        else:
            if set(spelling.values()) == written:
                return spelling
    return None


def _readings(
    own: Set[str], theirs: Set[str]
) -> Iterator[tuple[Callable[[str], list[Hashable]], Callable[[str], Hashable]]]:
    """Each way to read: what a value of the query may have been written as, and what a written one means."""
    yield lambda value: [value.strip()], str.strip
    if any(len(one) > _LONGEST_VALUE for one in theirs):
        return
    yield lambda value: [_TRUTHS.get(value.casefold())], lambda text: _TRUTHS.get(text.casefold())
    for form in (_WITH_POINT, _WITH_COMMA):
        numbers = {one: _number(one, form) for one in theirs}
        decimals = {-int(one.as_tuple().exponent) for one in numbers.values() if one is not None}
        for scale in (1, 100) if any("%" in one for one in theirs) else (1,):
            yield partial(_rounded, scale, sorted(decimals, reverse=True)), numbers.get
    if all(_STORED_TIME.match(one) for one in own):
        for day_first in (False, True):
            for keeps_zone in (True, False):
                read = partial(_moment, day_first, keeps_zone)
                yield partial(_shortened, read), read


def _number(text: str, form: re.Pattern[str]) -> Decimal | None:
    text = _DECORATION.sub("", text).strip().replace("−", "-")
    text = re.sub(r"^\((.*)\)$", r"-\1", text)
    # 1.234 is never a thousand, or a query that has the wrong unit would pass.
    if _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    if not text or not form.fullmatch(text) or not text[-1].isdigit():
        return None
    mark = "." if form is _WITH_POINT else ","
    return Decimal(re.sub(rf"[^-\d{mark}]", "", text).replace(mark, "."))


def _rounded(scale: int, decimals: list[int], value: str) -> list[Hashable]:
    """Never to a whole number, and to one decimal only where that could not be another stored value."""
    if not _PLAIN_NUMBER.fullmatch(value):
        return []
    number = Decimal(value) * scale
    is_computed = -int(number.as_tuple().exponent) > _MOST_STORED_DECIMALS or abs(number) >= 100
    found: list[Hashable] = [number]
    for places in (one for one in decimals if one >= (1 if is_computed else 2)):
        unit = Decimal(1).scaleb(-places)
        with contextlib.suppress(InvalidOperation):
            near = (number.quantize(unit, way) for way in (ROUND_CEILING, ROUND_FLOOR))
            found += [one for one in near if 2 * abs(one - number) <= unit]
    return found


def _moment(day_first: bool, keeps_zone: bool, text: str) -> datetime.datetime | None:
    """None for less than a whole date or a time of day, such as a year."""
    day_first = day_first and not re.match(r"\d{4}", text)
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, ignoretz=not keeps_zone)
            for default in (_NO_DAY, _ANOTHER_DAY)
        )
        is_time_of_day = ":" in text and (one.date(), other.date()) == (_NO_DAY.date(), _ANOTHER_DAY.date())
        if one != other and not is_time_of_day:
            return None
        return one.astimezone(datetime.UTC).replace(tzinfo=None) if one.tzinfo else one
    except (ValueError, ArithmeticError):
        return None


def _shortened(read: Callable[[str], datetime.datetime | None], value: str) -> list[Hashable]:
    """Exports drop the fractions of a second, and spreadsheets the seconds."""
    if not (moment := read(value)):
        return []
    milliseconds = moment.replace(microsecond=moment.microsecond // 1000 * 1000)
    return [moment, milliseconds, moment.replace(microsecond=0), moment.replace(second=0, microsecond=0)]
