"""Rules: where a problem has a right and a wrong response, the difference is the lesson."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rft.core.generation import Completion
from rft.core.results import Rule
from rft.core.shape import same_shape
from rft.core.types import Attempt, Example, Message, shown_images, user_turn
from rft.method.mistakes import describe, fitted, shorten
from rft.method.reflection import Reflector, read_paragraph, replies, screen
from rft.method.retrieval import best_success

CALLS = 8
MOST_TRIED = 3

_SAME_RULE = 0.6
_RULE_TOKENS, _MOST_WORDS = 96, 40
_SENTENCE = re.compile(r"(?:\W*rule\W+)?(.+?[.!。])(?:\s|\Z)", re.I)
_ABOUT_ONE_CASE = re.compile(r"\b(?:right|wrong|correct|incorrect) (?:response|one)\b", re.I)


@dataclass(frozen=True)
class Contrast:
    example: Example
    right: str
    wrong: str


def contrast(example: Example, attempts: Sequence[Attempt]) -> Contrast | None:
    """With the wrong response that is most like the right one, so that little else differs."""
    right = best_success(attempts)
    wrong = [one.response for one in attempts if one.grade.verdict == "wrong" and one.aid != "correction"]
    if not right or not wrong:
        return None
    return Contrast(example, right.response, max(wrong, key=lambda one: same_shape(one, right.response)))


def propose(
    reflector: Reflector, contrasts: Sequence[Contrast], thinks: bool, tick: Callable[[], None]
) -> list[Rule]:
    """One for each call. Its text is empty if the reply holds no rule."""
    prompts, rules = [_asking(reflector, one) for one in contrasts], {}
    seeds = [reflector.seed + number for number in range(len(prompts))]
    tokens = reflector.max_tokens if thinks else min(reflector.max_tokens, _RULE_TOKENS)
    for index, reply in replies(reflector.model, prompts, seeds, tokens, reflector.temperature):
        rules[index] = Rule(
            text=_rule_in(reply, prompts[index]),
            sources=contrasts[index].example.source_keys,
            tokens=reply.tokens,
            prompt_tokens=reply.prompt_tokens,
        )
        tick()
    return [rules[index] for index in range(len(prompts))]


def merged(rules: Iterable[Rule]) -> list[Rule]:
    """Rules that say the same become one. Those that the most problems gave come first."""
    groups: list[list[Rule]] = []
    for rule in (rule for rule in rules if rule.text):
        if group := next((own for own in groups if same_shape(own[0].text, rule.text) >= _SAME_RULE), None):
            group.append(rule)
        else:
            groups.append([rule])
    groups.sort(key=lambda own: (-len(own), len(own[0].text)))
    return [replace(own[0], sources=tuple(key for one in own for key in one.sources)) for own in groups]


def _asking(reflector: Reflector, one: Contrast) -> list[Message]:
    count, task = reflector.model.count_tokens, reflector.task

    def write(limit: int) -> list[Message]:
        told = describe(one.example, [one.right, one.wrong], task, limit, count)
        right, wrong = told.responses
        instruction = shorten(task.instruction, 2 * limit, count)
        text = reflector.prompts.render(
            "rule", instruction=instruction, question=told.question, right=right, wrong=wrong
        )
        return [user_turn(text, shown_images(one.example))]

    return fitted(write, reflector.max_prompt_tokens, count)


def _rule_in(reply: Completion, prompt: Sequence[Message]) -> str:
    paragraph = read_paragraph(reply) + "." * (reply.finish == "stop")
    sentence = found[1].replace("..", ".") if (found := _SENTENCE.match(paragraph)) else ""
    is_rule = len(sentence.split()) <= _MOST_WORDS and not _ABOUT_ONE_CASE.search(sentence)
    return sentence if is_rule and not screen(sentence, prompt, cut_off=False) else ""
