"""Loading and calling a user's grader. This runs in the worker, never in the loop's process."""

import asyncio
import importlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rft.core.errors import InputError, nearest
from rft.core.types import Example, Grade

_RESPONSE_NAMES = ("response", "completion", "output", "prediction")
_ANSWER_NAMES = ("answer", "gold", "target", "expected", "reference", "label", "ground_truth")
_BATCH_NAMES = ("completions", "prompts", "completion_ids", "trainer_state", "solution")
_VERDICTS = ("correct", "wrong", "unreadable", "unknown")


class UserGrader:
    """Gives a function the arguments that it names, and turns what it returns into a grade."""

    def __init__(
        self, spec: str, folder: str, threshold: float, columns: list[str], calls: bool = False
    ) -> None:
        self._of_response = (*_RESPONSE_NAMES, "extracted", *["calls"] * calls)
        self._function = load_function(spec, Path(folder))
        self._threshold = threshold
        parameters = inspect.signature(self._function).parameters.values()
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._parameters = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._batched = any(each.name == "completions" for each in self._parameters)
        self._wants_messages = False
        self._meanings = self._meanings_of_parameters(columns)

    def __call__(
        self,
        example: dict[str, Any],
        response: str,
        extracted: str,
        calls: list[dict[str, Any]] | None = None,
    ) -> dict[str, Any]:
        example.update({name: tuple(value) for name, value in example.items() if isinstance(value, list)})
        problem = Example(**example)
        if self._batched:
            return asdict(_as_grade(self._reward(problem, response), self._threshold))
        values = {
            **dict.fromkeys(_ANSWER_NAMES, problem.answer),
            **problem.columns,
            **dict.fromkeys(_RESPONSE_NAMES, response),
            "answer": problem.answer,
            "question": problem.question,
            "extracted": extracted,
            "example": problem,
        } | ({} if calls is None else {"calls": calls})
        return asdict(_as_grade(self._invoke(values), self._threshold))

    def _meanings_of_parameters(self, columns: list[str]) -> dict[str, str]:
        """Parameters go by name. The first two, if otherwise named, are the response and the answer."""
        own = _BATCH_NAMES if self._batched else (*self._of_response, "example")
        known = {*own, *_ANSWER_NAMES, "question", *columns}
        names = {each.name for each in self._parameters}
        spare = [] if self._batched or names & {*self._of_response} else ["response"]
        spare += [] if self._batched or names & {*_ANSWER_NAMES, "example"} else ["answer"]
        meanings = {}
        for position, each in enumerate(self._parameters):
            if each.name in known:
                meanings[each.name] = each.name
            elif each.default is each.empty and position < 2 and spare:
                meanings[each.name] = spare.pop(0)
            elif each.default is each.empty:
                raise InputError(f"its parameter {each.name!r} is none of {', '.join(sorted(known))}")
        if "response" in spare and not self._takes_any:
            raise InputError("it has no parameter for the response. Name one `response`")
        return meanings

    def _reward(self, example: Example, response: str) -> Any:
        """Call a TRL reward function on a batch of one.

        It may expect strings or chat messages. Strings are tried first: code for messages raises on
        a string, whereas code for strings may quietly score a list of messages as zero.
        """
        row = dict.fromkeys((*_ANSWER_NAMES, "solution"), example.answer)
        row |= {"question": example.question, **example.columns}
        values: dict[str, Any] = {name: [value] for name, value in row.items()}
        values |= {"completion_ids": [[]], "trainer_state": None}
        as_messages = {
            "prompts": [[*example.context, {"role": "user", "content": example.question}]],
            "completions": [[{"role": "assistant", "content": response}]],
        }
        if self._wants_messages:
            return self._invoke(values | as_messages)
        try:
            return self._invoke(values | {"prompts": [example.question], "completions": [response]})
        except (TypeError, AttributeError, IndexError) as error:
            if not isinstance(error, IndexError) and "str" not in str(error):
                raise
        reward = self._invoke(values | as_messages)
        self._wants_messages = bool(response)
        return reward

    def _invoke(self, values: dict[str, Any]) -> Any:
        named = {name: values.get(meaning) for name, meaning in self._meanings.items()}
        positional = [named.pop(p.name, p.default) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        others = {k: v for k, v in values.items() if self._takes_any and k not in self._meanings}
        result = self._function(*positional, **others, **named)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


def load_function(spec: str, folder: Path) -> Callable[..., Any]:
    location, colon, name = spec.rpartition(":")
    if not colon:
        location, _, name = spec.rpartition(".")
    if not location or not name or (name == "py" and not colon):
        raise InputError("it must name a function, as in grader.py:grade or package.module:grade")
    if location.endswith(".py"):
        path = folder / Path(location).expanduser()
        found = importlib.util.spec_from_file_location("rft_user_grader", path)
        if not path.is_file() or found is None or found.loader is None:
            raise InputError(f"there is no file {path}")
        sys.path.insert(0, str(path.parent))
        module = sys.modules[found.name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
    else:
        # A run that is resumed elsewhere puts the module's folder in front.
        sys.path.append(str((folder / location).parent))
        module = importlib.import_module(Path(location).name)
    function = getattr(module, name, None)
    if not callable(function):
        similar = nearest(name, [key for key, value in vars(module).items() if callable(value)])
        raise InputError(
            f"{location} has no function {name!r}" + (f"; the nearest is {similar}" if similar else "")
        )
    return function


def _as_grade(result: Any, threshold: float) -> Grade:
    if hasattr(result, "tolist"):  # NumPy and torch values
        result = result.tolist()
    if isinstance(result, list) and len(result) == 1:
        return _as_grade(result[0], threshold)
    if isinstance(result, bool):
        return Grade("correct" if result else "wrong", float(result))
    if isinstance(result, int | float) and math.isfinite(result):
        return Grade("correct" if result >= threshold else "wrong", min(1.0, max(0.0, float(result))))
    fields = asdict(result) if isinstance(result, Grade) else result
    if isinstance(fields, dict) and fields.keys() & {"verdict", "correct", "score"}:
        verdict = (
            fields.get("verdict") or _as_grade(fields.get("correct", fields.get("score")), threshold).verdict
        )
        if verdict not in _VERDICTS:
            raise InputError(f"it returned the verdict {verdict!r}, which is none of {', '.join(_VERDICTS)}")
        score = _as_grade(fields.get("score") or verdict == "correct", threshold).score
        extracted = None if fields.get("extracted") is None else str(fields["extracted"])
        return Grade(
            verdict, score, str(fields.get("feedback") or ""), extracted, str(fields.get("doubt") or "")
        )
    raise InputError(f"it returned {repr(result)[:100]}, which is not a bool, a finite score or a Grade")
