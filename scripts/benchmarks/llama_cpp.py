"""llama.cpp's server, for the benchmarks. Build it for your processor: conda-forge's has no AVX."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2


@contextmanager
def llama_server(gguf: Path, slots: int, context: int, threads: int) -> Iterator[httpx2.Client]:
    """`context` is for each slot. They share one cache, so that a prompt's samples share its entries."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "model": gguf,
        "port": port,
        "parallel": slots,
        "ctx-size": slots * context,
        "threads": threads,
    }
    command = ["llama-server", "--kv-unified"]
    command += [text for name, value in settings.items() for text in (f"--{name}", str(value))]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=600) as client,
    ):
        try:
            while not _is_up(client):
                if server.poll() is not None:
                    raise SystemExit(f"This ended at once: {' '.join(command)}")
                time.sleep(0.05)
            yield client
        finally:
            server.terminate()


def in_q8_0(gguf: Path) -> Path:
    target = gguf.with_suffix(".q8_0.gguf")
    subprocess.run(["llama-quantize", gguf, target, "Q8_0"], check=True, capture_output=True)
    return target


def _is_up(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False
