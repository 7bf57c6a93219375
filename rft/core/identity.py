"""Stable names for things: problems by their text, and seeds by what they are for."""

import hashlib
import json
import unicodedata


def fold(text: str) -> str:
    """`text` without differences of Unicode form, case or spacing."""
    # NFC, not NFKC, which would make one problem of "2³" and "23".
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def digest(*parts: object) -> str:
    """A short hash of JSON values that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def problem_id(question: str, *context: str) -> str:
    """A problem's identity. `context` is whatever else the model is shown: turns, options, images' ids."""
    return digest(fold(question), *map(fold, context))


def derive_seed(*parts: object) -> int:
    """A seed by hashing, because vLLM gives sample i the seed + i, so that consecutive seeds overlap."""
    return int(digest(*parts), 16) % 2**31


def unit_hash(*parts: object) -> float:
    """A repeatable draw from [0, 1) that does not depend on what else is drawn."""
    return int(digest(*parts), 16) / 16**16
