"""`rft serve`."""

import argparse
import contextlib
import os
import shlex
import socket
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rft.cli.parser import LOADING_KEYS, Parser
from rft.core.errors import InputError, keys_known_as
from rft.core.terminal import remark

if TYPE_CHECKING:
    from rft.core.config.model import BackendSettings, ServerSettings
    from rft.serving.server.guard import Access

_FLAGS = {"backend.url": "--url", "backend.name": "--model", "backend.api_key_env": "--url-key-env"}
_FLAGS |= {
    "fallback.url": "--fallback-url",
    "fallback.name": "--fallback-model",
    "fallback.api_key_env": "--fallback-key-env",
}
_FALLBACK_SECONDS = 60


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    _check(arguments)
    from rft.serving.server.listening import access_for, bind

    access = access_for(arguments.host, arguments.api_key_env, arguments.page_key_env, arguments.max_requests)
    # SIGTERM and Ctrl-C are how a server ends. uvicorn finishes the open requests, and raises them again.
    with bind(arguments.host, arguments.port) as bound, contextlib.suppress(KeyboardInterrupt):
        _serve(arguments, access, bound)
    return 0


def _serve(arguments: argparse.Namespace, access: "Access", bound: socket.socket) -> None:
    from rft.core.progress import noise_to
    from rft.serving.opening import ModelFolder
    from rft.serving.server.app import make_server
    from rft.serving.server.listening import url_of
    from rft.serving.server.service import open_service

    backend, fallback = _servers(arguments, access)
    folder = ModelFolder(arguments.run, backend, **{key: getattr(arguments, key) for key in LOADING_KEYS})
    with contextlib.ExitStack() as stack:
        stack.enter_context(noise_to(None))
        stack.enter_context(keys_known_as(_FLAGS))
        with folder.progress.stage("loading the model"):
            service = stack.enter_context(
                open_service(
                    folder,
                    arguments.arm,
                    hosted_model=arguments.model,
                    logs=arguments.log,
                    rows=arguments.rows,
                    fallback=(arguments.fallback_model, fallback) if fallback else None,
                )
            )
        server = make_server(service, access, logs=arguments.log)
        bound.listen(server.config.backlog)
        kept = f"are kept in {folder.files.served}" if arguments.log else "are kept only if they get feedback"
        remark(f"Serving {', '.join(service.prompters)} at {url_of(bound)}/v1. The page is {url_of(bound)}/")
        remark(f"Questions and answers {kept}.")
        if fallback:
            remark(f"What is declined goes to {arguments.fallback_model}, with cases from the memory.")
        if folder.manifest.kind != "run":
            remark(f"To train on the feedback: rft train from_run={shlex.quote(arguments.run)}")
        server.run([bound])


def _servers(
    arguments: argparse.Namespace, access: "Access"
) -> "tuple[BackendSettings, ServerSettings | None]":
    """The back end and the fallback. No key goes by default to a server that it may not be meant for."""
    from rft.core.config.model import BackendSettings
    from rft.core.config.schema import Config, ReflectorSettings
    from rft.models.generation.remote.api_key import ApiKey, with_own_keys
    from rft.runs.config.checks import check_url

    for url, prefix in ((arguments.url, "--"), (arguments.fallback_url, "--fallback-")):
        if url is not None:
            check_url(url, prefix)
    is_own_key = os.environ.get("RFT_API_KEY", "").strip() in (access.key, access.page_key)

    def reached(url: str | None, variable: str | None) -> dict[str, Any]:
        # The client has retries of its own, and is waiting.
        return {"url": url, "api_key_env": "" if variable is None and is_own_key else variable, "retries": 1}

    name = "server" if arguments.url else arguments.backend or "transformers"
    both = with_own_keys(
        Config(
            backend=BackendSettings(name=name, **reached(arguments.url, arguments.url_key_env)),
            reflector=ReflectorSettings(
                timeout=_FALLBACK_SECONDS, **reached(arguments.fallback_url, arguments.fallback_key_env)
            ),
        )
    )
    if arguments.fallback_url is None:
        return both.backend, None
    with keys_known_as(_FLAGS):
        ApiKey(both.reflector, "fallback")  # one that is not set is refused before any model loads
    return both.backend, both.reflector


def _check(arguments: argparse.Namespace) -> None:
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('`rft serve` needs FastAPI and uvicorn. Run pip install ".[serve]".')
    if arguments.url is None and (arguments.model or arguments.url_key_env):
        raise InputError("--model and --url-key-env are about another server. Name it with --url.")
    if arguments.url is not None and arguments.backend:
        raise InputError("--url is the back end. Remove --backend.")
    given = arguments.fallback_url is not None, bool(arguments.fallback_model)
    if any((*given, arguments.fallback_key_env)) and not all(given):
        raise InputError("A fallback needs --fallback-url, and the model's name there as --fallback-model.")


def _parser() -> Parser:
    parser = Parser(
        prog="rft serve",
        description="Answer with a run's model and memory through OpenAI's API, and take feedback.",
        epilog="Each arm is a model name. The page at / is for looking after the memory.",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a finished run, or a model export")
    add("--host", default="127.0.0.1", help="by default 127.0.0.1; beyond loopback it needs --api-key-env")
    add("--port", type=int, default=8000, help="by default 8000; 0 takes a free one")
    add("--api-key-env", metavar="NAME", help="the environment variable with the key that clients must send")
    add(
        "--page-key-env",
        metavar="NAME",
        help="the same for the page, which without is for this machine alone",
    )
    add("--arm", action="append", default=[], help="serve only this arm; may be repeated")
    add("--max-requests", type=int, default=256, metavar="N", help="refuse more open requests than N (256)")
    add("--log", action=argparse.BooleanOptionalAction, default=True, help="keep answers, and list requests")
    add("--rows", action="store_true", help="for task=sql: send every caller the rows that a query returns")
    add("--backend", choices=("transformers", "vllm"), help="what runs the model; by default transformers")
    add("--url", help="your own vLLM server, such as http://localhost:8001/v1; with --model, any server")
    add("--model", metavar="NAME", help="any chat model at --url, which then answers with the memory alone")
    add("--url-key-env", metavar="NAME", help="the environment variable with that server's key")
    add("--fallback-url", metavar="URL", help="any OpenAI-compatible server, to answer what is declined")
    add("--fallback-model", metavar="NAME", help="the model's name there")
    add("--fallback-key-env", metavar="NAME", help="the environment variable with that server's key")
    parser.add_loading_flags()
    parser.add_trust_flag()
    return parser
