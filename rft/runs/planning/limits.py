"""Everything that can be known, and refused, before any weights load."""

from collections.abc import Sequence
from functools import cached_property

import jinja2

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.tools.calls import tools_of
from rft.core.types import Example, shown_images
from rft.models.generation.chat import ChatFormat
from rft.runs.planning.plan import Plan
from rft.runs.planning.problems import Problems
from rft.runs.planning.settling import make_plan, thinking_tokens

_REFLECTION_TOKENS = 192
_MEMORY_TOKENS = 1536
_PRACTICE_TOKENS = 3072
# Around the cases or a reflection: headings and the like.
_FRAME_TOKENS = 64
_FEEDBACK_TOKENS = 256
_LONGEST_SHOWN_REFLECTION = 2048
_INSTRUCTION_END = 100


class TokenLimits:
    """The token limits that follow from the config, the data and the models' tokenizers."""

    def __init__(
        self,
        config: Config,
        problems: Problems,
        stored: Plan | None = None,
        *,
        reflects: bool | None = None,
        remembers: bool | None = None,
    ) -> None:
        """Whether to allow for a reflector and for a memory is by default the method's to say."""
        self.reflects = config.has_reflector if reflects is None else reflects
        self.remembers = config.remembers if remembers is None else remembers
        self.config = config
        self.problems = problems
        self._stored = stored
        self.chat = ChatFormat(config.model) if config.model.name else None
        self.reflector_chat = self.chat
        if self.reflects and config.reflector.kind == "model":
            self.reflector_chat = ChatFormat(config.reflector_model, "reflector.name")
        elif config.reflector.is_remote:
            self.reflector_chat = None
        self._check_images()
        if config.warmup.traces and self.chat and self.chat.thinks:
            raise InputError(
                "warmup.traces teaches a format of its own. Switch this model's thinking off, "
                "as with model.chat_template_kwargs.enable_thinking=false."
            )

    @cached_property
    def plan(self) -> Plan:
        return self._stored or make_plan(self.config, self.problems, self.chat, self.reflector_chat)

    @property
    def in_tags(self) -> bool:
        """Whether the model is taught to check itself within one response."""
        return bool(self.config.warmup.traces) and not self.plan.revises

    @property
    def answer_tokens(self) -> int:
        return self.plan.answer_tokens

    @cached_property
    def prompt_lengths(self) -> list[int]:
        """Of `problems.everything`."""
        examples, instruction = self.problems.everything, self.problems.task.instruction
        if len(instruction) <= 2 * _INSTRUCTION_END or not examples:
            return [self._prompt_length(example, instruction) for example in examples]
        # Thousands of labels are counted once. Only the instruction's ends touch a prompt's other text.
        ends = instruction[:_INSTRUCTION_END] + instruction[-_INSTRUCTION_END:]
        middle = self._prompt_length(examples[0], instruction) - self._prompt_length(examples[0], ends)
        return [self._prompt_length(example, ends) + middle for example in examples]

    @property
    def memory_tokens(self) -> int:
        return self.config.memory.max_tokens or min(_MEMORY_TOKENS, self._model_context // 2)

    @property
    def reflection_tokens(self) -> int:
        return self.config.reflector.max_tokens or _REFLECTION_TOKENS + thinking_tokens(self.reflector_chat)

    @property
    def reflection_prompt_tokens(self) -> int:
        wanted = self.config.reflector.max_prompt_tokens
        if self.reflector_chat is None:
            return wanted
        context = self.reflector_chat.context_length
        return min(wanted, max(context - self.reflection_tokens, context // 2))

    @property
    def reflection_length(self) -> int:
        """The longest sequence that a local reflector can meet."""
        chat = self.reflector_chat
        assert chat is not None
        shown = map(shown_images, self.problems.splits.train)
        images = max(sum(map(chat.count_image_tokens, own)) for own in shown)
        needed = self.reflection_prompt_tokens + images + self.reflection_tokens
        if self.plan.writes_practice:
            needed = max(needed, self.reflection_prompt_tokens + self.practice_tokens)
        if self.plan.schedule == "waves" and self.config.reflector.kind != "self":
            # A correction is asked for as a retry is.
            retry = self._longest_prompt + self.memory_tokens + _FRAME_TOKENS
            needed = max(needed, retry + self.correction_tokens)
        return min(needed, chat.context_length)

    @property
    def practice_tokens(self) -> int:
        """Of one reply with several problems. A limit that the user set stands."""
        return self.config.reflector.max_tokens or self.reflection_tokens + _PRACTICE_TOKENS

    @property
    def correction_tokens(self) -> int:
        """Another model may think, or write at more length, than the policy does."""
        return max(self.answer_tokens, self.reflection_tokens)

    @property
    def context_length(self) -> int:
        """The longest sequence that the policy can meet. vLLM reserves for no more."""
        reflection = min(self.reflection_tokens, _LONGEST_SHOWN_REFLECTION)
        help_tokens = max(self.memory_tokens, reflection) + _FRAME_TOKENS if self.remembers else 0
        needed = self._longest_prompt + help_tokens + self.answer_tokens
        needed += (self.answer_tokens + _FEEDBACK_TOKENS) * self.plan.revises
        if self.reflects and self.config.reflector.kind == "self":
            needed = max(needed, self.reflection_length)
        return min(needed, self._model_context)

    @property
    def max_pair_length(self) -> int:
        return min(self.config.dpo.max_length or self._model_context, self._model_context)

    @property
    def longest_pair(self) -> tuple[int, int]:
        """The lengths of its prompt and of its answers."""
        train, limit = self.problems.splits.train, self.max_pair_length
        prompt = max((length for length in self.prompt_lengths[: len(train)] if length < limit), default=1)
        if self.config.pairs.prompt == "with_lessons":
            prompt = min(prompt + self.memory_tokens + _FRAME_TOKENS, limit - 1)
        given = [*self.responses(train), *(text for one in train for text in one.attempts)]
        answer = max([self.answer_tokens, *(self.chat.count_tokens(text) + 1 for text in given if self.chat)])
        return prompt, min(answer, limit - prompt)

    def responses(self, examples: Sequence[Example]) -> list[str]:
        """The correct ones that the plan takes the data to hold. Nothing is graded."""
        return self.problems.responses(examples, self.plan.checker_only)

    def warnings(self) -> list[str]:
        """What the user should hear about their problems under this model."""
        if self.chat is None:
            return []
        context = self.chat.context_length
        lengths = zip(self.problems.everything, self.prompt_lengths, strict=True)
        notes = [
            f"{example.origin}: skipped, as its prompt has {length:,} tokens and the model takes {context:,}."
            for example, length in lengths
            if length >= context
        ]
        if len(notes) == len(self.prompt_lengths):
            raise InputError(
                f"No prompt fits the model's {context:,} tokens. Shorten them, or change model.name."
            )
        template = str(self.chat.tokenizer.chat_template)
        unused = [name for name in self.chat.template_kwargs if name not in template]
        return [f"model.chat_template_kwargs.{name} has no effect on this model." for name in unused] + notes

    def _check_images(self) -> None:
        readers = (self.chat, self.reflector_chat if self.reflects else None)
        for example in self.problems.everything:
            count = len(shown_images(example))
            for chat in readers:
                if count and chat and not chat.vision:
                    raise InputError(
                        f"{example.origin} has an image, but {chat.image_obstacle} "
                        "To leave the images out, set data.image_key=none."
                    )
            if count > self.config.model.max_images:
                raise InputError(
                    f"{example.origin} has {count} images, and model.max_images is "
                    f"{self.config.model.max_images}. Raise that, or mend the row."
                )

    def _prompt_length(self, example: Example, instruction: str) -> int:
        first, *rest = self.problems.prompt_builder.bare(example)
        first = {**first, "content": first["content"].replace(self.problems.task.instruction, instruction, 1)}
        try:
            if self.chat and (tools := tools_of([first])):
                self.chat.encode_answer(self.problems.task.gold(example), tools=tools)
            return len(self.chat.encode_prompt([first, *rest])) if self.chat else 0
        except jinja2.TemplateError as error:
            raise InputError(
                f"{example.origin}: the model's chat template refuses it: {error}. Mend the row."
            ) from None

    @property
    def _model_context(self) -> int:
        return self.chat.context_length if self.chat else 2**31

    @property
    def _longest_prompt(self) -> int:
        return max((length for length in self.prompt_lengths if length < self._model_context), default=0)
