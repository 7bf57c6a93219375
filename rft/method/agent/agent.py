"""The agent as programs see it. Its names and the order of its arguments are those of Reason-RFT's agent."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from PIL import Image

from rft.core.config.checking import checked
from rft.core.errors import InputError
from rft.method.agent.cases import read_case, write_results
from rft.method.agent.critic import AgentSettings, Critic
from rft.method.mistakes import Mistake
from rft.method.reflection import read_paragraph

_Image = str | os.PathLike[str] | Image.Image


class ReflectionAgent:
    """Writes one English paragraph on what some wrong answers share, why they are wrong, and what they teach.

    The weights load at the first reflection, and stay until `close`. Bad input raises `rft.InputError`.
    """

    def __init__(
        self,
        model_name_or_path: str | os.PathLike[str],
        max_image_num: int = AgentSettings.max_image_num,
        *,
        temperature: float = AgentSettings.temperature,
        max_tokens: int = AgentSettings.max_tokens,
        gpu_memory_utilization: float = AgentSettings.gpu_memory_utilization,
        backend: str = AgentSettings.backend,
        url: str | None = None,
        trust_remote_code: bool = False,
        prompt: str | os.PathLike[str] | None = None,
        worked: str | os.PathLike[str] | None = None,
        seed: int | None = None,
    ) -> None:
        """`url` is an OpenAI-compatible server's. `prompt` and `worked` are Jinja templates, or `Path`s."""
        self.model_name_or_path = model_name_or_path = os.fspath(model_name_or_path or "")
        self._critic = Critic(checked(AgentSettings, locals()))
        # Most programs never close their agent, and vLLM must not outlive it.
        weakref.finalize(self, self._critic.model.close)

    def generate_reflection(
        self,
        image_path: _Image | Sequence[_Image] | None = None,
        correct_answer: str | None = None,
        negative_samples: Sequence[str] = (),
        task_context: str | None = None,
        question: str | None = None,
    ) -> str:
        """`correct_answer` and `negative_samples` are required."""
        return self._reflect([read_case(locals(), "The case")])[0]

    def generate_batch_reflections(self, reflection_data: Iterable[Mapping[str, Any]]) -> list[str]:
        """A reflection for each dict, in order. Its keys are `generate_reflection`'s arguments."""
        if isinstance(reflection_data, Mapping):
            raise InputError("reflection_data is one dict. Give a list of them.")
        return self._reflect(
            [read_case(one, f"reflection_data[{i}]") for i, one in enumerate(reflection_data)]
        )

    def save_reflection_results(
        self, results: Iterable[Mapping[str, Any]], output_file: str | os.PathLike[str]
    ) -> None:
        """As a JSON list in UTF-8. A PIL image is saved as the name of its file, or null."""
        write_results([results] if isinstance(results, Mapping) else results, Path(output_file).expanduser())

    def close(self) -> None:
        """Give the device back. Another reflection takes it again."""
        self._critic.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reflect(self, mistakes: list[Mistake]) -> list[str]:
        prompts = list(map(self._critic.prompt, mistakes))
        replies = dict(self._critic.replies(mistakes, prompts)) if mistakes else {}
        return [read_paragraph(replies[index]) for index in range(len(mistakes))]


def create_reflection_agent(
    model_name_or_path: str | os.PathLike[str],
    max_image_num: int = AgentSettings.max_image_num,
    **settings: Any,
) -> ReflectionAgent:
    """An agent on a model's folder or Hub id. The settings are `ReflectionAgent`'s."""
    return ReflectionAgent(model_name_or_path, max_image_num, **settings)
