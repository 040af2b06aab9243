"""Origins, signals, and clients that leave, stall or come in too great a number."""

import json
import resource
import signal
import socket
from contextlib import ExitStack

import openai
import psutil
import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    PATIENCE_S,
    Server,
    error_of,
    failure_of,
    long_context,
    parse_events,
    read_reply,
    wait_for,
)
from tiny import tiny_model

SHORT = {"prompt": "a", "max_tokens": 4, "ignore_eos": True}
# Each token's event is some kilobytes, so that a stream soon fills the sockets' buffers.
WORDY = {"messages": HELLO, "stream": True, "logprobs": True, "top_logprobs": 200}
WORDY |= {"ignore_eos": True, "seed": 1}


def serve(*flags, **options):
    return Server(tiny_model("llama"), *flags, **options)


@pytest.fixture(scope="module")
def one_at_a_time():
    with serve(*ENDLESS_CONTEXT, "--max-num-seqs", 1, "--max-num-queued-reqs", 3) as server:
        yield server


def test_it_listens_on_loopback_unless_told(one_at_a_time):
    sockets = psutil.Process(one_at_a_time.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    assert "open to the network" not in one_at_a_time.log


def test_an_open_address_without_a_key_is_warned_of():
    assert "open to the network" in failure_of("--host", "0.0.0.0", "--port", 0)[1]
    assert "open to" not in failure_of("--host", "0.0.0.0", "--port", 0, "--api-key", "k")[1]


def test_mistakes_are_reported_before_the_model_loads(one_at_a_time):
    status, message = failure_of("--port", one_at_a_time.port)
    assert status == 1
    assert "in use; choose another --port" in message


def test_only_allowed_origins_get_in(one_at_a_time):
    page = {"Origin": "https://app.example"}
    error_of(one_at_a_time.request("POST", COMPLETIONS, SHORT, page), 403)
    assert (
        one_at_a_time.request("GET", "/version", None, {"Origin": one_at_a_time.url}).status == 200
    )
    rebound = {"Origin": "http://app.example:8000", "Host": "app.example:8000"}
    error_of(one_at_a_time.request("GET", "/version", None, rebound), 403)

    origins = ['["https://app.example"]', "https://crlf.example/\r"]
    with serve("--allowed-origins", *origins, "--api-key", "k") as server:
        assert server.request("GET", "/", None, {"Origin": "https://crlf.example"}).status == 200
        asked = {"Access-Control-Request-Headers": "authorization,content-type"}
        preflight = server.request("OPTIONS", CHAT, None, page | asked)
        assert preflight.status == 200
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
        key = {"Authorization": "Bearer k"}
        for reply in [preflight, server.request("POST", COMPLETIONS, SHORT, page | key)]:
            assert reply.headers["Access-Control-Allow-Origin"] == page["Origin"]
        for origin in ["https://app.example.test", "https://app.exampl", "null"]:
            error_of(server.request("POST", COMPLETIONS, SHORT, {"Origin": origin} | key), 403)


@pytest.mark.threads
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_a_client_that_leaves_frees_its_work(one_at_a_time, phase, stream):
    server = one_at_a_time
    before = server.metrics()
    body = ENDLESS if phase == "decode" else {"prompt": [5] * 490_000}
    with server.begin(COMPLETIONS, body | {"stream": stream}):
        server.wait_for_metrics(num_requests_running=1)
        if phase == "decode":
            generated = before["generation_tokens_total"]
            wait_for(lambda: server.metrics()["generation_tokens_total"] > generated)
    server.wait_until_idle()
    after = server.metrics()
    assert (after["abort"], after["length"]) == (before["abort"] + 1, before["length"])
    assert (after["prompt_tokens_total"] > before["prompt_tokens_total"]) == (phase == "decode")


@pytest.mark.threads
def test_a_full_queue_turns_requests_away_until_a_queued_client_leaves(one_at_a_time):
    server = one_at_a_time
    with server.begin(COMPLETIONS, ENDLESS):
        server.wait_for_metrics(num_requests_running=1)
        with server.begin(COMPLETIONS, SHORT), server.begin(COMPLETIONS, SHORT | {"stream": True}):
            server.wait_for_metrics(num_requests_waiting=2)
            with pytest.raises(openai.RateLimitError, match="limit of 3") as refused:
                server.client.completions.create(model="m", prompt="a")
            assert refused.value.response.headers["Retry-After"] == "1"
        server.wait_for_metrics(num_requests_running=1, num_requests_waiting=0)
        queued = server.begin(COMPLETIONS, SHORT)
        server.wait_for_metrics(num_requests_waiting=1)
    with queued:
        assert read_reply(queued).status == 200
    server.wait_until_idle()


def stall(server, body):
    """Begins a stream, and returns once the server has stopped taking its tokens."""
    connection = server.begin(CHAT, body)
    wait_for(lambda: server.metrics()["generation_tokens_total"] > 0)

    def only_others_advance():
        before = server.metrics()["generation_tokens_total"]
        server.post(COMPLETIONS, SHORT)
        return server.metrics()["generation_tokens_total"] == before + 4

    wait_for(lambda: all(only_others_advance() for _ in range(10)))
    return connection


def test_a_client_that_stops_reading_holds_up_nobody_and_loses_nothing():
    body = WORDY | {"max_tokens": 2500}
    flags = [*long_context(4096), "--max-logprobs", 200, "--max-num-batched-tokens", 128]
    with serve(*flags) as server, stall(server, body) as stalled:
        metrics = server.metrics()
        unfinished = metrics["generation_tokens_total"] - metrics["request_generation_tokens_sum"]
        assert 0 < unfinished < 1300  # the stream is held at what the buffers take
        _, *events = parse_events(read_reply(stalled).body)
        whole = server.post(CHAT, body | {"stream": False, "top_logprobs": 0})["choices"][0]
    text = "".join(event["choices"][0]["delta"]["content"] for event in events)
    assert (len(events), text) == (2500, whole["message"]["content"])


def test_idle_clients_are_dropped_but_not_those_that_wait_for_a_reply():
    with serve(*ENDLESS_CONTEXT, "--idle-timeout", 1, "--max-logprobs", 200) as server:
        with server.begin(COMPLETIONS, ENDLESS), server.begin(CHAT, WORDY):
            with server.connect() as silent, server.begin(COMPLETIONS, SHORT) as answered:
                silent.sendall(
                    b"POST /tokenize HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n{"
                )
                assert read_reply(answered).status == 200
                assert (silent.recv(1), answered.recv(1)) == (b"", b"")
            wait_for(lambda: f"{CHAT} 499" in server.log)
            server.wait_for_metrics(num_requests_running=1, abort=1)
        server.wait_until_idle()


def test_the_descriptor_limit_is_raised_and_running_out_is_survived():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 96))

    with serve(preexec_fn=limit) as server:
        assert len(server.post(COMPLETIONS, SHORT | {"prompt": ["a"] * 50})["choices"]) == 50
        error = server.refusal(COMPLETIONS, SHORT | {"prompt": ["a"] * 100}, 429)
        assert "descriptors" in error["message"]
        with ExitStack() as crowd:
            for _ in range(120):
                crowd.enter_context(server.connect())
            wait_for(lambda: psutil.Process(server.process.pid).num_fds() == 96)
        wait_for(lambda: server.request("POST", COMPLETIONS, SHORT).status == 200)


@pytest.mark.threads
def test_sigterm_finishes_running_requests_and_takes_no_more():
    flags = [*ENDLESS_CONTEXT, "--max-num-seqs", 1, "--shutdown-timeout", 600]
    with serve(*flags) as server, server.begin(COMPLETIONS, SHORT) as kept_alive:
        read_reply(kept_alive)
        with server.begin(COMPLETIONS, ENDLESS):
            wait_for(lambda: server.metrics()["generation_tokens_total"] > 4)
            queued = server.begin(COMPLETIONS, SHORT)
            server.wait_for_metrics(num_requests_waiting=1)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: "Shutting down" in server.log)
            with pytest.raises(ConnectionRefusedError):
                server.connect()
            kept_alive.sendall(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")
            error_of(read_reply(kept_alive), 503)
        with queued:
            assert json.loads(read_reply(queued).body)["usage"]["completion_tokens"] == 4
        assert server.process.wait(PATIENCE_S) == 0


@pytest.mark.threads
@pytest.mark.parametrize("timeout", [0, 600])
def test_the_deadline_or_a_second_signal_ends_requests_with_an_error(timeout):
    with (
        serve(*ENDLESS_CONTEXT, "--shutdown-timeout", timeout) as server,
        server.begin(COMPLETIONS, ENDLESS) as whole,
        server.begin(COMPLETIONS, ENDLESS | {"stream": True}) as streamed,
    ):
        server.wait_for_metrics(num_requests_running=2)
        streamed.recv(1, socket.MSG_PEEK)
        server.process.send_signal(signal.SIGTERM)
        if timeout:
            wait_for(lambda: "Shutting down" in server.log)
            server.process.send_signal(signal.SIGINT)
        assert parse_events(read_reply(streamed).body)[-1]["error"]["code"] == 503
        error_of(read_reply(whole), 503)
        assert server.process.wait(PATIENCE_S) == 0
