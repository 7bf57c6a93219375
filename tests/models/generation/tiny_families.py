"""Tiny checkpoints of the vision families that the loop's own tests do not use."""

import json
from pathlib import Path

import torch
import transformers as hf

from rft.models.generation.vision import _without_video
from tests.tiny import PLAIN, save_tiny_model

_TEXT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
_TEXT |= {"intermediate_size": 64, "max_position_embeddings": 4096, "initializer_range": 0.2}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 32, "initializer_range": 0.2}
_TOWER |= {"image_size": 32, "patch_size": 8}
_TILE = {"height": 32, "width": 32}


def template(placeholder, strings=True):
    """Takes parts, and like Llama Vision's prints a system turn as it is."""
    parts = "{% for p in m.content %}{{ '" + placeholder + "' if p.type == 'image' else p.text }}{% endfor %}"
    either = (
        "{% if m.content is string or m.role == 'system' %}{{ m.content }}{% else %}" + parts + "{% endif %}"
    )
    return PLAIN.replace("{{ m.content }}", either if strings else parts)


STRINGS_ONLY = PLAIN.replace("m.content", "'' + m.content")
_NO_SYSTEM_WITH_IMAGES = (
    "{% if messages[0].role == 'system' and messages | rejectattr('content', 'string') | list %}"
    "{{ raise_exception('no system turn with images') }}{% endif %}"
)


def _tokenizer(folder, *specials, **named):
    save_tiny_model(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, bos_token="<|start|>", **named)
    tokenizer.add_tokens(list(specials), special_tokens=True)
    return tokenizer


def _save(folder, processor, chat_template, model_type, text, **settings):
    processor.chat_template = chat_template
    processor.save_pretrained(folder)
    text = _TEXT | {"vocab_size": len(processor.tokenizer)} | text
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(model_type, text_config=text, tie_word_embeddings=False, **settings)
    model = hf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # Llama Vision starts out blind, with its gates shut.
            if name.endswith(("attn_gate", "mlp_gate")):
                weight.fill_(1)
    model.save_pretrained(folder)


def mllama(folder):
    processor = hf.MllamaProcessor(hf.MllamaImageProcessorPil(size=_TILE), _tokenizer(folder, "<|image|>"))
    tower = _TOWER | {"attention_heads": 2, "num_global_layers": 1, "vision_output_dim": 32}
    _save(
        folder,
        processor,
        _NO_SYSTEM_WITH_IMAGES + template("<|image|>"),
        "mllama",
        {"cross_attention_layers": [1]},
        vision_config=tower | {"intermediate_layers_indices": [0]},
        image_token_index=processor.image_token_id,
    )


def internvl(folder):
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    marks["context_image_token"] = "<IMG_CONTEXT>"
    tokenizer = _tokenizer(folder, "<|im_end|>", extra_special_tokens=marks)
    images = hf.GotOcr2ImageProcessorPil(size=_TILE, max_patches=4)
    processor = _without_video(hf.InternVLProcessor)(images, tokenizer, image_seq_length=4)
    _save(
        folder,
        processor,
        template("<IMG_CONTEXT>\\n"),
        "internvl",
        {"model_type": "llama"},
        vision_config=_TOWER | {"num_attention_heads": 2},
        image_token_id=processor.image_token_id,
        image_seq_length=4,
    )


def pixtral(folder):
    from transformers.models.pixtral.processing_pixtral import PixtralProcessor

    images = hf.PixtralImageProcessorPil(size={"longest_edge": 32}, patch_size={"height": 8, "width": 8})
    processor = PixtralProcessor(
        images, _tokenizer(folder, "[IMG]", "[IMG_BREAK]", "[IMG_END]"), patch_size=8
    )
    _save(
        folder,
        processor,
        # As in the first published template, a part's text is looked for under another key.
        template("[IMG]").replace("p.text", "p.content"),
        "llava",
        {"model_type": "mistral", "head_dim": 8},
        vision_config=_TOWER | {"model_type": "pixtral", "num_attention_heads": 2},
        image_token_index=processor.image_token_id,
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )


def llava(folder, chat_template=None):
    """Has no family of its own."""
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=_TILE)
    processor = hf.LlavaProcessor(images, _tokenizer(folder), 8, "default", num_additional_image_tokens=1)
    _save(
        folder,
        processor,
        chat_template or template("<image>", strings=False),
        "llava",
        {"model_type": "llama"},
        vision_config=_TOWER | {"model_type": "clip_vision_model", "num_attention_heads": 2},
        image_token_index=processor.image_token_id,
        vision_feature_layer=-1,
    )


_REMOTE_CODE = """
import re
from pathlib import Path

import torch
from transformers import PreTrainedConfig

Path({witness!r}).touch()


class Config(PreTrainedConfig):
    model_type = {model_type!r}

    def __init__(self, **values):
        towers = {{key: values.pop(key) for key in ("vision_config", "llm_config") if key in values}}
        super().__init__(**values)
        for key, tower in towers.items():
            setattr(self, key, PreTrainedConfig(**tower))


class Processor:
    # Called as Phi-3 Vision's is: one text, a flat list of images, and no further settings.
    image_processor = tokenizer = object()
    register_for_auto_class = classmethod(lambda cls: None)

    @classmethod
    def from_pretrained(cls, name, num_crops=1, **options):
        processor = cls()
        processor.num_crops = num_crops
        return processor

    def __call__(self, text, images=None):
        numbers = [int(number) for number in re.findall(r"<\\|image_(\\d+)\\|>", text)]
        assert len(numbers) == len(images)
        return {{"input_ids": torch.tensor([[-n for n in numbers for _ in range(self.num_crops)]])}}
"""


def remote_code(folder, model_type, specials=(), has_processor=False, **config):
    """A stand-in without weights for a checkpoint that brings its own code. Running that leaves `ran`."""
    tokenizer, folder = _tokenizer(folder, *specials), Path(folder)
    tokenizer.chat_template = STRINGS_ONLY
    tokenizer.save_pretrained(folder)
    (folder / "own.py").write_text(_REMOTE_CODE.format(witness=str(folder / "ran"), model_type=model_type))
    config |= {"model_type": model_type, "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    if has_processor:
        own = {"auto_map": {"AutoProcessor": "own.Processor"}}
        (folder / "preprocessor_config.json").write_text(json.dumps(own))
    return str(folder)
