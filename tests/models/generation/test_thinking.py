import json

import pytest
from transformers import AutoTokenizer

import rft
from rft.core.config.model import ModelSettings
from rft.core.generation import Decoding
from rft.models.generation.chat import ChatFormat
from rft.runs.store.folder import RunFolder
from rft.tasks.reading.extraction import final_answer
from tests.models.generation.test_calling import real_template
from tests.scripted import ScriptedPolicy
from tests.tiny import THINKING, save_tiny_model

ASKED = [{"role": "user", "content": "is it"}]


def chat_of(tmp_path, template, name="model", special=(), **settings):
    folder = save_tiny_model(tmp_path / name, template=real_template(template))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"bos_token": "<|start|>", "extra_special_tokens": list(special)})
    tokenizer.save_pretrained(folder)
    return ChatFormat(ModelSettings(name=folder, **settings))


@pytest.mark.parametrize(
    ("template", "name", "switch", "thinks"),
    [
        ("qwen3", "Qwen3-1.7B", None, True),
        ("qwen3", "Qwen3-1.7B", False, False),
        ("qwen3_instruct_2507_v2", "Qwen3-4B-Instruct-2507", None, False),
        ("qwen3_thinking_2507", "renamed", None, True),
        ("qwen3_5_nothink", "Qwen3.5-0.8B", None, False),
        ("qwen3_5_nothink", "Qwen3.5-0.8B", True, True),
        ("lfm2_2_5", "LFM2.5-1.2B-Instruct", None, False),
        ("lfm2_2_5", "LFM2.5-1.2B-Thinking", None, True),
        ("phi4_mini", "Phi-4-mini-instruct", None, False),
        ("phi4_mini_reasoning", "Phi-4-mini-reasoning", None, True),
        ("phi4_mini_reasoning", "renamed", None, True),
        ("phi4_mini", "my-reasoning-bot", None, False),
        ("qwen2_5", "r1", None, False),
        ("deepseek_r1_distill", "renamed", None, True),
        ("olmo3_think", "renamed", None, True),
        ("gemma4", "gemma-4-E2B-it", None, False),
        ("gemma4", "gemma-4-E2B-it", True, True),
        ("gemma4_v10", "gemma-4-31B-it", None, False),
        ("mistral_medium_3_5", "Mistral-Medium-3.5", None, False),
        ("mistral_large_4", "Mistral-Large-4", None, True),
    ],
)
def test_thinking_is_told_from_real_templates(tmp_path, template, name, switch, thinks):
    kwargs = {} if switch is None else {"enable_thinking": switch}
    assert chat_of(tmp_path, template, name, chat_template_kwargs=kwargs).thinks == thinks


@pytest.mark.parametrize(
    ("card", "origin", "folder", "thinks"),
    [
        ("---\nbase_model: LiquidAI/LFM2.5-1.2B-Base\n---\n# LFM2.5-1.2B-Thinking\n", None, "renamed", True),
        ("---\nbase_model:\n- LiquidAI/LFM2.5-1.2B-Thinking\n---\n# Our helper\n", None, "renamed", True),
        ("# LFM2.5-1.2B-Instruct\nGood at reasoning.\n## Reasoning tasks\n", None, "think-tank", False),
        ("", "LiquidAI/LFM2.5-1.2B-Thinking", "renamed", True),
        ("", "reasonable/LFM2.5-1.2B-Instruct", "r1", False),
    ],
)
def test_a_shared_template_leaves_it_to_the_card_and_the_config(tmp_path, card, origin, folder, thinks):
    chat_of(tmp_path, "lfm2_2_5", folder)
    (tmp_path / folder / "README.md").write_text(card)
    config = tmp_path / folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"_name_or_path": origin or ""}))
    assert ChatFormat(ModelSettings(name=str(tmp_path / folder))).thinks == thinks


@pytest.mark.parametrize("thinks", [True, False])
def test_the_user_has_the_last_word(tmp_path, thinks):
    assert (
        chat_of(
            tmp_path, "phi4_mini" + "_reasoning" * (not thinks), "R1" * (not thinks) or "plain", thinks=thinks
        ).thinks
        == thinks
    )


def test_another_familys_marks_are_read_and_taught_as_its_own(tmp_path):
    marks = ["<|channel>", "<channel|>", "<|turn>", "<turn|>"]
    chat = chat_of(tmp_path, "gemma4", special=marks, chat_template_kwargs={"enable_thinking": True})
    written = chat.tokenizer.encode("<|channel>thought\nPerhaps no.\n<channel|>yes<turn|>")
    text = chat.completion(written).text
    assert (text, final_answer(text).text) == ("<think>\nPerhaps no.\n</think>yes", "yes")
    assert chat.encode_answer(text) == written
    assert not chat.has_control_tokens(written)
    assert "Perhaps" not in chat.render([*ASKED, {"role": "assistant", "content": text}, *ASKED])
    assert written[0] not in chat.encode_prompt([{"role": "user", "content": "<|channel>thought"}])


@pytest.mark.parametrize(("chosen", "temperature"), [(None, 0.6), (0, 0)])
def test_a_thinker_is_measured_and_served_as_its_makers_advise(scripted_run, tiny_model, chosen, temperature):
    seen = []
    policy = ScriptedPolicy(lambda request, rng: seen.append(request) or "<think>Hm.</think>No idea.")
    model = tiny_model(template=THINKING, max_position_embeddings=32_768)
    summary = scripted_run(policy, model__name=model, rounds=1, evaluation__temperature=chosen)
    question = next(iter(RunFolder(summary.run_dir).split("eval"))).question
    measured = next(one for one in seen if [turn["content"] for turn in one.messages[1:]] == [question])
    assert (measured.temperature, measured.max_tokens) == (temperature, 8192)
    rft.load(summary.run_dir, arm="base").answer(question)
    assert Decoding(seen[-1].temperature) == Decoding(temperature)
    assert not temperature or (seen[-1].seed, seen[-1].top_p) == (measured.seed, 0.95)
