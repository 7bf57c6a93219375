"""The user's own modules behind a function. This runs in a worker, since it loads the function."""

import ast
import contextlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from rft.tasks.custom.user_function import load_function

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


class OwnModules:
    def __init__(self, spec: str, folder: str) -> None:
        before = set(sys.modules)
        self._home = load_function(spec, Path(folder)).__module__
        self._loaded = set(sys.modules) - before

    def __call__(self) -> list[str]:
        """The files of those that loading imported, and of those that they import only when called."""
        files = {name: getattr(sys.modules.get(name), "__file__", None) for name in self._loaded}
        waiting = [
            Path(file) for name, file in files.items() if file and (name == self._home or _is_own(file))
        ]
        found: set[Path] = set()
        while waiting:
            if (file := waiting.pop().resolve()) not in found and file.is_file():
                found.add(file)
                waiting += filter(_is_own, _imported_by(file))
        return sorted(map(str, found))


def _is_own(file: str | Path) -> bool:
    others = (*_LIBRARIES, str(Path(__file__).parents[2]))
    return not any(Path(file).resolve().is_relative_to(Path(one).resolve()) for one in others)


def _imported_by(file: Path) -> Iterator[Path]:
    """Every file that one of its imports could mean."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for root in file.parents[level - 1 : level] if level else map(Path, sys.path):
                for alias in node.names:
                    place = root
                    for part in filter(None, f"{package}.{alias.name}".split(".")):
                        place /= part
                        yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))
