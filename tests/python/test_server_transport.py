"""HTTP itself: bodies as they arrive, and connections that are slow, silent or ill-formed."""

import http.client
import json
import re
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    KEEP_ALIVE,
    Server,
    error_of,
    parse_events,
    read_reply,
    request_bytes,
    wait_for,
)
from tiny import tiny_model

MIB = 1 << 20
SHORT = {"prompt": "a", "max_tokens": 4, "ignore_eos": True, "seed": 1}
PADDING = b" " * MIB


@pytest.fixture(scope="module")
def server():
    with Server(tiny_model("llama"), *ENDLESS_CONTEXT, "--max-num-seqs", 1) as started:
        yield started
        started.wait_until_idle()


def head(headers, path="/tokenize"):
    return f"POST {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def wait_until_read(server):
    """Until the server has taken all that was sent to it."""

    def queued_bytes():
        with open(f"/proc/{server.process.pid}/net/tcp") as table:
            rows = [line.split() for line in table]
        port = f":{server.port:04X}"
        ours = [row for row in rows if row[1].endswith(port) or row[2].endswith(port)]
        return sum(int(count, 16) for row in ours for count in row[4].split(":"))

    wait_for(lambda: queued_bytes() == 0)


def begin_large_bodies(server, crowd, count):
    """Connections that are 60 MiB into a body, which lacks its last byte."""
    start = b'{"prompt": "a"'
    connections = [crowd.enter_context(server.connect()) for _ in range(count)]
    for connection in connections:
        connection.sendall(head(f"Content-Length: {len(start) + 60 * MIB + 1}") + start)
        for _ in range(60):
            connection.sendall(PADDING)
    return connections


def test_bodies_without_a_key_are_refused_at_their_headers_and_take_no_memory():
    with Server(tiny_model("llama"), "--api-key", "k") as server, ExitStack() as crowd:
        with server.connect() as connection:
            connection.sendall(head("Content-Length: 9"))
            connection.settimeout(20)
            assert read_reply(connection).status == 401
        before = server.resident_bytes()
        senders = begin_large_bodies(server, crowd, 4)
        assert server.resident_bytes() - before < 20 * MIB
        assert [read_reply(sender).status for sender in senders] == [401] * 4


def test_stalled_bodies_share_one_budget_and_give_way(server):
    before = server.resident_bytes()
    with ExitStack() as crowd:
        stalled = begin_large_bodies(server, crowd, 7)
        wait_until_read(server)
        if not server.is_sanitized():  # sanitizers keep freed memory
            assert server.resident_bytes() - before < 300 * MIB
        assert server.post(COMPLETIONS, SHORT)["choices"]
        assert server.post("/tokenize", b'{"prompt": "a"}' + PADDING * 60)["count"]
        stalled[0].sendall(b"}")
        refused = read_reply(stalled[0])
        assert "try again" in error_of(refused, 429)["message"]
        assert refused.headers["Retry-After"] == "1"
        stalled[-1].sendall(b"}")
        assert read_reply(stalled[-1]).status == 200


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (head("Content-Length: 10000000000"), 413),
        (head("Expect: 100-continue\r\nContent-Length: 67108865"), 413),
        (head("Content-Length: 9", "/absent"), 404),
        (head("Content-Length: 9", "/health"), 405),
        (head("Content-Length: 9\r\nOrigin: https://app.example"), 403),
        (head("Transfer-Encoding: chunked", "/absent"), 404),
    ],
    ids=range(6),
)
def test_a_refusal_does_not_wait_for_the_body(server, start, status):
    with server.connect() as connection:
        connection.sendall(start)
        connection.settimeout(20)
        error_of(read_reply(connection), status)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (head("Content-Length: -5"), 400),
        (head("Transfer-Encoding: gzip"), 400),
        (head("Transfer-Encoding: chunked") + b"xyz\r\n", 400),
        (head("Padding: " + "a" * 70_000), 431),
        (b"not HTTP at all\r\n\r\n", 400),
    ],
    ids=range(5),
)
def test_bad_http_is_refused(server, request_, status):
    with server.connect() as connection:
        connection.sendall(request_)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 %d" % status)


def test_large_headers_and_a_whole_url_are_taken(server):
    assert server.request("GET", "/version?a=b", None, {"Padding": "a" * 60_000}).status == 200
    assert server.request("GET", f"{server.url}/version").status == 200


def test_a_client_that_sends_all_of_a_huge_body_still_gets_the_refusal(server):
    assert "64 MiB" in server.refusal(COMPLETIONS, PADDING * 65, 413)["message"]


def test_chunks_are_joined_up_to_the_limit(server):
    with server.connect() as connection:
        for padding, status in [(65, 413), (1, 200)]:
            connection.sendall(head("Transfer-Encoding: chunked") + chunk(b'{"prompt"'))
            for _ in range(padding):
                connection.sendall(chunk(PADDING))
            connection.sendall(chunk(b': "a"}') + chunk(b""))
            assert read_reply(connection).status == status


@pytest.mark.threads
def test_large_bodies_arrive_whole_while_the_model_is_busy(server):
    """They are then read in turns, between which their clients may leave."""
    body = b'{"prompt":' + PADDING * 3 + b'"a b"}'
    expected = server.post("/tokenize", body)
    chunks = b"".join(chunk(body[at : at + 999]) for at in range(0, len(body), 999))
    chunked = head("Transfer-Encoding: chunked") + chunks
    whole, unknown = request_bytes("/tokenize", body), request_bytes("/absent", body)

    def send(request):
        with server.connect() as connection:
            connection.sendall(request)
            return read_reply(connection)

    def leave(request):
        with server.connect() as connection:
            connection.sendall(request[:-1])

    with server.begin(COMPLETIONS, ENDLESS), ThreadPoolExecutor(8) as threads:
        server.wait_for_metrics(num_requests_running=1)
        left = threads.map(leave, [whole, chunked, unknown])
        *taken, malformed, absent = threads.map(
            send, [whole, chunked + chunk(b""), whole, chunked + b"xyz\r\n", unknown]
        )
        list(left)
    assert [json.loads(reply.body) for reply in taken] == [expected] * 3
    assert (malformed.status, absent.status) == (400, 404)
    server.wait_until_idle()


def test_an_endless_line_before_a_chunk_lets_the_loop_sleep():
    with Server(tiny_model("llama")) as server, server.connect() as connection:
        connection.sendall(head("Transfer-Encoding: chunked") + b"0" * 70_000)
        assert server.request("GET", "/health").status == 200
        status = Path(f"/proc/{server.process.pid}/status")

        def sleeps():
            return int(re.search(r"\nvoluntary_ctxt_switches:\s(\d+)", status.read_text())[1])

        before = sleeps()
        # Later versions of libmicrohttpd refuse the request.
        wait_for(lambda: sleeps() > before + 20 or select.select([connection], [], [], 0)[0])


def test_a_client_that_asks_first_is_told_to_continue(server):
    body = json.dumps(SHORT).encode()
    with server.connect() as connection:
        connection.sendall(head(f"Expect: 100-continue\r\nContent-Length: {len(body)}"))
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 100"
        connection.sendall(body)
        assert read_reply(connection).status == 200


def test_pipelined_requests_are_answered_in_order(server):
    with server.begin(COMPLETIONS, SHORT | {"max_tokens": 400}) as connection:
        server.request("GET", "/health")  # so that the next arrives while the first is answered
        connection.sendall(b"HEAD /version HTTP/1.1\r\nHost: test\r\n\r\n")
        connection.sendall(request_bytes("/detokenize", {}, headers="Connection: close\r\n"))
        _, first, second, third = connection.makefile("rb").read().split(b"HTTP/1.1 ")
    assert b'"completion_tokens":400' in first
    assert second.startswith(b"200") and second.endswith(b"\r\n\r\n")
    assert third.startswith(b"400")


def test_an_http_1_0_stream_ends_by_closing(server):
    body = {"messages": HELLO, "max_tokens": 2, "stream": True}
    with server.connect() as connection:
        connection.sendall(request_bytes(CHAT, body, "1.0", "Connection: keep-alive\r\n"))
        assert parse_events(read_reply(connection).body)[-1]["choices"][0]["finish_reason"]


def test_input_during_a_reply_is_not_buffered(server):
    with server.begin(COMPLETIONS, ENDLESS | {"stream": True}) as connection:
        connection.recv(1, socket.MSG_PEEK)
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(60):
                connection.sendall(PADDING)
    server.wait_until_idle()


def test_closing_the_sending_half_is_leaving_unless_the_reply_is_ready(server):
    process = psutil.Process(server.process.pid)
    for request, reply in [
        (b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n", b"HTTP/1.1 200"),
        (request_bytes(COMPLETIONS, ENDLESS), b""),
        (request_bytes(COMPLETIONS, ENDLESS)[:-1], b""),
    ]:
        with server.connect() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # one packet
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read()[:12] == reply
    wait_for(lambda: [c.status for c in process.net_connections()] == [psutil.CONN_LISTEN])
    server.wait_until_idle()


def test_a_silent_stream_gets_comments_that_the_client_skips(server):
    def texts(chunks):
        return [chunk.choices[0].text for chunk in chunks]

    def stream():
        body = {"model": "m", "prompt": "a", "max_tokens": 4, "seed": 1}
        return server.client.completions.create(**body, stream=True)

    usual = texts(stream())
    with server.begin(COMPLETIONS, ENDLESS):
        server.wait_for_metrics(num_requests_running=1)
        queued = stream()  # before the raw one, so it has had a comment when that has
        raw = server.begin(COMPLETIONS, SHORT | {"stream": True})
        raw.settimeout(20)
        wait_for(lambda: KEEP_ALIVE.encode() in raw.recv(4096, socket.MSG_PEEK))
    assert texts(queued) == usual
    with raw:
        body = read_reply(raw).body
    assert body.startswith(f"{KEEP_ALIVE}\n\n".encode())
    assert len(parse_events(body)) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_slow_reader_is_not_idle(stream):
    """Its reply fills the sockets' buffers, and it reads too little to open TCP's window."""
    body = {"prompt": [5] * 100, "echo": True, "logprobs": 200, "max_tokens": 1, "n": 16}
    flags = [*ENDLESS_CONTEXT, "--idle-timeout", 1, "--max-logprobs", 200]
    with (
        Server(tiny_model("llama"), *flags) as server,
        server.begin(COMPLETIONS, body | {"stream": stream}) as slow,
        server.begin(COMPLETIONS, body | {"stream": stream}),
    ):
        reply = http.client.HTTPResponse(Unbuffered(slow))
        reply.begin()
        start = []

        def read_a_little():
            start.append(reply.read(1))
            return " 499 " in server.log

        wait_for(read_a_little)  # until the client that reads nothing is dropped
        for _ in range(50):
            read_a_little()
            time.sleep(0.02)
        assert server.log.count(COMPLETIONS) == 1
        whole = b"".join(start) + reply.read()
    assert len(parse_events(whole) if stream else json.loads(whole)["choices"]) == 16


class Unbuffered:
    """A socket for HTTPResponse, which would otherwise read ahead."""

    def __init__(self, connection):
        self.connection = connection

    def makefile(self, mode):
        return self.connection.makefile(mode, buffering=1)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_streams_that_end_while_they_wait_leave_no_descriptor(version):
    """Also beside an older connection, behind which libmicrohttpd looks for nothing to free."""
    with Server(tiny_model("llama"), *ENDLESS_CONTEXT, "--max-num-seqs", 1) as server:
        count_descriptors = psutil.Process(server.process.pid).num_fds
        before = count_descriptors()
        with server.connect() as idle:
            idle.sendall(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")
            assert read_reply(idle).status == 200
            short = {"messages": HELLO, "stream": True, "max_tokens": 9, "ignore_eos": True}
            endless = short | {"max_tokens": ENDLESS["max_tokens"]}
            with ExitStack() as streams:
                for body in [short] * 5 + [endless] * 5:
                    stream = streams.enter_context(server.connect())
                    stream.sendall(request_bytes(CHAT, body, version))
                    assert stream.recv(1)
            wait_for(lambda: count_descriptors() == before + 1)
