import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from rft import InputError
from rft.core.config.model import ModelSettings
from rft.core.types import user_turn
from rft.models.generation.chat import ChatFormat
from rft.serving.export.gguf_file import refuse_without_gguf, write_gguf
from scripts.benchmarks.llama_cpp import llama_server


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on the PATH")
@pytest.mark.parametrize("family", ["llama", "granite", "granitemoehybrid", "qwen2", "qwen3"])
def test_llama_cpp_reads_the_prompt_and_scores_tokens_as_transformers_does(tiny_model, tmp_path, family):
    folder, messages = Path(tiny_model(family, stops_early=False)), [user_turn("It's 1234, isn't it? é")]
    chat = ChatFormat(ModelSettings(name=str(folder)))
    refuse_without_gguf(chat)
    write_gguf(folder, chat, tmp_path / "model.gguf")
    prompt = chat.encode_prompt(messages)
    expected = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([prompt])).logits[0, -1]
    with llama_server(tmp_path / "model.gguf", 1, 256, 1) as client:
        text = client.post("/apply-template", json={"messages": messages}).json()["prompt"]
        assert (
            client.post("/tokenize", json={"content": text, "add_special": True}).json()["tokens"] == prompt
        )
        # A byte that is only part of a character would be held back.
        asked = {"prompt": prompt, "n_predict": 1, "n_probs": 20, "grammar": 'root ::= "a"'}
        (first,) = client.post("/completion", json=asked).json()["completion_probabilities"]
    scores = {one["id"]: one["logprob"] for one in first["top_logprobs"]}
    assert list(scores.values()) == pytest.approx(expected.log_softmax(-1)[list(scores)].tolist(), abs=0.02)


@pytest.mark.parametrize(
    ("family", "changes"),
    [("gpt2", {}), ("gemma", {}), ("llama", {"hidden_act": "gelu"})],
)
def test_a_model_that_would_answer_otherwise_there_is_refused(tiny_model, family, changes):
    with pytest.raises(InputError, match=r"convert_hf_to_gguf\.py"):
        refuse_without_gguf(ChatFormat(ModelSettings(name=tiny_model(family, **changes))))
