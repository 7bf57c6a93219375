"""Settings of the whole process, which the command may make and a library call may not."""

import ctypes
import gc
import os
import platform
import signal
import warnings

from rft.core.progress import quieten_libraries

TRUST_VARIABLE = "RFT_TRUST_CODE"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare_process() -> None:
    tune_process()
    # A scheduler's SIGTERM stops a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def tune_process() -> None:
    quieten_libraries()
    keep_freed_memory()
    # Pillow warns of large images and odd metadata. The first are refused, and the second do no harm.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    # A full collection walks the libraries' millions of objects, and by default comes every few steps.
    gc.set_threshold(50_000, 20, 100)
    # By default a thread spins for milliseconds on its neighbour. With any other busy process on the
    # machine, that makes sampling many times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # NumPy has threads of its own, which after each search would spin on the cores that PyTorch needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


def keep_freed_memory() -> None:
    """glibc gives each large tensor back to the system, so that much of a CPU step goes on page faults."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
