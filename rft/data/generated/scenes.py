"""The spatial transformation task, drawn: a scene before and after, with the calls between them as answer.

Every call changes something that can be seen, no two calls touch the same property of one object, and
nothing else differs between the pictures, so the answer is unique. The first call of each problem is dealt
from a shuffled deck of all calls, so that even in a small set no one answer is common.
"""

import itertools
import random
from collections.abc import Iterator
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from rft.core.disk.images import image_id, stage_image
from rft.core.identity import derive_seed, problem_id
from rft.core.types import Example
from rft.data.generated.drawing import SIDE, Scene, Thing, draw
from rft.data.generated.requests import VALUES
from rft.data.threads import map_in_threads

_SPLITS = ("train", "validation", "eval")
_CELLS = 3
_CELL = SIDE // _CELLS
_JITTER = 4
_RADII = {"small": 18, "medium": 28, "large": 40}
_STEPS = {"left": (-1, 0), "right": (1, 0), "front": (0, 1), "back": (0, -1)}
_QUESTION = "What changed from the first picture to the second? The object marked 1 is obj1."
_LEGEND = " Glass is see-through, metal has white stripes and rubber is plain. The front is at the bottom."


class _Level(NamedTuple):
    objects: tuple[int, int]
    calls: tuple[int, int]
    functions: tuple[str, ...] = tuple(VALUES)


_LEVELS = {
    1: _Level(objects=(1, 1), calls=(1, 1), functions=("change_color", "change_shape")),
    2: _Level(objects=(2, 3), calls=(1, 1)),
    3: _Level(objects=(3, 4), calls=(1, 2)),
    4: _Level(objects=(4, 6), calls=(2, 4)),
}


class Transformation(NamedTuple):
    before: Scene
    after: Scene
    answer: str


def generate(split: str, count: int, seed: int, difficulty: int) -> list[Example]:
    """`count` distinct problems of a split. A larger count starts with a smaller one's problems."""
    question = _QUESTION + (_LEGEND if difficulty > 1 else "")

    def example(number: int, change: Transformation) -> Example:
        images = (stage_image(draw(change.before)), stage_image(draw(change.after)))
        return Example(
            id=problem_id(question, *map(image_id, images)),
            question=question,
            images=images,
            answer=change.answer,
            origin=f"builtin:scenes/{split}:{number}",
        )

    return map_in_threads(example, range(1, count + 1), transformations(split, seed, difficulty))


def transformations(split: str, seed: int, difficulty: int) -> Iterator[Transformation]:
    """Without end, each from another scene. A scene belongs to one split, whatever the seed."""
    level = _LEVELS[difficulty]
    rng = random.Random(derive_seed("scenes", split, seed, difficulty))
    deck = [(function, value) for function in level.functions for value in VALUES[function]]
    seen = set()
    while True:
        for first in rng.sample(deck, len(deck)):
            size, change = rng.randint(*level.calls), None
            while change is None:
                before = _scene(rng, rng.randint(*level.objects))
                if before not in seen and _SPLITS[derive_seed(astuple(before)) % len(_SPLITS)] == split:
                    functions = rng.choices(level.functions, k=size - 1)
                    change = _apply(rng, before, [first, *((f, rng.choice(VALUES[f])) for f in functions)])
            seen.add(change.before)
            yield change


def _scene(rng: random.Random, count: int) -> Scene:
    def thing(material: str, radius: int, x: int, y: int) -> Thing:
        color, shape = rng.choice(VALUES["change_color"]), rng.choice(VALUES["change_shape"])
        return Thing(color=color, shape=shape, material=material, radius=radius, x=x, y=y)

    def centre(cell: int) -> int:
        return cell * _CELL + _CELL // 2 + rng.randint(-_JITTER, _JITTER)

    background = tuple(rng.randint(232, 255) for _ in "RGB")
    if count == 1:
        radius = rng.randint(85, 120)
        x, y = (rng.randint(radius + 14, SIDE - radius - 14) for _ in "xy")
        return Scene(background=background, cells=1, things=(thing("rubber", radius, x, y),))
    things = tuple(
        thing(rng.choice(VALUES["change_material"]), rng.choice(list(_RADII.values())), centre(x), centre(y))
        for x, y in rng.sample(list(itertools.product(range(_CELLS), repeat=2)), count)
    )
    return Scene(background=background, cells=_CELLS, things=things)


def _apply(rng: random.Random, before: Scene, wanted: list[tuple[str, str]]) -> Transformation | None:
    """Each call on some object. None if one would change nothing, undo another, or has no room."""
    things = list(before.things)
    calls: dict[tuple[int, str], str] = {}
    for function, value in wanted:
        index = rng.randrange(len(things))
        changed = _changed(things[index], function, value)
        if changed == things[index] or (index, function) in calls:
            return None
        if function == "change_position":
            on_floor = 0 < changed.x < SIDE and 0 < changed.y < SIDE
            if not on_floor or _cell(changed) in map(_cell, things):
                return None
        things[index] = changed
        calls[index, function] = f"{function}(obj{index + 1}, {value})"
    answer = "; ".join(calls[key] for key in sorted(calls))
    return Transformation(before, replace(before, things=tuple(things)), answer)


def _changed(thing: Thing, function: str, value: str) -> Thing:
    if function == "change_size":
        return replace(thing, radius=_RADII[value])
    if function != "change_position":
        return replace(thing, **dict[str, Any]({function.removeprefix("change_"): value}))
    across, down = _STEPS[value]
    return replace(thing, x=thing.x + across * _CELL, y=thing.y + down * _CELL)


def _cell(thing: Thing) -> tuple[int, int]:
    return thing.x // _CELL, thing.y // _CELL
