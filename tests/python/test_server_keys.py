"""API keys: how they are given, what they guard, and what one learns of another."""

import json

import openai
import psutil
import pytest
from serving import CHAT, COMPLETIONS, Server, failure_of, long_context
from tiny import tiny_model

# As files and variables give them.
KEYS = {"first": "first", "second": "second\r", "third": "\ufeff third\t\r\n"}


@pytest.fixture(scope="module")
def server():
    flags = ["--api-key", *KEYS.values(), '["fourth\\r\\n"]', *long_context(512)]
    with Server(tiny_model("llama"), *flags) as started:
        yield started


def test_a_key_guards_all_but_health_metrics_and_the_page(server):
    for key in [*KEYS, "fourth"]:
        assert server.openai(key).models.list().data[0].id == "m"
    for key in ["firs", "first1", "FIRST"]:
        with pytest.raises(openai.AuthenticationError):
            server.openai(key).models.list()
    for path in [CHAT, COMPLETIONS, "/tokenize", "/detokenize", "/version", "/a", "//v1/models"]:
        for given in ["Basic first", "Bearer ", "Bearer  "]:
            reply = server.request("POST", path, {"prompt": "a"}, {"Authorization": given})
            assert (reply.status, json.loads(reply.body)) == (401, {"error": "Unauthorized"})
    for path in ["/health", "/metrics", "/"]:
        assert server.request("GET", path).status == 200
    assert "first" not in server.log


def test_secrets_leave_the_list_of_processes():
    flags = ["--hf-token=hf_secret", "--api-key", "secret1", "secret2", "--api_key=secret3"]
    with Server(tiny_model("llama"), *flags) as server:
        shown = " ".join(psutil.Process(server.process.pid).cmdline())
        assert "--api-key *******" in shown and "secret" not in shown
        for key in ["secret1", "secret2", "secret3"]:
            assert server.openai(key).models.list().data


def test_the_key_may_come_from_the_environment():
    with Server(tiny_model("llama"), environment={"VLLM_API_KEY": "secret\r"}) as server:
        assert server.request("GET", "/version").status == 401
        assert server.openai("secret").models.list().data


@pytest.mark.parametrize(
    "key", ["", " ", "\r", "\ufeff", "[]", "[ ]\r", '[""]', '[" "]', "[null]", '["k", ""]']
)
def test_a_missing_key_does_not_open_the_server(key):
    status, message = failure_of("--port", 0, "--api-key", key)
    assert status == 2
    assert "--api-key cannot be empty" in message


@pytest.mark.parametrize("key", ["", " \r\n"])
def test_nor_does_an_empty_variable(key):
    status, message = failure_of("--port", 0, VLLM_API_KEY=key)
    assert status == 2
    assert "VLLM_API_KEY cannot be empty" in message
    assert "VLLM_API_KEY" not in failure_of("--port", 0, "--api-key", "k", VLLM_API_KEY=key)[1]


def test_a_key_that_no_client_could_send_is_refused():
    status, message = failure_of("--port", 0, "--api-key", "secret\nother")
    assert status == 2
    assert "line break" in message and "secret" not in message


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_each_key_has_its_own_prefix_cache(server, path):
    text = "0 1 é;" * 20
    body = {"prompt": text} if path == COMPLETIONS else {"messages": [user(text)]}

    def cached(key, salt):
        asked = body | {"max_tokens": 1, "cache_salt": salt}
        reply = server.request("POST", path, asked, {"Authorization": f"Bearer {key}"})
        return json.loads(reply.body)["usage"]["prompt_tokens_details"]["cached_tokens"]

    salts = [None, "a", "a\0b", "1", "2", "1:", "2:", "1:a", "first", "second"]
    pairs = [(key, salt) for key in ["first", "second"] for salt in salts]
    assert [cached(*pair) for pair in pairs] == [0] * len(pairs)
    assert all(cached(*pair) >= 32 for pair in pairs)


def user(content):
    return {"role": "user", "content": content}
