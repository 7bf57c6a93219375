"""What a cell says about images, as the files that hold them."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote, urlsplit

from rft.core.disk.images import ImageError, image_id, stage_image
from rft.data.parsing.cells import UnusableRowError, cell_text, structured

_SUFFIX = r"\.(?:png|jpe?g|webp|gif|bmp|tiff?|avif|ppm)"
_FILE_NAME = re.compile(rf"{_SUFFIX}\Z", re.I)
_BETWEEN_FILES = re.compile(rf"({_SUFFIX})\s*[|;,\n]\s*", re.I)
# A data URL, or how a PNG and a JPEG start in base64.
_ENCODED = re.compile(r"data:[^,]{0,100};base64,|(?=iVBORw0KGgo|/9j/)")
_ADDRESS = re.compile(r"(?!file:)[a-z][a-z\d+]+://", re.I)
_SOURCE_KEYS = ("bytes", "path", "image", "image_url", "url", "source", "data")


class UnusableImageError(UnusableRowError):
    """`missing` is the path as the cell has it, if the fault is that there is no such file."""

    def __init__(self, reason: str, missing: str | None = None) -> None:
        super().__init__(reason)
        self.missing = missing


def image_sources(value: Any) -> list[str | bytes]:
    """Each path, address or embedded image in a cell, in order."""
    value = structured(value)
    if isinstance(value, list):
        return [source for item in value for source in image_sources(item)]
    if isinstance(value, dict):
        if any(value.values()) and not value.keys() & _SOURCE_KEYS:
            return [cell_text(value)]  # to be reported, not passed over
        return image_sources(next((value[key] for key in _SOURCE_KEYS if value.get(key)), None))
    source = value if isinstance(value, bytes) else cell_text(value)
    return [source] if source else []


def is_embedded(value: Any) -> bool:
    """Whether the cell is as `datasets` stores an image, or a list of them."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and first.keys() == {"bytes", "path"}


def looks_like_image(source: str | bytes) -> bool:
    """Web addresses do not count: text data often has them beside it."""
    if isinstance(source, bytes):
        return source.startswith((b"\x89PNG", b"\xff\xd8\xff"))
    return source.startswith("data:image/") or bool(_FILE_NAME.search(source) and not _ADDRESS.match(source))


@dataclass(frozen=True)
class ImageFinder:
    """Turns sources into the paths of images that are known to open."""

    root: Path
    key: str = "image_root"
    """The setting that moves `root`."""

    def files(self, sources: list[str | bytes]) -> list[str]:
        try:
            files = [file for source in sources for file in self._files(source)]
            for file in files:
                image_id(file)
        except ImageError as error:
            raise UnusableImageError(str(error)) from None
        return files

    def locate(self, typed: str) -> Path | None:
        if typed.startswith("file:"):
            typed = unquote(urlsplit(typed.replace("[", "%5B").replace("]", "%5D")).path)
        written = PureWindowsPath(typed)  # which takes both kinds of slash
        places = [typed, written.as_posix()]
        if written.anchor:  # perhaps from another machine, so its end is looked for under the root
            places += ["/".join(written.parts[start:]) for start in range(1, len(written.parts))]
        for place in places:
            with suppress(OSError):  # text that is too long for a file's name, say
                file = Path(place).expanduser() if place.startswith("~/") else self.root / place
                if file.is_file():
                    return file
        return None

    def _files(self, source: str | bytes) -> list[str]:
        if isinstance(source, bytes):
            return [stage_image(source)]
        if encoded := _ENCODED.match(source):
            try:
                return [stage_image(base64.b64decode(unquote(source[encoded.end() :]) + "=="))]
            except ValueError:
                raise UnusableImageError("its image is not valid base64") from None
        if _ADDRESS.match(source):
            # Without the address, which may be signed.
            raise UnusableImageError(
                "its image is a web address, which rft never fetches; download the file and give its path"
            )
        if found := self.locate(source):
            return [str(found)]
        several = [name for name in _BETWEEN_FILES.sub("\\1\0", source).split("\0") if name]
        if several != [source]:
            return [file for name in several for file in self._files(name)]
        raise UnusableImageError(f"the image {self.root / source[:200]} does not exist", source)
