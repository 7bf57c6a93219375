"""A vLLM server as a child that rft owns, on a Unix socket that only this user can reach."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import httpx2

from rft.core.errors import InputError, key

_GUARDIAN = Path(__file__).with_name("guardian.py")
_START_ATTEMPTS = 3
_LOG_TAIL_LINES = 15
_SHORT_OF_MEMORY = re.compile(r"out of memory|Error: .*memory", re.I)
_NO_4BIT = re.compile(r"error\b.*bitsandbytes", re.I)
# A socket's path may have about a hundred bytes.
_MAX_TEMP_PATH = 60


def find_command(given: str | None, *, required: bool) -> list[str]:
    """The words that start the server, or none if vLLM is not installed."""
    try:
        program, *words = shlex.split(given) if given else ["vllm", "serve"]
    except ValueError as error:
        raise InputError(f"backend.command={given} cannot be read: {error}. Check its quotes.") from None
    # The environment that rft runs in need not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if found := shutil.which(Path(program).expanduser(), path=path):
        return [found, *(words or (["serve"] if Path(program).name == "vllm" else []))]
    if given:
        raise InputError(f"backend.command: there is no program {program}. Give the path of `vllm serve`.")
    if required:
        raise InputError(
            'vLLM is not installed. Run pip install ".[vllm]", name another environment\'s with '
            "backend.command='/path/to/vllm serve', or use backend=transformers."
        )
    return []


class VllmProcess:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], log: Path, timeout: float
    ) -> None:
        """Returns once the server answers."""
        self._log = log
        for attempt in range(1, _START_ATTEMPTS + 1):
            self._launch(command, environment)
            try:
                self._wait_until_healthy(timeout)
                return
            except BaseException:
                self.stop()
                # Two servers starting on one machine can pick the same internal port.
                if attempt == _START_ATTEMPTS or "address already in use" not in self._output().lower():
                    raise

    def stop(self) -> None:
        """Returns once every process of the server is gone."""
        self._guardian.communicate()

    def last_words(self) -> str:
        lines = [line[:300] for line in self._output().splitlines() if line.strip()]
        tail = lines[-_LOG_TAIL_LINES:]
        # The cause is the engine's error, which the server's own traceback pushes out of the tail.
        causes = [line for line in lines if "Error: " in line and line not in tail][:1]
        return "\n".join([f"Its last lines, from {self._log}:", *(f"  {line}" for line in causes + tail)])

    def _launch(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMP_PATH
        folder = tempfile.mkdtemp(prefix="rft-", dir=None if short else "/tmp")
        self.socket = f"{folder}/vllm.sock"
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", _GUARDIAN, folder, *command, "--uds", self.socket],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=environment,
                # Out of rft's group, so that a signal to that group cannot take the guardian first.
                start_new_session=True,
            )

    def _wait_until_healthy(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with httpx2.Client(
            transport=httpx2.HTTPTransport(uds=self.socket), trust_env=False, timeout=5
        ) as client:
            while self._guardian.poll() is None:
                with suppress(httpx2.TransportError):
                    if client.get("http://localhost/health").is_success:
                        return
                if time.monotonic() > deadline:
                    raise InputError(
                        f"vLLM did not start within {timeout:.0f} s. Raise backend.startup_timeout. "
                        + self.last_words()
                    )
                time.sleep(0.2)
        cure = "Mend the cause below, or use backend=transformers."
        if _SHORT_OF_MEMORY.search(self._output()):
            cure = (
                f"Memory is short. These help: {key('backend.gpu_memory_utilization')}, and a lower "
                "sampling.max_tokens, memory.max_tokens or reflector.max_prompt_tokens."
            )
        elif _NO_4BIT.search(self._output()):
            cure = "For 4-bit weights, pip install vllm-bnb-plugin beside vLLM, or use backend=transformers."
        raise InputError(f"vLLM failed to start. {cure} {self.last_words()}")

    def _output(self) -> str:
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")
