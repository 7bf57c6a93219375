"""Every export loads in the library that it is meant for, and answers as the run did: tiny real models."""

import dataclasses
import io
import json
import shutil
from dataclasses import replace

import datasets
import peft
import pytest
import torch
import transformers
import trl

import rft
from rft.cli import main
from rft.core.disk.places import real_place
from rft.runs.store.folder import RunFolder
from tests.memory.embedders import WordEmbedder
from tests.scripted import topic_rows, write_rows
from tests.tiny import save_picture

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("word_embedder")]
ARMS = ("base", "memory", "dpo", "dpo+memory")


def train(folder, model, vision=False, **changes):
    rows, header = topic_rows(20), ("question", "answer")
    if vision:
        pictures = [save_picture(folder / f"{i}.png", (12 * i, 80 * (i % 3), 0)) for i in range(20)]
        rows = [(*row, picture) for row, picture in zip(rows, pictures, strict=True)]
        header += ("image",)
    settings = {
        "task": "labels",
        "data.train": write_rows(folder / "rows.csv", rows, header),
        "model": {"name": model, "device": "cpu", "dtype": "float32"},
        "backend": "transformers",
        "sampling": {"n": 1, "max_tokens": 6, "constrain": False},
        "warmup.answers": False,
        "memory": {"k": 1, "background": 1, "form": "turns", "written": False, "per_answer": 1},
        "reflector.max_calls": 0,
        "pairs.truncated": True,
        "dpo": {"learning_rate": 0.01, "batch_size": 4},
        "rounds": 1,
        "run_dir": folder / "run",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rft.memory.embedders.text.make_embedder", lambda config: WordEmbedder())
        patch.setattr("rft.models.training.dpo.DpoTrainer.trial", lambda *args, **kwargs: None)
        run = RunFolder(rft.train(settings | changes).run_dir)
    # Otherwise answering with the wrong arm could pass.
    assert len({tuple(responses(run, arm)) for arm in ARMS}) == 4
    return run


@pytest.fixture(scope="module", params=["llama", "idefics3"])
def run(request, tiny_model, tmp_path_factory):
    vision = request.param != "llama"
    model = tiny_model(request.param) if vision else tiny_model(stops_early=False)
    return train(tmp_path_factory.mktemp("real"), model, vision)


def responses(run, arm):
    return [one.response for one in run.arm(arm)]


def sees(run):
    return bool(next(iter(run.split("eval"))).images)


def export(run, kind, to, *options):
    assert main(["export", str(run.path), "--as", kind, "--to", str(to), *options]) == 0
    return to


def loaded_answers(folder, run, arm):
    with rft.load(folder, arm=arm, device="cpu") as model:
        answers = model.answer_all(
            {"question": one.question, "images": one.images} for one in run.split("eval")
        )
    return [one.text for one in answers]


def stock_parts(run, folder):
    if sees(run):
        processor = transformers.AutoProcessor.from_pretrained(folder)
        return transformers.AutoModelForImageTextToText, processor
    return transformers.AutoModelForCausalLM, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("kind", ["adapter", "merged"])
def test_a_model_export_gives_the_held_out_answers_with_rft_and_without(run, tmp_path, kind):
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "copy"))
    folder = export(copy, kind, tmp_path / "first", "--with-memory").rename(tmp_path / "moved")
    shutil.rmtree(copy.path)
    assert {file.stat().st_mode for file in folder.glob("*.safetensors")} == {
        (folder / "README.md").stat().st_mode
    }
    for arm in ARMS:
        assert loaded_answers(folder, run, arm) == responses(run, arm)

    auto, processor = stock_parts(run, folder)
    if kind == "adapter":
        base = real_place(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path)
        model = peft.PeftModel.from_pretrained(auto.from_pretrained(base), folder)
    else:
        model = auto.from_pretrained(folder)
    decoding = transformers.GenerationConfig.from_pretrained(folder)
    options = {"processor_kwargs": {"do_image_splitting": False}} if sees(run) else {}
    prompter = rft.load(folder, arm="dpo+memory")
    for example, expected in zip(run.split("eval"), run.arm("dpo+memory"), strict=True):
        messages = prompter.messages(example.question, images=example.images)
        inputs = processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **options,
        )
        tokens = model.generate(**inputs, generation_config=decoding)[0, inputs["input_ids"].shape[1] :]
        assert tuple(tokens.tolist()) == expected.token_ids

    card = (folder / "README.md").read_text()
    assert all(
        f"{one.correct}/{one.total} | {one.accuracy:.3f}" in card for one in run.summary.read().eval.values()
    )
    assert "card, loan, pin" not in card and not (folder / "probe.json").exists()
    files = (path for path in folder.rglob("*") if path.is_file())
    assert not [path for path in files if bytes(tmp_path.parent) in path.read_bytes()]


@pytest.mark.parametrize("kind", ["pairs", "reflection-tuning", "instructions"])
def test_a_data_export_trains_in_stock_trl(run, tmp_path, monkeypatch, kind):
    # A random model writes neither a label nor a sentence, so its mistakes are made readable.
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "copy"))
    files, advice = copy.round(1), "Read every word before choosing."
    files.attempts.write(
        [replace(one, response="<image> no", grade=rft.Grade("wrong")) for one in files.attempts]
    )
    files.reflections.write(
        [replace(one, text=advice, lesson=advice, screened=None) for one in files.reflections]
    )
    monkeypatch.chdir(export(copy, kind, tmp_path / "data"))
    shutil.rmtree(copy.path)

    rows = datasets.load_dataset(str(tmp_path / "data"), split="train", cache_dir=str(tmp_path / "cache"))
    assert len(rows) == json.loads((tmp_path / "data" / "rft-export.json").read_text())["rows"]
    assert ("images" in rows.column_names) == sees(run)
    if sees(run):
        rows = rows.cast_column("images", datasets.List(datasets.Image()))
    base = json.loads((run.adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    auto, processor = stock_parts(run, base)
    trainer, config = (trl.DPOTrainer, trl.DPOConfig) if kind == "pairs" else (trl.SFTTrainer, trl.SFTConfig)
    options = {
        "max_steps": 1,
        "per_device_train_batch_size": 2,
        "use_cpu": True,
        "bf16": False,
        "max_length": None,
    }
    arguments = config(str(tmp_path / "out"), report_to="none", save_strategy="no", **options)
    result = trainer(
        auto.from_pretrained(base), args=arguments, train_dataset=rows, processing_class=processor
    ).train()
    assert result.global_step == 1 and 0 < result.training_loss < 100


def test_chat_and_eval_on_the_run_give_its_answers(run, monkeypatch, capsys):
    from rft.core.terminal import printable

    example, expected = next(zip(run.split("eval"), run.arm("dpo+memory"), strict=True))
    typed = "".join(f"/image {path}\n" for path in example.images) + f"{example.question}\nAnd now?\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert main(["chat", str(run.path), "--arm", "dpo+memory", "--reflection"]) == 0
    assert capsys.readouterr().out.startswith(f"{printable(expected.response.strip())}\n")
    assert main(["eval", str(run.path), "--name", "same"]) == 0
    assert all(responses(run.other_eval("same"), arm) == responses(run, arm) for arm in ARMS)


def test_a_4_bit_runs_adapter_is_merged_into_unquantised_weights(run, tmp_path):
    copy = RunFolder(shutil.copytree(run.path, tmp_path / "copy"))
    copy.config.write_text(copy.config.read_text().replace("quantization: null", "quantization: 4bit"))
    copy.plan.write(dataclasses.replace(copy.plan.read(), sampled_in_4bit=True))
    folder = export(copy, "merged", tmp_path / "merged")
    assert loaded_answers(folder, run, "dpo") == responses(run, "dpo")
    assert "measured on 4-bit" in (folder / "README.md").read_text()
    export(copy, "merged", folder, "--dtype", "bfloat16")
    assert {weight.dtype for weight in stock_parts(run, folder)[0].from_pretrained(folder).parameters()} == {
        torch.bfloat16
    }


def test_a_full_fine_tune_is_exported_whole(tiny_model, tmp_path, capsys):
    base = shutil.copytree(tiny_model(stops_early=False), tmp_path / "base")
    run = train(tmp_path, str(base), **{"lora.enabled": False})
    assert main(["export", str(run.path), "--as", "adapter", "--to", str(tmp_path / "whole")]) == 2
    assert "--as merged" in capsys.readouterr().err
    folder = export(run, "merged", tmp_path / "whole", "--with-memory")
    elsewhere = base.rename(tmp_path / "elsewhere")
    assert loaded_answers(folder, run, "dpo+memory") == responses(run, "dpo+memory")
    example, expected = next(zip(run.split("eval"), run.arm("base"), strict=True))
    assert (
        rft.load(folder, arm="base", base_model=elsewhere).answer(example.question).text == expected.response
    )


def test_a_gguf_export_holds_the_merged_model(run, tmp_path, capsys):
    if sees(run):
        assert main(["export", str(run.path), "--as", "gguf", "--to", str(tmp_path / "model")]) == 2
        assert "--as merged" in capsys.readouterr().err
        return
    folder, tokens = export(run, "gguf", tmp_path / "model"), torch.arange(10, 40)[None]
    merged, converted = (
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)(
            tokens
        ).logits
        for options in ({}, {"gguf_file": "model.gguf"})
    )
    torch.testing.assert_close(converted, merged, atol=0.05, rtol=0)
