"""Messages to tokens and back. Sampling and training share this, so they cannot disagree."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import jinja2

from rft.core import errors
from rft.core.config.model import ModelSettings
from rft.core.disk.images import data_url
from rft.core.errors import InputError
from rft.core.generation import Completion
from rft.core.hub import cached_revision, offline_if_unreachable
from rft.core.tools.calls import Call, calls_or_text, on_the_wire, structured_turns, tools_of, write_calls
from rft.core.types import Message, Tool, images_of, user_turn
from rft.models.families import family_of
from rft.models.generation.calling import Calling
from rft.models.generation.thinking import END_THINK, THINK, Marks, thinks
from rft.models.generation.vision import NoProcessorError, Vision, has_vision, load_vision

_SENTINEL = "rftprobe"
_PICTURE = user_turn(_SENTINEL, ["an image"])
_ZERO_WIDTH_SPACE = "\u200b"
_ASSUMED_CONTEXT = 8192
# For templates that insert the date, which must not move between sampling and training or across a resume.
_TODAY = datetime(2026, 1, 1)
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


class ChatFormat:
    """A model's tokenizer and chat template, under the user's `chat_template_kwargs`."""

    def __init__(self, settings: ModelSettings, key: str = "model.name") -> None:
        self.template_kwargs = dict(settings.chat_template_kwargs)
        self.config, self.tokenizer, eos_ids = _load(settings, key)
        self.family = family_of(self.config)
        self.vision: Vision | None = None
        self.image_obstacle = f"{key}={settings.name} reads no images. Use a vision model."
        """What to say of an image when `vision` is None."""
        if has_vision(self.config):
            self._load_vision(settings, key)
        elif settings.processor_kwargs:
            raise InputError(
                f"model.processor_kwargs has no effect on the text model {settings.name}. Remove it."
            )
        if not self.tokenizer.chat_template:
            raise InputError(f"{key}={settings.name} has no chat template. Use an instruction-tuned model.")
        self._template = _NOW.sub(
            lambda now: repr(_TODAY.strftime(now[2])), self.tokenizer.get_chat_template()
        )
        self._marks = Marks.of(self._template)
        self.revision = cached_revision(str(settings.name))
        text_config = getattr(self.config, "llm_config", None) or self.config.get_text_config()
        self.context_length: int = getattr(text_config, "max_position_embeddings", None) or _ASSUMED_CONTEXT

        self._text_in_parts = has_vision(self.config) and not self._shows(_SENTINEL)
        self._placeholder = self.family.placeholder
        if self.vision and not self._placeholder and not self._shows(in_parts(_PICTURE)["content"]):
            if mark := getattr(self.vision.processor, "image_token", None):
                self._placeholder = f"{mark}\n"
            else:
                self.vision = None
                self.image_obstacle = (
                    f"The chat template of {key}={settings.name} has no place for an image. "
                    "Serve it with `vllm serve`, and give the server's URL."
                )

        added = self.tokenizer.added_tokens_decoder.values()
        controls = {token.content for token in added if token.special} | set(
            self.tokenizer.all_special_tokens
        )
        controls -= {THINK, END_THINK}
        structural = {one for one in controls if one not in self._marks.opening + self._marks.closing}
        self._control_ids = frozenset(self.tokenizer.convert_tokens_to_ids(sorted(structural)))
        patterns = list(map(re.escape, sorted(controls, key=len, reverse=True)))
        if self._placeholder:
            patterns.append(r"\d+".join(map(re.escape, self._placeholder.strip().split("{number}"))))
        self._controls = re.compile("|".join(patterns) or "(?!)")

        user: Message = {"role": "user", "content": "?"}
        try:
            opening = self._render([user])
            answered = self._render([user, {"role": "assistant", "content": _SENTINEL}], open_turn=False)
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template of {settings.name} failed: {error}. Check its chat_template_kwargs."
            ) from None
        self._has_system_role = self._accepts_system_role(user)
        # Llama Vision takes a system turn only in a chat without images.
        self._has_system_role_with_images = self._accepts_system_role(user_turn("?", _PICTURE["images"]))
        self._opens_thinking = opening.rstrip().endswith(self._marks.opening)
        guess = thinks(str(settings.name), self._template, partial(self._render, [user]))
        self.thinks = guess if settings.thinks is None else settings.thinks
        # "Assistant:" is followed by a space, which belongs to the answer's first token.
        self.gap = " " if answered.startswith(f"{opening} {_SENTINEL}") else ""
        closing = [
            token for token in self._encode(answered.rpartition(_SENTINEL)[2]) if token in self._control_ids
        ]
        self.end_of_turn: int = closing[0] if closing else self.tokenizer.eos_token_id
        stops = map(self.tokenizer.get_added_vocab().get, self.family.stop_tokens)
        self.stop_ids = frozenset({self.end_of_turn, self.tokenizer.eos_token_id, *eos_ids, *stops} - {None})

    @cached_property
    def calling(self) -> Calling:
        def without_closers(text: str) -> str:
            last = [match for match in self._controls.finditer(text) if not text[match.end() :].strip()]
            return text[: last[0].start()] if last else text

        return Calling(self.tokenizer, self._render, without_closers)

    def prepare(self, messages: Sequence[Message]) -> list[Message]:
        """`messages` as the template takes them: no control tokens, and a system turn only if it has one."""
        has_tools = bool(tools_of(messages))
        turns = [self._defused_turn(turn, has_tools) for turn in messages]
        return turns if has_tools else self._with_known_roles(turns)

    def render(self, messages: Sequence[Message]) -> str:
        """With one placeholder for each image."""
        turns = self.prepare(messages)
        if not (tools := tools_of(turns)):
            return self._render(turns)
        if self.calling.is_native:
            return self._render(self.calling.turns(turns), tools=tools)
        return self._render(_alternating(self._with_known_roles(self.calling.turns(turns))))

    def stops(self, tools: Sequence[Tool]) -> frozenset[int]:
        """Some families end a turn that calls with a token of its own."""
        return self.stop_ids | {self._end_of_calls} if tools else self.stop_ids

    def encode_prompt(self, messages: Sequence[Message]) -> list[int]:
        """As the model sees it, with all of each image's tokens."""
        text, images = self.render(messages), images_of(messages)
        if not images:
            return self._encode(text)
        if self.vision is None:
            raise InputError(self.image_obstacle)
        return self.vision.expand(self._encode(text), text, images)

    def encode_answer(self, text: str, sampled: Sequence[int] = (), tools: Sequence[Tool] = ()) -> list[int]:
        """The tokens that follow the prompt when the model answers `text`: `sampled`, if they spell it.

        The template is not asked, since many delete the thinking from an assistant's turn.
        """
        if sampled and self.completion(sampled, tools=tools).text == text:
            return list(sampled)
        words, calls = calls_or_text(text) if tools else (text, [])
        text = words if calls else text
        if self._opens_thinking:
            thought = END_THINK in text
            text = text.removeprefix(THINK).lstrip("\n") if thought else f"\n{END_THINK}\n\n{text}"
        text = self.gap + self._marks.from_tags(self._defuse(text))
        if not calls:
            return [*self._encode(text), self.end_of_turn]
        joint = "\n" * bool(words)
        return [
            *self._encode(text + joint + self.calling.write(self._defused_calls(calls))),
            self._end_of_calls,
        ]

    def completion(
        self,
        token_ids: Sequence[int],
        prompt_tokens: int = 0,
        tools: Sequence[Tool] = (),
        log_likelihood: float | None = None,
    ) -> Completion:
        stopped = bool(token_ids) and token_ids[-1] in self.stops(tools)
        hidden = self._control_ids - self._call_ids if tools else self._control_ids
        body = [token for token in token_ids[: len(token_ids) - stopped] if token not in hidden]
        # Put back the tag that the template opened, so that no grader takes thinking for an answer.
        text = f"{THINK}\n" * self._opens_thinking + self._marks.to_tags(self._decode(body))
        if tools and stopped:
            text = self.calling.read(self._decode(token_ids), list(tools)) or text
        finish: Literal["stop", "length"] = "stop" if stopped else "length"
        return Completion(text, finish, tuple(token_ids), prompt_tokens, log_likelihood=log_likelihood)

    def has_control_tokens(self, answer_ids: Sequence[int], tools: Sequence[Tool] = ()) -> bool:
        return bool(self._control_ids.intersection(answer_ids[:-1]) - (self._call_ids if tools else set()))

    def count_tokens(self, text: str) -> int:
        return len(self._encode(self._defuse(text)))

    def count_image_tokens(self, path: str) -> int:
        with_it, without = (len(self.encode_prompt([user_turn("?", images)])) for images in ([path], []))
        return with_it - without

    @cached_property
    def _call_ids(self) -> frozenset[int]:
        return self._control_ids.intersection(self._encode(self.calling.marks))

    @cached_property
    def _end_of_calls(self) -> int:
        ending = self._encode(self.calling.ending)
        return next((token for token in ending if token in self._control_ids), self.end_of_turn)

    def _with_known_roles(self, turns: list[Message]) -> list[Message]:
        has_system_role = self._has_system_role_with_images if images_of(turns) else self._has_system_role
        if not has_system_role and len(turns) > 1 and turns[0]["role"] == "system":
            system, first, *rest = turns
            return [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return turns

    def _defused_turn(self, turn: Message, may_call: bool) -> Message:
        text, calls = calls_or_text(turn["content"]) if may_call and turn["role"] == "assistant" else ("", [])
        content = (
            write_calls(self._defused_calls(calls), self._defuse(text))
            if calls
            else self._defuse(turn["content"])
        )
        defused: Message = {**turn, "content": content}
        if "tools" in turn:
            defused["tools"] = self._defused_json(turn["tools"])
        return defused

    def _defused_calls(self, calls: Sequence[Call]) -> list[Call]:
        return [Call(*self._defused_json(call)) for call in calls]

    def _defused_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._defused_json(key): self._defused_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._defused_json, value))
        return self._defuse(value) if isinstance(value, str) else value

    def _decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False).removeprefix(self.gap)

    def _defuse(self, text: str) -> str:
        return self._controls.sub(lambda match: match[0][0] + _ZERO_WIDTH_SPACE + match[0][1:], text)

    def _encode(self, text: str) -> list[int]:
        # A lone surrogate, which JSON can hold, would crash the tokenizer.
        text = text.encode(errors="replace").decode()
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _load_vision(self, settings: ModelSettings, key: str) -> None:
        try:
            with offline_if_unreachable(str(settings.name)):
                self.vision = load_vision(settings, self.config, self.tokenizer, key)
            self.tokenizer = self.vision.tokenizer
        except NoProcessorError as error:
            if settings.processor_kwargs or not self.tokenizer.chat_template:
                raise
            self.image_obstacle = str(error)

    def _render(
        self, messages: list[Any], open_turn: bool = True, tools: Sequence[Tool] = (), **variables: Any
    ) -> str:
        turns: list[Any] = []
        numbers = itertools.count(1)
        for turn in messages:
            if turn["role"] == "assistant" and turn.get("content"):
                turn = turn | {"content": self._marks.from_tags(turn["content"])}
            images = turn.get("images", ()) if self.vision else ()
            if self._placeholder and images:
                marks = "".join(self._placeholder.replace("{number}", str(next(numbers))) for _ in images)
                turn, images = Message(role=turn["role"], content=marks + turn["content"]), ()
            # Some templates print a list as it is, unless it is a user's turn.
            turns.append(in_parts(turn) if images or self._text_in_parts else turn)
        return self._apply(turns, open_turn, tools, **variables)

    def _apply(
        self, turns: list[Any], open_turn: bool = True, tools: Sequence[Tool] = (), **variables: Any
    ) -> str:
        values = (
            {"chat_template": self._template, "tools": list(tools) or None} | self.template_kwargs | variables
        )
        return self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=open_turn, **values
        )

    def _shows(self, content: Any) -> bool:
        """Whether the template can take a user's turn in this form."""
        try:
            text = self._apply([{"role": "user", "content": content}])
        except (jinja2.TemplateError, TypeError):
            return False
        return _SENTINEL in text and repr(_SENTINEL) not in text

    def _accepts_system_role(self, user: Message) -> bool:
        try:
            return _SENTINEL in self._render([{"role": "system", "content": _SENTINEL}, user])
        except (jinja2.TemplateError, TypeError):
            return False


def in_parts(turn: Message) -> dict[str, Any]:
    """A turn as vision models' templates take it."""
    images = [{"type": "image"} for _ in turn.get("images", ())]
    rest = {key: value for key, value in turn.items() if key != "images"}
    return rest | {"content": [*images, {"type": "text", "text": turn["content"]}]}


def _alternating(turns: list[Message]) -> list[Message]:
    """Several tools' results make one turn, since some templates take no two of the user's in a row."""
    joined = turns[:1]
    for turn in turns[1:]:
        if turn["role"] == joined[-1]["role"] and "images" not in turn:
            joined[-1] = {**joined[-1], "content": f"{joined[-1]['content']}\n{turn['content']}"}
        else:
            joined.append(turn)
    return joined


def chat_turns(messages: Sequence[Message], longest_edge: int | None = None) -> list[dict[str, Any]]:
    """`messages` as the chat route takes them. Images that may be scaled may also stay JPEG."""

    def picture(path: str) -> dict[str, Any]:
        kind = "JPEG" if longest_edge and path.lower().endswith((".jpg", ".jpeg")) else "PNG"
        return {"type": "image_url", "image_url": {"url": data_url(path, longest_edge, kind)}}

    turns: list[Any] = structured_turns(messages) if tools_of(messages) else list(map(dict, messages))
    for turn in turns:
        if images := turn.pop("images", None):
            turn["content"] = [*map(picture, images), {"type": "text", "text": turn["content"]}]
        if calls := turn.get("tool_calls"):
            turn["tool_calls"] = [on_the_wire(Call(**call["function"]), call["id"]) for call in calls]
        turn.pop("name", None)
    return turns


def _load(settings: ModelSettings, key: str) -> tuple[Any, Any, list[int]]:
    name = str(settings.name)
    if not Path(name).is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise InputError(f"{key}={name}: there is no such folder. Give a model's folder or its Hub id.")

    from transformers import AutoConfig, AutoTokenizer, GenerationConfig
    from transformers.utils import cached_file

    trust = settings.trust_remote_code
    # Logging a config builds another from its defaults, which InternVL's own class cannot do.
    options = {"has_no_defaults_at_init": True} if trust else {}
    try:
        with offline_if_unreachable(name):
            config = AutoConfig.from_pretrained(name, trust_remote_code=trust, **options)
            # With mistral_common, which vLLM installs, Mistral's would load as a class with no template.
            tokenizer = AutoTokenizer.from_pretrained(
                name, config=config, trust_remote_code=trust, mistral_format=False
            )
            eos = None
            with suppress(OSError):
                eos = GenerationConfig.from_pretrained(name).eos_token_id
            with suppress(OSError):
                cached_file(name, "README.md")  # `thinks` reads the card
    except ImportError as error:
        raise InputError(f"{key}={name} needs another package. {' '.join(str(error).split())}") from None
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{key}={name} runs code of its own. If you trust it, set "
                f"{errors.key('model.trust_remote_code=true')}."
            ) from None
        if "model_type" in str(error) or "model type" in str(error):
            raise InputError(
                f"{key}={name} cannot be loaded: it is not a model in a format that transformers knows. "
                "Name one that is, or serve it with `vllm serve` and give the server's URL."
            ) from None
        raise InputError(
            f"{key}={name} cannot be loaded. Check the Hub id or folder and the network; "
            f"for a gated model, run `hf auth login`. ({str(error).strip().splitlines()[0]})"
        ) from None
    return config, tokenizer, eos if isinstance(eos, list) else [] if eos is None else [eos]
