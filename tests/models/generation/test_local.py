import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from rft import InputError
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.generation import Constraint, Request
from rft.models.eight_bits import round_to_eight_bits
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.drafting import Draft
from rft.models.generation.local.picking import Sample, pick_tokens
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.generation.local.prepacking import prepack
from rft.models.generation.local.prompt_store import PromptStore
from rft.models.generation.local.shared_cache import SharedPrefixCache
from rft.models.weights import TREE_FAMILIES
from tests.tiny import DEVICE, save_tiny_model


def make_policy(folder, said=None, **backend):
    settings = ModelSettings(name=folder, dtype="float32", device=DEVICE)
    chat = ChatFormat(settings)
    return TransformersPolicy(
        settings, BackendSettings(**backend), chat, ([] if said is None else said).append
    ), chat


def make_requests(count, **options):
    rng = random.Random(0)
    system = {"role": "system", "content": "Reply with one label only."}
    texts = ["".join(rng.choices("ab c", k=rng.randint(0, 30))) for _ in range(count)]
    return [
        Request(
            messages=[system, {"role": "user", "content": text}],
            max_tokens=rng.randint(1, 14),
            seed=i,
            **options,
        )
        for i, text in enumerate(texts)
    ]


def tokens_of(policy, requests):
    answers = dict(policy.generate(requests))
    return [[list(one.token_ids) for one in answers[index]] for index in range(len(requests))]


@pytest.mark.parametrize("family", [*sorted(TREE_FAMILIES), "gpt2"])
def test_greedy_sampling_gives_what_generate_gives(tiny_model, family):
    folder, said = tiny_model(family, stops_early=False), []
    policy, chat = make_policy(folder, said, batch_size=4)
    requests = make_requests(9)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = []
    for request in requests:
        prompt = chat.encode_prompt(request.messages)
        output = model.generate(torch.tensor([prompt]), max_new_tokens=request.max_tokens, do_sample=False)
        expected.append([output[0, len(prompt) :].tolist()])
    assert tokens_of(policy, requests) == expected
    assert len({tuple(tokens) for (tokens,) in expected}) > 3
    assert bool(said) == (family == "gpt2")


@pytest.mark.parametrize("temperature", [0.3, 1.0])
def test_samples_do_not_depend_on_batching_or_on_the_path(tiny_model, temperature):
    requests = make_requests(12, n=3, temperature=temperature)
    folder = tiny_model() if temperature == 1 else tiny_model(stops_early=False)
    plain = tokens_of(make_policy(folder, share_prefixes=False)[0], requests)
    for rows in (1, 7, 64):
        assert tokens_of(make_policy(folder, batch_size=rows)[0], requests) == plain
    assert any(len({tuple(sample) for sample in samples}) > 1 for samples in plain)


def test_finish_reasons(tiny_model):
    policy, chat = make_policy(tiny_model())
    requests = make_requests(20, n=4, temperature=1.0)
    finishes = Counter()
    for index, completions in policy.generate(requests):
        for one in completions:
            finishes[one.finish] += 1
            assert (one.finish == "stop") == (one.token_ids[-1] == chat.end_of_turn)
            assert one.finish == "stop" or len(one.token_ids) == requests[index].max_tokens
    assert finishes["stop"]
    assert finishes["length"]


@pytest.mark.parametrize("share", [True, False])
def test_the_models_own_sampling_defaults_are_ignored(tmp_path, tiny_model, share):
    folder = save_tiny_model(tmp_path)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=9.0, eos_token_id=2).save_pretrained(folder)
    requests = make_requests(6, n=4, temperature=1.0)
    expected = tokens_of(make_policy(tiny_model())[0], requests)
    assert tokens_of(make_policy(folder, share_prefixes=share)[0], requests) == expected


def test_a_prompt_over_the_context_costs_only_itself(tiny_model):
    policy, _ = make_policy(tiny_model(max_position_embeddings=128))
    long = Request(messages=[{"role": "user", "content": "~" * 200}], max_tokens=4, n=2)
    answers = dict(policy.generate([long, *make_requests(2)]))
    assert [one.finish for one in answers[0]] == ["overflow"] * 2
    assert answers[1][0].token_ids
    assert answers[2][0].token_ids


def test_sequences_beyond_a_sliding_window_take_the_plain_path(tiny_model):
    said = []
    tokens_of(make_policy(tiny_model("mistral", sliding_window=8), said)[0], make_requests(2))
    assert "sliding window" in said[0]


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [(1, 1, [0, 0.5, 0.3, 0.2]), (1, 0.7, [0, 0.625, 0.375, 0]), (0.5, 1, [0, 0.658, 0.237, 0.105])],
)
def test_tokens_are_drawn_with_the_right_probabilities(temperature, top_p, expected):
    request = Request(messages=[], max_tokens=1, temperature=temperature, top_p=top_p)
    samples = [Sample(request, random.Random(seed)) for seed in range(4000)]
    (picks,) = pick_tokens(torch.tensor([[0, 0.5, 0.3, 0.2]]).log(), [samples])
    assert [picks.count(token) / 4000 for token in range(4)] == pytest.approx(expected, abs=0.025)


def test_running_out_of_memory_names_the_keys_that_help(tiny_model, monkeypatch):
    def exhausted(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("rft.models.generation.local.policy.decode_shared", exhausted)
    with pytest.raises(InputError, match=r"backend\.batch_size"):
        tokens_of(make_policy(tiny_model())[0], make_requests(1))


def test_large_biased_keys_do_not_round_attention_away(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model("qwen2", stops_early=False)).to(DEVICE)
    for layer in model.model.layers:
        # The slowest-turning pair of each head, which the scores of all positions then share.
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            projection.bias.data[3::8] = 30
    tokens = list(range(10, 40))
    with torch.inference_mode():
        model = model.bfloat16()
        expected = model(torch.tensor([tokens], device=DEVICE)).logits[0, -1]

        def error(**changes):
            cache = SharedPrefixCache(model, tokens[:10], 1, 30, PromptStore(model, 0))
            vars(cache).update(changes)
            cache.add([tokens[10:-1]])
            return (cache.advance([Draft(tokens[-1:])])[0] - expected).abs().max()

        assert error() < error(_score_dtype=torch.bfloat16) / 3


def test_bfloat16_layers_that_are_laid_out_once_answer_alike(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model(), dtype=torch.bfloat16)
    tokens = torch.arange(10, 40)[None]
    with torch.inference_mode():
        expected = model(tokens).logits
        prepack(model)
        if isinstance(model.lm_head, torch.nn.Linear):
            pytest.skip("this processor has no fast bfloat16")
        torch.testing.assert_close(model(tokens).logits, expected, atol=0.1, rtol=0.02)


@pytest.mark.parametrize("shares", [True, False])
def test_a_sample_has_the_likelihood_of_its_tokens_before_the_constraint(tiny_model, shares):
    (policy, chat), (request,) = make_policy(tiny_model(), share_prefixes=shares), make_requests(1)
    form = Constraint("regex", "[abc ]{1,9}")
    request = replace(request, n=3, temperature=1.5, constraint=form, scored=True)
    model, prompt = AutoModelForCausalLM.from_pretrained(tiny_model()), chat.encode_prompt(request.messages)
    for one in dict(policy.generate([request]))[0]:
        tokens, labels = (
            torch.tensor([[*start, *one.token_ids]]) for start in (prompt, [-100] * len(prompt))
        )
        loss = model(tokens, labels=labels).loss.item()
        assert one.log_likelihood == pytest.approx(-loss * one.tokens, rel=1e-3)


def test_a_responses_likelihood_is_that_of_its_tokens(tiny_model):
    (policy, chat), messages = make_policy(tiny_model()), make_requests(1)[0].messages
    prompt, answer = chat.encode_prompt(messages), chat.encode_answer("a b c")
    labels = torch.tensor([[-100] * len(prompt) + answer])
    loss = AutoModelForCausalLM.from_pretrained(tiny_model())(
        torch.tensor([prompt + answer]), labels=labels
    ).loss
    assert policy.log_likelihood(messages, "a b c") == pytest.approx(-loss.item() * len(answer), rel=1e-3)


@torch.inference_mode()
def test_eight_bit_layers_keep_small_entries_beside_an_outlier(monkeypatch):
    def error(outlier):
        torch.manual_seed(0)
        layers, rows = torch.nn.Sequential(torch.nn.Linear(192, 32)), torch.randn(1, 7, 192)
        layers[0].weight[:, 5], rows[..., 5], rows[0, 0] = 0, outlier, 0
        expected = layers(rows)
        round_to_eight_bits(layers)
        return (layers(rows) - expected).norm() / expected.norm()

    assert 0 < error(0) < 0.02
    turned = error(200)
    monkeypatch.setattr("rft.models.eight_bits._BLOCK", 1)
    assert turned < error(200) / 3


@pytest.mark.parametrize("has_instructions", [True, False])
def test_int8_is_used_only_where_the_processor_has_it(tiny_model, monkeypatch, has_instructions):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": has_instructions})
    said, messages = [], make_requests(1)[0].messages
    exact, rounded = (make_policy(tiny_model("qwen2"), said)[0] for _ in range(2))
    rounded.settings = replace(exact.settings, dtype="int8", device="cpu")
    error = abs(rounded.log_likelihood(messages, "a b c") / exact.log_likelihood(messages, "a b c") - 1)
    assert (1e-5 < error < 0.05) if has_instructions else error < 1e-5
    assert bool(said) != has_instructions
    assert all(tokens for (tokens,) in tokens_of(rounded, make_requests(3)))


@torch.inference_mode()
def test_a_response_that_runs_on_takes_no_room_for_the_finished(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model(), dtype=torch.float32)
    cache = SharedPrefixCache(model, [5, 6], 64, 200, PromptStore(model, 0))
    cache.add([[7, 8 + row] for row in range(64)])
    cache.advance([Draft([9])] * 64)
    cache.rearrange([(63, [0])])
    crowded = cache._rows.nbytes
    for _ in range(100):
        logits = cache.advance([Draft([9])])
        cache.rearrange([(0, [0])])
    assert cache._rows.nbytes < crowded / 4
    expected = model(torch.tensor([[5, 6, 7, 71, *[9] * 101]])).logits[0, -1:]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
