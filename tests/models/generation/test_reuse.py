"""What one call leaves for the next, and drafts, save passes and change no token."""

import random
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from rft.models.generation.local.decoding import Recent
from rft.models.generation.local.drafting import Draft, Drafter
from rft.models.generation.local.prompt_store import PromptStore, bytes_per_token, empty_entries
from rft.models.generation.local.shared_cache import SharedPrefixCache
from tests.models.generation.test_local import make_policy, make_requests, tokens_of
from tests.tiny import DEVICE


@pytest.fixture
def model(tiny_model):
    return AutoModelForCausalLM.from_pretrained(tiny_model(stops_early=False), dtype=torch.float32).to(DEVICE)


def passes_of(policy):
    """Fills with the number of tokens in each pass."""
    passes = []
    policy.log_likelihood(make_requests(1)[0].messages, "")
    policy._model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: passes.append(ids[0].numel())
    )
    return passes


def test_a_repeated_request_takes_one_pass_without_its_prompt(tiny_model):
    policy, chat = make_policy(tiny_model(stops_early=False))
    request, passes = replace(make_requests(1)[0], max_tokens=6), passes_of(policy)
    first = tokens_of(policy, [request])
    assert passes[0] >= len(chat.encode_prompt(request.messages))
    assert len(passes) > 2
    passes.clear()
    assert tokens_of(policy, [request]) == first
    assert len(passes) == 1
    assert passes[0] < len(chat.encode_prompt(request.messages))


@pytest.mark.parametrize("temperature", [0, 0.1, 1])
@pytest.mark.parametrize("stored_tokens", [20, 70, 10_000])
def test_no_token_depends_on_what_was_asked_before(tiny_model, model, temperature, stored_tokens):
    folder, rng = tiny_model(stops_early=False), random.Random(0)
    requests = make_requests(8, n=3, temperature=temperature)
    expected = tokens_of(make_policy(folder, share_prefixes=False)[0], requests)
    policy, _ = make_policy(folder, batch_size=9)
    policy._recent = Recent(PromptStore(model, stored_tokens * bytes_per_token(model)))
    for count in (1, 8, 2, 1, 5):
        some = rng.sample(range(8), count)
        assert tokens_of(policy, [requests[at] for at in some]) == [expected[at] for at in some]


def test_nothing_is_kept_from_other_weights(tiny_model, model, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["k_proj", "v_proj"], init_lora_weights=False, lora_alpha=64)
    get_peft_model(model, lora).save_pretrained(tmp_path)
    (used, _), (fresh, _) = (make_policy(tiny_model(stops_early=False)) for _ in range(2))
    requests = make_requests(4)
    before = tokens_of(used, requests)
    used.use(tmp_path)
    fresh.use(tmp_path)
    assert tokens_of(used, requests) == tokens_of(fresh, requests) != before


@torch.inference_mode()
def test_each_node_of_random_drafts_gets_the_logits_of_its_own_text(model, monkeypatch):
    monkeypatch.setattr("rft.models.generation.local.shared_cache._PREFIX_TOKENS_AT_ONCE", 4)
    rng, prefix, suffixes = random.Random(0), list(range(10, 21)), [[], [30, 31], [30, 32, 33]]
    cache = SharedPrefixCache(model, prefix, 3, 60, PromptStore(model, 0))
    cache.add(suffixes)
    texts = [prefix + suffix for suffix in suffixes]
    for _ in range(4):
        drafts = [Draft([rng.randrange(10, 99)]) for _ in texts]
        for draft in drafts:
            for token in rng.sample(range(10, 99), rng.choice([0, 2, 5])):
                draft.grow(rng.randrange(len(draft.tokens)), token)
        nodes = [(row, path) for row, draft in enumerate(drafts) for path in draft.paths]
        longer = [texts[row] + [drafts[row].tokens[node] for node in path] for row, path in nodes]
        expected = torch.stack([model(torch.tensor([text], device=DEVICE)).logits[0, -1] for text in longer])
        torch.testing.assert_close(cache.advance(drafts), expected, atol=1e-3, rtol=1e-3)
        kept = rng.choices(range(len(nodes)), k=3)
        cache.rearrange([nodes[at] for at in kept])
        texts = [longer[at] for at in kept]


def test_a_full_store_keeps_what_is_often_used_and_recalls_nothing_wrong(model):
    store, rng = PromptStore(model, 12 * bytes_per_token(model)), random.Random(0)

    def entries(tokens):
        marks = [hash(tuple(tokens[: at + 1])) % 2**20 for at in range(len(tokens))]
        return empty_entries(model, length=len(tokens)).copy_(torch.tensor(marks)[:, None])

    store.keep([7, 8, 9], entries([7, 8, 9]))
    for _ in range(200):
        tokens = [7, 8, 9, *rng.choices([1, 2], k=rng.randint(0, 12))]
        found = torch.zeros_like(entries(tokens))
        known = store.recall(tokens, found)
        assert 3 <= known <= 12
        assert torch.equal(found[:, :, :, :known], entries(tokens[:known]))
        store.keep(tokens, entries(tokens))


def test_drafts_copy_the_prompt_and_stop_where_they_do_not_pay():
    drafter, prompt = Drafter(), [*range(10, 30), 0, *range(10, 20)]

    def guessed(rows=1, room=99):
        return drafter.draft(prompt, [], room, rows, {0})

    assert guessed().tokens == list(range(19, 30))
    assert guessed(room=3).tokens == [19, 20, 21]
    assert guessed(rows=500).tokens == [19]
    for _ in range(200):
        drafter.learn(guessed(), 0, 5)
    assert guessed().tokens == [19]
