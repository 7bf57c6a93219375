"""An OpenAI-compatible endpoint's faults, against a mock. test_real_vllm.py runs a real one."""

import base64
import io
import itertools
import json
import threading
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image

import rft
from rft.core.config.model import BackendSettings, ServerSettings
from rft.core.config.schema import Config, ReflectorSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Constraint, Request
from rft.core.types import user_turn
from rft.models.generation.remote.api_key import ApiKey, with_own_keys
from rft.models.generation.remote.connection import RefusalError
from rft.models.generation.remote.deadline import CalledOffError, called_off_when
from rft.models.generation.remote.endpoint import Endpoint
from tests.models.generation.mock_server import Reply, ScriptedHandler, answer, refusal, serving
from tests.scripted import ScriptedPolicy, copies_nearest_case, true_lesson

KEY = "sk-test/0123456789abcdef"
SYSTEM = {"role": "system", "content": "Be brief."}


def ask(text="Why?", **values):
    return Request(messages=[SYSTEM, user_turn(text)], max_tokens=50, **{"temperature": 0.7} | values)


def question(body):
    return body["messages"][-1]["content"]


def in_turn(*replies):
    """The last reply is repeated."""
    queue = list(replies)
    return lambda route, body: queue.pop(0) if len(queue) > 1 else queue[0]


def only(endpoint, request=None):
    ((_, (completion,)),) = endpoint.generate([request or ask()])
    return completion


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds waited, on a clock that needs no waiting."""
    waits = []
    monkeypatch.setenv("RFT_API_KEY", KEY)
    clock = SimpleNamespace(monotonic=lambda: sum(waits), time=lambda: 0, sleep=waits.append)
    monkeypatch.setattr("openai._base_client.time", clock)
    return waits


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def make(script, path="", **settings):
            server = stack.enter_context(serving(script))
            url = server.url.removesuffix("/v1") + path
            endpoint = Endpoint("sage", ServerSettings(url=url, **settings), "reflector")
            stack.callback(endpoint.close)
            return endpoint, server

        yield make


@pytest.mark.parametrize("path", ["", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_request_carries_its_values_its_key_and_upright_images(connect, tmp_path, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    usage = {"prompt_tokens": 30, "completion_tokens": 7}
    endpoint, server = connect(in_turn(answer("So.", usage=usage)), path)
    request = replace(ask(seed=3), messages=[user_turn("Why\ud800", [str(tmp_path / "a.jpg")])])
    assert only(endpoint, request) == Completion("So.", "stop", (), 30, 7)
    ((route, body),) = server.seen
    assert (route, server.keys) == ("/v1/chat/completions", [f"Bearer {KEY}"])
    assert {
        "model": "sage",
        "temperature": 0.7,
        "top_p": 1,
        "seed": 3,
        "max_tokens": 50,
    }.items() < body.items()
    image, text = question(body)
    assert text == {"type": "text", "text": "Why?"}
    assert Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].split(",")[1]))).size == (20, 40)


def test_as_many_requests_are_in_flight_as_allowed_and_no_more(connect):
    barrier, running, crowds = threading.Barrier(3), [], []

    def script(route, body):
        if question(body).isdigit():
            running.append(1)
            barrier.wait(30)
            crowds.append(len(running))
            barrier.wait(30)
            running.pop()
        return answer(question(body))

    endpoint, _ = connect(script, concurrency=3)
    endpoint.probe()
    answers = dict(endpoint.generate([ask(str(i)) for i in range(9)]))
    assert {i: one.text for i, (one,) in answers.items()} == {i: str(i) for i in range(9)}
    assert set(crowds) == {3}


@pytest.mark.parametrize(
    ("headers", "least"),
    [
        ({"Retry-After": "40"}, 40),
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:20 GMT"}, 20),
        ({"Retry-After": "soon"}, 0.3),
        ({"Retry-After": "-5"}, 0.3),
    ],
)
def test_retry_after_is_honoured(connect, waits, headers, least):
    endpoint, _ = connect(in_turn(refusal("Slow down", 429, headers), answer("So.")))
    assert only(endpoint).text == "So."
    assert least - 1e-9 <= sum(waits) <= least + 0.5


def test_a_rate_limit_that_lasts_ends_the_tries(connect):
    with pytest.raises(ServerError, match=r"2 tries.*429"):
        only(connect(in_turn(refusal("Slow down", 429)), retries=1)[0])


def test_a_wait_of_hours_is_not_sat_out(connect, waits):
    endpoint, _ = connect(in_turn(refusal("Daily limit", 429, {"Retry-After": "7200"})))
    with pytest.raises(ServerError, match="120 minutes"):
        only(endpoint)
    assert not waits


def test_passing_faults_are_retried_ever_more_slowly(connect, waits):
    gateway = Reply({"error": {"message": "upstream", "code": 502}})
    faults = [refusal("Busy", 503), None, Reply("<html>"), gateway, Reply({"choices": []})]
    endpoint, _ = connect(in_turn(answer("OK"), *faults, answer("So.")))
    endpoint.probe()
    assert only(endpoint).text == "So."
    assert waits == sorted(waits)
    assert len(waits) == len(faults)


def test_a_silent_server_times_out(connect):
    over = threading.Event()
    endpoint, _ = connect(lambda route, body: over.wait(60) and None, timeout=0.05, retries=1)
    with pytest.raises(ServerError, match=r"2 tries.*reflector\.timeout"):
        only(endpoint)
    over.set()


def test_an_outage_yields_what_finished_and_starts_nothing_more(connect):
    failed = threading.Event()

    def script(route, body):
        if question(body) == "slow":
            failed.wait(30)
        elif question(body) in ("down", "never"):
            failed.set()
            return refusal("Down", 500)
        return answer("So.")

    endpoint, server = connect(script, concurrency=2, retries=0)
    finished = []
    with pytest.raises(ServerError, match="500: Down"):
        for index, _ in endpoint.generate([ask(text) for text in ["first", "slow", "down", *["never"] * 20]]):
            finished.append(index)
    assert finished == [0, 1]
    assert len(server.seen) <= 4


@pytest.mark.parametrize("habit", ["ignores", "refuses", "refuses without a reason", "obeys"])
def test_n_samples_come_from_any_server(connect, habit):
    def script(route, body):
        n = body.get("n", 1)
        if n > 1 and habit.startswith("refuses"):
            return refusal("'n' must be at most 1" if habit == "refuses" else "Bad request")
        texts = [str(body["seed"] + i) for i in range(n if habit == "obeys" else 1)]
        return answer(*texts, usage={"prompt_tokens": 5, "completion_tokens": 10})

    endpoint, server = connect(script)
    for _, completions in endpoint.generate([ask(n=3), ask(n=3, seed=9)]):
        assert len({one.text for one in completions}) == 3
        assert sum(one.tokens for one in completions) == (10 if habit == "obeys" else 30)
    assert len(server.seen) == {"ignores": 6, "obeys": 2}.get(habit, 7)


def test_what_a_reasoning_model_refuses_is_asked_for_once(connect):
    def script(route, body):
        if "max_tokens" in body:
            return refusal("No 'max_tokens' here; there is 'max_completion_tokens'.", param="max_tokens")
        for name in {"temperature", "top_p", "seed"} & body.keys():
            return refusal("This model does without it.", param=name)
        if body["messages"][0]["role"] == "system":
            return refusal("The template has no system role")
        return answer("So.")

    endpoint, server = connect(script)
    assert len(list(endpoint.generate([ask()] * 10))) == 10
    assert len(server.seen) == 10 + 5
    messages = [{"role": "user", "content": "Be brief.\n\nWhy?"}]
    assert server.seen[-1][1] == {"model": "sage", "messages": messages, "max_completion_tokens": 50}


@pytest.mark.parametrize(
    ("reply", "text", "finish"),
    [
        (answer(None), "", "stop"),
        (answer(None, reasoning="So."), "So.", "stop"),
        (answer("", reasoning_content="Hm", finish="length"), "<think>\nHm", "length"),
        (answer("So.", reasoning="Hm"), "So.", "stop"),
        (answer([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "So."}]), "So.", "stop"),
        (answer(None, finish="content_filter"), "", "length"),
        (Reply({"choices": [{"message": None}]}), "", "stop"),
    ],
)
def test_the_text_is_found_wherever_it_is(connect, reply, text, finish):
    completion = only(connect(in_turn(reply))[0])
    assert (completion.text, completion.finish) == (text, finish)


def test_tokens_are_counted_when_hidden_and_estimated_when_not_told(connect):
    hidden = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}
    endpoint, _ = connect(in_turn(answer("So.", usage=hidden), answer("It is so.")))
    assert only(endpoint).tokens == 102
    estimated = only(endpoint)
    assert (estimated.prompt_tokens, estimated.tokens) == (6, 4)
    assert endpoint.count_tokens("12345678") == 8
    assert endpoint.count_tokens("你好世界") >= 4


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (refusal("Too much for max_tokens", code="context_length_exceeded"), "overflow"),
        (Reply("<h1>Too large</h1>", 413), "overflow"),
        (refusal("Not allowed", code="content_filter"), "stop"),
        (refusal("Something about this one"), "stop"),
    ],
)
def test_one_bad_prompt_costs_only_itself(connect, reply, finish):
    endpoint, server = connect(lambda route, body: reply if question(body) == "bad" else answer("So."))
    answers = dict(endpoint.generate([ask(), ask("bad", n=2)]))
    assert answers[1] == [Completion("", finish)] * 2
    assert only(endpoint, ask(n=1)).text == "So."
    assert server.seen[-1][1] == server.seen[0][1]


def test_a_prompt_that_fits_gets_the_room_that_is_left(connect):
    full = refusal("Over the maximum context length")
    endpoint, _ = connect(lambda route, body: full if "max_tokens" in body else answer("So."))
    assert only(endpoint).text == "So."


def test_a_server_that_comes_to_refuse_everything_stops_the_work(connect):
    endpoint, _ = connect(in_turn(answer("OK"), refusal("Account closed")))
    endpoint.probe()
    with pytest.raises(ServerError, match="Account closed"):
        only(endpoint)


@pytest.mark.parametrize(
    ("reply", "cure"),
    [
        (refusal(f"Wrong key: {KEY}", 401), r"Wrong key: \[key\].*RFT_API_KEY"),
        (Reply(json.dumps({"detail": KEY}).replace("/", r"\/"), 403), r"\[key\].*reflector\.api_key_env"),
        (refusal("The model `sage` does not exist.", 404), r"reflector\.name.*Did you mean sage-2"),
        (Reply({"detail": "Not Found"}, 404), r"reflector\.url"),
        (Reply("<html>Welcome</html>"), r"reflector\.url"),
        (None, r"reflector\.url"),
        (Reply("", 307, {"Location": f"/v2?key={KEY}"}), r"redirects to /v2,"),
        (refusal("Spent", 429, code="insufficient_quota"), "credit"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(connect, reply, cure):
    models = Reply({"data": [{"id": "other"}, {"id": "sage-2"}]})
    endpoint, server = connect(lambda route, body: reply if body else models)
    with pytest.raises(InputError, match=cure) as caught:
        endpoint.probe()
    assert KEY[-16:] not in str(caught.value)
    assert len(server.seen) <= 2
    assert all(route.startswith("/v1/") for route, _ in server.seen)


def test_a_text_model_is_found_out_by_the_probes_image(connect, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    endpoint, _ = connect(in_turn(refusal("sage is not multimodal")))
    with pytest.raises(InputError, match="reads images"):
        endpoint.probe([str(tmp_path / "a.png")])


def test_openais_key_goes_to_openai_alone(monkeypatch):
    monkeypatch.delenv("RFT_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")

    def headers(url, **settings):
        return ApiKey(ServerSettings(url=url, **settings), "reflector").headers

    assert headers("https://api.openai.com/v1") == {"Authorization": f"Bearer {KEY}"}
    assert not headers("http://127.0.0.1/api.openai.com")
    assert headers("http://127.0.0.1/v1", api_key_env="OPENAI_API_KEY")


def test_the_librarys_own_variables_reach_no_server(connect, monkeypatch):
    monkeypatch.delenv("RFT_API_KEY")
    with serving(in_turn(answer("Wrong."))) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nAuthorization: private")
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "private")
        endpoint, server = connect(in_turn(answer("So."), Reply("", 307, {"Location": other.url})))
        assert only(endpoint).text == "So."
        with pytest.raises(InputError, match="follows no redirect"):
            only(endpoint)
    assert not other.seen
    assert server.keys == [None, None]
    assert "private" not in str(server.headers)


@pytest.mark.parametrize(("variable", "value"), [(KEY, ""), ("gsk_0123456789abcdef", ""), ("K", f"{KEY}\né")])
def test_a_misplaced_or_mangled_key_is_not_repeated(connect, monkeypatch, variable, value):
    monkeypatch.setenv("K", value)
    endpoint, server = connect(in_turn(answer("OK")), api_key_env=variable)
    with pytest.raises(InputError, match="key") as caught:
        endpoint.probe()
    assert KEY[-16:] not in str(caught.value)
    assert not server.seen


def events(*pieces, finish="stop", field="content"):
    deltas = [{"delta": {field: piece}} for piece in pieces] + [{"delta": {}, "finish_reason": finish}]
    usage = {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 2}}
    return Reply([*({"choices": [delta]} for delta in deltas), usage])


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([refusal("Busy", 503), events("a\u2028", "é")], ["a\u2028", "é"]),
        ([events("a", "b", field="reasoning")], ["ab"]),
        ([refusal("This model cannot stream"), answer("whole", usage={"completion_tokens": 2})], ["whole"]),
    ],
)
def test_a_stream_is_written_piece_by_piece(connect, replies, expected):
    pieces = []
    completion = connect(in_turn(*replies))[0].stream(ask(), pieces.append)
    assert pieces == expected
    assert (completion.text, completion.tokens) == ("".join(expected), 2)


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "No temperature", "code": 400}}]])
def test_a_broken_stream_is_an_error_and_is_not_written_twice(connect, ending):
    pieces = []
    with pytest.raises(ServerError):
        connect(in_turn(Reply(events("a", finish=None).body + ending)))[0].stream(ask(), pieces.append)
    assert pieces == ["a"]


@pytest.mark.from_base_model
def test_a_run_reflects_on_a_server_and_keeps_no_key(scripted_run, tmp_path, capfd):
    reply = f'Reflection: Signed {KEY}\nLesson: "plastic chip visa" means card'
    reflection = answer(reply, usage={"prompt_tokens": 90, "completion_tokens": 20})
    with serving(in_turn(answer("OK"), refusal(f"Busy, {KEY}", 503), reflection)) as server:
        summary = scripted_run(
            rounds=1, reflector="server", reflector__url=server.url, reflector__name="sage", practice__count=8
        )
    assert summary.tokens["reflect"] == 20 * (len(server.seen) - 2) > 0
    assert "means card" in (tmp_path / "run/rounds/001/lessons.jsonl").read_text()
    assert "Busy, [key]" in (tmp_path / "run/run.log").read_text()
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    assert KEY not in "".join(capfd.readouterr())


def test_a_wrong_key_costs_no_sampling(scripted_run):
    policy = ScriptedPolicy(copies_nearest_case)
    with serving(in_turn(refusal("Who?", 401))) as server, pytest.raises(InputError, match="RFT_API_KEY"):
        scripted_run(policy, reflector="server", reflector__url=server.url, reflector__name="sage")
    assert not policy.requests


def dripping(head, drop):
    yield b"HTTP/1.0 200 OK\r\n" + head
    while True:
        threading.Event().wait(0.02)
        yield drop


STREAM = b"Content-Type: text/event-stream\r\n\r\n"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("head", "drop"),
    [
        (b"X-Wait: ", b"."),
        (b"\r\n", b" "),
        (STREAM, b": ping\n\n"),
        (STREAM, b'data: {"choices": [{"delta": {}}]}\n\n'),
    ],
)
def test_a_server_that_drips_or_pings_does_not_outlast_the_time_out(connect, head, drop, streamed):
    endpoint, _ = connect(lambda route, body: Reply(dripping(head, drop)), timeout=0.2, retries=0)
    with pytest.raises(ServerError, match="no reply in time"):
        endpoint.stream(ask(), print) if streamed else only(endpoint)


def test_a_stream_that_says_something_may_take_longer_than_the_time_out(connect):
    piece = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
    end = [b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n']
    body = itertools.chain(itertools.islice(dripping(STREAM, piece), 76), end)
    endpoint, _ = connect(lambda route, _: Reply(body), timeout=1, retries=0)
    assert endpoint.stream(ask(), print).text == "a" * 75


@pytest.mark.parametrize("usage", ["12 tokens", {"prompt_tokens": "12", "completion_tokens": [3]}])
def test_counts_that_cannot_be_read_are_estimated(connect, usage):
    completion = only(connect(in_turn(answer("Because", usage=usage)))[0])
    assert (completion.text, completion.tokens) == ("Because", 2)


def test_a_message_that_is_text_is_named(connect):
    with pytest.raises(InputError, match="not OpenAI's protocol"):
        only(connect(in_turn(Reply({"choices": [{"message": "Because"}]})))[0])


def test_a_connection_is_never_kept_for_another_thread(connect, monkeypatch):
    clients, reply = [], ScriptedHandler.do_POST

    def keep_alive(handler):
        clients.append(handler)
        reply(handler)

    body = json.dumps(answer("So.").body)
    monkeypatch.setattr(ScriptedHandler, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(ScriptedHandler, "do_POST", keep_alive)
    endpoint, server = connect(in_turn(Reply(body, headers={"Content-Length": len(body)})), concurrency=8)
    assert [one.text for _, (one,) in endpoint.generate([ask()] * 32)] == ["So."] * 32
    assert len(set(clients)) == len(clients) == 32 and server.headers["connection"] == "close"


@pytest.mark.parametrize(
    "wrap", [lambda error: error, lambda error: [error], lambda error: {"raw": json.dumps(error)}]
)
@pytest.mark.parametrize(("delay", "seconds"), [("40s", 40), ("7.25s", 7.25)])
def test_a_wait_that_the_body_names_is_honoured(connect, waits, wrap, delay, seconds):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    limited = Reply(wrap({"error": {"code": 429, "message": "Quota", "details": [info]}}), 429)
    assert only(connect(in_turn(limited, answer("So.")))[0]).text == "So."
    assert waits == [seconds]


@pytest.mark.parametrize(
    ("named", "sent"),
    [
        ((None, None), (None, None)),
        ((None, "RFT_API_KEY"), (None, KEY)),
        (("COPY", None), (KEY, None)),
        ((None, "OTHER"), (KEY, "another")),
        (("RFT_API_KEY", "RFT_API_KEY"), (KEY, KEY)),
    ],
)
def test_a_key_goes_only_to_the_host_that_it_was_given_for(monkeypatch, named, sent):
    monkeypatch.setenv("OTHER", "another")
    monkeypatch.setenv("COPY", KEY)
    with serving(in_turn(answer("So."))) as one, serving(in_turn(answer("So."))) as other:
        backend = BackendSettings(url=one.url, api_key_env=named[0])
        reflector = ReflectorSettings(url=other.url, api_key_env=named[1])
        config = with_own_keys(Config(backend=backend, reflector=reflector))
        for section in ("backend", "reflector"):
            Endpoint("sage", getattr(config, section), section).probe()
    assert one.keys + other.keys == [key and f"Bearer {key}" for key in sent]


def test_one_host_keeps_its_key_and_a_withheld_key_is_explained(connect):
    both = Config(backend=BackendSettings(url="http://a/v1"), reflector=ReflectorSettings(url="http://A"))
    assert with_own_keys(both) == both
    with pytest.raises(InputError, match=r"sent no key.*reflector\.api_key_env"):
        connect(in_turn(refusal("Who?", 401)), api_key_env="")[0].probe()


@pytest.mark.parametrize(
    "reply", [refusal("Not this one"), refusal("No", code="content_filter"), refusal("No", 422)]
)
def test_someone_who_waits_for_an_answer_hears_of_its_refusal(connect, reply):
    endpoint, server = connect(in_turn(events("OK"), reply))
    endpoint.stream(ask(), print)
    with pytest.raises(RefusalError) as caught:
        endpoint.stream(ask(), print)
    assert (caught.value.status, len(server.seen)) == (reply.status, 2)


@pytest.mark.parametrize("says", [None, b"\r\n", STREAM])
def test_a_call_that_nobody_waits_for_ends_however_silent_the_server(connect, says):
    asked, over = threading.Event(), threading.Event()

    def silence():
        yield b"HTTP/1.0 200 OK\r\n" + says if says else b""
        asked.set()
        over.wait()

    endpoint, server = connect(lambda route, body: Reply(silence()))
    with pytest.raises(CalledOffError), called_off_when(asked.is_set):
        endpoint.stream(ask(), print)
    over.set()
    assert len(server.seen) == 1


def test_a_schema_is_passed_on_and_one_refusal_costs_no_other(connect):
    def script(route, body):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        return refusal("Bad response_format") if schema == {"not": {}} else answer(json.dumps(schema))

    endpoint, _ = connect(script)
    specs = ['{"not": {}}', '{"type": "object"}']
    assert [only(endpoint, ask(constraint=Constraint("json", one))).text for one in specs] == [
        "null",
        specs[1],
    ]


@pytest.mark.parametrize(("spec", "choice"), [("", None), ("required", "required")])
def test_a_call_is_demanded_only_where_it_is_required(connect, spec, choice):
    system = SYSTEM | {"tools": [{"type": "function", "function": {"name": "go"}}]}
    endpoint, server = connect(in_turn(answer("So.")))
    only(endpoint, replace(ask(constraint=Constraint("calls", spec)), messages=[system, user_turn("Go")]))
    assert server.seen[0][1].get("tool_choice") == choice


@pytest.mark.from_base_model
def test_a_runs_reflector_has_room_to_reason_and_no_key_that_may_be_the_back_ends(scripted_run):
    def reasoning(route, body):
        lesson = true_lesson(body["messages"][-1]["content"])
        return answer(lesson) if body["max_tokens"] > 10_000 else answer("", finish="length")

    with serving(reasoning) as server, serving(in_turn(None)) as other:
        keys = {"reflector": "server", "reflector.url": server.url, "reflector.name": "sage"}
        summary = scripted_run(rounds=1, backend="server", backend__url=other.url, practice__count=8, **keys)
    assert sum(bool(one.lesson) for one in rft.Memory.open(summary.run_dir).lessons()) == 3
    assert len(server.keys) > 5 and not any(server.keys)
