"""A hosted judge's verdicts: each is saved as it comes, so that none is bought twice, and they have a cap."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from rft.core.errors import InputError, explained
from rft.core.types import Grade


@dataclass(frozen=True)
class _Verdict:
    key: str
    example_id: str
    grade: Grade


_VERDICT = TypeAdapter(_Verdict)


@dataclass(kw_only=True)
class PaidVerdicts:
    in_run: Path
    before_run: Path
    """For those that are bought while there is no run, as by `rft check`."""
    has_run: Callable[[], bool]
    cap: int | None
    counts_saved: bool
    """Whether those that `in_run` already holds count towards the cap."""
    _new: list[_Verdict] = field(default_factory=list)
    _in_run_of_new: int = 0

    def get(self, key: str) -> Grade | None:
        return self._grades.get(key)

    def put(self, key: str, example_id: str, grade: Grade) -> None:
        self._grades[key] = grade
        self._new.append(verdict := _Verdict(key, example_id, grade))
        if not self._move_into_run():
            _append(self.before_run, [verdict])

    def left(self) -> int | None:
        earlier = len(self._saved) * self.counts_saved
        self._move_into_run()
        return None if self.cap is None else max(0, self.cap - earlier - len(self._new))

    def shortfall(self, wanted: int) -> InputError:
        return InputError(
            f"The judge has had the {self.cap:,} calls that reflector.max_calls allows, and the next step "
            f"needs {wanted:,} more. Raise it, and run again: no verdict is bought twice."
        )

    def _move_into_run(self) -> bool:
        if not self.has_run():
            return False
        if waiting := self._new[self._in_run_of_new :]:
            _append(self.in_run, waiting)
            self._in_run_of_new = len(self._new)
        return True

    @cached_property
    def _saved(self) -> list[_Verdict]:
        return list(_read(self.in_run))

    @cached_property
    def _grades(self) -> dict[str, Grade]:
        return {one.key: one.grade for one in (*_read(self.before_run), *self._saved)}


def _append(path: Path, verdicts: list[_Verdict]) -> None:
    with explained(f"The judge's verdicts cannot be saved in {path}", "Mend that, and run again."):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            # The line break comes first, in case the last line was cut off.
            file.writelines(f"\n{json.dumps(asdict(verdict))}" for verdict in verdicts)


def _read(path: Path) -> Iterator[_Verdict]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            yield _VERDICT.validate_python(json.loads(line))
