"""Everything that can be known, and refused, before any weights load."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import jinja2

from rft.core.config.model import ModelSettings
from rft.core.config.schema import Config, PairSettings
from rft.core.errors import InputError
from rft.core.generation import Constraint, Decoding
from rft.core.tools.calls import tools_of
from rft.core.types import Example, shown_images
from rft.models.generation.chat import ChatFormat
from rft.runs.planning.problems import Problems

_REASONING_TOKENS = 512
_THINKING_TOKENS = 2048
_THOUGHT_OUT_TOKENS = 8192
# What the makers of thinking models advise. Greedy thinking often goes round in circles.
_THINKERS_DECODING = Decoding(temperature=0.6, top_p=0.95)
_SHORT_ANSWER_MARGIN = 16
# Where the data does not show how long a response is: room for a query or a short function.
_UNSEEN_ANSWER_TOKENS = 256
_REFLECTION_TOKENS = 192
_MEMORY_TOKENS = 1536
# Around the cases or a reflection: headings and the like.
_FRAME_TOKENS = 64
_CHECK_TOKENS = 96
_INSTRUCTION_END = 100


class TokenLimits:
    """The token limits that follow from the config, the data and the models' tokenizers."""

    def __init__(
        self,
        config: Config,
        problems: Problems,
        *,
        reflects: bool | None = None,
        remembers: bool | None = None,
    ) -> None:
        """Whether to allow for a reflector and for a memory is by default the method's to say."""
        self.reflects = config.reflects if reflects is None else reflects
        self.remembers = config.remembers if remembers is None else remembers
        self.config = config
        self.problems = problems
        self.chat = ChatFormat(config.model) if config.model.name else None
        self.reflector_chat = self.chat
        if self.reflects and config.reflector.kind == "model":
            self.reflector_chat = ChatFormat(self.reflector_model, "reflector.name")
        elif config.reflector.kind == "server":
            self.reflector_chat = None
        self._check_images()
        if config.sampling.constrain is True:
            _ = self.form
        if config.warmup.answers is True:
            _ = self.starts_from_answers
        if config.warmup.traces and self.chat and self.chat.thinks:
            raise InputError(
                "warmup.traces teaches a format of its own. Switch this model's thinking off, "
                "as with model.chat_template_kwargs.enable_thinking=false."
            )

    @cached_property
    def form(self) -> Constraint | None:
        """What the policy's decoding keeps to."""
        task, form = self.problems.task, self.problems.form
        obstacles = {
            f"task={self.problems.task_name} has no fixed form": form is None,
            "responses reason before their answer": task.reasoning or self.config.warmup.traces,
            "this model thinks before its answer": self.chat and self.chat.thinks,
        }
        obstacle = next(filter(obstacles.get, obstacles), None)
        if obstacle and self.config.sampling.constrain is True:
            raise InputError(f"sampling.constrain=true cannot hold, as {obstacle}. Remove it.")
        return None if obstacle else form

    @property
    def decoding(self) -> Decoding:
        if self.problems.began_decoding:
            return self.problems.began_decoding
        usual = _THINKERS_DECODING if self.chat and self.chat.thinks else Decoding()
        chosen = self.config.evaluation.temperature
        return usual if chosen is None else replace(usual, temperature=chosen)

    @cached_property
    def starts_from_answers(self) -> bool:
        """Whether the first round begins with supervised training on the data's answers."""
        config, problems = self.config, self.problems
        if problems.began_from_answers is not None:
            return problems.began_from_answers
        obstacles = {
            f"method={config.method} trains no pairs": not config.trains or config.traits.imitates,
            "the grader does not accept the answers as responses": problems.checker_only,
            "another warm-up is set": config.warms_up(1),
            "from_run has a trained model already": config.from_run,
        }
        obstacle = next(filter(obstacles.get, obstacles), None)
        if config.warmup.answers == "auto":
            # Someone else's reasoning often makes a model worse than its own.
            is_wanted = config.remembers and self.pair_settings.gold and not problems.task.reasoning
            return bool(is_wanted) and not obstacle and not problems.retries_in_waves(config)
        if config.warmup.answers and obstacle:
            raise InputError(f"warmup.answers=true cannot hold, as {obstacle}. Remove it.")
        return config.warmup.answers

    @property
    def reflector_model(self) -> ModelSettings:
        reflector = self.config.reflector
        return replace(
            self.config.model,
            name=reflector.name,
            chat_template_kwargs=reflector.chat_template_kwargs,
            processor_kwargs={},
            thinks=None,
        )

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

    @cached_property
    def answer_tokens(self) -> int:
        """A response that checks itself holds two answers."""
        checks = self.config.warmup.traces
        return 2 * self.attempt_tokens + _CHECK_TOKENS if checks else self.attempt_tokens

    @cached_property
    def attempt_tokens(self) -> int:
        if self.config.sampling.max_tokens or self.chat is None:
            return self.config.sampling.max_tokens or _REASONING_TOKENS
        task = self.problems.task
        if self.chat.thinks:
            return self.problems.began_answer_tokens or min(_THOUGHT_OUT_TOKENS, self._model_context // 2)
        if task.reasoning:
            return _REASONING_TOKENS
        known = (*self.problems.splits.train, *self.problems.splits.earlier)
        longest = max(map(self.chat.count_tokens, self._given_responses(known)), default=0)
        least = self.problems.kind.response_tokens or _UNSEEN_ANSWER_TOKENS * self.problems.checker_only
        # A form bounds a wrong answer too, which with this much room comes to its end and can be graded.
        margin = 3 * longest if self.form else longest // 2
        return max(longest + max(_SHORT_ANSWER_MARGIN, margin), least)

    @property
    def pair_settings(self) -> PairSettings:
        """With each `auto` settled, as far as that does not depend on the problem."""
        settings, thinks = self.config.pairs, self.chat is not None and self.chat.thinks
        if settings.truncated == "auto":
            # Cut-off reasoning may have been on its way to the answer. A response that is asked for the
            # answer alone, and runs far past the longest in the data, was not.
            may_be_long = thinks or self.problems.task.reasoning or self.problems.checker_only
            settings = replace(
                settings, truncated=not may_be_long and self.config.sampling.max_tokens is None
            )
        # The data's answers have no thinking, and would teach the model to skip it.
        return replace(settings, gold=False) if thinks and settings.gold == "auto" else settings

    @property
    def memory_tokens(self) -> int:
        return self.config.memory.max_tokens or min(_MEMORY_TOKENS, self._model_context // 2)

    @property
    def reflection_tokens(self) -> int:
        # A hosted model may reason without showing it, and those tokens count against the limit.
        thinks = self.reflector_chat.thinks if self.reflector_chat else self.config.reflector.kind == "server"
        return self.config.reflector.max_tokens or _REFLECTION_TOKENS + _THINKING_TOKENS * thinks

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
        if self.problems.retries_in_waves(self.config) and self.config.reflector.kind != "self":
            # A correction is asked for as a retry is.
            retry = self._longest_prompt + self.memory_tokens + _FRAME_TOKENS
            needed = max(needed, retry + self.correction_tokens)
        return min(needed, chat.context_length)

    @property
    def correction_tokens(self) -> int:
        """Another model may think, or write at more length, than the policy does."""
        return max(self.answer_tokens, self.reflection_tokens)

    @property
    def context_length(self) -> int:
        """The longest sequence that the policy can meet. vLLM reserves for no more."""
        help_tokens = max(self.memory_tokens, self.reflection_tokens) + _FRAME_TOKENS if self.remembers else 0
        needed = self._longest_prompt + help_tokens + self.answer_tokens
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
        given = [*self._given_responses(train), *(text for one in train for text in one.attempts)]
        answer = max([self.answer_tokens, *(self.chat.count_tokens(text) + 1 for text in given if self.chat)])
        return prompt, min(answer, limit - prompt)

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

    def _given_responses(self, examples: Sequence[Example]) -> list[str]:
        answers = [] if self.problems.checker_only else list(map(self.problems.task.gold, examples))
        return [*answers, *(example.response for example in examples if example.response)]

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
