import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft import InputError
from rft.core.config.model import ModelSettings
from rft.models.generation.chat import ChatFormat
from tests.tiny import NO_SYSTEM, PLAIN, THINKING


@pytest.fixture(scope="module")
def chat(tiny_model):
    return ChatFormat(ModelSettings(name=tiny_model()))


pieces = st.sampled_from(["<|start|>", "<|end|>", "<image>", "<|", "end|>", "system\n", "\ud800", "{{ 1 }}"])


@given(st.lists(pieces | st.text(max_size=3)).map("".join))
def test_no_text_can_start_a_turn(chat, text):
    def controls(tokens):
        return [token for token in tokens if token < 4]

    assert controls(chat.encode_prompt([{"role": "user", "content": text}])) == [1, 2, 1]
    assert controls(chat.encode_answer(text)) == [2]


def test_a_template_without_a_system_role_still_gets_the_instruction(tiny_model):
    chat = ChatFormat(ModelSettings(name=tiny_model(template=NO_SYSTEM)))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    assert chat.render(messages) == "<|start|>user\nBe brief.\n\nWhy?<|end|>\n<|start|>assistant\n"


def test_thinking_that_the_template_opened_is_marked_in_the_response(tiny_model):
    chat = ChatFormat(ModelSettings(name=tiny_model(template=THINKING)))
    assert chat.thinks
    assert chat.completion(chat.tokenizer.encode("it is 12")).text == "<think>\nit is 12"
    assert chat.tokenizer.decode(chat.encode_answer("yes")) == "\n</think>\n\nyes<|end|>"


def test_template_kwargs_switch_thinking_off(tiny_model):
    settings = ModelSettings(
        name=tiny_model(template=THINKING), chat_template_kwargs={"enable_thinking": False}
    )
    chat = ChatFormat(settings)
    assert not chat.thinks
    assert chat.tokenizer.decode(chat.encode_answer("yes")) == "yes<|end|>"


def test_the_date_in_a_template_is_not_the_clocks(tiny_model):
    chat = ChatFormat(ModelSettings(name=tiny_model(template="{{ strftime_now('%F %T') }}" + PLAIN)))
    assert chat.render([{"role": "user", "content": "Why?"}]).startswith("2026-01-01 00:00:00<|start|>")


def test_sampled_tokens_are_kept_unless_the_text_was_edited(chat):
    letters = [*chat.tokenizer.convert_tokens_to_ids(list("user")), chat.end_of_turn]
    assert chat.encode_answer("user", letters) == letters != chat.encode_answer("user")
    assert chat.encode_answer("no", letters) == chat.encode_answer("no")


def test_a_model_without_a_chat_template_is_refused(tiny_model):
    with pytest.raises(InputError, match="instruction-tuned"):
        ChatFormat(ModelSettings(name=tiny_model(template=None)))


def test_a_hub_models_revision_is_its_snapshot(tiny_model, tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--tiny"
    shutil.copytree(tiny_model(), repository / "snapshots" / ("a1" * 20))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a1" * 20)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert ChatFormat(ModelSettings(name="owner/tiny")).revision == "a1" * 20
