from dataclasses import replace

import pytest

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError
from rft.core.generation import Request
from rft.core.types import user_turn
from rft.models.generation.cache import CachedPolicy
from rft.models.generation.chat import ChatFormat
from tests.scripted import ScriptedPolicy
from tests.tiny import save_picture

ASKED = Request(messages=[user_turn("yes?")], max_tokens=8, n=2, temperature=0.8, seed=1)


@pytest.fixture
def sampled_again(tmp_path, tiny_model):
    """Whether a new policy on the shared folder had to be asked."""

    def ask(request=ASKED, checkpoint=None, family="llama", **changes):
        inner, model = ScriptedPolicy(lambda _, rng: str(rng.random())), ModelSettings(tiny_model(family))
        inner.use = lambda checkpoint: None
        backend = BackendSettings(cache=str(tmp_path / "replies"))
        policy = CachedPolicy(inner, replace(model, **changes), backend, ChatFormat(model))
        policy.use(checkpoint)
        replies, asked = list(policy.generate([request])), bool(inner.requests)
        assert replies == list(inner.generate([request]))
        return asked

    return ask


def test_whatever_can_change_a_reply_is_sampled_anew(sampled_again):
    assert sampled_again() and not sampled_again()
    others = {
        "messages": [user_turn("no?")],
        "max_tokens": 9,
        "n": 3,
        "temperature": 1,
        "top_p": 0.9,
        "seed": 2,
    }
    for key, value in others.items():
        assert sampled_again(replace(ASKED, **{key: value})), key
    assert sampled_again(family="qwen2") and sampled_again(dtype="bfloat16")


def test_adapters_and_images_are_known_by_their_content(sampled_again, tmp_path):
    for name, weights, is_new in (("a", b"1", True), ("b", b"1", False), ("c", b"2", True)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "adapter_model.safetensors").write_bytes(weights)
        assert sampled_again(checkpoint=tmp_path / name) == is_new
    assert sampled_again()
    for name, colour, is_new in (("a", "red", True), ("b", "red", False), ("c", "blue", True)):
        seeing = [user_turn("yes?", [save_picture(tmp_path / f"{name}.png", colour)])]
        assert sampled_again(replace(ASKED, messages=seeing), family="idefics3") == is_new


def test_a_reply_that_was_cut_short_is_sampled_again(sampled_again, tmp_path):
    sampled_again()
    (file,) = (tmp_path / "replies").glob("*/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert sampled_again() and not sampled_again()


def test_a_folder_that_cannot_be_made_is_named(sampled_again, tmp_path):
    (tmp_path / "replies").touch()
    with pytest.raises(InputError, match=r"backend\.cache=.*cannot be written"):
        sampled_again()
