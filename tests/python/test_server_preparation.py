"""Requests that are slow to prepare, here by their chat template."""

import json
import os
from contextlib import ExitStack, suppress

import psutil
import pytest
from serving import CHAT, COMPLETIONS, HELLO, Server, read_reply, wait_for
from tiny import tiny_model

SHORT = {"prompt": "a", "max_tokens": 2}


@pytest.fixture(scope="module")
def server():
    flags = ["--trust-request-chat-template", "--max-num-queued-reqs", 16, "--verbose"]
    with Server(tiny_model("llama"), *flags) as started:
        yield started
        started.wait_until_idle()


def slow_chat(thousands, messages):
    loops = "{% for a in range(COUNT) %}{% for b in range(1000) %}{% endfor %}{% endfor %}"
    template = loops.replace("COUNT", str(thousands)) + "{{ messages[0].content }}"
    return {"messages": messages, "chat_template": template, "max_tokens": 3, "seed": 1}


def slow_threads(server):
    process = psutil.Process(server.process.pid)
    count = 0
    for thread in process.threads():
        with suppress(ProcessLookupError):
            count += os.getpriority(os.PRIO_PROCESS, thread.id) > process.nice()
    return count


@pytest.mark.threads
def test_slow_requests_hold_up_no_quick_one_and_stop_when_their_clients_leave(server):
    process = psutil.Process(server.process.pid)
    endless = slow_chat(99_999, HELLO * 10_000)  # more messages are allowed more steps
    endless["chat_template"] = "{% for m in messages %}" + endless["chat_template"] + "{% endfor %}"
    server.post(COMPLETIONS, SHORT)
    usual = slow_threads(server)
    with ExitStack() as crowd:
        for _ in range(12):
            crowd.enter_context(server.begin(CHAT, endless))
        wait_for(lambda: slow_threads(server) - usual >= min(4, 19 - process.nice()))
        assert server.post(COMPLETIONS, SHORT)["choices"]
        assert CHAT not in server.log
    wait_for(lambda: server.log.count(f"{CHAT} 499") == 12 and slow_threads(server) <= usual)
    wait_for(lambda: "preparing its request was stopped" in server.log)
    assert "ran to its end" not in server.log


@pytest.mark.threads
def test_more_slow_requests_than_places_all_get_their_own_answer(server):
    bodies = [slow_chat(3000, [{"role": "user", "content": "a" * n}]) for n in range(1, 11)]
    with ExitStack() as crowd:
        connections = [crowd.enter_context(server.begin(CHAT, body)) for body in bodies]
        replies = [json.loads(read_reply(connection).body) for connection in connections]
    for body, reply in zip(bodies, replies, strict=True):
        quick = server.post(CHAT, slow_chat(0, body["messages"]))
        assert (reply["choices"], reply["usage"]) == (quick["choices"], quick["usage"])
    assert server.metrics()["error"] == 0
