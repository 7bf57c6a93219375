"""Prompt templates: the files beside this module, any of which a user's folder can replace."""

from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from rft.core.disk.encoding import read_text
from rft.core.errors import InputError, nearest
from rft.core.prompts.trial import fault_of

LESSONS_TEMPLATE = "retry_lessons"

_SHIPPED = Path(__file__).parent
_SUFFIX = ".jinja"
_ENVIRONMENT = SandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)


class TemplateFault(InputError):
    template = ""


def fault_in(name: str, source: str) -> str | None:
    """What would stop `source` as the template `name`. A task's is rendered when the task is built."""
    shipped = read_text(_SHIPPED / f"{name}{_SUFFIX}")
    return fault_of(_ENVIRONMENT, source, shipped, renders=not name.startswith("task_"))


class Prompts:
    """Renders templates by name. Values are inserted as text and never read as templates themselves."""

    def __init__(self, folder: str | Path | None = None, stored: dict[str, str] | None = None) -> None:
        """`stored` are the templates that a run has kept, by name."""
        self._paths = {path.stem: path for path in _SHIPPED.glob(f"*{_SUFFIX}")}
        self.sources = {name: read_text(path) for name, path in self._paths.items()}
        own = {} if folder is None else self._replacements(Path(folder))
        self.replaced = stored or {name: read_text(path) for name, path in own.items()}
        self.sources |= self.replaced
        self._paths |= own | {name: Path(name) for name in stored or ()}
        self._templates: dict[str, jinja2.Template] = {}
        for name, source in self.sources.items():
            self.put(name, source, self._paths[name])
        for name, path in own.items():
            if fault := fault_in(name, self.sources[name]):
                raise InputError(f"{path}: {fault}")

    def put(self, name: str, source: str, origin: Path) -> None:
        """Use `source` as a template. `origin` stands for it in messages."""
        try:
            self._templates[name], self._paths[name] = _ENVIRONMENT.from_string(source), origin
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{origin}:{error.lineno}: {error.message}. "
                "Put literal braces between {% raw %} and {% endraw %}."
            ) from None

    def render(self, name: str, /, **values: object) -> str:
        try:
            return self._templates[name].render(values).strip()
        except (jinja2.TemplateError, TypeError, ArithmeticError, LookupError, ValueError) as error:
            fault = TemplateFault(
                f"{self._paths[name]}: {error}. This template can use: {', '.join(values) or 'no values'}."
            )
            fault.template = name
            raise fault from None

    def _replacements(self, folder: Path) -> dict[str, Path]:
        found = {path.stem: path for path in folder.glob(f"*{_SUFFIX}")}
        if not found:
            raise InputError(
                f"prompts={folder} holds no {_SUFFIX} files. Start from a copy of one in {_SHIPPED}."
            )
        for name, path in found.items():
            if name not in self._paths:
                raise InputError(
                    f"{path} replaces no template. Did you mean {nearest(name, self._paths)}{_SUFFIX}?"
                )
        return found
