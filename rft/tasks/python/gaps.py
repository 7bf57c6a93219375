"""Telling a fault of the code from a part of Python that the sandbox lacks.

A failure is the code's only if CPython would have failed too. An error is checked against this interpreter.
For what goes wrong in silence, the sandbox is trusted with no more than it is known to do.
"""

import ast
import builtins
import importlib
import re
import site
import sys
import types
from importlib.machinery import PathFinder

OVER_TIME, OVER_MEMORY = "(task.timeout)", "(task.memory_mb)"
HONOURED_METHODS = frozenset(
    f"__{name}__"
    for name in (
        *("init", "post_init", "call", "enter", "exit", "str", "repr", "eq", "hash", "iter", "next"),
        *("contains", "getitem", "setitem", "add", "sub", "mul", "neg", "int", "index"),
    )
)
"""The special methods that the sandbox calls as CPython does. A test tries each."""

# It finds no method of a built-in type by name.
_REFLECTION = ("hasattr", "getattr")
# A message may be the response's own, so no module is imported merely because one names it.
_MODULES = (
    *("base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools"),
    *("hashlib", "io", "itertools", "json", "math", "random", "re", "statistics", "sys", "time", "typing"),
    "unicodedata",
)
_TYPES = {one.__name__: one for one in vars(types).values() if isinstance(one, type)}
_EXIT = re.compile(
    r"^SystemExit|name '(exit|quit)' is not|module '(sys|os)' has no attribute '(_?exit|abort)'"
)
_OUTSIDE = re.compile(
    r"^PermissionError|not supported in this environment|name 'input' is not|module 'os' has"
)
_ADMISSION = re.compile(
    r"monty|not yet|(?:not |un)(?:supported|implemented)(?! between| operand)|cannot suspend", re.I
)
_NO_MODULE = re.compile(r"No module named '(\w+)")
_NO_FIXTURE = re.compile(r"^TypeError: (?:\w+\.)?test\w*\(\) missing")
# Its library takes fewer arguments than Python's, and has stand-ins for some types.
_REFUSAL = re.compile(
    r"^\w+: (?:[\w.]+\.)?(\w+)(?:\(\))? (?:takes|got an unexpected|expected at most|\w+ argument cannot)"
)
_INTERNAL = re.compile(r"'typing\.|convert to C ")
_NO_NAME = re.compile(r"name '(\w+)' is not defined")
_NO_MEMBER = (
    re.compile(r"cannot import name '(?P<member>\w+)' from '(?P<owner>\w+)'"),
    re.compile(r"'(?:\w+\.)?(?P<owner>\w+)' (?:object )?has no attribute '(?P<member>\w+)'"),
)


def exits(error: str, code: str) -> bool:
    # Monty's exceptions take no number, so `raise SystemExit(0)` gives another error.
    return bool(_EXIT.search(error)) or ("raise SystemExit" in code and "zero or one string" in error)


def reaches_outside(error: str) -> bool:
    return bool(_OUTSIDE.search(error))


def is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or PathFinder.find_spec(top, site.getsitepackages()) is not None


def is_gap(error: str, code: str, promised: set[str]) -> bool:
    """Whether CPython would not have raised `error`, which is spelled "Type: message".

    `promised` are the modules and names that the row takes for granted; "*" stands for any name.
    """
    if module := _NO_MODULE.search(error):
        return module[1] in promised or is_installed(module[1])
    if name := _NO_NAME.search(error):
        return hasattr(builtins, name[1]) or bool({name[1], "*"} & promised)
    if found := next(filter(None, (pattern.search(error) for pattern in _NO_MEMBER)), None):
        owner, member = found["owner"], found["member"]
        takes_any = owner in ("function", "module") and "for setting new" in error
        # Every class and object has these, and the tests' own classes are unittest's.
        is_tests = owner in promised - sys.stdlib_module_names and f"class {owner}" not in code
        is_inherited = is_tests or member in ("__dict__", *dir(object))
        return takes_any or is_inherited or any(hasattr(one, member) for one in _named(owner))
    if refusal := _REFUSAL.search(error):
        return not re.search(rf"(?:def|class) {refusal[1]}\b", code) and not refusal[1].startswith("__")
    if _NO_FIXTURE.search(error) or _INTERNAL.search(error):
        return True
    return bool(_ADMISSION.search(error)) and error.partition(": ")[2] not in code


def untrusted(code: ast.Module) -> str | None:
    """A part of the code that the sandbox may run in another way than CPython, with no error to show it."""
    texts = [
        node.value
        for node in ast.walk(code)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    if any(one.endswith("$") for one in texts) and any(one.endswith("\n") for one in texts):
        return "$ before a last newline"
    for node in ast.walk(code):
        match node:
            case ast.Attribute(attr="args"):
                return "an error's args"
            case ast.Call(ast.Attribute(ast.Name("re"), name), [ast.Constant(str(pattern)), *_]):
                if name not in ("match", "fullmatch", "search") and _matches_nothing(pattern):
                    return "empty matches"
            case ast.FunctionDef(name=name) if (
                re.fullmatch(r"__\w+__", name) and name not in HONOURED_METHODS
            ):
                return name
            case ast.Name(id=name) if name in _REFLECTION:
                return name
            case ast.Constant(value=str(text)) if re.search(r"\\\d[^\W\d]", text):
                return "a group's number before a letter"
            case ast.GeneratorExp() if any(isinstance(one, ast.NamedExpr) for one in ast.walk(node)):
                return ":= in a generator"
    return None


def uses_sets(code: ast.Module) -> bool:
    return any(
        isinstance(node, ast.Set | ast.SetComp) or getattr(node, "id", "") in ("set", "frozenset")
        for node in ast.walk(code)
    )


def _matches_nothing(pattern: str) -> bool:
    try:
        return bool(re.match(pattern, ""))
    except (re.error, OverflowError, RecursionError):
        return False


def _named(name: str) -> list[object]:
    modules = [*map(importlib.import_module, _MODULES)]
    found = [vars(home).get(name) for home in (builtins, *modules)] + [_TYPES.get(name)]
    return [one for one in found if isinstance(one, type)] + [one for one in modules if one.__name__ == name]
