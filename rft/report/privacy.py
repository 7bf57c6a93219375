"""A page gets passed around, so it names no server, database user, key or home folder.

Settings and rft's own messages pass through here. Questions, responses and lessons are shown as they are.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

HIDDEN = "[hidden]"

_PRIVATE_KEY = re.compile(
    r"(?<![a-z])(url|command|args|headers|token|password|secret|api.?key(_env)?)['\"]?(:|$)", re.IGNORECASE
)
_ADDRESS = re.compile(r"\b[a-z][a-z0-9+]{1,20}://\S+", re.IGNORECASE)
_USER_OR_HOST = re.compile(r"(?:://|[@,]|[?&](?:user|host|hostaddr)=)(\[[^\]]+\]|[^\s:@,/?&]+)")
_OUTSIDE_PATH = re.compile(r"(/[^/]+/|\.\./|~\w*/|[A-Za-z]:\\).+")
_HOME = rf"(?:/home/[^/\s]+|/Users/[^/\s]+|/root|{re.escape(str(Path.home()))})(?![\w-])"


class Privacy:
    """Knows what the dotted settings of a run, or of all jobs of a sweep, would give away."""

    def __init__(self, *configs: Mapping[str, Any]) -> None:
        values = {one for config in configs for one in config.values() if isinstance(one, str)}
        self._paths = {one: _short(one) for one in values if _OUTSIDE_PATH.fullmatch(one)}
        self._names = {name for one in values for name in _users_and_hosts(one)}

    def message(self, text: str) -> str:
        for path in sorted(self._paths, key=len, reverse=True):
            text = text.replace(path, self._paths[path])
        text = _anonymous(text)
        for name in sorted(self._names, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", HIDDEN, text, flags=re.IGNORECASE)
        return text


def shown_value(key: str, value: Any) -> Any:
    # A sweep's values are text, in which a whole section can be given.
    is_section = str(value).startswith("{")
    if _PRIVATE_KEY.search(key) or (is_section and _PRIVATE_KEY.search(str(value))):
        return HIDDEN
    if not isinstance(value, str | list | dict):
        return value
    bare = str(value).strip("'\"")
    return _short(bare) if _OUTSIDE_PATH.fullmatch(bare) else _anonymous(str(value))


def shown_settings(values: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """The dotted keys that have a value, without those that start with one of `left_out`."""
    return {
        key: shown_value(key, value)
        for key, value in values.items()
        if value not in (None, [], {}) and not key.startswith(("given", "preset", *left_out))
    }


def _short(path: str) -> str:
    return "…/" + PurePosixPath(re.sub(f"^{_HOME}", "~", path).replace("\\", "/")).name


def _anonymous(text: str) -> str:
    return re.sub(rf"(?<![\w~…]){_HOME}", "~", _ADDRESS.sub(HIDDEN, text))


def _users_and_hosts(value: str) -> Iterator[str]:
    if _ADDRESS.fullmatch(value):
        yield from (unquote(name).strip("[]") for name in _USER_OR_HOST.findall(value))
