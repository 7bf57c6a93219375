"""A page's images: small, each embedded once, and no more of them than is quick to make and to load."""

from collections.abc import Iterable
from pathlib import Path

from rft.core.disk.images import ImageError, data_url, image_id

_EDGE = 224
_MOST_IMAGES = 1000
# Decoding photographs is the slow part.
_MOST_SOURCE_BYTES = 100_000_000


class Thumbnails:
    """First come, first served: ask for the images that matter most first."""

    def __init__(self) -> None:
        self.urls: list[str] = []
        self._places: dict[str, int | None] = {}
        self._bytes_read = 0

    @property
    def left_out(self) -> int:
        return len(self._places) - len(self.urls)

    def places(self, paths: Iterable[str]) -> list[int | None]:
        """Each image's place in `urls`; None for one that is gone or broken, or came too late."""
        return [self._place(Path(path)) for path in paths]

    def _place(self, path: Path) -> int | None:
        try:
            key = image_id(path)
            if key not in self._places:
                self._places[key] = None
                if len(self.urls) < _MOST_IMAGES and self._bytes_read < _MOST_SOURCE_BYTES:
                    self._bytes_read += path.stat().st_size
                    self.urls.append(data_url(path, _EDGE, "WEBP"))
                    self._places[key] = len(self.urls) - 1
        except (ImageError, OSError):
            return None
        return self._places[key]
