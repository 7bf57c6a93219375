"""Tiny real models: random weights, a byte-level tokenizer and a chat template, saved as the Hub would."""

import os

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

DEVICE = os.environ.get("RFT_TEST_DEVICE", "cpu")
"""Where the sampler's and the trainer's tests run; scripts/test-gpu sets it."""

_TURNS = "{% for m in messages %}<|start|>{{ m.role }}\n{{ BODY }}<|end|>\n{% endfor %}"
_OPENING = "{% if add_generation_prompt %}<|start|>assistant\nTHINK{% endif %}"

PLAIN = _TURNS.replace("BODY", "m.content") + _OPENING.replace("THINK", "")
# Like real thinking templates, it opens the tag itself and deletes the thinking from assistant turns.
THINKING = _TURNS.replace("BODY", "m.content.split('</think>')[-1].lstrip()") + _OPENING.replace(
    "THINK", "{% if enable_thinking is false %}<think></think>{% else %}<think>\n{% endif %}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + PLAIN

HYBRIDS = {
    "qwen3_5_text": {
        "layer_types": ("linear_attention", "full_attention"),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    },
    "lfm2": {"layer_types": ("conv", "full_attention")},
    "gemma4_text": {
        "layer_types": ("sliding_attention", "full_attention"),
        "vocab_size_per_layer_input": 512,
    },
}
"""Families whose layers are of several kinds, with what a tiny one needs."""

_CORPUS = ["Classify the text. Labels: yes, no. Reply with one label only. system user assistant is it"] * 4


def save_tiny_model(folder, family="llama", template=PLAIN, stops_early=True, **overrides):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = ["<|pad|>", "<|start|>", "<|end|>", "<image>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        _CORPUS, trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    )
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|pad|>", eos_token="<|end|>")
    wrapped.chat_template = template
    wrapped.save_pretrained(folder)

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    if family != "gpt2":
        shape |= {"num_key_value_heads": 2, "head_dim": 8}
    if family == "granitemoehybrid":
        shape |= {"layer_types": ["attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 64}
        shape |= {"position_embedding_type": "rope", "logits_scaling": 4.0, "mamba_n_heads": 8}
    tokens = {"vocab_size": len(wrapped), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = {"max_position_embeddings": 4096, "initializer_range": 0.2, "tie_word_embeddings": False}
    overrides = {key: list(value) if isinstance(value, tuple) else value for key, value in overrides.items()}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **shape | tokens | settings | overrides)
    )
    if stops_early:
        with torch.no_grad():
            # One hidden unit, the same for every token, votes for the end of the turn.
            model.get_input_embeddings().weight[:, 0] = 4
            model.get_output_embeddings().weight[2, 0] = 1.6
    model.save_pretrained(folder)
    return str(folder)


_PARTS = "{% for p in m.content %}{{ 'IMAGE' if p.type == 'image' else p.text }}{% endfor %}"
_SEEING = _TURNS.replace(
    "{{ BODY }}", "{% if m.content is string %}{{ m.content }}{% else %}" + _PARTS + "{% endif %}"
)


def save_tiny_vision_model(folder, family="idefics3"):
    """`idefics3` is SmolVLM's architecture; `qwen2_vl` has positions of its own for an image's tokens."""
    from transformers import AutoModelForImageTextToText, AutoTokenizer

    from rft.models.generation.vision import _without_video

    save_tiny_model(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {"intermediate_size": 64, "max_position_embeddings": 4096, "initializer_range": 0.2}
    text |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if family == "idefics3":
        from transformers import Idefics3ImageProcessorPil, Idefics3Processor

        marks = ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
        tokenizer.add_special_tokens({"extra_special_tokens": marks})
        images = Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
        processor, placeholder = Idefics3Processor(images, tokenizer, image_seq_len=4), "<image>"
        tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        settings = {"vision_config": tower | {"image_size": 32, "patch_size": 8}, "scale_factor": 2}
        settings["pad_token_id"] = 0
    else:
        from transformers import Qwen2VLImageProcessorPil, Qwen2VLProcessor

        marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
        tokenizer.add_special_tokens({"extra_special_tokens": marks})
        processor = _without_video(Qwen2VLProcessor)(Qwen2VLImageProcessorPil(), tokenizer)
        placeholder = "".join(marks[:3])
        text["rope_parameters"] = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 1e4}
        settings = {"vision_config": {"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 32}}
        start, _, end, video = tokenizer.convert_tokens_to_ids(marks)
        settings |= {"vision_start_token_id": start, "vision_end_token_id": end, "video_token_id": video}
    processor.chat_template = _SEEING.replace("IMAGE", placeholder) + _OPENING.replace("THINK", "")
    processor.save_pretrained(folder)

    settings["vision_config"]["initializer_range"] = 0.2
    config = AutoConfig.for_model(
        family,
        text_config=text | {"vocab_size": len(tokenizer)},
        image_token_id=processor.image_token_id,
        initializer_range=0.2,
        tie_word_embeddings=False,
        **settings,
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return str(folder)


def save_picture(path, colour, size=(56, 56)):
    from PIL import Image

    image = Image.new("RGB", size, "white")
    image.paste(colour, (8, 8, 40, 40))
    image.save(path)
    return str(path)
