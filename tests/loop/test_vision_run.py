import json
import shutil

import pytest

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.loop.test_from_run import QUICK
from tests.scripted import write_rows
from tests.tiny import save_picture

SETTINGS = {key.replace("__", "."): value for key, value in QUICK.items()}
SETTINGS |= {"task": "labels", "backend": "transformers", "reflector.max_tokens": 4, "sampling.n": 2}


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "own").mkdir()
    rows = []
    for index in range(16):
        colour, label = [((255 - index, 0, 0), "yes"), ((0, 0, 255 - index), "no")][index % 2]
        save_picture(tmp_path / "own" / f"{index}.png", colour)
        rows.append((f"{index}.png", "is it", label))
    return write_rows(tmp_path / "own" / "rows.csv", rows, ("image", "question", "answer"))


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl"])
def test_a_vision_run_moves_and_goes_on_without_its_files(
    tiny_model, word_embedder, pictures, tmp_path, family
):
    settings = {"model.name": tiny_model(family), "data.train": pictures, "pairs.prompt": "with_lessons"}
    summary = rft.train(SETTINGS | settings | {"run_dir": tmp_path / "run"})
    assert summary.best_round == 1
    assert summary.nearest_copy.accuracy == 1, "the questions are equal, so this took the pictures"
    assert summary.prompt_tokens["reflect"] > 0

    shutil.rmtree(tmp_path / "own")
    run = RunFolder((tmp_path / "run").rename(tmp_path / "moved"))
    assert main(["resume", str(run.path), "rounds=2"]) == 0

    examples = {one.id: one for one in run.split("train")}
    for retrieval in run.round(2).retrieved:
        example = examples[retrieval.example_id]
        assert [case.answer for case in retrieval.cases] == [example.answer] * 2
        assert all(case.images != example.images for case in retrieval.cases)
    stored = json.loads(run.round(2).pairs.path.read_text().splitlines()[0])
    assert len(stored["images"]) == 3
    assert all((run.path / name).is_file() and name.startswith("data/images/") for name in stored["images"])


def test_images_that_a_model_cannot_take_are_refused_by_row(tiny_model, word_embedder, pictures, tmp_path):
    settings = SETTINGS | {"data.train": pictures, "run_dir": tmp_path / "run"}
    with pytest.raises(
        rft.InputError, match=r"rows\.csv:\d+ has an image, but model\.name=.* reads no images"
    ):
        rft.train(settings | {"model.name": tiny_model()})
    settings["model.name"] = tiny_model("idefics3")
    with pytest.raises(rft.InputError, match=r"has an image, but reflector\.name=.* reads no images"):
        rft.train(settings | {"reflector": "model", "reflector.name": tiny_model()})
    with (tmp_path / "own" / "rows.csv").open("a") as file:
        file.write('"[""0.png"", ""1.png"", ""2.png""]",which,yes\n')
    with pytest.raises(rft.InputError, match=r"rows\.csv:18 has 3 images, and model\.max_images is 2"):
        rft.train(settings | {"model.max_images": 2})
    assert not (tmp_path / "run").exists()
