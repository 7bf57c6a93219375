"""Giving jobs that run side by side on one machine GPUs of their own. A GPU is taken by locking its file."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rft.core.config.schema import Config
from rft.models.training.distribution import Distribution

_SECONDS_BETWEEN_TRIES = 0.5


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in listed.split(","))
        return list(dict.fromkeys(name for name in names if name not in ("", "-1", "NoDevFiles")))
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


def gpus_needed(config: Config) -> int:
    """`backend.devices` and `dpo.processes` count within the job's own GPUs."""
    if config.model.device in ("cpu", "mps"):
        return 0
    backend = config.backend
    spread = Distribution.of(config.dpo)
    return max(spread.per_machine, backend.data_parallel, *(index + 1 for index in backend.devices))


@contextmanager
def taken(gpus: Sequence[str], count: int, folder: Path) -> Iterator[list[str]]:
    """Waits until `count` of `gpus` are free. The system frees them however this process ends."""
    if not count:
        yield []
        return
    folder.mkdir(parents=True, exist_ok=True)
    own: list[str] = []
    with ExitStack() as held:
        # One job collects at a time, or two could each hold half of what they need.
        with FileLock(folder / "queue.lock"):
            while True:
                for place, name in enumerate(gpus):
                    if len(own) < count and name not in own:
                        with suppress(Timeout):
                            held.enter_context(FileLock(folder / f"{place}.lock", timeout=0))
                            own.append(name)
                if len(own) == count:
                    break
                time.sleep(_SECONDS_BETWEEN_TRIES)
        yield sorted(own, key=gpus.index)
