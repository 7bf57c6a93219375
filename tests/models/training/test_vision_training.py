from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from trl import DPOConfig, DPOTrainer

from rft import PreferencePair
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.training import LoraSettings
from rft.core.disk.images import open_image
from rft.core.generation import Request
from rft.core.types import Demonstration, user_turn
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.training.protocol import TrainingJob
from rft.models.weights import language_part, load_model
from tests.models.training.test_dpo import loss_and_gradients, make_trainer, weights
from tests.tiny import DEVICE, save_picture

FAMILIES = ["idefics3", "qwen2_vl"]


def said(text):
    return [{"role": "assistant", "content": text}]


@pytest.fixture
def pairs(tmp_path):
    """The question is the same, so only the picture can tell the answer."""
    return [
        PreferencePair(
            prompt=[user_turn("is it", [save_picture(tmp_path / f"{colour}.png", colour, size)])],
            chosen=said(chosen),
            rejected=said(rejected),
            example_id=colour,
            source="gold",
        )
        for colour, size, chosen, rejected in [
            ("red", (56, 56), "yes", "no"),
            ("blue", (84, 56), "no", "yes"),
        ]
    ]


def answers(trainer, checkpoint, pairs):
    policy = TransformersPolicy(trainer.model, BackendSettings(), trainer.chat, print)
    policy.use(checkpoint)
    answered = dict(policy.generate([Request(messages=pair.prompt, max_tokens=4) for pair in pairs]))
    return [answered[index][0].text for index in range(len(pairs))]


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients_equal_those_of_trls_vision_mode(tiny_model, pairs, tmp_path, family):
    trainer = make_trainer(tiny_model(family), reference="base", sft_weight=0)
    trainer.train(TrainingJob(pairs=pairs, start=None, folder=tmp_path / "first", seed=0))
    assert not [name for name in weights(tmp_path / "first") if ".layers." not in name or "vis" in name]

    job = TrainingJob(start=tmp_path / "first", folder=tmp_path / "second", seed=0)
    ours = trainer.build(job, list(map(trainer.encode, pairs)))
    ours.fix_reference(without_adapter=True)
    assert ours.packed == (family == "idefics3")

    processor = trainer.chat.vision.processor
    processor.chat_template = processor.chat_template.replace(
        "<|end|>\n", "<|end|>{{ '\n' if add_generation_prompt or not loop.last }}"
    )
    processor.image_processor.do_image_splitting = False
    rows = [
        {"prompt": [{"role": "user", "content": "is it"}], "chosen": pair.chosen, "rejected": pair.rejected}
        | {"images": [open_image(pair.prompt[0]["images"][0])]}
        for pair in pairs
    ]
    stock = DPOTrainer(
        PeftModel.from_pretrained(load_model(trainer.model), job.start, is_trainable=True),
        args=DPOConfig(
            tmp_path,
            use_cpu=DEVICE == "cpu",
            bf16=False,
            report_to="none",
            max_length=None,
            activation_checkpointing=False,
        ),
        train_dataset=Dataset.from_list(rows),
        processing_class=processor,
    )
    stock.model.delete_adapter("ref")
    (expected_loss, expected), (loss, gradients) = loss_and_gradients(stock), loss_and_gradients(ours)
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=0)
    assert max(gradient.abs().max() for gradient in expected.values()) > 1e-2


@pytest.mark.parametrize(
    ("family", "lora", "supervised"),
    [
        ("idefics3", True, False),
        ("idefics3", False, False),
        ("qwen2_vl", True, False),
        ("qwen2_vl", True, True),
    ],
)
def test_the_model_learns_to_answer_by_the_picture(tiny_model, pairs, tmp_path, family, lora, supervised):
    pairs.append(replace(pairs[0], prompt=[user_turn("no picture")], chosen=said("one")))
    trainer = make_trainer(tiny_model(family), LoraSettings(enabled=lora), epochs=30, batch_size=3)
    trainer.trial(40, 10)
    shown = [Demonstration(prompt=pair.prompt, completion=pair.chosen, kind="gold") for pair in pairs]
    data = {"demonstrations": shown} if supervised else {"pairs": pairs}
    trainer.train(TrainingJob(**data, start=None, folder=tmp_path / "trained", seed=0))
    assert (
        answers(trainer, tmp_path / "trained", pairs) == ["yes", "no", "one"] != answers(trainer, None, pairs)
    )


def test_checkpointing_asks_no_gradient_of_the_vision_tower(tiny_model, pairs, tmp_path):
    trainer = make_trainer(tiny_model("qwen2_vl"), activation_checkpointing=True)
    built = trainer.build(TrainingJob(start=None, folder=tmp_path, seed=0), list(map(trainer.encode, pairs)))
    needs_gradient = []
    merger = next(module for name, module in built.model.named_modules() if name.endswith("visual.merger"))
    merger.register_forward_hook(lambda _, __, output: needs_gradient.append(output.requires_grad))
    built.train()
    assert set(needs_gradient) == {False}
    assert all(weight.any() for name, weight in built.model.named_parameters() if "lora_B" in name)


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl"])
def test_4_bit_leaves_the_vision_tower_and_the_head_alone(tiny_model, family):
    model = load_model(ModelSettings(tiny_model(family), quantization="4bit", dtype="float32", device=DEVICE))
    quantised = [name for name, module in model.named_modules() if type(module).__name__ == "Linear4bit"]
    assert quantised and all(name.startswith(f"{language_part(model)}.") for name in quantised)
