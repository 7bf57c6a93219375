"""Saving the optimizer's state now and then, so that training that is stopped goes on where it was."""

import shutil
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from rft.files import write_lines

SECONDS_BETWEEN = 120.0
_PATTERN = "checkpoint-*"
# The newest folder may be half-written; this file is put in last.
_MARK = "complete"


class Snapshots(TrainerCallback):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._saved = time.monotonic()

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        if time.monotonic() - self._saved >= SECONDS_BETWEEN and state.global_step < state.max_steps:
            control.should_save = True

    def on_save(self, args: Any, state: Any, _control: Any, **_: Any) -> None:
        newest = self._folder / f"checkpoint-{state.global_step}"
        write_lines(newest / _MARK, [str(args.per_device_train_batch_size)])
        self.clear(keep=newest)
        self._saved = time.monotonic()

    def latest(self, micro_batch: int) -> str | None:
        """The last whole snapshot, unless its batches were cut differently: it would skip the wrong pairs."""
        marks = self._folder.glob(f"{_PATTERN}/{_MARK}")
        whole = [mark.parent for mark in marks if mark.read_text() == str(micro_batch)]
        return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None

    def clear(self, keep: Path | None = None) -> None:
        for snapshot in self._folder.glob(_PATTERN):
            if snapshot != keep:
                (snapshot / _MARK).unlink(missing_ok=True)
                shutil.rmtree(snapshot)
