"""A seeded request gives the same bits, whatever else the server is doing."""

import json
import random
import signal
from contextlib import ExitStack

import pytest
from quantized import heavy_but
from serving import COMPLETIONS, Server, kv_bytes_per_token, read_reply
from tiny import FAMILIES, tiny_model


def seeded(seed):
    draw = random.Random(seed)
    return {
        "prompt": [draw.randrange(10, 250) for _ in range(2 + seed % 5 * 22)],
        "seed": seed,
        "max_tokens": 70,
        "temperature": 0.9,
        "top_p": 0.95,
        "frequency_penalty": 0.2,
        "logprobs": 3,
        "ignore_eos": True,
        "return_token_ids": True,
    }


def all_at_once(server, bodies):
    with ExitStack() as stack:
        server.process.send_signal(signal.SIGSTOP)  # or the first could end before the last is sent
        connections = [stack.enter_context(server.begin(COMPLETIONS, body)) for body in bodies]
        server.process.send_signal(signal.SIGCONT)
        return [json.loads(read_reply(connection).body)["choices"] for connection in connections]


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("family", heavy_but(FAMILIES, "deepseek_v3", "gpt_oss", "phi3"))
def test_alone_among_others_cached_and_preempted(family):
    crowd = [seeded(seed) | {"cache_salt": "crowd"} for seed in range(49)]
    with Server(tiny_model(family), "--max-model-len", 256) as server:
        cold = server.post(COMPLETIONS, seeded(24))
        warm = server.post(COMPLETIONS, seeded(24))
        assert cached_tokens(cold) == 0 < cached_tokens(warm)
        assert len(cold["choices"][0]["logprobs"]["token_logprobs"]) == 70
        assert warm["choices"] == cold["choices"]
        together = all_at_once(server, crowd)
        assert together[24] == cold["choices"]
        # Crossing LongRoPE's original length is a preemption even where there is room.
        unforced = server.metrics()["num_preemptions_total"]

    # Every request is compared, so whichever are preempted are among them.
    pool = ["--kv-cache-memory-bytes", 640 * kv_bytes_per_token(tiny_model(family))]
    flags = [*pool, "--max-model-len", 256, "--max-num-batched-tokens", 37]
    with Server(tiny_model(family), *flags) as server:
        assert all_at_once(server, crowd) == together
        assert server.metrics()["num_preemptions_total"] > unforced
        server.wait_until_idle()
