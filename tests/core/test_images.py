import base64
import io
import os
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from rft.core.disk.images import ImageError, data_url, image_id, keep_image, open_image, stage_image

SHADES = [0, 60, 120, 180, 220, 255]


def picture(mode, pixels, size=(3, 2)):
    image = Image.new(mode, size)
    image.putdata(pixels)
    return image


def palette():
    image = picture("P", range(6))
    image.putpalette([shade for shade in SHADES[:5] for _ in "RGB"] + [255, 0, 0])
    return image


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return {"exif": exif}


SEEN = picture("RGB", [(shade,) * 3 for shade in SHADES])
DEEP = [shade * 257 for shade in SHADES]
# Each looks like SEEN in a viewer with a white background.
FILES = {
    "plain.bmp": (SEEN, {}),
    "lossless.webp": (SEEN, {"lossless": True}),
    "grey.png": (picture("L", SHADES), {}),
    "grey16.png": (picture("I;16", DEEP), {}),
    "grey16.pgm": (picture("I;16", DEEP), {}),
    "grey16_big_endian.tiff": (Image.frombytes("I;16B", (3, 2), b"".join(v.to_bytes(2) for v in DEEP)), {}),
    "palette.gif": (SEEN.quantize(6), {}),
    "transparent_palette.png": (palette(), {"transparency": 5}),
    "transparent_palette.gif": (palette(), {"transparency": 5}),
    "transparent_grey.png": (picture("LA", [(0, 255 - shade) for shade in SHADES]), {}),
    "transparent.png": (picture("RGBA", [(0, 0, 0, 255 - shade) for shade in SHADES]), {}),
    "colour_key.png": (picture("L", [*SHADES[:5], 9]), {"transparency": 9}),
    "colour_key16.png": (picture("I;16", [*DEEP[:5], 9 * 257]), {"transparency": 9 * 257}),
    "cmyk.tiff": (picture("CMYK", [(0, 0, 0, 255 - shade) for shade in SHADES]), {}),
    "mirrored.png": (SEEN.transpose(Image.Transpose.FLIP_LEFT_RIGHT), turned(2)),
    "upside_down.png": (SEEN.transpose(Image.Transpose.ROTATE_180), turned(3)),
    "on_its_side.png": (SEEN.transpose(Image.Transpose.ROTATE_90), turned(6)),
    "on_its_side.tiff": (SEEN.transpose(Image.Transpose.ROTATE_270), turned(8)),
    "animated.gif": (SEEN, {"save_all": True, "append_images": [Image.new("RGB", (3, 2), "red")]}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_looks_as_in_a_viewer_and_has_one_identity(tmp_path, name):
    path, (image, options) = tmp_path / name, FILES[name]
    image.save(path, **options)
    sent = Image.open(io.BytesIO(base64.b64decode(data_url(path).partition(",")[2])))
    for seen in (open_image(path), sent):
        assert (seen.mode, seen.size, seen.tobytes()) == ("RGB", SEEN.size, SEEN.tobytes())
        assert not seen.getexif()
    with Image.open(path) as opened:
        copies = (
            path,
            stage_image(path.read_bytes()),
            stage_image(opened),
            keep_image(path, tmp_path / "kept"),
        )
    assert {image_id(copy) for copy in copies} == {image_id(stage_image(SEEN))}


def test_a_turned_cmyk_photograph(tmp_path):
    image = Image.new("CMYK", (32, 16), (0, 255, 255, 0))
    image.paste((255, 255, 0, 0), (16, 0, 32, 16))
    image.save(tmp_path / "photo.jpg", quality=95, **turned(6))
    seen = open_image(tmp_path / "photo.jpg")
    assert seen.size == (16, 32)
    assert seen.getpixel((8, 4)) == pytest.approx((255, 0, 0), abs=4)
    assert seen.getpixel((8, 28)) == pytest.approx((0, 0, 255), abs=4)


def test_identity_follows_the_pixels_and_the_shape(tmp_path):
    path, identities = tmp_path / "same_name.png", set()
    for time, image in enumerate((SEEN, picture("L", SHADES, (2, 3)), picture("L", [1, *SHADES[1:]]))):
        image.save(path)
        os.utime(path, (time, time))
        identities.add(image_id(path))
    assert len(identities) == 3


def test_one_copy_is_kept_of_one_picture(tmp_path):
    for name in ("a.png", "b.PNG"):
        SEEN.save(tmp_path / name)
        kept = keep_image(tmp_path / name, tmp_path / "kept")
    assert list(kept.parent.iterdir()) == [kept] == [keep_image(kept, kept.parent)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "cannot be read"),
        (b"<html>Not found</html>", "cannot be read"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "cannot be read"),
        (b"P6 3 2 255 cut", "cannot be read"),
        (b"P6 8000 8000 255 ", "has more than"),
        (b"P6 80000 80000 255 ", "has more than"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    path = tmp_path / "bad.png"
    if content is not None:
        path.write_bytes(content)
        with pytest.raises(ImageError, match=f"^its image {message}"):
            stage_image(content)
        assert not list(Path(stage_image(SEEN)).parent.glob("embedded-*"))
    for use in (open_image, image_id):
        with pytest.raises(ImageError, match=f"bad.png {message}"):
            use(path)
