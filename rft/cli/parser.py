"""The parser of every command that takes flags."""

import argparse
from typing import Any, NoReturn

from rft.core.errors import InputError

SWEEP_FLAGS = ("--multirun", "-m")
TRUST_FLAG = "--trust-code"
LOADING_KEYS = ("device", "dtype", "base_model", "trust_remote_code", "precision", "database")


class Parser(argparse.ArgumentParser):
    """It takes no abbreviation, which a later flag could make ambiguous, and its errors are one message."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def add_trust_flag(self) -> None:
        """For the help. `rft.cli.main` acts on it."""
        self.add_argument(
            TRUST_FLAG, action="store_true", help="run code that the folder names and is new to you"
        )

    def add_loading_flags(self) -> None:
        """Their values are under `LOADING_KEYS`."""
        self.add_argument("--device", default="auto", help="auto, cuda, mps or cpu")
        self.add_argument("--dtype", help="float32, bfloat16, float16 or int8; by default as it was measured")
        self.add_argument("--base-model", metavar="ID_OR_FOLDER", help="where the base model is now")
        self.add_argument("--trust-remote-code", action="store_true", help="let the model's own code run")
        self.add_argument(
            "--precision",
            type=float,
            metavar="P",
            help="decline answers so that a share P of the rest is right",
        )
        self.add_argument("--database", help="for task=sql: where queries are run; by default the run's own")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")
