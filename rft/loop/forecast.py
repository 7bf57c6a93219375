"""For `rft check`: what is known of the model, and roughly how much memory and time its run will take."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from rft.core.config.schema import Config
from rft.loop.proposers.bounds import PracticeBounds
from rft.loop.schedule import SCHEDULES
from rft.models import sizing, support
from rft.models.prefix_tree import common_length
from rft.models.training.arguments import checkpoints
from rft.models.weights import outline, pick_device, pick_dtype, tree_obstacle
from rft.runs.planning.limits import TokenLimits

_LIBRARY_BYTES = 1e9
# A trained weight in float32, its gradient, and Adam's two moments.
_BYTES_PER_TRAINED_WEIGHT = 16
# Of the device's arithmetic. A CPU's is measured; a GPU's is a guess.
_SHARE = {"cpu": 0.35}
_OTHER_SHARE = 0.1
# Forward and backward; and a pair's two answers, with their reference scores.
_PASSES, _PAIR_PASSES = 3, 4
_ROWS_SAMPLED = 200


def trained_weights(limits: TokenLimits) -> int:
    config, chat = limits.config, limits.chat
    assert chat is not None
    if config.lora.enabled:
        return sizing.Shape.of(chat.config).adapter_weights(config.lora.rank)
    return sizing.count_weights(chat.config, config.model)


def forecast(limits: TokenLimits) -> Iterator[str]:
    config, chat = limits.config, limits.chat
    if chat is None or chat.family.transformers_obstacle:
        return
    yield f"\nThe model {support.standing(chat.config, config.model)}."
    if chat.thinks:
        yield "It is taken to think before it answers. If it does not, set model.thinks=false."
    obstacle = tree_obstacle(outline(chat.config, config.model), limits.context_length)
    yield (
        f"It takes the slow path: {obstacle}." if obstacle else "It takes the fast path, and shares prefixes."
    )
    device = pick_device(config.model).type
    needed, card = _bytes(limits, config), sizing.card_bytes(config.model)
    minutes = _operations(limits, not obstacle) / sizing.multiply_rate(config.model) / 60
    minutes /= _SHARE.get(device, _OTHER_SHARE)
    time = f"{max(1, minutes):,.0f} min" if minutes < 120 else f"{minutes / 60:,.0f} h"
    yield f"On this machine's {device}, expect very roughly {needed / 1e9:,.1f} GB and {time}."
    if card and needed > card:
        yield f"The GPU has {card / 1e9:.0f} GB. Try {' or '.join(_cures(limits, card))}."


def _cures(limits: TokenLimits, card: float) -> Iterator[str]:
    """4 bits are advised only where the run would then fit."""
    config = limits.config
    smaller = replace(config, model=replace(config.model, quantization="4bit"))
    if config.lora.enabled and _bytes(limits, smaller) <= card:
        yield "model.quantization=4bit"
    if config.trains:
        yield "dpo.accelerate_config"
    yield "a smaller model"


def _bytes(limits: TokenLimits, config: Config) -> float:
    chat = limits.chat
    assert chat is not None
    held = _LIBRARY_BYTES + sizing.weight_bytes(chat.config, config.model)
    if not config.trains:
        return held
    checkpointing = checkpoints(config.dpo, pick_device(config.model).type)
    tokens = config.dpo.token_budget or sizing.tokens_per_pass(chat.config, config.model, checkpointing)
    activations = tokens * sizing.Shape.of(chat.config).activations(checkpointing)
    trained = trained_weights(limits) * _BYTES_PER_TRAINED_WEIGHT
    return held + activations * pick_dtype(config.model).itemsize + trained


def _operations(limits: TokenLimits, shares_prefixes: bool) -> float:
    """Of a typical run, not of the worst."""
    config, problems, chat = limits.config, limits.problems, limits.chat
    assert chat is not None
    splits, some = problems.splits, problems.splits.train[:_ROWS_SAMPLED]
    prompts = [chat.encode_prompt(problems.prompt_builder.bare(example)) for example in some]
    shared = common_length(prompts) * shares_prefixes
    question = fmean(map(len, prompts)) - shared
    known = [] if chat.thinks else limits.responses(some)
    lengths = [chat.count_tokens(text) + 1 for text in known if text]
    answer = fmean(lengths) if lengths else limits.answer_tokens / 6
    with_cases = question + (shown.k if (shown := limits.plan.presentation) else 0) * (question + answer)

    rows, n = min(len(splits.train), config.sampling.max_problems or len(splits.train)), config.sampling.n
    schedule = SCHEDULES[limits.plan.schedule]
    unsolved, tries = rows * schedule.unsolved_share, schedule.typical_retries(config)
    each_round = rows * (question + n * answer) + unsolved * tries * (with_cases + 2 * answer)
    each_round += (
        config.trains * unsolved * _PAIR_PASSES * (question + 2 * answer + shared / config.dpo.batch_size)
    )
    measured = len(splits.eval) + (config.last_round + 1) * len(splits.validation)
    tokens = config.last_round * each_round + measured * 2 * (question + with_cases + 2 * answer)
    if limits.plan.starts_from_answers:
        each_row = _PASSES * (question + answer + shared / config.dpo.batch_size)
        tokens += 2 * limits.plan.answer_epochs * rows * each_row
    practice = PracticeBounds(config, limits.plan, rows)
    tokens += practice.probed * (question + answer)
    tokens += practice.tried * question + practice.samples * answer
    tokens += practice.tried * _PAIR_PASSES * (question + 2 * answer + shared / config.dpo.batch_size)
    # About a third as often as one of the user's rows.
    shown_once = config.trains * (practice.made - practice.tried) * max(1, limits.plan.answer_epochs // 3)
    tokens += shown_once * _PASSES * (question + answer + shared / config.dpo.batch_size)
    return 2 * sizing.count_weights(chat.config, config.model) * tokens
