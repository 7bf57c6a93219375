"""A stand-in for `vllm serve`, for faults that the real one cannot be made to show.

Like the real one, it has an engine process that ignores SIGTERM and outlives it.
"""

import json
import os
import socketserver
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

RECORD, FAULT = Path(os.environ["FAKE_VLLM_RECORD"]), os.environ.get("FAKE_VLLM_FAULT")
ENGINE = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(90)"
)


def record(**entry):
    with RECORD.open("a") as file:
        file.write(json.dumps(entry) + "\n")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        record(route=self.path, body=body)
        if FAULT == "dies":
            print("RuntimeError: the engine is dead", flush=True)
            os._exit(1)
        if "prompt_logprobs" in body:
            score = -1.0 if body["model"] != "base" and FAULT != "ignores adapters" else -3.0
            choices = [
                {"prompt_logprobs": [None, *({token: {"logprob": score}} for token in body["prompt"][1:])]}
            ]
        else:
            choices = [
                {"index": i, "token_ids": [50 + i, 2], "finish_reason": "stop"}
                for i in range(body.get("n", 0))
            ]
        self.reply({"choices": choices[::-1]})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


if FAULT == "fails to start":
    sys.exit("ValueError: no such architecture")
if FAULT == "port clash" and not RECORD.exists():
    record(clash=True)
    sys.exit("OSError: Address already in use")
engine = subprocess.Popen(
    [sys.executable, "-c", ENGINE if FAULT == "stubborn" else "print()"], stdout=subprocess.PIPE
)
engine.stdout.readline()
if FAULT != "stubborn":
    engine.wait()
socket = sys.argv[sys.argv.index("--uds") + 1]
record(
    pids=[os.getppid(), os.getpid(), engine.pid],
    argv=sys.argv[1:],
    socket=socket,
    gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
)
socketserver.ThreadingUnixStreamServer(socket, Handler).serve_forever()
