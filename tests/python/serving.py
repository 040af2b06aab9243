"""Starts `dunlin serve` on a free loopback port, and talks to it as clients do."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import devices
import openai
import psutil
from paths import DUNLIN
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
GAUGES = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
KEEP_ALIVE = ": keep-alive"
PATIENCE_S = 120  # only ends a hang; no test depends on how fast the machine is


def long_context(tokens):
    """Flags that stretch a tiny model's context."""
    return ["--hf-overrides", json.dumps({"max_position_embeddings": tokens})]


# A request that outlasts any test, for a server with ENDLESS_CONTEXT.
ENDLESS_CONTEXT = long_context(500_000)
ENDLESS = {"prompt": "a", "max_tokens": 490_000, "ignore_eos": True}


def kv_bytes_per_token(model, *flags):
    report = subprocess.check_output([DUNLIN, "inspect", model, "--json", *flags])
    return json.loads(report)["kv_bytes_per_token"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def encode(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def request_bytes(path, body, version="1.1", headers=""):
    body = encode(body)
    head = f"POST {path} HTTP/{version}\r\nHost: test\r\n{headers}Content-Length: {len(body)}\r\n"
    return head.encode() + b"\r\n" + body


def read_reply(connection):
    """The reply that comes over a raw socket, with its bytes in `body`."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.body = reply.read()
    return reply


def parse_events(body):
    """The JSON events of a whole stream."""
    *events, done, rest = body.decode().split("\n\n")
    events = [event for event in events if event != KEEP_ALIVE]
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: {") and len(event.splitlines()) == 1 for event in events)
    return [json.loads(event.removeprefix("data: ")) for event in events]


def failure_of(*flags, **environment):
    """The status and message of a server that has no model to load, and so never listens."""
    command = [DUNLIN, "serve", "/absent/model", *map(str, flags)]
    variables = devices.inherited() | environment
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, env=variables)
    return run.returncode, run.stderr


class Server:
    """A context manager. It checks for a clean exit, which is how sanitizers' reports show."""

    def __init__(self, model, *flags, environment=None, command=DUNLIN, **popen):
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        inherited = {key: text for key, text in os.environ.items() if not key.startswith("VLLM_")}
        words = [command, "serve", model, "--served-model-name", "m", "--port", 0, *flags]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                map(str, words), stderr=log, env=inherited | (environment or {}), **popen
            )

    def __enter__(self):
        def port():
            assert self.process.poll() is None, self.log
            return re.search(r"Serving .* at http://.*:(\d+)(?:\n|\")", self.log)

        try:
            self.port = int(wait_for(port)[1])
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = self.openai("none")
        return self

    def __exit__(self, failure, *_):
        self.client.close()
        self.process.send_signal(signal.SIGKILL if failure else signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            log = self.log
            self.folder.cleanup()
        if failure or status != 0:
            print(log[-8000:])
        assert failure or status == 0

    @property
    def log(self):
        return self.log_path.read_text()

    def openai(self, key):
        http_client = openai.DefaultHttpxClient(trust_env=False)  # never through a proxy
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=http_client
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)

    def begin(self, path, body):
        """Sends a request, and leaves its reply on the socket that this returns."""
        connection = self.connect()
        connection.sendall(request_bytes(path, body))
        return connection

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            connection.request(method, path, None if body is None else encode(body), headers or {})
            reply = connection.getresponse()
            reply.body = reply.read()
            return reply
        finally:
            connection.close()

    def post(self, path, body):
        """The reply of a request that must succeed; of a stream, its events."""
        reply = self.request("POST", path, body)
        assert reply.status == 200, reply.body
        if reply.headers.get_content_type() == "text/event-stream":
            return parse_events(reply.body)
        return json.loads(reply.body)

    def refusal(self, path, body, status=400):
        return error_of(self.request("POST", path, body), status)

    def metric_families(self):
        return list(text_string_to_metric_families(self.request("GET", "/metrics").body.decode()))

    def metrics(self):
        """Values by name, without the prefix and the buckets; `request_success_total` by reason."""
        return {
            sample.labels.get("finished_reason", sample.name.removeprefix("vllm:")): sample.value
            for family in self.metric_families()
            for sample in family.samples
            if "le" not in sample.labels and sample.name.startswith("vllm:")
        }

    def wait_for_metrics(self, **expected):
        wait_for(lambda: expected.items() <= self.metrics().items())

    def wait_until_idle(self):
        self.wait_for_metrics(**dict.fromkeys(GAUGES, 0))

    def resident_bytes(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def peak_resident_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    def is_sanitized(self):
        return bool(re.search(r"lib[at]san", Path(f"/proc/{self.process.pid}/maps").read_text()))


def error_of(reply, status):
    """Checks that the reply is an error of OpenAI's shape, and returns the error."""
    assert reply.status == status, reply.body
    assert reply.headers.get_content_type() == "application/json"
    error = json.loads(reply.body)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["code"] == status
    return error
