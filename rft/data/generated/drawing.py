"""A scene of numbered objects, as a picture."""

from dataclasses import dataclass

from PIL import Image, ImageChops, ImageDraw, ImageFont

# A multiple of the patch sizes of common vision models, so that few need to resize it.
SIDE = 336
_OVERSAMPLING = 2
_BADGE_RADIUS = 11
_INK = (30, 30, 30)
_GRID = (190, 190, 190)
_COLORS = {
    "red": (220, 30, 30),
    "blue": (30, 60, 220),
    "green": (30, 160, 50),
    "yellow": (250, 220, 20),
    "purple": (145, 45, 190),
    "brown": (125, 75, 30),
    "gray": (125, 125, 125),
    "cyan": (30, 215, 225),
}


@dataclass(frozen=True, kw_only=True)
class Thing:
    """One object. Its centre and radius are in pixels."""

    color: str
    shape: str
    material: str
    radius: int
    x: int
    y: int


@dataclass(frozen=True, kw_only=True)
class Scene:
    background: tuple[int, ...]
    cells: int
    """How many squares the floor has along each side."""
    things: tuple[Thing, ...]
    """Numbered from 1."""


def draw(scene: Scene) -> Image.Image:
    side = SIDE * _OVERSAMPLING
    picture = Image.new("RGB", (side, side), scene.background)
    pen = ImageDraw.Draw(picture)
    for line in range(side // scene.cells, side, side // scene.cells):
        pen.line((line, 0, line, side), _GRID, _OVERSAMPLING)
        pen.line((0, line, side, line), _GRID, _OVERSAMPLING)
    badge = _BADGE_RADIUS * _OVERSAMPLING
    font = ImageFont.load_default(1.7 * badge)
    for number, thing in enumerate(scene.things, 1):
        sprite = _sprite(thing)
        corner = ((thing.x - thing.radius) * _OVERSAMPLING, (thing.y - thing.radius) * _OVERSAMPLING)
        picture.paste(sprite, corner, sprite)
        pen.circle(corner, badge, _INK)
        pen.text(corner, str(number), "white", font, anchor="mm")
    return picture.reduce(_OVERSAMPLING)


def _sprite(thing: Thing) -> Image.Image:
    size = 2 * thing.radius * _OVERSAMPLING
    sprite = Image.new("RGBA", (size + 1, size + 1))
    pen = ImageDraw.Draw(sprite)
    color, is_glass = _COLORS[thing.color], thing.material == "glass"
    edge, width = (color, 3 * _OVERSAMPLING) if is_glass else (_INK, _OVERSAMPLING)

    def face(light: float) -> tuple[int, ...]:
        return (*(min(255, round(channel * light)) for channel in color), 50 if is_glass else 255)

    def at(*shares: float) -> list[float]:
        return [share * size for share in shares]

    if thing.shape == "sphere":
        pen.ellipse(at(0, 0, 1, 1), face(1), edge, width)
    elif thing.shape == "cube":
        pen.polygon(at(0, 0.25, 0.75, 0.25, 0.75, 1, 0, 1), face(1), edge, width)
        pen.polygon(at(0, 0.25, 0.25, 0, 1, 0, 0.75, 0.25), face(1.15), edge, width)
        pen.polygon(at(0.75, 0.25, 1, 0, 1, 0.75, 0.75, 1), face(0.85), edge, width)
    else:
        pen.ellipse(at(0.17, 0.74, 0.83, 1), face(1), edge, width)
        pen.rectangle(at(0.17, 0.13, 0.83, 0.87), face(1))
        pen.rectangle((0.17 * size, 0.13 * size, 0.17 * size + width - 1, 0.87 * size), edge)
        pen.rectangle((0.83 * size - width + 1, 0.13 * size, 0.83 * size, 0.87 * size), edge)
        pen.ellipse(at(0.17, 0, 0.83, 0.26), face(1.15), edge, width)
    if thing.material == "metal":
        shine = Image.new("L", sprite.size)
        for offset, share in ((0, 0.12), (0.26, 0.05)):
            ImageDraw.Draw(shine).line(at(0, 0.95 + offset, 0.95 + offset, 0), 220, round(share * size))
        sprite.paste("white", mask=ImageChops.multiply(shine, sprite.getchannel("A")))
    return sprite
