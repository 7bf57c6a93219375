"""A stand-in for vLLM, for faults that the real one cannot be made to show.

As a script it is `vllm serve`, and like the real one has an engine that ignores SIGTERM and outlives it.
"""

import json
import os
import socketserver
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[3]))

from tests.models.generation.mock_server import Reply, ScriptedHandler, refusal, scripted

ENGINE = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(90)"
)


@dataclass
class FakeVllm:
    """A script for `mock_server`. Under an adapter, each token scores what its file `score` says."""

    root: str = "model"
    fault: str = ""
    max_model_len: int = 4096
    max_lora_rank: int = 16
    adapters: dict = field(default_factory=dict)
    image_prompt: list | None = None

    def __call__(self, route, body):
        route = route.removeprefix("/v1/")
        if body is None:
            base = {"id": "base", "root": self.root, "parent": None, "max_model_len": self.max_model_len}
            cards = [
                {"id": name, "root": str(path), "parent": "base"} for name, path in self.adapters.items()
            ]
            return Reply({"data": [base, *cards]})
        if route.endswith("lora_adapter"):
            return self._manage(route, body)
        if body["model"] not in ("base", *self.adapters):
            return refusal("The model does not exist.", 404)
        if "prompt_logprobs" in body:
            scores = [{token: {"logprob": self._score(body["model"])}} for token in body["prompt"][1:]]
            return Reply({"choices": [{"prompt_logprobs": [None, *scores]}]})
        first = {"prompt_token_ids": self.image_prompt} if route == "chat/completions" else {}
        finish = "abort" if self.fault == "aborts" else "stop"
        if body["stream"]:
            steps = [(None, None), ([50], None), ([51, 2], finish)]
            choices = ({"index": 0, "token_ids": ids, "finish_reason": reason} for ids, reason in steps)
            return Reply([first | {"choices": [choice]} for choice in choices])
        choices = [
            {
                "index": i,
                "token_ids": None if self.fault == "no tokens" else [50 + i, 2],
                "finish_reason": finish,
                "logprobs": {"token_logprobs": [-1.0 - i, -0.5]} if body.get("logprobs") else None,
            }
            for i in range(body["n"])
        ]
        return Reply(first | {"choices": choices[::-1]})

    def _score(self, served):
        if self.fault == "rounds coarsely":
            return -3.2 if served == "base" else -2.8
        if served == "base" or self.fault == "ignores adapters":
            return -3.0
        return float(Path(self.adapters[served], "score").read_text())

    def _manage(self, route, body):
        if self.fault == "no updates":
            return Reply({"detail": "Not Found"}, 404)
        if route == "unload_lora_adapter":
            return Reply("Success") if self.adapters.pop(body["lora_name"], None) else refusal("Unknown", 404)
        if self.fault == "no lora":
            return refusal("LoRA is not enabled.", 500)
        if self.fault == "other disk":
            return refusal(f"No adapter found for {body['lora_path']}", 404)
        if json.loads(Path(body["lora_path"], "adapter_config.json").read_text())["r"] > self.max_lora_rank:
            return refusal("The rank is greater than max_lora_rank", 500)
        self.adapters[body["lora_name"]] = body["lora_path"]
        return Reply("Success")


def main(records, fault):
    turn = threading.Lock()

    def record(**entry):
        with records.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def script(route, body):
        if body:
            record(route=route, body=body)
            if fault == "hangs once" and len(records.read_text().splitlines()) == 2:
                time.sleep(60)
            if fault == "queues":
                with turn:
                    time.sleep(0.3)
            if fault == "dies":
                print("RuntimeError: the engine is dead", flush=True)
                os._exit(1)
        return vllm(route, body)

    if fault == "fails to start":
        sys.exit("ValueError: no such architecture")
    if fault == "port clash" and not records.exists():
        record(clash=True)
        sys.exit("OSError: Address already in use")
    engine = subprocess.Popen(
        [sys.executable, "-c", ENGINE if fault == "stubborn" else "print()"], stdout=subprocess.PIPE
    )
    engine.stdout.readline()
    if fault != "stubborn":
        engine.wait()
    vllm, socket = FakeVllm(fault=fault), sys.argv[sys.argv.index("--uds") + 1]
    record(
        pids=[os.getppid(), os.getpid(), engine.pid],
        argv=sys.argv[1:],
        socket=socket,
        gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
    scripted(socketserver.ThreadingUnixStreamServer(socket, ScriptedHandler), script).serve_forever()


def save_adapter(folder, score=-1.0):
    folder.mkdir(parents=True)
    probe = {"tokens": [5, 6, 7], "adapted": [score, score], "base": [-3.0, -3.0]}
    for name, content in {"probe.json": probe, "adapter_config.json": {"r": 8}, "score": score}.items():
        (folder / name).write_text(json.dumps(content))
    return folder


if __name__ == "__main__":
    main(Path(os.environ["FAKE_VLLM_RECORD"]), os.environ.get("FAKE_VLLM_FAULT"))
