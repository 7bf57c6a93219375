"""Config keys with limits on their values."""

from dataclasses import field
from typing import Any


def one_of(default: Any, *others: Any) -> Any:
    """OmegaConf takes no `Literal`, so the choices are kept beside the type."""
    return field(default=default, metadata={"choices": (default, *others)})


def number(default: float | None, **bounds: float) -> Any:
    """Bounds are pydantic's, which checks them: `ge`, `gt` and `le`."""
    return field(default=default, metadata={"allow_inf_nan": False, **bounds})
