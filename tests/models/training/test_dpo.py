import math
from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from rft import InputError, PreferencePair
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.generation import Request
from rft.core.progress import Progress
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.training.dpo import DpoTrainer
from rft.models.training.protocol import TrainingJob
from rft.models.training.rows import micro_batch_size
from rft.models.training.trainer import TokenTrainer
from rft.models.weights import TREE_FAMILIES
from tests.tiny import DEVICE, PLAIN

SYSTEM = {"role": "system", "content": "Classify the text. Labels: yes, no. Reply with one label only."}
ROWS = [
    ("is it", "yes", "no"),
    ("is it", "yes", "yes, no"),
    ("is it not", "no", ""),
    ("~" * 150, "no way", "no"),
]
PAIRS = [
    PreferencePair(
        prompt=[SYSTEM, {"role": "user", "content": question}],
        chosen=[{"role": "assistant", "content": chosen}],
        rejected=[{"role": "assistant", "content": rejected}],
        example_id=question,
        source="gold",
    )
    for question, chosen, rejected in [*ROWS, ("}" * 170, "yes", "text " * 20), ("why", "no", "one")]
]


def make_trainer(folder, lora=None, model=None, **settings):
    model = ModelSettings(**{"name": folder, "dtype": "float32", "device": DEVICE} | (model or {}))
    settings = DpoSettings(**{"batch_size": 2, "learning_rate": 1e-2} | settings)
    return DpoTrainer(model, lora or LoraSettings(), settings, ChatFormat(model), Progress())


def train(trainer, folder, start=None):
    trainer.train(TrainingJob(pairs=PAIRS, start=start, folder=folder, seed=0))
    return CheckpointFolder(folder).log.read()


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def moved_adapter(folder):
    torch.manual_seed(1)
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    return get_peft_model(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), config)


def loss_and_gradients(trainer):
    batch = trainer._prepare_inputs(trainer.data_collator(list(trainer.train_dataset)))
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, batch)
    loss.backward()
    named = trainer.model.named_parameters()
    return loss.item(), {name: weight.grad for name, weight in named if weight.grad is not None}


@pytest.mark.parametrize(
    ("family", "extra"),
    [
        *((family, {}) for family in sorted(TREE_FAMILIES)),
        ("llama", {"activation_checkpointing": True}),
        ("llama", {"loss_type": ["ipo", "hinge"], "use_weighting": True, "ld_alpha": 0.5}),
    ],
)
def test_packed_loss_and_gradients_equal_the_stock_trainers(tiny_model, tmp_path, family, extra):
    # Without the newline after a turn, which stock TRL would train on though no model samples it.
    folder = tiny_model(family, template=PLAIN.replace("<|end|>\n", "<|end|>"), stops_early=False)
    options = {"loss_type": ["sigmoid", "sft"], "activation_checkpointing": False, "max_length": None} | extra
    arguments = DPOConfig(tmp_path, use_cpu=DEVICE == "cpu", bf16=False, report_to="none", **options)
    arguments.router_aux_loss_coef = 0.0
    shared = {"args": arguments, "processing_class": AutoTokenizer.from_pretrained(folder)}

    rows = [{"prompt": pair.prompt, "chosen": pair.chosen, "rejected": pair.rejected} for pair in PAIRS]
    stock = DPOTrainer(moved_adapter(folder), train_dataset=Dataset.from_list(rows), **shared)
    stock.model.delete_adapter("ref")
    fast = TokenTrainer(
        moved_adapter(folder), list(map(make_trainer(folder).encode, PAIRS)), packed=True, **shared
    )
    fast.fix_reference(without_adapter=True)
    if arguments.activation_checkpointing:
        fast.model.gradient_checkpointing_enable({"use_reentrant": False})
    encoded = []
    fast.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: encoded.append(inputs[0].numel())
    )

    (expected_loss, expected), (loss, gradients) = loss_and_gradients(stock), loss_and_gradients(fast)
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    assert gradients.keys() == expected.keys()
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=0)
    assert max(gradient.abs().max() for gradient in expected.values()) > 1e-2
    assert len(encoded) > 1, "the batch should need several trees"
    assert sum(encoded) < stock.data_collator(list(stock.train_dataset))["attention_mask"].sum() / 2


@pytest.fixture(scope="module")
def first_round(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train(make_trainer(tiny_model(), epochs=3), folder)
    return folder


def test_training_moves_towards_the_chosen_answers(first_round):
    steps = CheckpointFolder(first_round).log.read().steps
    assert steps[-1]["rewards/margins"] > 0
    assert steps[-1]["rewards/chosen"] > 0


@pytest.mark.parametrize("reference", ["previous", "base"])
def test_the_reference_policy_is_the_one_asked_for(tiny_model, first_round, tmp_path, reference):
    log = train(make_trainer(tiny_model(), reference=reference, sft_weight=0), tmp_path, first_round)
    assert (log.steps[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)) == (reference == "previous")
    assert not (tmp_path / "ref").exists()
    assert weights(tmp_path).keys() == weights(first_round).keys()
    assert log.learning_rate == pytest.approx(5e-3)


def test_a_whole_run_gives_the_same_adapter_packed_or_not(tiny_model, tmp_path):
    for pack in (True, False):
        trainer = make_trainer(tiny_model(), pack=pack, extra={"optim": "sgd"})
        assert train(trainer, tmp_path / str(pack)).packed == pack
    torch.testing.assert_close(weights(tmp_path / "True"), weights(tmp_path / "False"), atol=1e-6, rtol=0)


def test_an_untested_family_trains_on_padded_batches_and_says_so(tiny_model, tmp_path, capsys):
    assert not train(make_trainer(tiny_model("gpt2")), tmp_path).packed
    assert "not tested on gpt2" in capsys.readouterr().err


def test_stopped_training_goes_on_from_its_last_whole_snapshot(
    tiny_model, first_round, tmp_path, monkeypatch
):
    trainer = make_trainer(tiny_model(), epochs=2)
    train(trainer, tmp_path / "unbroken", first_round)
    monkeypatch.setattr("rft.models.training.snapshots.SECONDS_BETWEEN", 0)
    steps, step = [], TokenTrainer.training_step

    def stops_once(self, *args):
        steps.append(self.state.global_step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(TokenTrainer, "training_step", stops_once)
    with pytest.raises(KeyboardInterrupt):
        train(trainer, tmp_path / "stopped", first_round)
    (tmp_path / "stopped" / "checkpoint-5").mkdir()
    train(trainer, tmp_path / "stopped", first_round)
    assert steps == [0, 1, 2, 3, 4, 4, 5]
    torch.testing.assert_close(
        weights(tmp_path / "stopped"), weights(tmp_path / "unbroken"), atol=1e-6, rtol=0
    )
    assert not list((tmp_path / "stopped").glob("checkpoint-*"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lora": LoraSettings(enabled=False), "reference": "base"},
        {"model": {"quantization": "4bit"}},
        {"model": {"dtype": "bfloat16"}, "activation_checkpointing": True},
    ],
    ids=["lora", "full", "4bit", "bfloat16"],
)
def test_the_sampler_answers_with_what_two_rounds_trained(tiny_model, tmp_path, options):
    trainer = make_trainer(tiny_model(stops_early=False), epochs=8, batch_size=6, **options)
    trainer.trial(40, 10)
    train(trainer, tmp_path / "1")
    train(replace(trainer, settings=replace(trainer.settings, epochs=16)), tmp_path / "2", tmp_path / "1")
    policy = TransformersPolicy(trainer.model, BackendSettings(), trainer.chat, print)

    def answer(checkpoint):
        policy.use(checkpoint)
        return next(policy.generate([Request(messages=PAIRS[0].prompt, max_tokens=4)]))[1][0].text

    before = answer(None)
    assert answer(tmp_path / "2") == "yes" != before
    assert answer(None) == before


@pytest.mark.parametrize(
    ("budget", "packed", "expected"),
    [(10_000, True, 8), (220, True, 4), (220, False, 1), (500, False, 2), (1, True, 1)],
)
def test_a_pass_stays_within_the_token_budget(budget, packed, expected):
    pairs = [
        {"prompt_ids": [0] * 100 + [i] * 10, "chosen_ids": [1] * 10, "rejected_ids": [2] * 10}
        for i in range(20)
    ]
    assert micro_batch_size(pairs, 8, budget, packed) == expected


def test_the_trial_step_refuses_settings_that_trl_cannot_train_with(tiny_model):
    with pytest.raises(InputError, match="Unknown loss type"):
        make_trainer(tiny_model(), extra={"loss_type": ["sigmod"]}).trial(8, 4)
    with pytest.raises(InputError, match="no such tracker"):
        make_trainer(tiny_model(), extra={"report_to": "wandbb"}).trial(8, 4)


def test_running_out_of_memory_names_the_keys_that_help(tiny_model, monkeypatch):
    def exhausted(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TokenTrainer, "training_step", exhausted)
    with pytest.raises(InputError, match=r"4,000 tokens.*dpo\.token_budget.*model\.quantization=4bit"):
        make_trainer(tiny_model()).trial(2000, 1000)


def test_the_likelihood_term_is_on_and_chosen_log_probabilities_are_logged(first_round):
    steps = CheckpointFolder(first_round).log.read().steps
    # Plain DPO starts at ln 2.
    assert steps[0]["loss"] > math.log(2) + 1
    assert all({"logps/chosen", "logps/rejected"} <= step.keys() for step in steps)


def test_a_pair_beyond_trls_default_length_keeps_its_answer(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model())
    row = trainer.encode(replace(PAIRS[0], prompt=[{"role": "user", "content": "~" * 1100}]))
    built = trainer.build(TrainingJob(start=None, folder=tmp_path, seed=0), [row])
    batch = built.data_collator(list(built.train_dataset))
    assert len(row["prompt_ids"]) > 1024
    assert batch["completion_mask"].sum(1).tolist() == [len(row["chosen_ids"]), len(row["rejected_ids"])]


def test_trls_misleading_defaults_are_replaced(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model(), learning_rate=None)
    job = TrainingJob(start=None, folder=tmp_path, seed=0)
    arguments = trainer.build(job, list(map(trainer.encode, PAIRS))).args
    assert arguments.learning_rate >= 1e-4
    assert not (arguments.bf16 or arguments.activation_checkpointing or arguments.report_to)


def test_a_batch_split_by_the_token_budget_trains_as_trls_whole_one(tiny_model, tmp_path, monkeypatch):
    passes, compute = [], TokenTrainer.compute_loss

    def counted(self, model, inputs, **options):
        passes.append(len(inputs["input_ids"]) // 2)
        return compute(self, model, inputs, **options)

    monkeypatch.setattr(TokenTrainer, "compute_loss", counted)
    settings = {"batch_size": 6, "epochs": 2, "sft_weight": 2, "extra": {"optim": "sgd"}}
    whole = train(make_trainer(tiny_model(), pack=False, token_budget=10_000, **settings), tmp_path / "whole")
    split = train(make_trainer(tiny_model(), token_budget=200, **settings), tmp_path / "split")
    assert passes[:2] == [6, 6]
    assert sorted(passes[2:]) == [1] * 6 + [3] * 2
    torch.testing.assert_close(weights(tmp_path / "split"), weights(tmp_path / "whole"), atol=1e-6, rtol=0)
    for name in ("loss", "grad_norm", "logps/chosen", "num_tokens"):
        assert split.steps[-1][name] == pytest.approx(whole.steps[-1][name], rel=1e-4)


@pytest.mark.parametrize("model", [{"dtype": "bfloat16"}, {"quantization": "4bit"}])
def test_the_sampler_merges_no_adapter_into_coarse_weights(tiny_model, first_round, model):
    trainer = make_trainer(tiny_model(), model=model)
    policy = TransformersPolicy(trainer.model, BackendSettings(), trainer.chat, print)

    def loaded(checkpoint):
        policy.use(checkpoint)
        list(policy.generate([Request(messages=PAIRS[0].prompt, max_tokens=1)]))
        return {name: weight.data.clone() for name, weight in policy._model.named_parameters()}

    before, adapted = loaded(None), loaded(first_round)
    frozen = {name.replace(".base_layer", ""): one for name, one in adapted.items() if "lora_" not in name}
    for found in (frozen, loaded(None)):
        torch.testing.assert_close(found, before, atol=0, rtol=0)


def test_fused_experts_get_no_adapter_since_vllm_would_refuse_it(tiny_model, tmp_path):
    folder = tiny_model("qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    train(make_trainer(folder), tmp_path)
    assert {name.split(".")[-4] for name in weights(tmp_path)} == {"self_attn"}


def test_beside_4_bit_weights_an_adapter_goes_on_unrounded(tiny_model, first_round, tmp_path):
    trainer = make_trainer(tiny_model(), model={"quantization": "4bit"})
    built = trainer.build(TrainingJob(start=first_round, folder=tmp_path, seed=0), [trainer.encode(PAIRS[0])])
    loaded = {name.replace(".default", ""): weight.cpu() for name, weight in built.model.named_parameters()}
    for name, weight in weights(first_round).items():
        assert torch.equal(loaded[name], weight)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_int8_trains_to_nearly_the_same_losses(tiny_model, tmp_path, monkeypatch, checkpointing):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": True})

    def losses(dtype):
        model = {"dtype": dtype, "device": "cpu"}
        trainer = make_trainer(
            tiny_model(), model=model, learning_rate=1e-3, activation_checkpointing=checkpointing
        )
        return [step["loss"] for step in train(trainer, tmp_path / dtype).steps]

    exact, rounded = losses("float32"), losses("int8")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)
