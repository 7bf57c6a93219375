"""Images: what a viewer would show, and a name that follows from those pixels.

In memory an image is always the path of a file. A folder that must be able to move keeps its own copies,
under their names.
"""

import base64
import functools
import hashlib
import io
import re
import secrets
import shutil
import tempfile
import threading
from pathlib import Path

from PIL import Image, ImageOps

from rft.core.errors import InputError

MAX_PIXELS = 50_000_000
# Pillow reads many more, some by starting other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_KEPT = re.compile(r"rft-([0-9a-f]{32})(\.\w+)?")
_SUFFIX = re.compile(r"\.\w{1,5}")


_STAGING_LOCK = threading.Lock()


class ImageError(InputError):
    """An image cannot be used. The message names the file."""


def open_image(path: str | Path) -> Image.Image:
    """Upright and in RGB, on white where it is transparent."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_seen(image)
    except FileNotFoundError:
        raise ImageError(f"the image {path} does not exist") from None
    except Image.DecompressionBombError:
        raise ImageError(f"the image {path} has more than {MAX_PIXELS:,} pixels; scale it down") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = (
            getattr(error, "strerror", None) or "it is broken, or not a PNG, JPEG, WebP, GIF, BMP or TIFF"
        )
        raise ImageError(f"the image {path} cannot be read: {reason}") from None


def as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Converting would clip 16-bit grey to white.
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def image_id(path: str | Path) -> str:
    """A hash of the pixels, so that it is the same under any file name and lossless format."""
    path = Path(path)
    if kept := _KEPT.fullmatch(path.name):
        return kept[1]
    try:
        stat = path.stat()
    except (OSError, ValueError):
        return _pixel_hash(open_image(path))
    return _file_id(path, stat.st_mtime_ns, stat.st_size)


def keep_image(source: str | Path, folder: Path) -> Path:
    """The copy of `source` in `folder`, made unless it is there."""
    suffix = Path(source).suffix.lower()
    target = folder / f"rft-{image_id(source)}{suffix if _SUFFIX.fullmatch(suffix) else ''}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{secrets.token_hex(8)}.draft"
        try:
            shutil.copyfile(source, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    return target


def stage_image(image: Image.Image | bytes) -> str:
    """A file, for as long as this process lives, for an image that has none."""
    with _STAGING_LOCK:
        folder = Path(_staging().name)
    draft = folder / f"embedded-{secrets.token_hex(8)}"
    try:
        if isinstance(image, bytes):
            draft.write_bytes(image)
        else:
            as_seen(image).save(draft, "PNG")
        identity = _pixel_hash(open_image(draft))
        with Image.open(draft) as written:
            suffix = str(written.format).lower()
        return str(draft.replace(folder / f"rft-{identity}.{suffix}"))
    except ImageError as error:
        raise ImageError(str(error).replace(f"the image {draft}", "its image")) from None
    finally:
        draft.unlink(missing_ok=True)


def data_url(path: str | Path, longest_edge: int | None = None, kind: str = "PNG") -> str:
    """For a server or a page, which might not turn or flatten the file as `open_image` does."""
    image, buffer = open_image(path), io.BytesIO()
    if longest_edge:
        image.thumbnail((longest_edge, longest_edge))
    image.save(buffer, kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image


@functools.lru_cache(maxsize=2**20)
def _file_id(path: Path, _modified: int, _size: int) -> str:
    return _pixel_hash(open_image(path))


def _pixel_hash(image: Image.Image) -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]


@functools.cache
def _staging() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rft-images-")
