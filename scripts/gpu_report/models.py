"""Random models of real shapes, work for them, and a stopwatch."""

import copy
import random
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from rft.core.config.model import ModelSettings
from rft.models.sizing import multiply_rate
from rft.models.weights import free_memory, pick_device, pick_dtype

_KEYS = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "intermediate_size",
)
# Qwen2.5-0.5B, Qwen3-1.7B and Llama-3.1-8B.
SHAPES = {
    "tiny": ("qwen3", 512, (64, 2, 4, 2, 128)),
    "0.5B": ("qwen2", 151_936, (896, 24, 14, 2, 4864)),
    "1.7B": ("qwen3", 151_936, (2048, 28, 16, 8, 6144)),
    "8B": ("llama", 128_256, (4096, 32, 32, 8, 14_336)),
}
_WORDS = 400
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


class Bench:
    """Each prompt is a shared instruction and a question of its own."""

    def __init__(self, name: str, folder: Path) -> None:
        family, vocabulary, sizes = SHAPES[name]
        shape = dict(zip(_KEYS, sizes, strict=True)) | {"head_dim": sizes[0] // sizes[2]}
        self.config = AutoConfig.for_model(family, vocab_size=vocabulary, eos_token_id=0, **shape)
        self.folder, self.settings = folder, ModelSettings(name=str(folder / "model"))
        self.device, self.dtype = pick_device(self.settings), pick_dtype(self.settings)
        self.rate = multiply_rate(self.settings)
        self.problems, instruction, self.answer = (8, 48, 8) if name == "tiny" else (32, 384, 48)
        self._random = random.Random(0)
        shared = self.tokens(instruction)
        self.prompts = [shared + self.tokens(self.answer) for _ in range(self.problems)]
        self.distinct_tokens = instruction + self.problems * self.answer

    def tokens(self, count: int) -> list[int]:
        return self._random.choices(range(2, _WORDS), k=count)

    def model(self) -> Any:
        torch.manual_seed(0)
        with self.device:
            return AutoModelForCausalLM.from_config(copy.deepcopy(self.config), dtype=self.dtype).eval()

    @cached_property
    def saved(self) -> ModelSettings:
        self.model().save_pretrained(self.folder / "model")
        _tokenizer().save_pretrained(self.folder / "model")
        return self.settings

    @cached_property
    def embedder(self) -> str:
        shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        AutoModel.from_config(AutoConfig.for_model("bert", **shape)).save_pretrained(self.folder / "embedder")
        _tokenizer().save_pretrained(self.folder / "embedder")
        return str(self.folder / "embedder")

    def timed(self, work: Callable[[], object], operations: float) -> str:
        """`operations` is the least arithmetic that the work needs."""
        free_memory()
        if on_gpu := self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        peak = f", peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else ""
        return f"{seconds:.2f} s{peak}, {operations / seconds / self.rate:.1%} of the arithmetic"


def _tokenizer() -> PreTrainedTokenizerFast:
    words = ["<end>", "<unknown>", *(f"w{number}" for number in range(2, _WORDS))]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>", chat_template=_TEMPLATE
    )
