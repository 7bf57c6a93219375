"""Whether the built-in graders and the CSV reader take time in proportion to text that is made to be slow.

Run it from the checkout's root, as `python -m scripts.benchmarks.hard_input`: it borrows the tests' texts.
"""

import timeit
from collections.abc import Callable
from functools import partial

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.data.files.delimited import read_delimited
from rft.tasks.build import build_task
from tests.tasks.test_every_task import ANSWERS, repetitions

SHORT, LONG = 10_000, 40_000


def report(name: str, read: Callable[[str], object], texts: Callable[[int], list[str]]) -> None:
    def seconds(text: str, repeat: int = 3) -> float:
        return min(timeit.repeat(partial(read, text), number=1, repeat=repeat))

    short, long = texts(SHORT), texts(LONG)
    slowest = max(range(len(long)), key=lambda index: seconds(long[index], repeat=1))
    first, second = seconds(short[slowest]), seconds(long[slowest])
    print(f"{name:<10}{first:7.3f} s{second:7.3f} s{second / first:6.1f}x  {long[slowest][-12:]!r}")


def main() -> None:
    print(f"The slowest text, at {SHORT:,} and {LONG:,} characters")
    for name, answers in ANSWERS.items():
        fields = answers[0] if isinstance(answers[0], dict) else {"answer": answers[0]}
        example = Example(id="1", question="Which?", **fields)
        task = build_task(TaskSettings(name=name), [example], Prompts())
        report(name, partial(task.grade, example), partial(repetitions, task.gold(example)))
    report(
        "CSV",
        lambda text: read_delimited(text, "train.csv", ()),
        lambda length: ["text,label\n" + 'a","b\n' * (length // 6)],
    )


if __name__ == "__main__":
    main()
