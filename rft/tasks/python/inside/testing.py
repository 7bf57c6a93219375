"""The parts of unittest and pytest that tests of a function use."""

import math
import re
from typing import Any


class Raising:
    """With no exception to expect, it only holds a block."""

    def __init__(self, expected: Any = None, match: str = "") -> None:
        self.expected, self.match = expected, match

    def __enter__(self) -> "Raising":
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        if self.expected is None:
            return False
        assert kind is not None
        self.exception = self.value = error
        self.type = kind
        return isinstance(error, self.expected) and bool(re.search(self.match, str(error)))


class Approx:
    def __init__(self, expected: Any, rel: float | None = None, abs: float | None = None) -> None:
        self.expected, self.rel, self.abs = expected, rel, abs

    def near(self, got: Any, want: Any) -> bool:
        if isinstance(want, dict):
            same_keys = isinstance(got, dict) and set(got) == set(want)
            return same_keys and all(self.near(got[key], want[key]) for key in want)
        if isinstance(want, (list, tuple)):
            same_length = isinstance(got, (list, tuple)) and len(got) == len(want)
            return same_length and all(self.near(got[n], want[n]) for n in range(len(want)))
        if not isinstance(want, (int, float)) or not isinstance(got, (int, float)) or math.isinf(want):
            return bool(got == want)
        share = (1e-6 if self.abs is None else 0) if self.rel is None else self.rel
        return math.fabs(got - want) <= max(share * math.fabs(want), 1e-12 if self.abs is None else self.abs)

    def __eq__(self, got: object) -> bool:
        return self.near(got, self.expected)


class Case:
    """`rft.tasks.python.frameworks` turns the simple assertions into `assert`."""

    def setUp(self) -> None:
        pass

    def tearDown(self) -> None:
        pass

    def subTest(self, *about: object, **more: object) -> Raising:
        return Raising()

    def assertRaises(self, expected: Any, *call: Any, **named: Any) -> Raising:
        return self.assertRaisesRegex(expected, "", *call, **named)

    def assertRaisesRegex(self, expected: Any, match: str, *call: Any, **named: Any) -> Raising:
        raising = Raising(expected, match)
        if call:
            with raising:
                call[0](*call[1:], **named)
        return raising

    def assertAlmostEqual(
        self, first: Any, second: Any, places: int = 7, msg: Any = None, delta: Any = None
    ) -> None:
        if first != second:
            assert (
                round(first - second, places) == 0
                if delta is None
                else max(first - second, second - first) <= delta
            )

    def assertCountEqual(self, first: Any, second: Any, msg: Any = None) -> None:
        first, second = list(first), list(second)
        assert len(first) == len(second)
        assert all(first.count(one) == second.count(one) for one in first + second)

    def assertRegex(self, text: str, pattern: str, msg: Any = None) -> None:
        assert re.search(pattern, text)


class Unittest:
    TestCase = Case

    def main(*given: Any, **named: Any) -> None:
        pass


class Marks:
    def parametrize(names: Any, rows: Any, ids: Any = None) -> Any:
        names = names.replace(",", " ").split() if isinstance(names, str) else names
        rows = list(rows)

        def decorate(test: Any) -> Any:
            def run(**given: Any) -> None:
                for row in rows:
                    test(**given, **dict(zip(names, row if len(names) > 1 else [row], strict=True)))

            return run

        return decorate


class Pytest:
    raises = Raising
    approx = Approx
    mark = Marks
    main = Unittest.main
