import csv
import gc
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from rft import InputError, Memory
from rft.cli import main
from rft.core.disk.images import image_id
from rft.core.errors import ServerError
from rft.core.generation import Completion
from scripts.reflection_agent import ReflectionAgent, create_reflection_agent
from tests.memory.embedders import WordEmbedder
from tests.models.generation import tiny_families
from tests.models.generation.mock_server import answer, serving
from tests.scripted import ScriptedPolicy
from tests.tiny import save_picture

ROOT = Path(__file__).parents[2]
CASE = {
    "correct_answer": "change_color(obj1, red); change_position(obj2, left)",
    "negative_samples": ["change_size(obj1, large)", "把它变成金属 {{ 1 + 1 }}"],
    "task_context": "spatial transformation",
}
OPTIONS = [
    word
    for key, value in CASE.items()
    for word in (f"--{key}", *(value if isinstance(value, list) else [value]))
]


def names_the_answer(request, rng):
    correct = request.messages[-1]["content"].split("Correct answer: ")[1].splitlines()[0]
    return f"They all miss {correct}.\n\nLook twice before naming anything."


@pytest.fixture
def policy(monkeypatch):
    """Stands in for the weights. `made` holds what the back end was built from."""
    policy = ScriptedPolicy(names_the_answer)

    def make(model, backend, *args, **kwargs):
        policy.made = model, backend
        return policy

    monkeypatch.setattr("rft.models.generation.backends.make_policy", make)
    return policy


@pytest.fixture
def red(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_picture("red.png", "red")


def test_arguments_keep_their_order_and_defaults(policy, tiny_model):
    order = ["self", "image_path", "correct_answer", "negative_samples", "task_context", "question"]
    assert list(inspect.signature(ReflectionAgent.generate_reflection).parameters) == order
    create_reflection_agent(tiny_model()).generate_reflection(None, "7", ["8"])
    (request,), (model, backend) = policy.requests, policy.made
    assert (request.temperature, request.max_tokens) == (0.7, 512)
    assert (model.max_images, backend.gpu_memory_utilization, model.trust_remote_code) == (2, 0.9, False)
    create_reflection_agent(Path(tiny_model()), 5)
    assert policy.made[0].max_images == 5


def test_the_prompt_numbers_every_sample_and_keeps_it_text(policy, tiny_model):
    samples = [*CASE["negative_samples"], *"abc"]
    create_reflection_agent(tiny_model()).generate_reflection(
        **CASE | {"negative_samples": samples}, question="How?"
    )
    text = policy.requests[0].messages[-1]["content"]
    for part in (*(f"{n}: {one}" for n, one in enumerate(samples, 1)), "How?", "spatial trans", "English"):
        assert part in text


def test_a_batch_is_one_call_and_keeps_its_order(policy, tiny_model, monkeypatch):
    calls, generate = [], policy.generate
    monkeypatch.setattr(policy, "generate", lambda requests: calls.append(1) or generate(requests))
    agent = create_reflection_agent(tiny_model())
    texts = agent.generate_batch_reflections([CASE | {"correct_answer": n, "id": "x"} for n in range(3)])
    assert texts == [f"They all miss {n}. Look twice before naming anything." for n in range(3)]
    assert agent.generate_batch_reflections([]) == []
    assert calls == [1]


def test_an_image_in_any_form(policy, tiny_model, red):
    agent, blue = create_reflection_agent(tiny_model("idefics3")), save_picture("blue.png", "blue")
    forms = [red, Path(red), Image.open(red), [Image.open(blue), red], None, "", []]
    agent.generate_batch_reflections([CASE | {"image_path": form} for form in forms])
    shown = [list(map(image_id, one.messages[-1].get("images", []))) for one in policy.requests]
    assert shown == [[image_id(red)]] * 3 + [[image_id(blue), image_id(red)]] + [[]] * 3


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("idefics3", {"image_path": "gone.png"}, "gone.png does not exist"),
        ("idefics3", {"image_path": __file__}, "cannot be read"),
        ("idefics3", {"image_path": ["red.png"] * 3}, "3 images, and max_image_num is 2"),
        ("idefics3", {"image": "red.png"}, "call that image_path"),
        ("llama", {"image_path": "red.png"}, "Use a vision model"),
        ("llama", {"negative_samples": []}, "no negative_samples"),
        ("llama", {"correct_answer": " "}, "no correct_answer"),
        ("llama", {"negative_samples": ["no"] * 400}, "Give fewer negative_samples"),
    ],
)
def test_one_bad_case_is_named_before_any_sampling(policy, tiny_model, red, family, change, message):
    with pytest.raises(InputError, match=rf"reflection_data\[1\].*{message}"):
        create_reflection_agent(tiny_model(family)).generate_batch_reflections([CASE, CASE | change])
    assert not policy.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature=-1"),
        ({"max_tokens": 0}, "max_tokens=0"),
        ({"gpu_memory_utilization": 90}, "less than or equal to 1"),
        ({"backend": "tgi"}, "'transformers' or 'vllm'"),
        ({"trust_remote_code": "false"}, "valid boolean"),
        ({"prompt": "Review {negative_samples}"}, "never shows the wrong answers"),
        ({"prompt": "{{ samples }}"}, "can use: .*negative_samples"),
        ({"prompt": "{{ negative_samples"}, "prompt:1"),
        ({"prompt": Path("gone.jinja")}, "Cannot read gone.jinja"),
        ({}, "model_name_or_path=./none: there is no such folder"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        create_reflection_agent("./none", **settings)


def test_a_prompt_of_ones_own(policy, tiny_model, tmp_path):
    policy.script = lambda request, rng: request.messages[-1]["content"]
    (tmp_path / "own.txt").write_text(
        template := "{{ negative_samples | join('/') }} is not {{ correct_answer }}"
    )
    for prompt in (template, tmp_path / "own.txt"):
        agent = create_reflection_agent(tiny_model(), prompt=prompt)
        assert agent.generate_reflection(None, "7", ["8", "9"]) == "8/9 is not 7"


@pytest.mark.parametrize(
    ("reply", "text", "warning"),
    [
        (Completion("<think>Hm.</think>\n**Reflection:** A.\nLesson: B."), "A. Lesson: B.", ""),
        (Completion("<reflection>A.</reflection>"), "A.", ""),
        (Completion("<think>Hm", "length"), "", "cut off"),
        (Completion(" "), "", "no reflection"),
    ],
)
def test_the_reply_becomes_one_paragraph(policy, tiny_model, capsys, reply, text, warning):
    policy.script = lambda request, rng: reply
    agent = create_reflection_agent(tiny_model())
    capsys.readouterr()
    assert agent.generate_reflection(**CASE) == text
    said = capsys.readouterr().err
    assert warning in said
    assert bool(said) == bool(warning)


def test_results_are_utf8_json_whatever_the_cases_held(policy, tiny_model, red):
    images = [Path(red), Image.open(red), Image.new("RGB", (2, 2))]
    results = [CASE | {"image_path": images, "score": float("nan"), "reflection": "é"}]
    create_reflection_agent(tiny_model()).save_reflection_results(results, "new/out.json")
    text = Path("new/out.json").read_text(encoding="utf-8")
    assert "金属" in text
    assert json.loads(text) == [CASE | {"image_path": [red, red, None], "score": None, "reflection": "é"}]


def test_an_agent_that_is_dropped_gives_its_model_up(policy, tiny_model):
    closed = []
    policy.close = lambda: closed.append(1)
    create_reflection_agent(tiny_model())
    gc.collect()
    assert closed == [1]


def test_llama_vision_stays_off_vllm(policy, tmp_path, monkeypatch):
    tiny_families.mllama(tmp_path)
    monkeypatch.setattr("rft.models.weights.pick_device", lambda settings: SimpleNamespace(type="cuda"))
    monkeypatch.setattr(
        "rft.models.generation.remote.vllm_process.find_command", lambda *args, **kwargs: ["vllm"]
    )
    create_reflection_agent(tmp_path)
    assert policy.made[1].name == "transformers"
    with pytest.raises(InputError, match="vLLM dropped Llama Vision"):
        create_reflection_agent(tmp_path, backend="vllm")


def test_a_key_in_the_url_is_refused_without_being_repeated():
    with pytest.raises(InputError, match=r"^url must look like .* Put a key in RFT_API_KEY") as refusal:
        create_reflection_agent("any", url="http://me:secret@127.0.0.1:1/v1")
    assert "secret" not in str(refusal.value)


def test_remote_code_waits_for_permission(tmp_path):
    name = tiny_families.remote_code(tmp_path, "phi3_v")
    with pytest.raises(InputError, match="set trust_remote_code=True"):
        create_reflection_agent(name)
    assert not (tmp_path / "ran").exists()


def test_a_real_model_with_long_samples_and_a_seed(tiny_model, red):
    cases = [CASE | {"image_path": red}, CASE | {"negative_samples": ["and so on " * 3000] * 2}]
    with create_reflection_agent(tiny_model("idefics3"), max_tokens=12, seed=1, temperature=2) as agent:
        texts = agent.generate_batch_reflections(cases)
        assert all(texts)
        assert agent.generate_reflection(**cases[0]) == texts[0]
    unseeded = create_reflection_agent(tiny_model("idefics3"), max_tokens=12, temperature=2)
    assert len(set(unseeded.generate_batch_reflections(cases[:1] * 4))) > 1


def test_a_server(red):
    with serving(lambda route, body: answer("They guess.")) as server:
        agent = create_reflection_agent("large", url=server.url)
        assert agent.generate_reflection(red, **CASE) == "They guess."
    ((_, body),) = server.seen
    assert (body["model"], body["max_tokens"]) == ("large", 512)
    assert "data:image/png" in json.dumps(body)


def test_the_command_saves_the_inputs_and_the_text(policy, tiny_model, red, capsys):
    policy.script = lambda request, rng: "Look \x1b[2Jtwice."
    assert (
        main(["reflect", "--model_name_or_path", tiny_model("idefics3"), "--image_path", red, *OPTIONS]) == 0
    )
    saved = json.loads(Path("reflection_output.json").read_text())
    assert saved == [{"image_path": red, **CASE, "reflection": "Look \x1b[2Jtwice."}]
    assert capsys.readouterr().out == "Look \\x1b[2Jtwice.\n"
    assert sorted(map(str, Path().iterdir())) == [red, "reflection_output.json"]


def write_cases(*rows):
    Path("data").mkdir()
    with Path("data/cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "question", "image_path", "correct_answer", "negative_samples"), *rows]
        )
    return ["--input_file", "data/cases.csv", "--output_file", "out.json"]


def test_a_file_of_cases_goes_on_after_a_failure(policy, tiny_model, red, capsys):
    options = write_cases(*((n, "Which?", "../red.png", f"00{n}", '["a; b", "c"]') for n in range(4)))
    command = ["reflect", "--model_name_or_path", tiny_model("idefics3"), *options]

    def fails_on_the_third(request, rng):
        if "001" in request.messages[-1]["content"]:
            raise ServerError("It stopped.")
        return names_the_answer(request, rng)

    policy.script = fails_on_the_third
    assert main(command) == 1
    assert "out.json.partial" in capsys.readouterr().err
    policy.script, policy.requests = names_the_answer, []
    assert main(command) == 0
    assert len(policy.requests) == 2
    assert "1: a; b" in policy.requests[0].messages[-1]["content"]
    saved = json.loads(Path("out.json").read_text())
    assert [(row["id"], row["reflection"][:17]) for row in saved] == [
        (str(n), f"They all miss 00{n}") for n in range(4)
    ]
    assert not Path("out.json.partial").exists()


@pytest.mark.parametrize(
    ("row", "more", "message"),
    [
        ((2, "Which?", "gone.png", "7", "8"), [], "cases.csv:3 cannot be used"),
        ((2, "Which?", "", "7", ""), [], "cases.csv:3 cannot be used: it has no negative_samples"),
        ((2, "", "", "7", "8"), ["--memory", "bank"], "cases.csv:3 has no question"),
        ((2, "", "", "7", "8"), ["--output_file", "data"], "cannot be written"),
        ((2, "", "", "7", "8"), ["--output_file", "red.png/out.json"], "cannot be written"),
        ((2, "", "", "7", "8"), ["--output_file", "data/cases.csv"], "would replace the cases"),
        ((2, "", "", "7", "8"), ["--question", "Why?"], "Drop --question"),
    ],
)
def test_the_command_refuses_before_it_looks_for_the_model(red, capsys, row, more, message):
    options = write_cases((1, "Which?", "", "7", "8"), row)
    assert main(["reflect", "--model_name_or_path", "./none", *options, *more]) == 2
    assert message in capsys.readouterr().err
    assert sorted(map(str, Path().iterdir())) == ["data", red]


def test_lessons_go_into_a_bank(policy, tiny_model, red, word_embedder):
    policy.script = lambda request, rng: names_the_answer(request, rng) * ("pears" in str(request.messages))
    options = write_cases((1, "How many pears?", "", "18", "9"), (2, "Which river?", "", "Nile", "Po"))
    assert main(["reflect", "--model_name_or_path", tiny_model(), *options, "--memory", "mine"]) == 0
    lessons = Memory.open("mine", embedder=WordEmbedder()).lessons()
    assert {(one.question, one.answer, one.wrong_answer, one.lesson) for one in lessons} == {
        ("How many pears?", "18", "9", "They all miss 18. Look twice before naming anything."),
        ("Which river?", "Nile", "Po", ""),
    }


FROM_THE_WHEEL = """
import json, sys
import reflection_agent, rft
from reflection_agent import create_reflection_agent

site, seeing, reading, case = *sys.argv[1:4], json.loads(sys.argv[4])
assert reflection_agent.__file__.startswith(site) and rft.__file__.startswith(site)
assert not {"torch", "lancedb"} & sys.modules.keys()
results = []
for name, image in ((seeing, "red.png"), (reading, None)):
    agent = create_reflection_agent(name, max_tokens=8, seed=0)
    results.append(case | {"reflection": agent.generate_reflection(image_path=image, **case)})
agent.save_reflection_results(results, "python.json")
"""


@pytest.mark.slow
def test_python_and_both_commands_from_the_wheel(tiny_model, tmp_path, red):
    site, seeing, reading = tmp_path / "site", tiny_model("idefics3"), tiny_model(stops_early=False)

    def run(*words):
        subprocess.run([sys.executable, *words], env=os.environ | {"PYTHONPATH": str(site)}, check=True)

    run("-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", site, ROOT)
    run("-c", FROM_THE_WHEEL, site, seeing, reading, json.dumps(CASE))
    options = [*OPTIONS, "--max_tokens", "8", "--seed", "0", "--model_name_or_path"]
    run(
        ROOT / "scripts" / "reflection_agent.py",
        *options,
        seeing,
        "--image_path",
        red,
        "--output_file",
        "script.json",
    )
    run(site / "bin" / "rft", "reflect", *options, reading, "--output_file", "command.json")

    python, script, command = (
        [row["reflection"] for row in json.loads(Path(f"{name}.json").read_text())]
        for name in ("python", "script", "command")
    )
    assert all(python)
    assert python == script + command


def test_worked_reflections_come_first_unless_the_prompt_is_the_users(policy, tiny_model):
    def sent(**settings):
        create_reflection_agent(tiny_model(), **settings).generate_reflection(**CASE)
        return [(turn["role"], turn["content"]) for turn in policy.requests[-1].messages]

    shipped, own = sent(), "Correct answer: 7\n{{ negative_samples }}"
    assert [role for role, _ in shipped] == ["user", "assistant", "user", "assistant", "user"]
    assert all(text.startswith("Both answers") and "\n" not in text for _, text in shipped[1::2])
    assert sent(worked="") == shipped[-1:] and len(sent(prompt=own)) == 1
    replaced = sent(prompt=own, worked="Problem: 1 + 1?\nLesson: Count.")
    assert replaced[:-1] == [("user", "Problem: 1 + 1?"), ("assistant", "Count.")]
    with pytest.raises(InputError, match="has no worked reflection"):
        sent(worked="Be wise.")
