"""What a person sees while a run works, and where the libraries' noise goes instead."""

import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from rft.core.terminal import printable

_SECONDS_BETWEEN_LINES = 30
_NOISY = ("transformers", "huggingface_hub", "datasets", "sentence_transformers", "torch")


class Progress:
    """Bars on a terminal; in a pipe or a job's log, a line now and then."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.heading = ""
        self._said: set[str] = set()

    def say(self, *texts: str) -> None:
        """Each message is shown once, however often its cause comes up."""
        for text in (text for text in texts if text not in self._said):
            self._said.add(text)
            logging.getLogger("rft").warning(text)
            self.console.print(printable(text))

    @contextmanager
    def stage(self, name: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[], None]]:
        """Yields the function to call as each of `total` items is finished."""
        title = f"{self.heading} {name}".strip()
        standing: list[bars.ProgressColumn | str] = [bars.TimeElapsedColumn(), "so far"]
        if total:
            standing = [bars.MofNCompleteColumn(), *standing, bars.TimeRemainingColumn(), "left"]
        columns = (bars.TextColumn(title, markup=False), bars.BarColumn(), *standing)
        live = self.console.is_terminal
        with bars.Progress(
            *columns,
            console=self.console,
            transient=True,
            disable=not live,
            refresh_per_second=2,
            speed_estimate_period=math.inf,  # a batch's ticks all come at once
        ) as bar:
            bar.add_task(name, total=total, completed=done)
            (task,) = bar.tasks
            with nullcontext() if live else self._in_lines(title, task, standing):
                yield lambda: bar.advance(task.id)

    @contextmanager
    def _in_lines(
        self, title: str, task: bars.Task, standing: list[bars.ProgressColumn | str]
    ) -> Iterator[None]:
        """By the clock, since a large batch can take minutes to finish its first item."""
        ended, done = threading.Event(), task.completed

        def beat() -> None:
            while not ended.wait(_SECONDS_BETWEEN_LINES):
                parts = (one if isinstance(one, str) else str(one(task)).strip() for one in standing)
                self.console.print(f"  {title}: {' '.join(parts)}")

        self.console.print(f"  {title}" + (f": {done}/{task.total}" if task.total else ""))
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def quieten_libraries() -> None:
    """Call before they are imported. A user's own setting of any of these stands."""
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ and (hub := sys.modules.get("huggingface_hub.constants")):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True  # it read the variable when it was imported
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "LANCEDB_LOG": "error",
    }.items():
        os.environ.setdefault(name, value)
    logging.getLogger("rft").addHandler(logging.NullHandler())


@contextmanager
def noise_to(path: Path | None) -> Iterator[None]:
    """Send warnings and the libraries' logs to `path`, or nowhere."""
    # Imported first, since each puts a handler of its own on its logger.
    import huggingface_hub.utils.logging  # noqa: F401
    from transformers.utils.logging import set_tqdm_hook

    hook = set_tqdm_hook(_only_downloads)
    handler = logging.FileHandler(path, encoding="utf-8", errors="replace") if path else logging.NullHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    loggers = [logging.getLogger(name) for name in ("", "rft", "py.warnings", *_NOISY)]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [handler], False
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
        set_tqdm_hook(hook)
        handler.close()


def _only_downloads(factory: Callable[..., object], args: tuple, kwargs: dict) -> object:
    # The Hub's download bars are not made through this hook, and stay.
    return factory(*args, **kwargs | {"disable": True})
