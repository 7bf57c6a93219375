"""The user's own vLLM server as the policy, against a stand-in. test_real_vllm.py runs the real one."""

import functools
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from peft import PeftModel

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Request
from rft.core.progress import Progress
from rft.core.types import user_turn
from rft.models.generation.chat import ChatFormat
from rft.models.generation.remote.server import ServerPolicy
from rft.models.weights import load_model
from tests.models.generation.fake_vllm import FakeVllm, save_adapter
from tests.models.generation.mock_server import Reply, refusal, serving
from tests.tiny import save_picture

REQUEST = Request(messages=[user_turn("is it")], max_tokens=8, n=2, temperature=0.8)


@functools.cache
def chat_of(folder):
    return ChatFormat(ModelSettings(name=folder))


@pytest.fixture
def connect(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0)
    with ExitStack() as stack:

        def make(family="llama", lora_rank=12, **fake):
            name = tiny_model(family)
            server = stack.enter_context(serving(FakeVllm(**{"root": name} | fake)))
            backend = BackendSettings(name="server", url=server.url)
            policy = ServerPolicy(
                ModelSettings(name=name),
                backend,
                chat_of(name),
                Progress(),
                lora_rank=lora_rank,
                folder=tmp_path,
            )
            stack.callback(policy.close)
            return policy, server

        yield make


def sampled(server):
    return [body["model"] for _, body in server.seen if body and "n" in body]


def test_each_adapter_gets_a_new_name_and_none_is_left_behind(connect, tmp_path):
    policy, server = connect()
    for checkpoint in (None, save_adapter(tmp_path / "1"), save_adapter(tmp_path / "2"), None):
        policy.use(checkpoint)
        ((_, completions),) = policy.generate([REQUEST])
        assert [one.token_ids for one in completions] == [(50, 2), (51, 2)]
    assert len(set(sampled(server))) == 3
    assert list(server.script.adapters.values()) == [str(tmp_path / "2")]
    policy.close()
    assert not server.script.adapters
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


@pytest.mark.parametrize("family", ["llama", "idefics3"])
@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_the_trial_adapter_is_sound_and_for_a_language_layer(connect, tiny_model, tmp_path, family):
    policy, server = connect(family)
    vllm = server.script

    def script(route, body):
        if route == "/v1/load_lora_adapter":
            shutil.copytree(body["lora_path"], tmp_path / "kept")
        return vllm(route, body)

    server.script = script
    list(policy.generate([REQUEST]))
    model = PeftModel.from_pretrained(load_model(ModelSettings(name=tiny_model(family))), tmp_path / "kept")
    (name,) = (name for name, weight in model.named_parameters() if "lora_A" in name and not weight.any())
    assert "vision" not in name


@pytest.mark.parametrize(
    ("fake", "cure"),
    [
        ({"fault": "no updates"}, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"),
        ({"fault": "no lora"}, "--enable-lora"),
        ({"max_lora_rank": 8}, "--max-lora-rank 16"),
        ({"fault": "other disk"}, "file system that both share"),
        ({"root": "org/another"}, "serves org/another, not.*--served-model-name"),
    ],
)
def test_a_server_that_will_not_do_is_found_out_before_sampling(connect, fake, cure):
    policy, server = connect(**fake)
    for _ in range(2):
        with pytest.raises(InputError, match=cure):
            list(policy.generate([REQUEST]))
    assert not sampled(server)


@pytest.mark.parametrize("root", ["/models/{}/", "org/{}", "/hub/models--org--{}/snapshots/abc"])
def test_the_model_is_known_in_another_place_and_needs_no_lora_to_sample(connect, tiny_model, root):
    policy, _ = connect(root=root.format(Path(tiny_model("llama")).name), fault="no lora", lora_rank=None)
    assert list(policy.generate([REQUEST]))


def test_a_scored_request_gets_its_likelihoods(connect):
    done = dict(connect()[0].generate([REQUEST, replace(REQUEST, scored=True)]))
    assert [one.log_likelihood for one in (*done[0], *done[1])] == [None, None, -1.5, -2.5]


def test_a_wrong_address_is_named(connect):
    policy, server = connect()
    server.script = lambda route, body: Reply("Nothing here", 404)
    with pytest.raises(InputError, match=r"backend\.url"):
        list(policy.generate([REQUEST]))


def test_whole_weights_are_not_passed_off_as_served(connect, tiny_model, tmp_path):
    policy, _ = connect(lora_rank=None)
    policy.use(tmp_path / Path(tiny_model("llama")).name)
    with pytest.raises(InputError, match="only adapters"):
        list(policy.generate([REQUEST]))


def test_an_adapter_without_effect_is_refused_and_unloaded(connect, tmp_path):
    policy, server = connect(fault="ignores adapters")
    policy.use(save_adapter(tmp_path / "1"))
    with pytest.raises(InputError, match="does not apply"):
        list(policy.generate([REQUEST]))
    assert not server.script.adapters


def test_an_adapter_that_is_served_already_is_told_from_its_neighbours(connect, tmp_path):
    served = {name: save_adapter(tmp_path / name, score) for name, score in (("old", -1.5), ("new", -1.0))}
    policy, server = connect(fault="no updates", adapters=served)
    policy.use(save_adapter(tmp_path / "mine", -1.02))
    list(policy.generate([REQUEST]))
    assert sampled(server) == ["new"]
    policy.use(save_adapter(tmp_path / "newer", -0.5))
    with pytest.raises(InputError, match="--lora-modules"):
        list(policy.generate([REQUEST]))


def test_an_export_that_is_served_already_is_known_by_its_folders_name(connect, tmp_path):
    (tmp_path / "there").mkdir()
    served = {name: save_adapter(tmp_path / "there" / name) for name in ("banking", "other")}
    policy, server = connect(fault="no updates", adapters=served)
    export = save_adapter(tmp_path / "banking")
    (export / "probe.json").rename(export / "rft-export.json")
    policy.use(export)
    list(policy.generate([REQUEST]))
    assert sampled(server) == ["banking"]


def test_a_prompt_over_the_servers_context_costs_only_itself(connect, capsys):
    policy, _ = connect(max_model_len=40)
    answers = dict(policy.generate([Request(messages=[user_turn("~" * 50)], max_tokens=8), REQUEST]))
    assert (answers[0][0].finish, answers[1][0].finish) == ("overflow", "stop")
    assert "--max-model-len" in capsys.readouterr().err


@pytest.mark.parametrize("streamed", [False, True])
def test_images_must_become_the_trainers_tokens(connect, tiny_model, tmp_path, streamed):
    request = Request(
        messages=[user_turn("is <image>", [save_picture(tmp_path / "a.png", "red")])], max_tokens=4
    )
    chat = chat_of(tiny_model("idefics3"))
    prompt = chat.encode_prompt(request.messages)
    policy, server = connect("idefics3", lora_rank=None, image_prompt=prompt)
    pieces = []

    def complete():
        return policy.stream(request, pieces.append) if streamed else next(policy.generate([request]))[1][0]

    completion = complete()
    assert completion.prompt_tokens == len(prompt)
    assert (len(pieces), "".join(pieces)) == ((2, completion.text) if streamed else (0, ""))
    image, text = server.seen[-1][1]["messages"][0]["content"]
    assert image["image_url"]["url"].startswith("data:image/png")
    assert "<image>" not in text["text"]

    server.script.image_prompt = [*prompt, 5]
    with pytest.raises(InputError, match=r"other tokens.*--mm-processor-kwargs '.*do_image_splitting"):
        complete()
    server.script = lambda route, body: refusal("At most 0 images")
    with pytest.raises(InputError, match="--limit-mm-per-prompt"):
        complete()


@pytest.mark.parametrize(
    ("fault", "error", "words"), [("aborts", ServerError, "gave up"), ("no tokens", InputError, "token ids")]
)
def test_an_unusable_answer_is_not_taken_for_a_sample(connect, fault, error, words):
    with pytest.raises(error, match=words):
        list(connect(fault=fault)[0].generate([REQUEST]))


def test_a_hiccup_is_retried_and_an_outage_reported(connect, tmp_path):
    policy, server = connect()
    policy.use(save_adapter(tmp_path / "1"))
    list(policy.generate([REQUEST]))
    vllm, faults = server.script, [None, refusal("Busy", 503)]
    server.script = lambda route, body: faults.pop() if faults else vllm(route, body)
    assert list(policy.generate([REQUEST]))
    server.script = lambda route, body: None
    with pytest.raises(ServerError, match="stopped answering after 7 tries"):
        list(policy.generate([REQUEST]))
    policy.close()
