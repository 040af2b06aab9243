"""Starting and stopping a server with vLLM's command line, and timing requests to it."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from workspace import BenchError, Command, last_lines, words

HOST = "127.0.0.1"
KEY = "bench"  # for a server that wants one
START_LIMIT_S, STOP_LIMIT_S, SILENCE_LIMIT_S = 1800, 30, 1800


@dataclass(frozen=True)
class Reply:
    sent_s: float
    token_times_s: list[float]


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]  # leads a process group of its own
    port: int
    ready_s: float

    @contextmanager
    def awake(self) -> Iterator[None]:
        """A server is stopped outside this block, since an idle one may still spin on a core."""
        os.killpg(self.process.pid, signal.SIGCONT)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGSTOP)

    def peak_bytes(self) -> int:
        """Summed over its processes."""
        total = 0
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                if os.getpgid(int(status.parent.name)) == self.process.pid:
                    _, found, rest = status.read_text().partition("VmHWM:")
                    total += 1024 * int(rest.split()[0]) if found else 0
        return total

    def post(self, path: str, fields: Mapping[str, object]) -> Iterator[bytes]:
        """The lines of the reply."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        with closing(HTTPConnection(HOST, self.port, timeout=SILENCE_LIMIT_S)) as connection:
            connection.request("POST", path, json.dumps(fields), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise BenchError(f"a completion got {response.status}: {response.read()!r}")
            yield from response

    def lines(self, prompt: list[int], max_tokens: int, **fields: object) -> Iterator[bytes]:
        """The answer to a request for one completion of exactly `max_tokens`, by default greedy."""
        usual = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
        fields |= {"prompt": prompt, "max_tokens": max_tokens}
        return self.post("/v1/completions", usual | fields)

    def complete(self, prompt: list[int], max_tokens: int, **fields: object) -> Reply:
        """Streams such a completion."""
        reply = Reply(time.perf_counter(), [])
        for line in self.lines(prompt, max_tokens, stream=True, **fields):
            reply.token_times_s.extend([time.perf_counter()] * _count_tokens(line))
        if len(reply.token_times_s) != max_tokens:
            raise BenchError(f"asked for {max_tokens} tokens and got {len(reply.token_times_s)}")
        return reply


def _count_tokens(line: bytes) -> int:
    if not line.startswith(b"data: {"):
        return 0
    event = json.loads(line.removeprefix(b"data: "))
    if "error" in event:
        raise BenchError(f"a completion failed: {event['error']}")
    return sum(len(choice.get("token_ids") or []) for choice in event["choices"])


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _is_healthy(port: int) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=START_LIMIT_S)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGCONT)
        process.terminate()
        process.wait(STOP_LIMIT_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def serving(command: Command, environment: Mapping[str, str]) -> Iterator[Server]:
    """Gives the server once /health answers. Use it only while it is `awake`."""
    port = _free_port()
    command = [*command, "--host", HOST, "--port", port]
    # Both servers read these, and the user's own would change what is compared.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("VLLM_")}
    with tempfile.NamedTemporaryFile(prefix="dunlin-bench-") as log:
        start_s = time.perf_counter()
        process = subprocess.Popen(
            words(command),
            env={**inherited, **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            while not _is_healthy(port):
                waited_s = time.perf_counter() - start_s
                if process.poll() is not None or waited_s > START_LIMIT_S:
                    raise BenchError(f"{command[0]} did not become ready")
                time.sleep(0.005 + waited_s / 200)
            server = Server(process, port, time.perf_counter() - start_s)
            os.killpg(process.pid, signal.SIGSTOP)
            yield server
        except (BenchError, OSError, HTTPException) as error:
            tail = last_lines(Path(log.name).read_text(errors="replace"))
            raise BenchError(f"{error}\nThe log of {command[0]} ends:\n{tail}") from error
        finally:
            _stop(process)
