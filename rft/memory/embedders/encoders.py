"""What the text and image embedders share: loading a model, and not asking it the same thing twice."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from rft.core.errors import InputError
from rft.core.hub import offline

T = TypeVar("T")


class RecentVectors:
    """The vectors that were last asked for, by key."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._vectors: OrderedDict[str, np.ndarray] = OrderedDict()

    def rows(self, keys: Sequence[str], encode: Callable[[list[str]], Iterable[np.ndarray]]) -> np.ndarray:
        if not keys:
            return np.empty((0, 0), np.float32)
        if unseen := [key for key in dict.fromkeys(keys) if key not in self._vectors]:
            self._vectors.update(zip(unseen, encode(unseen), strict=True))
        rows = np.stack([self._vectors[key] for key in keys])
        for key in keys:
            self._vectors.move_to_end(key)
        while len(self._vectors) > self._capacity:
            self._vectors.popitem(last=False)
        return rows


def load_encoder(role: str, name: str, load: Callable[[bool], T], expected: str) -> T:
    """`load` is told whether to use local files only."""
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise InputError(f"The {role}'s folder {name} does not exist. Give a folder or a Hub id.")
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        try:
            # A cached model needs no network, and asking an unreachable Hub first takes minutes.
            with offline():
                return load(True)
        except (OSError, ValueError):
            return load(False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The {role} {name!r} could not be loaded ({cause}). Give the Hub id or folder of {expected}."
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()
