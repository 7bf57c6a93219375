"""An HTTP server on the loopback address that answers by script, for faults that no real one shows."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: object
    """JSON; text as it is; a list of events, which is streamed; or an iterator of raw bytes."""
    status: int = 200
    headers: dict = field(default_factory=dict)


def refusal(message, status=400, headers=None, **fields):
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


def answer(*texts, finish="stop", usage=None, **message):
    choices = [{"message": {"content": text, **message}, "finish_reason": finish} for text in texts]
    return Reply({"choices": choices, "usage": usage})


class ScriptedHandler(BaseHTTPRequestHandler):
    """The server's `script(route, body)` gives a `Reply`, or None to hang up."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.keys.append(self.headers.get("Authorization"))
        self.server.headers = dict(self.headers)
        self.server.seen.append((self.path, body))
        if (reply := self.server.script(self.path, body)) is None:
            return
        text, headers = reply.body, reply.headers
        if isinstance(text, Iterator):
            with suppress(OSError):
                self.wfile.writelines(text)
            return
        if isinstance(text, list):
            events = (f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in text)
            text = "".join([": waiting\n\n", *events, "data: [DONE]\n\n"])
            headers = {"Content-Type": "text/event-stream"}
        with suppress(OSError):
            self.send_response_only(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((text if isinstance(text, str) else json.dumps(text)).encode())

    do_GET = do_POST


def scripted(server, script):
    server.script, server.seen, server.keys = script, [], []
    return server


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(script):
    with scripted(_Server(("127.0.0.1", 0), ScriptedHandler), script) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
