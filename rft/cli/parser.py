"""The parser of every command that takes flags."""

import argparse
from typing import Any, NoReturn

from rft.core.errors import InputError

SWEEP_FLAGS = ("--multirun", "-m")


class Parser(argparse.ArgumentParser):
    """It takes no abbreviation, which a later flag could make ambiguous, and its errors are one message."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")
