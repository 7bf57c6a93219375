import os
import subprocess
import sys

import pytest
from omegaconf import OmegaConf

import rft
from rft import InputError
from rft.runs.config.checks import refuse_idle_keys
from rft.runs.config.compose import CONF_DIR, load_config


def test_without_data_it_is_the_quickstart_and_with_data_none_of_it_applies():
    quickstart, own = load_config(["seed=3"]), load_config(["task=math", "data.train=rows.csv"])
    assert (quickstart.data.train, quickstart.task.name, quickstart.seed) == (
        "builtin:requests",
        "transform",
        3,
    )
    assert (own.task.name, own.rounds, own.memory.k) == ("math", None, None)


@pytest.mark.parametrize(
    "path", sorted(CONF_DIR.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}={path.stem}"
)
def test_every_shipped_config_composes(path):
    group = path.parent.name
    needs = {
        "reflector=model": ["reflector.name=other"],
        "reflector=batch": ["reflector.name=other"],
        "reflector=server": ["reflector.name=other", "reflector.url=http://localhost:8000/v1"],
        "backend=server": ["backend.url=http://localhost:8000/v1"],
    }.get(f"{group}={path.stem}", ["data.train=rows.json"] * path.stem.startswith("reason_rft"))
    config = load_config([f"{group}={path.stem}", *needs])
    chosen = {"task": config.task.name, "backend": config.backend.name, "reflector": config.reflector.kind}
    name = "model" if path.stem == "granite" else path.stem
    assert chosen[group] == name if group in chosen else config.data.train


@pytest.mark.parametrize("plus", ["", "+", "++"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("round=3", "rounds"),
        ("samplng.n=3", "sampling.n"),
        ("dpo.betta=1", "dpo.beta"),
        ("dpo.warmup_ratio=0.1", "dpo.warmup_steps"),
        ("learning_rate=1", "dpo.learning_rate"),
        ("model=gpt2", "model.name"),
        ("task=lables", "labels"),
        ("experiment=quikstart", "quickstart"),
    ],
)
def test_a_typo_is_refused_with_the_nearest_key(plus, typed, meant):
    with pytest.raises(InputError, match=rf"Did you mean {meant}\?"):
        load_config([plus + typed])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rounds=0", "rounds=0.*greater than or equal to 1"),
        ("rounds=many", "rounds"),
        ("experiment=null", "must be a string"),
        ("reflector.max_calls=-1", "no number of calls"),
        ("reflector.max_calls=true", "no number of calls"),
        ("dpo.beta=nan", "finite"),
        ("task.timeout=0", "task.timeout"),
        ("data.difficulty=5", "data.difficulty=5"),
        ("data.train_limit=0", "data.train_limit=0"),
        ("dpo.beta=0.1,0.2", "--multirun"),
        ("method=magic", "plain_dpo"),
        ("pairs.gold=maybe", "auto, true, false"),
        ("reflector=model", "reflector.name"),
        ("reflector.name=other", "reflector=model"),
        ("model.name=null", "data.attempts_key"),
        ("dpo.num_train_epochs=2", "dpo.epochs"),
        ("dpo.hub_token=secret", "HF_TOKEN"),
        ("task.instruction=${price}", "literal"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_a_bad_value_is_refused_with_its_cure(override, message):
    with pytest.raises(InputError, match=message):
        load_config([override])


@pytest.mark.parametrize("path", ["my rows.csv", "a,b.csv", "Größe/数据.csv", "x=1/it's (new).csv"])
def test_awkward_paths_need_no_quoting(path):
    assert load_config([f"data.train={path}"]).data.train == path


def test_open_keys_pass_through():
    config = load_config(["dpo.warmup_steps=5", "model.chat_template_kwargs.enable_thinking=false"])
    assert config.dpo.extra == {"warmup_steps": 5}
    assert config.model.chat_template_kwargs == {"enable_thinking": False}
    assert load_config(["model.chat_template_kwargs={enable_thinking:false}"]).model == config.model


def test_python_callers_may_pass_mappings(tmp_path):
    expected = load_config(["task=json", f"data.train={tmp_path}", "dpo.beta=0.2", "pairs.gold=false"])
    nested = {"task": "json", "data": {"train": str(tmp_path)}, "dpo": {"beta": 0.2}, "pairs.gold": False}
    assert load_config(nested) == load_config(OmegaConf.create(nested)) == expected
    assert load_config(nested | {"data": {"train": tmp_path}}) == expected
    with pytest.raises(InputError, match=r"Did you mean sampling\.n\?"):
        load_config({"sampling": {"nn": 1}})


def test_experiments_in_the_current_folder_are_found(tmp_path, monkeypatch):
    (tmp_path / "conf" / "experiment").mkdir(parents=True)
    overlay = "# @package _global_\ndata: {train: mine.csv}\nrounds: 7\n"
    (tmp_path / "conf" / "experiment" / "mine.yaml").write_text(overlay)
    (tmp_path / "conf" / "experiment" / "typo.yaml").write_text(overlay.replace("rounds", "runds"))
    monkeypatch.chdir(tmp_path)
    assert load_config(["experiment=mine"]).rounds == 7
    with pytest.raises(InputError, match=r"Did you mean rounds\?"):
        load_config(["experiment=typo"])


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, rft, rft.cli; rft.cli.main(['--help']); rft.cli.main(['train', '--help']);"
        "sys.exit(bool({'torch', 'lancedb', 'hydra', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "override",
    [
        "reflector.api_key_env=sk-proj-abcdefgh12345678",
        "backend.api_key_env=hf_AbCdEfGhIjKlMnOpQrStUvWxYz012345",
        "backend.args=['--hf-token','abcdefgh12345678']",
        "backend.url=https://me:abcdefgh12345678@example.com/v1",
        "task.database=postgresql://me:abcdefgh12345678@example.com/shop",
        "task.database=postgresql://me:12/abcdefgh@example.com/shop",
        "task.database=postgresql://example.com/shop?sslmode=require&password=abcdefgh",
        "task.database=host=example.com password=abcdefgh",
        "task.database=mysql://me:abcdefgh@example.com/shop",
    ],
)
def test_a_key_in_the_config_is_refused_without_being_repeated(override):
    with pytest.raises(InputError) as refusal:
        load_config([override, *["backend=server"] * ("url" in override)])
    assert "efgh" not in str(refusal.value).lower()
    assert load_config(["reflector.api_key_env=GPT_4_1_KEY"]).given == ["reflector.api_key_env"]


@pytest.mark.parametrize("first", ["", "import huggingface_hub.constants;"])
def test_telemetry_is_off_whatever_was_imported_first(first):
    code = (
        f"{first}import sys; from rft.core.progress import quieten_libraries; quieten_libraries();"
        "from huggingface_hub import constants; sys.exit(not constants.HF_HUB_DISABLE_TELEMETRY)"
    )
    unset = {name: value for name, value in os.environ.items() if not name.endswith(("TELEMETRY", "_TRACK"))}
    assert subprocess.run([sys.executable, "-c", code], env=unset).returncode == 0


@pytest.mark.parametrize("name", ["2026_12_25", "1.10", "1e3", "TRUE"])
def test_a_name_that_looks_like_a_number_stays_as_typed(name):
    assert load_config([f"run_dir={name}"]).run_dir == name


def test_a_mapping_and_a_list_mean_the_same():
    as_list = load_config(["task=math", "data.eval=x.csv"])
    assert (
        load_config({"task": "math", "data.eval": "x.csv"})
        == as_list
        == load_config("task=math data.eval=x.csv")
    )
    assert as_list.data.train is None


@pytest.mark.parametrize(
    "overrides",
    [
        "given=[seed]",
        "method=plain_dpo warmup.epochs=2",
        "diagnose.rounds=2",
        "task.threshold=0.5",
        "method=memory_only evaluation.with_memory=false",
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(overrides):
    key = overrides.split()[-1].partition("=")[0]
    with pytest.raises(InputError, match=key.partition(".")[0]):
        rft.train(overrides.split())


def test_an_experiments_own_keys_may_be_left_idle():
    cold = ["experiment=reflection_tuning", "warmup.traces=false", "warmup.answers=false"]
    refuse_idle_keys(load_config(cold))
    with pytest.raises(InputError, match="only with a warm-up"):
        refuse_idle_keys(load_config([*cold, "warmup.epochs=3"]))
