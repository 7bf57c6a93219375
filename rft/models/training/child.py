"""One of the processes that `launch.py` starts."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from rft.core.errors import InputError
from rft.core.progress import Progress
from rft.models.generation.chat import ChatFormat
from rft.models.training.dpo import DpoTrainer
from rft.models.training.launch import EVENT, OrderFolder
from rft.models.training.protocol import TrainingJob
from rft.models.weights import pick_device


def tell(*event: object) -> None:
    if os.environ.get("RANK", "0") == "0" or event[0] == "refused":
        # One write, which another process's output cannot cut in two.
        os.write(sys.stdout.fileno(), f"\n{EVENT}{json.dumps(event)}\n".encode())


class Relay(Progress):
    def say(self, *texts: str) -> None:
        tell("say", *texts)

    @contextmanager
    def stage(self, name: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[], None]]:
        tell("stage", name, total)
        yield lambda: tell("tick")


def main(scratch: str) -> None:
    files = OrderFolder(scratch)
    order = files.order.read()
    if pick_device(order.model).type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    job = TrainingJob(
        start=Path(order.start) if order.start else None,
        folder=Path(order.folder),
        seed=order.seed,
        learning_rate=order.learning_rate,
        epochs=order.epochs,
        on_step=lambda log: tell("step", log),
    )
    try:
        DpoTrainer(order.model, order.lora, order.dpo, ChatFormat(order.model), Relay()).fit(
            job, list(files.rows)
        )
    except InputError as error:
        tell("refused", str(error))
        raise
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
