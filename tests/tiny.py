"""Tiny real models: random weights, a byte-level tokenizer and a chat template, saved as the Hub would."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

_TURNS = "{% for m in messages %}<|start|>{{ m.role }}\n{{ BODY }}<|end|>\n{% endfor %}"
_OPENING = "{% if add_generation_prompt %}<|start|>assistant\nTHINK{% endif %}"

PLAIN = _TURNS.replace("BODY", "m.content") + _OPENING.replace("THINK", "")
# Like real thinking templates, it opens the tag itself and deletes the thinking from assistant turns.
THINKING = _TURNS.replace("BODY", "m.content.split('</think>')[-1].lstrip()") + _OPENING.replace(
    "THINK", "{% if enable_thinking is false %}<think></think>{% else %}<think>\n{% endif %}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + PLAIN

_CORPUS = ["Classify the text. Labels: yes, no. Reply with one label only. system user assistant is it"] * 4


def save_tiny_model(folder, family="llama", template=PLAIN, stops_early=True, **overrides):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = ["<|pad|>", "<|start|>", "<|end|>", "<image>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        _CORPUS, trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    )
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|pad|>", eos_token="<|end|>")
    wrapped.chat_template = template
    wrapped.save_pretrained(folder)

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    if family != "gpt2":
        shape |= {"num_key_value_heads": 2, "head_dim": 8}
    tokens = {"vocab_size": len(wrapped), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = {"max_position_embeddings": 4096, "initializer_range": 0.2, "tie_word_embeddings": False}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **shape | tokens | settings | overrides)
    )
    if stops_early:
        with torch.no_grad():
            # One hidden unit, the same for every token, votes for the end of the turn.
            model.get_input_embeddings().weight[:, 0] = 4
            model.get_output_embeddings().weight[2, 0] = 1.6
    model.save_pretrained(folder)
    return str(folder)
