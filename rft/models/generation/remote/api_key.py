"""A server's key: read from the environment, and kept out of every text."""

import json
import os
import re
from dataclasses import replace

from rft.core.config.model import ServerSettings
from rft.core.config.schema import Config
from rft.core.errors import InputError, key

_DEFAULT_VARIABLE = "RFT_API_KEY"
# Shorter keys are placeholders such as "EMPTY", and may be part of any word.
_REAL_KEY_LENGTH = 8


class ApiKey:
    def __init__(self, settings: ServerSettings, section: str) -> None:
        self._section = section
        self._variable = _variable(settings)
        self._value = os.environ.get(self._variable, "").strip()
        if settings.api_key_env and not self._value:
            # Anything else may be the key itself.
            named = f"={self._variable}" if re.fullmatch(r"[A-Z_]+\d?", self._variable) else ""
            raise InputError(
                f"{key(f'{section}.api_key_env')}{named} names no environment variable that is set. "
                "Export the key, and give the variable's name there, not the key."
            )
        if not re.fullmatch(r"[ -~]*", self._value):
            raise InputError(f"The key in {self._variable} holds a character that no key has. Copy it again.")

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._value}"} if self._value else {}

    @property
    def cure(self) -> str:
        setting = key(f"{self._section}.api_key_env")
        if not self._variable:
            return (
                f"It was sent no key, since {_DEFAULT_VARIABLE} may be meant for another server. Name the "
                f"variable that holds its own with {setting}."
            )
        state = f"Check the key in {self._variable}" if self._value else f"Put the key in {self._variable}"
        return f"{state}, or name another variable with {setting}." if setting else f"{state}."

    def scrub(self, text: str) -> str:
        if len(self._value) < _REAL_KEY_LENGTH:
            return text
        escaped = json.dumps(self._value)[1:-1]
        for spelling in (self._value, escaped, escaped.replace("/", r"\/")):
            text = text.replace(spelling, "[key]")
        return text


def with_own_keys(config: Config) -> Config:
    """A key that either of two hosts might be meant to get goes only to the one that names it.

    An empty `api_key_env` stands for no key.
    """
    backend, reflector = config.backend, config.reflector
    if not (backend.url and reflector.url) or _origin(backend.url) == _origin(reflector.url):
        return config
    secret = os.environ.get(_variable(backend), "").strip()
    is_shared = secret and secret == os.environ.get(_variable(reflector), "").strip()
    if not is_shared:
        return config
    return replace(
        config,
        backend=replace(backend, api_key_env=_unless_default(backend)),
        reflector=replace(reflector, api_key_env=_unless_default(reflector)),
    )


def _unless_default(settings: ServerSettings) -> str:
    variable = _variable(settings)
    return settings.api_key_env or variable * (variable != _DEFAULT_VARIABLE)


def _origin(url: str) -> list[str]:
    return url.lower().split("/")[:3]


def _variable(settings: ServerSettings) -> str:
    """Many people have OpenAI's key exported, and no other host may see it unasked."""
    if settings.api_key_env is not None:
        return settings.api_key_env
    openai = _origin(str(settings.url)) == ["https:", "", "api.openai.com"]
    if openai and (os.environ.get("OPENAI_API_KEY") or not os.environ.get(_DEFAULT_VARIABLE)):
        return "OPENAI_API_KEY"
    return _DEFAULT_VARIABLE
