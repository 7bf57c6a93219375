"""A disk that is full or refuses, in whichever library's words, as one message."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rft.core.errors import InputError, ServerError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS)
# Rust libraries, such as safetensors and tokenizers, and shutil give the number only in their text.
_NUMBER = re.compile(r"\(os error (\d+)\)|\[Errno (\d+)\]")
_TORCH_WRITER = re.compile(r"inline_container\.cc.*(unexpected pos|file write failed)")


@contextmanager
def explain_storage_errors(folder: Path, then: str) -> Iterator[None]:
    """`then` says how to go on, once the disk under `folder` is mended."""
    try:
        yield
    except (InputError, ServerError):
        raise
    except Exception as error:
        number, where = _number(error), getattr(error, "filename", None) or folder
        if number in _FULL:
            raise InputError(
                f"The disk is full: cannot write to {where} ({os.strerror(number)}). "
                f"Finished work is kept; make room, then: {then}"
            ) from error
        if number in _REFUSED:
            raise InputError(f"Cannot use {where}: {os.strerror(number)}. Mend that, then: {then}") from error
        raise


def _number(error: Exception) -> int:
    if isinstance(error, OSError) and error.errno:
        return error.errno
    if found := _NUMBER.search(str(error)):
        return int(found[1] or found[2])
    return errno.ENOSPC if _TORCH_WRITER.search(str(error)) else 0
