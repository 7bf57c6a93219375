"""A saved model as one GGUF file, for llama.cpp and Ollama. The `gguf` package has the format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors import safe_open

from rft.core.errors import InputError
from rft.models.families import recurrent_layers
from rft.models.generation.chat import ChatFormat

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoehybrid": gguf.MODEL_ARCH.GRANITE,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# llama.cpp knows the ways to cut text into words by name. Each is told by how it cuts this one.
_PROBE = "aB 1234 I'M"
_CUTS = {
    "aB| 1234| I|'|M": "gpt-2",
    "aB| |1|2|3|4| I|'|M": "smollm",
    "aB| |123|4| I|'M": "dbrx",
    "aB| |1|2|3|4| I|'M": "qwen2",
}


def refuse_without_gguf(chat: ChatFormat) -> None:
    config = chat.config
    if not (
        config.model_type in _ARCHITECTURES
        and not recurrent_layers(config)
        and not getattr(config, "num_local_experts", None)
        and not getattr(config, "sliding_window", None)
        and getattr(config, "position_embedding_type", "rope") == "rope"
        and config.rope_parameters["rope_type"] == "default"
        and config.hidden_act == "silu"
        and _cut(chat)
    ):
        raise InputError(
            "rft writes GGUF for SmolLM2, Qwen2, Qwen3 and Granite, without experts, recurrent layers or "
            "scaled positions. Export this model --as merged, and use llama.cpp's convert_hf_to_gguf.py."
        )


def write_gguf(folder: Path, chat: ChatFormat, target: Path) -> None:
    """In float16, from the weights and tokenizer in `folder`."""
    config = chat.config
    architecture = _ARCHITECTURES[config.model_type]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=False)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, chat)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    interleaves = architecture in (gguf.MODEL_ARCH.LLAMA, gguf.MODEL_ARCH.GRANITE)
    for name, weight in _weights(folder):
        if interleaves and (".q_proj." in name or ".k_proj." in name):
            # llama.cpp turns neighbouring entries of a head together, and transformers its two halves.
            weight = weight.unflatten(0, (-1, 2, _head_size(config) // 2)).transpose(1, 2).flatten(0, 2)
        stored = weight.half() if weight.ndim > 1 else weight.float()
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _weights(folder: Path) -> Iterator[tuple[str, torch.Tensor]]:
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.offset_keys():
                weight = file.get_tensor(name)
                if "shared_mlp.input_linear" in name:
                    for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), weight.chunk(2), strict=True):
                        yield name.replace("shared_mlp.input_linear", part), half
                else:
                    yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "shared_intermediate_size", config.intermediate_size))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(_head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    if _ARCHITECTURES[config.model_type] == gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _cut(chat: ChatFormat) -> str | None:
    backend = getattr(chat.tokenizer, "backend_tokenizer", None)
    if backend is None or backend.pre_tokenizer is None or type(backend.model).__name__ != "BPE":
        return None
    words = (word.replace("Ġ", " ") for word, _ in backend.pre_tokenizer.pre_tokenize_str(_PROBE))
    name = _CUTS.get("|".join(words))
    return "llama-bpe" if name == "dbrx" and backend.model.ignore_merges else name


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, chat: ChatFormat) -> None:
    texts = {id: text for text, id in chat.tokenizer.get_vocab().items()}
    added, ids = chat.tokenizer.added_tokens_decoder, range(chat.config.vocab_size)

    def kind(id: int) -> gguf.TokenType:
        if id in added:
            return gguf.TokenType.CONTROL if added[id].special else gguf.TokenType.USER_DEFINED
        return gguf.TokenType.NORMAL if id in texts else gguf.TokenType.UNUSED

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_cut(chat)))
    writer.add_token_list([texts.get(id, f"[PAD{id}]") for id in ids])
    writer.add_token_types(list(map(kind, ids)))
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=len(ids))
    special.special_token_ids["eos"] = chat.end_of_turn
    special.add_to_gguf(writer, quiet=True)
