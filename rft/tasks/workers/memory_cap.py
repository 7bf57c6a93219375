"""How much memory a worker has taken.

It is watched from outside. A limit on address space would break graders that use CUDA, a JVM or Node, which
reserve far more than they touch.
"""

import contextlib

import psutil


class MemoryCap:
    """Passed once the process holds `megabytes` more than it does now."""

    def __init__(self, pid: int, megabytes: int) -> None:
        self.megabytes = megabytes
        self._process = psutil.Process(pid)
        self._most = {flag: self._held(flag) + megabytes * 2**20 for flag in (False, True)}

    def is_passed(self, *, with_children: bool) -> bool:
        """Finding the children means listing every process, which is too slow to do after each call."""
        return self._held(with_children) > self._most[with_children]

    def _held(self, with_children: bool) -> int:
        processes, held = [self._process], 0
        with contextlib.suppress(psutil.Error):
            processes += self._process.children(recursive=True) if with_children else []
        for process in processes:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                held += memory.rss - getattr(memory, "shared", 0)
        return held
