"""Saving the optimizer's state now and then, so that training that is stopped goes on where it was."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from rft.core.disk.files import write_lines

SECONDS_BETWEEN = 120.0
_PATTERN = "checkpoint-*"
# The newest folder may be half-written; this file is put in last.
_MARK = "complete"


class Snapshots(TrainerCallback):
    def __init__(self, folder: Path, arguments: Any) -> None:
        self._folder = folder
        self._processes = arguments.world_size
        size = arguments.per_device_train_batch_size
        self._batching = f"{size}x{self._processes}" if self._processes > 1 else str(size)
        self._saved = time.monotonic()

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        due = [time.monotonic() - self._saved >= SECONDS_BETWEEN]
        if self._processes > 1:
            # By their own clocks they would save at different steps, and wait for each other for ever.
            torch.distributed.broadcast_object_list(due)
        if due[0] and state.global_step < state.max_steps:
            control.should_save = True

    def on_save(self, _args: Any, state: Any, _control: Any, **_: Any) -> None:
        if self._processes > 1:
            torch.distributed.barrier()
        if state.is_world_process_zero:
            newest = self._folder / f"checkpoint-{state.global_step}"
            write_lines(newest / _MARK, [self._batching])
            self.clear(keep=newest)
        self._saved = time.monotonic()

    def latest(self) -> str | None:
        """The last whole snapshot, unless its batches were cut differently: it would skip the wrong pairs."""
        marks = self._folder.glob(f"{_PATTERN}/{_MARK}")
        whole = [mark.parent for mark in marks if mark.read_text() == self._batching]
        return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None

    def clear(self, keep: Path | None = None) -> None:
        for snapshot in self._folder.glob(_PATTERN):
            if snapshot != keep:
                (snapshot / _MARK).unlink(missing_ok=True)
                shutil.rmtree(snapshot)
