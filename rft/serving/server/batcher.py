"""One thread that takes all the work that has gathered while it was busy."""

import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """`work` yields each item's index with its result. If it raises, the unfinished items get the error."""

    def __init__(self, work: Callable[[list[Item]], Iterable[tuple[int, Result]]]) -> None:
        self._work = work
        self._waiting: queue.SimpleQueue[tuple[Item, Future[Result]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        self._waiting.put((item, future))
        return future

    def close(self) -> None:
        """Returns once the work that was submitted is done."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        taken: list[tuple[Item, Future[Result]] | None] = []
        while None not in taken:
            taken = [self._waiting.get()]
            while not self._waiting.empty():
                taken.append(self._waiting.get())
            if batch := [one for one in taken if one and one[1].set_running_or_notify_cancel()]:
                self._do(batch)

    def _do(self, batch: list[tuple[Item, Future[Result]]]) -> None:
        try:
            for index, result in self._work([item for item, _ in batch]):
                batch[index][1].set_result(result)
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
