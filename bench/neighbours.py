"""The neighbours suite: what a stream and a quick request feel of other clients' slow requests."""

import json
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count, pairwise
from statistics import median

from checkpoints import SMOL_135M
from machine import read_into_page_cache
from servers import HOST, KEY, Server, serving
from suite import Settings, Table, figure, median_ratio, megabytes
from workspace import Command, note

ROUNDS, STREAM_TOKENS = 3, 100


@dataclass(frozen=True)
class Case:
    title: str
    clients: int
    request: Callable[[], bytes]
    flags: Sequence[str] = ()
    least_streams: int = 1


def _post(path: str, fields: dict[str, object]) -> bytes:
    body = json.dumps(fields).encode()
    return f"POST {path} HTTP/1.1\r\nHost: b\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def _constrained(constraint: dict[str, object]) -> bytes:
    fields = {"prompt": "a", "max_tokens": 8, "structured_outputs": constraint}
    return _post("/v1/completions", fields)


def _regex() -> bytes:
    return _constrained({"regex": r"(\w{1,200}){1,200}"})


def _grammar() -> bytes:
    return _constrained({"grammar": "root ::= ([a-z ]?){9000}"})


def _schema() -> bytes:
    properties = {f"key{number}": {"type": "string"} for number in range(3000)}
    return _constrained({"json": {"type": "object", "properties": properties}})


def _word() -> bytes:
    return _post("/tokenize", {"prompt": "a" * 10_000_000})


def _unfinished_body() -> bytes:
    return _post("/tokenize", {"prompt": " " * (60 << 20)})[:-1]


CASES = {
    "alone": Case("None", 0, bytes),
    "long-alone": Case("None, over 30 streams", 0, bytes, least_streams=30),
    "schema": Case("A schema of 3,000 optional properties", 1, _schema),
    "grammars": Case("4 ambiguous grammars", 4, _grammar),
    "regexes": Case("4 slow regexes", 4, _regex),
    "many-regexes": Case("32 slow regexes", 32, _regex),
    "words": Case("4 words of 10 MB", 4, _word),
    "keyless": Case(
        "24 bodies of 60 MiB without the key", 24, _unfinished_body, ["--api-key", KEY]
    ),
    "bodies": Case("24 bodies that stall at 60 MiB", 24, _unfinished_body),
}


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    read_into_page_cache(SMOL_135M.folder())


def _send(connection: socket.socket, request: bytes) -> None:
    with suppress(ConnectionError):
        connection.sendall(request)


def _time_quick_request(server: Server) -> float:
    start_s = time.perf_counter()
    with closing(HTTPConnection(HOST, server.port)) as connection:
        connection.request(
            "POST", "/tokenize", '{"prompt": "a"}', {"Authorization": f"Bearer {KEY}"}
        )
        connection.getresponse().read()
    return time.perf_counter() - start_s


def _gaps(token_times_s: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(token_times_s)]


def _measure(case: Case, settings: Settings) -> tuple[float, float, float, int]:
    request = case.request()
    command: Command = [settings.dunlin, "serve", SMOL_135M.folder(), "--threads", settings.threads]
    with (
        serving([*command, *case.flags], {}) as server,
        server.awake(),
        ThreadPoolExecutor(1) as streamer,
        ThreadPoolExecutor(1) as sender,  # more would take the server's cores
        ExitStack() as crowd,
    ):
        usual_s = median(_gaps(server.complete([5], STREAM_TOKENS // 2).token_times_s))
        stream = streamer.submit(server.complete, [5], STREAM_TOKENS)
        time.sleep(5 * usual_s)
        sendings = []
        for _ in range(case.clients):
            connection = crowd.enter_context(socket.create_connection((HOST, server.port)))
            crowd.callback(connection.shutdown, socket.SHUT_RDWR)  # which ends its sending
            sendings.append(sender.submit(_send, connection, request))
        quick_s, longest_s = [], 0.0
        for streams in count(1):  # until a stream has run with all requests sent
            all_sent = not wait(sendings, 5 * usual_s).not_done
            while not stream.done():
                time.sleep(0.1)
                quick_s.append(_time_quick_request(server))
            longest_s = max(longest_s, *_gaps(stream.result().token_times_s))
            if all_sent and streams >= case.least_streams:
                break
            stream = streamer.submit(server.complete, [5], STREAM_TOKENS)
        return usual_s, longest_s, max(quick_s), server.peak_bytes()


def _row(case: Case, settings: Settings) -> dict[str, str]:
    note(case.title)
    rounds = [_measure(case, settings) for _ in range(settings.rounds or ROUNDS)]
    usual_s, longest_s, quick_s, peak_bytes = zip(*rounds, strict=True)
    return {
        "Neighbours": case.title,
        "Usual gap, ms": figure(1000 * median(usual_s)),
        "Longest gap, ms": figure(1000 * median(longest_s)),
        "Ratio": median_ratio(longest_s, usual_s),
        "Slowest quick request, ms": figure(1000 * median(quick_s)),
        "Peak memory, MB": megabytes(median(peak_bytes)),
    }


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    rows = [_row(case, settings) for case in cases]
    return [Table("A stream of SmolLM2-135M beside other clients", rows)]
