from collections import OrderedDict

import pytest
import torch

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError
from rft.core.generation import Request
from rft.core.types import images_of, user_turn
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.weights import load_model
from tests.tiny import save_picture

FAMILIES = ["idefics3", "qwen2_vl"]


@pytest.fixture
def prompts(tmp_path):
    red, blue = (save_picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue"))
    wide = save_picture(tmp_path / "wide.png", "green", (140, 56))
    case = [user_turn("is it", [blue]), {"role": "assistant", "content": "no"}]
    return [
        [user_turn("is it", [red])],
        [user_turn("is it", [blue])],
        [user_turn("is it <image> <|image_pad|>", [wide, red])],
        [*case, user_turn("is it", [red])],
        [user_turn("is it")],
    ]


def policy_of(name, **backend):
    settings = ModelSettings(name=name, dtype="float32")
    return TransformersPolicy(settings, BackendSettings(**backend), ChatFormat(settings), print)


@pytest.mark.parametrize("family", FAMILIES)
def test_answers_are_those_of_stock_generate(tiny_model, prompts, family):
    settings = ModelSettings(name=tiny_model(family), dtype="float32")
    chat, model = ChatFormat(settings), load_model(settings)
    answers = dict(
        policy_of(settings.name).generate([Request(messages=one, max_tokens=8) for one in prompts])
    )

    for index, messages in enumerate(prompts):
        inputs = chat.vision.inputs([chat.render(messages)], [images_of(messages)])
        assert chat.encode_prompt(messages) == inputs["input_ids"][0].tolist()
        with torch.no_grad():
            stock = model.generate(
                **inputs, max_new_tokens=8, do_sample=False, eos_token_id=sorted(chat.stop_ids)
            )
        assert list(answers[index][0].token_ids) == stock[0, inputs["input_ids"].shape[1] :].tolist()
    assert answers[0] != answers[1]


def test_the_tower_sees_each_image_once(tiny_model, prompts, monkeypatch):
    from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer as Tower

    seen, forward = [], Tower.forward
    monkeypatch.setattr(Tower, "forward", lambda *args, **kwargs: seen.append(1) or forward(*args, **kwargs))
    monkeypatch.setattr("rft.models.generation.local.image_tokens._vectors", OrderedDict())
    for _ in range(2):
        requests = [Request(messages=one, max_tokens=2, n=3, temperature=1) for one in prompts]
        assert len(list(policy_of(tiny_model("idefics3")).generate(requests))) == len(prompts)
    assert len(seen) == 3


def test_a_pixel_limit_takes_effect(tiny_model, tmp_path):
    messages = [user_turn("?", [save_picture(tmp_path / "large.png", "red", (1400, 1400))])]

    def image_tokens(**processor_kwargs):
        chat = ChatFormat(ModelSettings(name=tiny_model("qwen2_vl"), processor_kwargs=processor_kwargs))
        return chat.encode_prompt(messages).count(chat.config.image_token_id)

    assert image_tokens() == 24 * 24
    assert image_tokens(size={"shortest_edge": 3136, "longest_edge": 12_544}) == 4 * 4
    with pytest.raises(InputError, match=r"processor_kwargs\.max_pixel has no effect"):
        image_tokens(max_pixel=5)


def test_a_text_model_refuses_images(tiny_model, prompts):
    with pytest.raises(InputError, match="reads no images"):
        ChatFormat(ModelSettings(name=tiny_model())).encode_prompt(prompts[0])


@pytest.mark.parametrize("share", [True, False])
def test_the_streamed_pieces_spell_the_answer(tiny_model, share):
    policy, pieces = policy_of(tiny_model(stops_early=False), share_prefixes=share), []
    request = Request(messages=[user_turn("is it")], max_tokens=40, temperature=1)
    completion = policy.stream(request, pieces.append)
    assert len(pieces) > 5
    assert "".join(pieces) == completion.text == next(policy.generate([request]))[1][0].text
