import importlib
import importlib.util
import sys

import pytest
import torch
from transformers import AutoConfig

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError
from rft.core.generation import Request
from rft.core.types import images_of, user_turn
from rft.models.families import family_of
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.weights import load_model
from tests.models.generation import tiny_families
from tests.tiny import save_picture

SYSTEM = {"role": "system", "content": "Be brief."}
HAS_TORCHVISION = importlib.util.find_spec("torchvision") is not None


@pytest.fixture
def red(tmp_path):
    return save_picture(tmp_path / "red.png", "red")


@pytest.fixture
def wide(tmp_path):
    return save_picture(tmp_path / "wide.png", "green", (168, 56))


@pytest.fixture
def pixtral_processor(monkeypatch):
    """It imports one function from a module that needs torchvision; the PIL module has the same one."""
    if not HAS_TORCHVISION:
        package = "transformers.models.pixtral"
        with_pil = importlib.import_module(f"{package}.image_processing_pil_pixtral")
        monkeypatch.setitem(sys.modules, f"{package}.image_processing_pixtral", with_pil)
        processor = importlib.import_module(f"{package}.processing_pixtral").PixtralProcessor
        monkeypatch.setattr("transformers.AutoProcessor.from_pretrained", processor.from_pretrained)


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    modules = tmp_path / "modules"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(modules))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda model_type, *args, **kwargs: tiny_families.remote_code(
        tmp_path / model_type, model_type, *args, **kwargs
    )


def chat_of(name, **settings):
    return ChatFormat(ModelSettings(name=str(name), **settings))


@pytest.mark.parametrize(
    ("model_type", "tower", "name"),
    [
        ("qwen2_5_vl", None, "Qwen-VL"),
        ("qwen3_vl", None, "Qwen-VL"),
        ("smolvlm", None, "SmolVLM"),
        ("mistral3", None, "Pixtral"),
        ("llava", "pixtral", "Pixtral"),
        ("llava", None, "default"),
        ("llama", None, "default"),
    ],
)
def test_the_family_is_read_from_the_config(model_type, tower, name):
    settings = {"vision_config": {"model_type": tower}} if tower else {}
    assert family_of(AutoConfig.for_model(model_type, **settings)).name == name


@pytest.mark.parametrize(
    ("kind", "name"),
    [("mllama", "Llama Vision"), ("internvl", "InternVL"), ("pixtral", "Pixtral"), ("llava", "default")],
)
def test_answers_are_those_of_stock_generate(tmp_path, request, red, wide, kind, name):
    if kind == "pixtral":
        request.getfixturevalue("pixtral_processor")
    folder = tmp_path / "qwen2-vl"
    getattr(tiny_families, kind)(folder)
    settings = ModelSettings(name=str(folder), dtype="float32")
    chat, model = ChatFormat(settings), load_model(settings)
    assert chat.family.name == name
    prompts = [
        [user_turn("is it", [red])],
        [user_turn("is it", [save_picture(tmp_path / "blue.png", "blue")])],
        [SYSTEM, user_turn("is it <image> <|image|> [IMG] <IMG_CONTEXT>", [wide, red])],
        [user_turn("is it", [wide]), {"role": "assistant", "content": "no"}, user_turn("is it", [red])],
        [SYSTEM, user_turn("is it")],
    ]
    policy = TransformersPolicy(settings, BackendSettings(), chat, print)
    answers = dict(policy.generate([Request(messages=one, max_tokens=8) for one in prompts]))

    for index, messages in enumerate(prompts):
        text = chat.render(messages)
        assert "is it" in text
        assert "'type'" not in text
        assert ("Be brief." in text) == (SYSTEM in messages)
        assert text.count(chat.vision.processor.image_token) == len(images_of(messages))
        inputs = chat.vision.inputs([text], [images_of(messages)])
        assert chat.encode_prompt(messages) == inputs["input_ids"][0].tolist()
        with torch.no_grad():
            stock = model.generate(
                **inputs, max_new_tokens=8, do_sample=False, eos_token_id=sorted(chat.stop_ids)
            )
        assert list(answers[index][0].token_ids) == stock[0, inputs["input_ids"].shape[1] :].tolist()
    assert len({answers[index][0].token_ids for index in range(4)}) > 2
    if kind == "internvl":
        assert chat.tokenizer.convert_tokens_to_ids("<|im_end|>") in chat.stop_ids


def test_llama_vision_is_refused_on_vllm():
    family = family_of(AutoConfig.for_model("mllama"))
    family.check("transformers")
    with pytest.raises(InputError, match="backend=transformers"):
        family.check("vllm")


@pytest.mark.skipif(HAS_TORCHVISION, reason="torchvision is installed")
def test_without_torchvision_pixtral_names_it_and_still_takes_text(tmp_path, request, monkeypatch, red):
    request.getfixturevalue("pixtral_processor")
    tiny_families.pixtral(tmp_path)
    monkeypatch.undo()
    chat = chat_of(tmp_path)
    assert "is it" in chat.render([user_turn("is it")])
    with pytest.raises(InputError, match="pip install torchvision"):
        chat.encode_prompt([user_turn("is it", [red])])


def test_another_models_template_of_strings_gets_its_processors_placeholder(tmp_path, red):
    tiny_families.llava(tmp_path, tiny_families.STRINGS_ONLY)
    chat, messages = chat_of(tmp_path), [user_turn("is it", [red])]
    assert chat.render(messages) == "<|start|>user\n<image>\nis it<|end|>\n<|start|>assistant\n"
    assert chat.encode_prompt(messages).count(chat.config.image_token_id) == 16


def test_qwens_pixel_limits_under_either_name(tiny_model, tmp_path):
    name = tiny_model("qwen2_vl")
    large = [user_turn("?", [save_picture(tmp_path / "large.png", "red", (700, 700))])]
    small = [user_turn("?", [save_picture(tmp_path / "small.png", "red")])]
    for given in ({"max_pixels": 12_544}, {"size": {"longest_edge": 12_544}}):
        chat = chat_of(name, processor_kwargs=given)
        assert chat.vision.processor_kwargs == {"size": {"shortest_edge": 3136, "longest_edge": 12_544}}
        assert chat.encode_prompt(large).count(chat.config.image_token_id) == 16
    chat = chat_of(name, processor_kwargs={"min_pixels": 12_544})
    assert chat.encode_prompt(small).count(chat.config.image_token_id) == 16
    with pytest.raises(InputError, match=r"refuses .*thin\.png"):
        chat.encode_prompt([user_turn("?", [save_picture(tmp_path / "thin.png", "red", (900, 2))])])


@pytest.mark.parametrize(
    ("family", "given", "message"),
    [
        ("qwen2_vl", {"max_pixels": 100}, "no larger than max_pixels"),
        ("qwen2_vl", {"max_pixels": "many"}, "whole numbers"),
        ("qwen2_vl", {"max_pixels": 9000, "size": {"longest_edge": 8000}}, "Keep one"),
        ("qwen2_vl", {"size": {"height": 56}}, "max_pixels"),
        ("idefics3", {"max_pixels": 9000}, "Its settings are .*size"),
        ("llama", {"max_pixels": 9000}, "text model"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(tiny_model, family, given, message):
    with pytest.raises(InputError, match=message):
        chat_of(tiny_model(family), processor_kwargs=given)


def test_an_original_internvl_checkpoint(own_code, tmp_path, red, wide):
    name = own_code(
        "internvl_chat",
        ["<img>", "</img>", "<IMG_CONTEXT>", "<|im_end|>"],
        vision_config={"image_size": 56, "patch_size": 14},
        llm_config={"max_position_embeddings": 999},
        downsample_ratio=0.5,
        dynamic_image_size=True,
        use_thumbnail=True,
        min_dynamic_patch=1,
        max_dynamic_patch=6,
    )
    with pytest.raises(InputError, match=r"model\.trust_remote_code=true"):
        chat_of(name)
    assert not (tmp_path / "internvl_chat" / "ran").exists()

    chat, messages = chat_of(name, trust_remote_code=True), [user_turn("is <image> it", [red, wide])]
    assert (tmp_path / "internvl_chat" / "ran").exists()
    assert chat.render(messages).startswith("<|start|>user\n<image>\n<image>\nis <\u200bimage> it<|end|>")
    context, stop = chat.tokenizer.convert_tokens_to_ids(["<IMG_CONTEXT>", "<|im_end|>"])
    # One tile; then three and a thumbnail.
    assert chat.encode_prompt(messages).count(context) == 4 * (1 + 4)
    assert (chat.stop_ids, chat.context_length) == ({2, stop}, 999)
    chat = chat_of(name, trust_remote_code=True, processor_kwargs={"max_dynamic_patch": 1})
    assert chat.encode_prompt(messages).count(context) == 4 * 2
    with pytest.raises(InputError, match="-hf"):
        chat.family.check("transformers")


def test_phi3_vision_numbers_its_images_across_turns(own_code, red, wide):
    name = own_code("phi3_v", has_processor=True, img_processor={})
    chat = chat_of(name, trust_remote_code=True, processor_kwargs={"num_crops": 2})
    messages = [
        user_turn("a <|image_7|>", [red]),
        {"role": "assistant", "content": "no"},
        user_turn("b", [wide]),
    ]
    assert "user\n<|image_1|>\na " in chat.render(messages)
    assert "user\n<|image_2|>\nb" in chat.render(messages)
    assert chat.encode_prompt(messages) == [-1, -1, -2, -2]
    with pytest.raises(InputError, match="backend=vllm"):
        chat.family.check("transformers")


def test_a_model_without_a_processor_takes_text_and_says_where_images_work(own_code, red):
    chat = chat_of(own_code("unheard_of", vision_config={}), trust_remote_code=True)
    assert chat.encode_prompt([user_turn("is it")])
    with pytest.raises(InputError, match="vllm serve"):
        chat.encode_prompt([user_turn("is it", [red])])
