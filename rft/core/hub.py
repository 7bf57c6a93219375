"""Loading cached models without a network.

The Hub's client gets there by itself, but first spends 23 seconds on each optional file that the cache lacks.
`local_files_only` does not reach all of those requests.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

_PROBE_SECONDS = 5


@contextmanager
def offline() -> Iterator[None]:
    """As under HF_HUB_OFFLINE=1, which the client reads only when it is imported."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def offline_if_unreachable(name: str) -> AbstractContextManager[None]:
    """For loading the model `name`. A Hub that answers is used, since the cache may hold only a part."""
    from huggingface_hub import get_session, hf_hub_url

    if cached_revision(name):
        try:
            get_session().head(
                hf_hub_url(name, "config.json"), timeout=_PROBE_SECONDS, follow_redirects=False
            )
        except Exception:  # the class depends on which HTTP library the client's version uses
            return offline()
    return nullcontext()


def cached_revision(name: str) -> str | None:
    """A Hub model's commit, which names its folder in the cache."""
    config = None if Path(name).is_dir() else local_file(name, "config.json")
    return config.parent.name if config else None


def local_file(name: str, file: str) -> Path | None:
    """Of the model `name`, in its folder or in the Hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    found = Path(name, file) if Path(name).is_dir() else try_to_load_from_cache(name, file)
    return Path(found) if isinstance(found, str | Path) and Path(found).is_file() else None
