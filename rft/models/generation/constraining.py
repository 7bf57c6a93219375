"""Constrained decoding: in this process with llguidance, and in vLLM with its structured outputs."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rft.core.errors import InputError
from rft.core.generation import Constraint, Request
from rft.core.tools.calls import CLOSE, OPEN, tools_of
from rft.core.tools.grammar import ANY_OBJECT, GRAMMARS_KEPT, SPACING, followable
from rft.core.tools.schemas import parameters_by_name
from rft.core.types import Tool
from rft.models.generation.chat import ChatFormat


class Constrainer:
    def __init__(self, chat: ChatFormat) -> None:
        self._chat = chat
        self._compiled = functools.lru_cache(GRAMMARS_KEPT)(self._compile)

    def matcher(self, request: Request) -> Any:
        """A new one, at the start of a response; None for a request that is free."""
        if (grammar := self._grammar(request)) is None:
            return None
        return self._compiled(grammar).deep_copy()

    def _grammar(self, request: Request) -> str | None:
        from llguidance import LLMatcher

        if (constraint := request.constraint) is None:
            return None
        if constraint.kind == "json":
            return LLMatcher.grammar_from_json_schema(constraint.spec, overrides=SPACING)  # type: ignore[arg-type]
        if constraint.kind == "regex":
            return LLMatcher.grammar_from_regex(self._chat.gap + f"(?:{constraint.spec})")
        tools = tools_of(request.messages)
        if not tools or not self._chat.calling.writes_rfts_form:
            return None
        return self._calls(_call_forms(tools, constraint))

    def _calls(self, forms: dict[str, dict[str, Any]]) -> str:
        """Any words, and any number of calls that keep to their schemas."""
        added = self._chat.tokenizer.get_added_vocab()
        opening = f"WORDS <[{added[OPEN]}]>" if OPEN in added else f"WORDS {json.dumps(OPEN)}"
        closing = f"<[{added[CLOSE]}]>" if CLOSE in added else json.dumps(CLOSE)
        calls = [
            f"{json.dumps(begin)} %json {json.dumps(schema | {'x-guidance': SPACING})}"
            for begin, schema in forms.items()
        ]
        return "\n".join(
            [
                f'start: (opening call "}}\\n" {closing})* WORDS',
                f"opening{'[lazy]' * (OPEN not in added)}: {opening}",
                f"call: {' | '.join(calls)}",
                f"WORDS: /(.|\\n)*/ & ~/(.|\\n)*{OPEN}(.|\\n)*/",
            ]
        )

    def _compile(self, grammar: str) -> Any:
        from llguidance import LLMatcher

        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise InputError(
                f"Responses cannot be held to the task's form: {matcher.get_error().splitlines()[0][:200]}. "
                "Set sampling.constrain=false."
            )
        return matcher

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from llguidance.hf import from_tokenizer

        chat = self._chat
        return from_tokenizer(
            chat.tokenizer, eos_token=[chat.end_of_turn, *sorted(chat.stop_ids - {chat.end_of_turn})]
        )


def mask(logits: torch.Tensor, matchers: Sequence[Any]) -> torch.Tensor:
    """`logits` without what each row's matcher forbids. A row without one is free."""
    bound = [row for row, matcher in enumerate(matchers) if matcher is not None]
    if not bound:
        return logits
    bits = np.frombuffer(b"".join(matchers[row].compute_bitmask() for row in bound), np.uint8)
    allowed = np.ones(logits.shape, np.bool_)
    # The model may have more logits than its tokenizer has tokens; those are padded as forbidden.
    allowed[bound] = np.unpackbits(bits.reshape(len(bound), -1), 1, logits.shape[1], "little")
    return logits.where(torch.from_numpy(allowed).to(logits.device), -torch.inf)


def structured_outputs(request: Request, chat: ChatFormat) -> dict[str, Any] | None:
    """The same constraint, for vLLM."""
    if (constraint := request.constraint) is None:
        return None
    if constraint.kind != "calls":
        return {
            constraint.kind: constraint.spec
            if constraint.kind == "json"
            else f"{chat.gap}(?:{constraint.spec})"
        }
    if not (tools := tools_of(request.messages)) or not chat.calling.writes_rfts_form:
        return None
    forms = _call_forms(tools, constraint).items()
    structures = [{"begin": OPEN + begin, "schema": schema, "end": f"}}\n{CLOSE}"} for begin, schema in forms]
    return {
        "structural_tag": json.dumps({"type": "structural_tag", "structures": structures, "triggers": [OPEN]})
    }


def _call_forms(tools: list[Tool], constraint: Constraint) -> dict[str, dict[str, Any]]:
    """Each call's beginning, with the schema of its arguments. The constraint lists the tools left free."""
    free = json.loads(constraint.spec or "[]")
    return {
        f'\n{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": ': (
            ANY_OBJECT if name in free else followable(schema)
        )
        for name, schema in parameters_by_name(tools).items()
    }
