"""Many clients at once, a tenth of their requests malformed and a tenth abandoned.

The full form is DUNLIN_LOAD_REQUESTS=10000 pytest -s tests/python/test_server_load.py
"""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    Server,
    kv_bytes_per_token,
    long_context,
    request_bytes,
    wait_for,
)
from tiny import tiny_model

REQUESTS = int(os.environ.get("DUNLIN_LOAD_REQUESTS", "400"))
CLIENTS = min(200, REQUESTS // 10)
POOL_BYTES = 256_000_000 * REQUESTS // 10_000
KINDS = 24
MALFORMED = [
    b'{"prompt": ',
    b'{"prompt": "\xff"}',
    b"[" * 1000,
    {"prompt": "a", "temperature": -1},
    {"prompt": [[5], [10**7]]},
    {"prompt": [[5], [5] * 5000]},
    {"prompt": "a", "stop": [""], "stream": True},
]


def kind_of_request(kind, length):
    """One of a few seeded requests, whose prompts average `length` tokens."""
    draw = random.Random(kind)
    length = draw.randrange(length // 2, length * 3 // 2)
    body = {"seed": kind, "n": 1 + (kind % 5 == 0), "max_tokens": draw.randrange(1, 24)}
    body |= {"stream": kind % 4 < 2, "stop": ["ab"], "return_token_ids": True}
    if kind % 2:
        content = "".join(draw.choices("0 1 é;", k=length))
        return CHAT, body | {"messages": [{"role": "user", "content": content}], "logprobs": True}
    prompts = [[draw.randrange(10, 250) for _ in range(length)] for _ in range(1 + (kind == 6))]
    return COMPLETIONS, body | {"prompt": prompts, "logprobs": 2}


def answer(server, path, body):
    """The choices of a reply. A stream's are put in order, since its choices interleave freely."""
    reply = server.post(path, body)
    choices = [c for event in (reply if body["stream"] else [reply]) for c in event["choices"]]
    return sorted(choices, key=lambda choice: choice["index"])


def hang_up(server, path, body, draw):
    data = request_bytes(path, body | {"max_tokens": 300, "ignore_eos": True})
    with server.connect() as connection:
        moment = draw.choice(["sending", "sent", "running"])
        connection.sendall(data[: draw.randrange(len(data))] if moment == "sending" else data)
        if moment == "running" and body["stream"]:
            assert connection.recv(1)
        if moment == "running":
            time.sleep(draw.random() / 20)


@pytest.mark.threads
def test_mixed_load():
    model = tiny_model("llama")
    float32 = ["--dtype", "float32"]
    # Long enough that a third of the requests fill the pool.
    length = 4 * POOL_BYTES // kv_bytes_per_token(model, *float32) // REQUESTS
    kinds = [kind_of_request(kind, length) for kind in range(KINDS)]
    flags = ["--kv-cache-memory-bytes", POOL_BYTES, *float32, *long_context(4096)]
    with Server(model, *flags) as server:
        descriptors = psutil.Process(server.process.pid).num_fds()
        start_bytes = server.resident_bytes()
        expected = [answer(server, path, body) for path, body in kinds]
        start_s = time.monotonic()

        def client(number):
            draw = random.Random(number)
            kind = draw.randrange(KINDS)
            path, body = kinds[kind]
            if draw.random() < 0.8:  # new pages for most; the others share a cached prefix
                body = body | {"cache_salt": str(number)}
            if number % 10 == 3:
                server.refusal(COMPLETIONS, draw.choice(MALFORMED))
            elif number % 10 == 7:
                hang_up(server, path, body, draw)
            else:
                assert answer(server, path, body) == expected[kind]
            return server.resident_bytes()

        with ThreadPoolExecutor(CLIENTS) as clients:
            resident = list(clients.map(client, range(REQUESTS)))
        seconds = time.monotonic() - start_s
        server.wait_until_idle()
        wait_for(lambda: psutil.Process(server.process.pid).num_fds() == descriptors)
        metrics = server.metrics()
        assert metrics["abort"] > 0 == metrics["error"]

        tenths = [max(resident[: REQUESTS * i // 10]) for i in range(1, 11)]
        megabytes = [round(size / 1e6, 1) for size in [start_bytes, *tenths]]
        print(json.dumps({"seconds": round(seconds, 1), "peak_mb_by_tenth": megabytes}))
        if not server.is_sanitized():  # sanitizers keep freed memory
            assert tenths[5] - start_bytes > 0.8 * POOL_BYTES
            assert tenths[-1] - tenths[5] < 4e6
