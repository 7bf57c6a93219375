"""Standard input and output, for a program that is tested by what it prints."""

import sys
from collections.abc import Iterator
from typing import Any


class Input:
    def __init__(self, text: Any, newline: Any) -> None:
        self.text, self.newline, self.place = text, newline, 0

    def read(self, size: int = -1) -> Any:
        start = self.place
        self.place = len(self.text) if size < 0 else start + size
        return self.text[start : self.place]

    def readline(self) -> Any:
        end = self.text.find(self.newline, self.place)
        return self.read(-1 if end < 0 else end + 1 - self.place)

    def readlines(self) -> list:
        return self.read().splitlines(True)

    def __iter__(self) -> Iterator:
        return iter(self.readline, self.text[:0])


class Output:
    def write(self, text: str) -> int:
        print(text + "", end="")
        return len(text)

    def writelines(self, lines: Any) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        pass


def read_line(prompt: object = "") -> str:
    print(prompt, end="")
    line = Sys.stdin.readline()
    if not line:
        # The sandbox has no EOFError, so `except EOFError` is made to mean this.
        raise UnboundLocalError("EOF when reading a line")
    return line.removesuffix("\n")


def leave(status: object = None) -> None:
    raise SystemExit("with an error") if status else SystemExit()


def show(*values: object, file: Any = None, **options: Any) -> None:
    print(*values, file=None if file is Sys.stdout else file, **options)


def open_file(file: Any, *more: Any) -> Any:
    return Sys.stdin if file in (0, "/dev/stdin") and not more else open(file, *more)  # noqa: PTH123


class Sys:
    stdin: Any = None
    stdout = Output()
    stderr = sys.stderr
    maxsize = sys.maxsize
    exit = leave

    def setrecursionlimit(depth: Any) -> None:
        pass


def give(text: str) -> None:
    Sys.stdin = Input(text, "\n")
    Sys.stdin.buffer = Input(text.encode(), b"\n")
