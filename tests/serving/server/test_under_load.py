"""Clients that stall or leave, against the test's own server on loopback."""

import gc
import json
import select
import threading
import tracemalloc
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.models.generation.mock_server import ScriptedHandler, answer, serving
from tests.serving.server.conftest import QUESTION, chat, eventually


def heard(connection):
    """All that the server says until it hangs up."""
    with connection:
        return b"".join(iter(lambda: connection.recv(1000), b""))


def test_a_stalled_request_times_out_and_takes_no_place_meanwhile(serve, run):
    served = serve(run.path, max_requests=2)
    with served.begin('{"model"', length=100), served.begin("{", length=100):
        assert eventually(lambda: len(served.server.server_state.tasks) == 2)
        assert served.answer(QUESTION) == "card"

    served = serve(run.path, patience=0.5)
    in_body, refused = served.begin("{", length=100), served.begin("{", length=10**9)
    silent, in_headers = served.connect(), served.connect("POST /v1/chat/completions HTTP/1.1\r\nHost")
    assert b" 408 " in heard(in_body) and b" 413 " in heard(refused)
    assert heard(silent) == heard(in_headers) == b""
    with served.begin("{", length=10**6) as dripping, suppress(ConnectionError):
        assert eventually(lambda: select.select([dripping], [], [], 0)[0] or not dripping.send(b" "))


@contextmanager
def silent_upstream(monkeypatch):
    """It never answers a question with "silence" in it, and counts those calls and their ends."""
    handlers, begun, ended = threading.local(), [], []
    setup = ScriptedHandler.setup
    monkeypatch.setattr(ScriptedHandler, "setup", lambda self: (setup(self), setattr(handlers, "own", self)))

    def script(route, body):
        other.seen.clear()
        if "silence" not in body["messages"][-1]["content"]:
            return answer("card")
        begun.append(None)
        handlers.own.connection.settimeout(300)
        with suppress(OSError):
            handlers.own.connection.recv(1)
        ended.append(None)
        return None

    with serving(script) as other:
        other.socket.listen(512)
        yield other, begun, ended


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_ends_the_call_to_a_silent_upstream(serve, run, monkeypatch, stream):
    with silent_upstream(monkeypatch) as (other, begun, ended):
        with serve(run.path, upstream=other).begin(json.dumps(chat("silence", stream=stream))):
            assert eventually(lambda: begun)
        assert eventually(lambda: ended) and len(begun) == 1


@pytest.mark.slow
def test_200_stalled_uploads_and_200_hang_ups_leave_nothing_behind(serve, run, monkeypatch):
    upload = " " * 200_000

    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with silent_upstream(monkeypatch) as (other, begun, ended), ExitStack() as stack:
        served = serve(run.path, upstream=other, patience=5)
        state = served.server.server_state
        assert served.answer(QUESTION) == "card"
        threads = set(threading.enumerate())
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        before = held()

        leaving = [stack.enter_context(served.begin(json.dumps(chat(f"silence {n}")))) for n in range(200)]
        assert eventually(lambda: len(begun) == 200)
        stalled = [stack.enter_context(served.begin(upload, length=2 * len(upload))) for _ in range(200)]
        assert served.answer(QUESTION) == "card"
        peak = tracemalloc.get_traced_memory()[1] - before
        for connection in leaving:
            connection.close()
        assert served.answer(QUESTION) == "card"
        assert all(b" 408 " in heard(connection) for connection in stalled)

        assert eventually(lambda: len(ended) == 200 and not state.tasks and len(state.connections) <= 1)
        # An executor keeps an idle thread or two.
        assert eventually(lambda: len(set(threading.enumerate()) - threads) <= 2)
        assert peak > 100 * len(upload) and held() - before < peak / 10


def test_an_owned_vllm_is_not_asked_for_more_context_than_the_model_has(serve, run, policy, monkeypatch):
    lengths = []

    def make_policy(model, backend, chat, progress, *, context_length, **options):
        lengths.append((context_length, chat.context_length))
        return policy

    monkeypatch.setattr("rft.models.generation.backends.make_policy", make_policy)
    serve(run.path)
    assert set(lengths) == {(4096, 4096)}
