"""Write the table of keys in docs/configuration.md from the config's schema: python -m scripts.keys_table"""

import ast
import dataclasses
import inspect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rft.core.config.schema import Config

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
# The run keeps these for itself.
_INTERNAL = {"given", "preset"}
# Hydra's groups, which users write by the group's name.
_WRITTEN_AS = {"task.name": "task", "backend.name": "backend", "reflector.kind": "reflector"}
_TABLE = re.compile(r"^\| Key \| Default \| Meaning \|\n(\|.*\n)*", re.M)


def meanings(section: type) -> Iterator[tuple[str, str]]:
    """Each field with the first line of its docstring, a class's own before those that it inherits."""
    classes = [one for one in section.__mro__ if dataclasses.is_dataclass(one)]
    bodies = [ast.parse(inspect.getsource(one)).body[0].body for one in classes]  # type: ignore[attr-defined]
    for node, following in itertools.chain.from_iterable(map(itertools.pairwise, bodies)):
        match node, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, text.splitlines()[0]


def rows(section: Any, prefix: str = "") -> Iterator[str]:
    meaning = dict(meanings(type(section)))
    metadata = {field.name: field.metadata for field in dataclasses.fields(section)}
    values = {name: value for name, value in vars(section).items() if prefix + name not in _INTERNAL}
    keys = [name for name, value in values.items() if not dataclasses.is_dataclass(value)]
    if missing := [prefix + name for name in keys if name not in meaning]:
        raise SystemExit(f"Give a docstring to {', '.join(missing)}.")
    for name in sorted(keys, key=lambda name: prefix + name not in _WRITTEN_AS):
        key = _WRITTEN_AS.get(prefix + name, prefix + name)
        text = meaning[name].removesuffix(".")
        choices = (one for one in metadata[name].get("choices", ())[1:] if isinstance(one, str))
        if unnamed := [f"`{one}`" for one in choices if f"`{one}`" not in text]:
            text += f". May be {', '.join(unnamed)}"
        yield f"| `{key}` | {_shown(values[name])}| {text} |\n"
    for name, value in values.items():
        if name not in keys:
            yield from rows(value, f"{prefix}{name}.")


def _shown(default: Any) -> str:
    if default in (None, [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}` "


def current_page() -> str:
    table = "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows(Config()))
    before, _, after = _TABLE.split(PAGE.read_text())
    return before + table + after


if __name__ == "__main__":
    PAGE.write_text(current_page())
