"""Where things go in a line chart.

Places are percentages of the plot, so that the page can stretch it to any width and leave its text as it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_MOST_TICKS = 5
_LABEL_HEIGHT = 8.5
_DODGE = 4.5


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    note: str = ""


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    """Picks the colour and the marker's shape."""
    lines: list[list[Point]]
    """No line is drawn from the end of one to the start of the next."""

    @property
    def points(self) -> list[Point]:
        return [point for line in self.lines for point in line]


class Chart:
    """Either of rates at a few `rounds`, with markers and intervals, or of a curve over many steps."""

    def __init__(
        self,
        series: Sequence[Series],
        *,
        rounds: bool,
        marks: Sequence[tuple[float, str]] = (),
        named: bool = False,
    ) -> None:
        self.series = [one for one in series if one.points]
        self.rounds = rounds
        self.marks = marks
        self.named = rounds or named
        points = [point for one in self.series for point in one.points] or [Point(0, 0)]
        values = [value for point in points for value in point.interval or [point.y]]
        first, last = min(point.x for point in points), max(point.x for point in points)
        self._y_ticks = ticks(min(values), max(values))
        self._x_range = (first - 0.5, last + 0.5) if rounds else (0, last or 1)
        self._x_ticks = [x for x in ticks(first if rounds else 0, last, least_step=1) if self._holds(x)]

    def __bool__(self) -> bool:
        return bool(self.series)

    def left(self, x: float, series: Series | None = None) -> float:
        """Series stand a little apart, so that their intervals do not hide each other."""
        low, high = self._x_range
        place = 100 * (x - low) / (high - low)
        if series and self.rounds:
            gap = min(_DODGE, 60 / (high - low) / len(self.series))
            place += gap * (self.series.index(series) - (len(self.series) - 1) / 2)
        return round(place, 2)

    def top(self, y: float) -> float:
        low, high = self._y_ticks[0], self._y_ticks[-1]
        return round(100 * (high - y) / (high - low), 2)

    def x_ticks(self) -> list[tuple[float, str]]:
        return [(self.left(x), f"{x:,.0f}") for x in self._x_ticks]

    def y_ticks(self) -> list[tuple[float, str]]:
        spelled = (f"{100 * y:g}%" if self.rounds else f"{y:g}".replace("-", "−") for y in self._y_ticks)
        return list(zip(map(self.top, self._y_ticks), spelled, strict=True))

    def labels(self) -> list[tuple[Series, float]]:
        """Each name level with its series' end, as nearly as the others leave room."""
        order = sorted(self.series, key=lambda one: (-one.points[-1].y, -one.points[-1].x))
        tops: list[float] = []
        for place, one in enumerate(order):
            lowest = 100 - _LABEL_HEIGHT * (len(order) - 1 - place)
            wanted = max(self.top(one.points[-1].y), tops[-1] + _LABEL_HEIGHT if tops else 0)
            tops.append(round(min(wanted, lowest), 2))
        return list(zip(order, tops, strict=True))

    def _holds(self, x: float) -> bool:
        return self._x_range[0] <= x <= self._x_range[1]


def ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """A few round numbers, evenly spaced, that span `low` and `high`."""
    # A flat curve still needs an axis, on which its ticks read differently.
    high = max(high, low + max(abs(low) * 1e-3, 1e-6)) if high > low else low + (abs(low) or 1)
    rough = max((high - low) / _MOST_TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    # A value that passes a tick by less than a pixel does not earn another.
    first, last = math.floor(low / step + 0.01), math.ceil(high / step - 0.01)
    return [place * step for place in range(first, max(last, first + 1) + 1)]


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Means of neighbours, where there are more points than can be seen."""
    size = math.ceil(len(points) / most) or 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [Point(fmean(one.x for one in group), fmean(one.y for one in group)) for group in groups]
