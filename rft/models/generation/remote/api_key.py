"""A server's key: read from the environment, and kept out of every text."""

import json
import os
import re

import httpx2

from rft.core.config.model import ServerSettings
from rft.core.errors import InputError, key

_DEFAULT_VARIABLE = "RFT_API_KEY"
# Shorter keys are placeholders such as "EMPTY", and may be part of any word.
_REAL_KEY_LENGTH = 8


class ApiKey:
    def __init__(self, settings: ServerSettings, section: str) -> None:
        self._section = section
        self._variable = settings.api_key_env or _default_variable(httpx2.URL(str(settings.url)))
        self._value = os.environ.get(self._variable, "").strip()
        if settings.api_key_env and not self._value:
            # Anything else may be the key itself.
            named = f"={self._variable}" if re.fullmatch(r"[A-Z_]+\d?", self._variable) else ""
            raise InputError(
                f"{section}.api_key_env{named} names no environment variable that is set. "
                "Export the key, and give the variable's name there, not the key."
            )
        if not re.fullmatch(r"[ -~]*", self._value):
            raise InputError(f"The key in {self._variable} holds a character that no key has. Copy it again.")

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._value}"} if self._value else {}

    @property
    def cure(self) -> str:
        state = f"Check the key in {self._variable}" if self._value else f"Put the key in {self._variable}"
        setting = key(f"{self._section}.api_key_env")
        return f"{state}, or name another variable with {setting}." if setting else f"{state}."

    def scrub(self, text: str) -> str:
        if len(self._value) < _REAL_KEY_LENGTH:
            return text
        escaped = json.dumps(self._value)[1:-1]
        for spelling in (self._value, escaped, escaped.replace("/", r"\/")):
            text = text.replace(spelling, "[key]")
        return text


def _default_variable(url: httpx2.URL) -> str:
    """Many people have OpenAI's key exported, and no other host may see it unasked."""
    openai = (url.scheme, url.host) == ("https", "api.openai.com")
    if openai and (os.environ.get("OPENAI_API_KEY") or not os.environ.get(_DEFAULT_VARIABLE)):
        return "OPENAI_API_KEY"
    return _DEFAULT_VARIABLE
