"""Telling a fault of the code from a part of Python that the sandbox lacks."""

import builtins
import collections
import datetime
import decimal
import importlib
import re
import sys

# A message may be the response's own, so no module is imported merely because one names it.
_MODULES = (
    *("base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools"),
    *("hashlib", "itertools", "json", "math", "random", "re", "statistics", "sys", "time", "typing"),
    "unicodedata",
)
_HOMES_OF_TYPES = (builtins, collections, re, datetime, decimal)
_EXIT = re.compile(
    r"^SystemExit|name '(exit|quit)' is not|module '(sys|os)' has no attribute '(_?exit|abort)'"
)
_OUTSIDE = re.compile(
    r"^PermissionError|not supported in this environment|name 'input' is not|module 'os' has"
)
_NO_MODULE = re.compile(r"No module named '(\w+)")
_NO_NAME = re.compile(r"name '(\w+)' is not defined")
_NO_MEMBER = (
    re.compile(r"cannot import name '(?P<member>\w+)' from '(?P<owner>\w+)'"),
    re.compile(r"'(?:\w+\.)?(?P<owner>\w+)' (?:object )?has no attribute '(?P<member>\w+)'"),
)


def exits(error: str, code: str) -> bool:
    # Monty's exceptions take no number, so `raise SystemExit(0)` gives another error.
    return bool(_EXIT.search(error)) or ("raise SystemExit" in code and is_gap(error, code))


def reaches_outside(error: str) -> bool:
    return bool(_OUTSIDE.search(error))


def is_gap(error: str, code: str) -> bool:
    """Whether CPython would not have raised `error`, which is spelled "Type: message"."""
    if module := _NO_MODULE.search(error):
        return module[1] in sys.stdlib_module_names
    if name := _NO_NAME.search(error):
        return hasattr(builtins, name[1])
    if found := next(filter(None, (pattern.search(error) for pattern in _NO_MEMBER)), None):
        return any(hasattr(owner, found["member"]) for owner in _named(found["owner"]))
    return (
        "monty" in error.lower()
        # Its generator expressions are lists, and it calls no __lt__.
        or (
            "'list' object is not an iterator" in error and bool(re.search(r"\bfor\b|\b(zip|filter)\(", code))
        )
        or ("not supported between instances" in error and "def __lt__" in code)
    )


def _named(name: str) -> list[object]:
    types = [getattr(home, name) for home in _HOMES_OF_TYPES if hasattr(home, name)]
    return [*types, importlib.import_module(name)] if name in _MODULES else types
