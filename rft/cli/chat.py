"""`rft chat`."""

import argparse
import sys

from rft.cli.parser import LOADING_KEYS, Parser


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="rft chat",
        description="Talk to a run's model, with its memory. Answers go to stdout, and all else to stderr.",
        epilog="Each piped line is a message that stands alone. In the chat, /help lists the commands.",
    )
    parser.add_argument("run", metavar="RUN", help="a finished run, or a model export")
    parser.add_argument("--arm", help="base, memory, dpo or dpo+memory; by default the recommended one")
    parser.add_argument("--url", help="your own vLLM server, such as http://localhost:8000/v1")
    parser.add_argument(
        "--api-key-env", metavar="NAME", help="the environment variable with that server's key"
    )
    parser.add_loading_flags()
    parser.add_argument("--image", action="append", default=[], metavar="FILE", help="for the first message")
    parser.add_argument(
        "--tools", metavar="FILE", help="for task=tools: a JSON list; by default the run's own"
    )
    for name, default, meaning in (
        ("reflection", False, "show the thinking and the reflection"),
        ("lessons", True, "show the lessons retrieved"),
        ("history", None, "show the model the earlier turns; by default at a terminal, and not from a pipe"),
    ):
        parser.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, default=default, help=meaning)
    arguments = parser.parse_args(argv)

    from rft.core.progress import noise_to
    from rft.serving.conversation import Conversation
    from rft.serving.model import load
    from rft.tasks.tools.task import read_tools

    keys = ("arm", "url", "api_key_env", *LOADING_KEYS)
    with noise_to(None), load(arguments.run, **{key: getattr(arguments, key) for key in keys}) as model:
        conversation = Conversation(
            model,
            show_reflection=arguments.reflection,
            show_lessons=arguments.lessons,
            keep_history=sys.stdin.isatty() if arguments.history is None else arguments.history,
            tools=read_tools(arguments.tools) if arguments.tools else [],
        )
        for path in arguments.image:
            conversation.attach(path)
        return conversation.at_terminal() if sys.stdin.isatty() else conversation.from_pipe()
