from collections import Counter
from dataclasses import replace
from itertools import islice, product

import pytest

from rft.core.config.data import DataSettings
from rft.core.disk.images import open_image
from rft.core.errors import InputError
from rft.data.generated.drawing import Scene, Thing, draw
from rft.data.generated.requests import VALUES
from rft.data.generated.scenes import generate, transformations
from rft.data.splits import load_splits
from rft.runs.config.checks import to_config
from rft.runs.config.compose import load_config
from rft.tasks.short.transform import parse_calls

SIZES = {18: "small", 28: "medium", 40: "large"}
MOVES = {(-112, 0): "left", (112, 0): "right", (0, 112): "front", (0, -112): "back"}


def first(count, split="train", seed=0, difficulty=1):
    return list(islice(transformations(split, seed, difficulty), count))


def differences(before, after):
    for number, (old, new) in enumerate(zip(before.things, after.things, strict=True), 1):
        for name in ("color", "shape", "material"):
            if getattr(old, name) != getattr(new, name):
                yield f"change_{name}(obj{number}, {getattr(new, name)})"
        if old.radius != new.radius:
            yield f"change_size(obj{number}, {SIZES[new.radius]})"
        if (old.x, old.y) != (new.x, new.y):
            yield f"change_position(obj{number}, {MOVES[new.x - old.x, new.y - old.y]})"


@pytest.mark.parametrize(
    ("difficulty", "lengths", "functions"), [(1, {1}, 2), (2, {1}, 5), (3, {1, 2}, 5), (4, {2, 3, 4}, 5)]
)
def test_the_answer_is_exactly_what_differs(difficulty, lengths, functions):
    changes = first(100, difficulty=difficulty)
    for before, after, answer in changes:
        assert sorted(answer.split("; ")) == sorted(differences(before, after))
        assert len({(thing.x // 112, thing.y // 112) for thing in after.things}) == len(after.things)
        assert all(t.radius < min(t.x, t.y, 336 - t.x, 336 - t.y) for t in after.things)
    calls = [parse_calls(change.answer) for change in changes]
    assert {len(each) for each in calls} == lengths
    assert len({call.function for each in calls for call in each}) == functions


def test_every_look_of_the_smallest_object_is_drawn_differently():
    looks = list(product(*(VALUES[f"change_{name}"] for name in ("color", "shape", "material"))))
    things = [Thing(color=c, shape=s, material=m, radius=18, x=56, y=56) for c, s, m in looks]
    pictures = {draw(Scene(background=(255, 255, 255), cells=3, things=(t,))).tobytes() for t in things}
    assert len(pictures) == len(looks)


def test_the_numbers_are_drawn():
    scene = first(1, difficulty=2)[0].before
    assert draw(scene) != draw(replace(scene, things=scene.things[::-1]))


@pytest.mark.parametrize("count", [16, 48, 96])
def test_no_constant_answer_does_well(count):
    assert max(Counter(change.answer for change in first(count, "eval")).values()) / count < 0.15


def test_it_is_seeded_and_no_scene_is_in_two_splits():
    assert first(20) == first(30)[:20] != first(20, seed=1)
    scenes = [change.before for split in ("train", "validation", "eval") for change in first(100, split)]
    assert len(set(scenes)) == 300


def test_the_pictures_come_in_order():
    for example, change in zip(generate("train", 3, 0, 3), first(3, difficulty=3), strict=True):
        assert [open_image(path).tobytes() for path in example.images] == [
            draw(s).tobytes() for s in change[:2]
        ]
        assert example.answer == change.answer


def test_the_experiment_fills_every_split():
    limits = ["data.train_limit=4", "data.validation_limit=2", "data.eval_limit=3"]
    splits = load_splits(load_config(["experiment=scenes", *limits]).data)
    assert (len(splits.train), len(splits.validation), len(splits.eval), splits.notes) == (4, 2, 3, [])


def test_difficulty_is_checked():
    with pytest.raises(InputError, match=r"data.difficulty=5"):
        to_config({"data.train": "builtin:scenes", "data.difficulty": 5})
    assert "no effect" in load_splits(DataSettings(train="builtin:requests", difficulty=2)).notes[0]


@pytest.mark.parametrize(
    ("name", "task"), [("counting", "math"), ("structure", "math"), ("spatial", "transform")]
)
def test_the_reason_rft_experiments_compose(name, task):
    config = load_config([f"experiment=reason_rft_{name}", "data.train=a.json", "data.image_root=images"])
    assert (config.model.name, config.task.name, config.task.reasoning) == (
        "Qwen/Qwen2-VL-2B-Instruct",
        task,
        True,
    )
