"""Requests that are malformed or past a limit get an error that names the cause."""

import json
import shutil
import struct

import openai
import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    HELLO,
    Server,
    error_of,
    long_context,
    read_reply,
)
from tiny import tiny_model

TOOLS = [{"type": "function", "function": {"name": "tide"}}]
VALID = {
    COMPLETIONS: {"prompt": "a", "max_tokens": 2},
    CHAT: {"messages": HELLO, "max_tokens": 2},
    "/tokenize": {},
    "/detokenize": {},
}


@pytest.fixture(scope="module")
def server():
    with Server(tiny_model("llama"), *long_context(512)) as started:
        yield started
        started.wait_until_idle()


def user(content):
    return [{"role": "user", "content": content}]


def called(tool_calls):
    return [{"role": "assistant", "tool_calls": tool_calls}]


def label(value):
    return str(value)[:50]


# In each case the first field is the one at fault.
BAD_ON_BOTH = [
    {"temperature": -1},
    {"temperature": 2.5},
    {"temperature": float("nan")},
    {"top_p": 0},
    {"top_p": 1.5},
    {"top_k": -2},
    {"top_k": 1.5},
    {"min_p": 2},
    {"presence_penalty": 3},
    {"frequency_penalty": -3},
    {"repetition_penalty": 0},
    {"max_tokens": 0},
    {"max_tokens": 10**30},
    {"min_tokens": 3},
    {"n": 0},
    {"n": 1025},
    {"n": 2, "temperature": 0},
    {"seed": 2**64},
    {"stop": ""},
    {"stop": [1]},
    {"stop": ["a"] * 257},
    {"stop": "a" * 4097},
    {"stop_token_ids": [10**6]},
    {"logit_bias": {"a": 1}},
    {"logit_bias": {"1000000": 1}},
    {"allowed_token_ids": [-1]},
    {"bad_words": [1]},
    {"truncate_prompt_tokens": 0},
    {"truncation_side": "up"},
    {"prompt_logprobs": 21},
    {"prompt_logprobs": 1, "stream": True},
    {"stream_options": {"include_usage": True}},
    {"response_format": {"type": "xml"}},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": False}}},
    {"structured_outputs": {"choice": [1]}},
    {"guided_regex": "a"},
    {"length_penalty": 2},
    {"logprob_token_ids": [1]},
]
BAD = {
    COMPLETIONS: [
        *BAD_ON_BOTH,
        *[{"prompt": p} for p in [None, "", [], [[]], [-1], [10**6], [1, "a"], [1.5], [None]]],
        {"prompt": ["a"] * 1025},
        {"n": 1024, "prompt": ["a"] * 5},
        {"logprobs": 21},
        {"suffix": "a"},
        {"prompt_embeds": "AAAA"},
    ],
    CHAT: [
        *BAD_ON_BOTH,
        *[{"messages": m} for m in [None, [], ["a"], [{"content": "a"}], user(1), user([1])]],
        {"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])},
        *[{"messages": called(c)} for c in [1, [1], [{"function": {"arguments": "{"}}]]],
        {"max_completion_tokens": 0},
        {"top_logprobs": 1},
        {"top_logprobs": 21, "logprobs": True},
        {"continue_final_message": True, "add_generation_prompt": True},
        {"chat_template": "a"},
        {"tools": TOOLS},
        {"tool_choice": "always", "tools": TOOLS},
        {"tools": [{}], "tool_choice": "none"},
        {"tool_choice": "required"},
        {"functions": [{"name": "tide"}]},
    ],
    "/tokenize": [{"prompt": None}, {"chat_template": "a", "messages": HELLO}],
    "/detokenize": [{"tokens": None}, {"tokens": [10**6]}, {"tokens": ["a"]}],
}


@pytest.mark.parametrize(("path", "fields"), [(p, f) for p in BAD for f in BAD[p]], ids=label)
def test_a_bad_field_is_named(server, path, fields):
    error = server.refusal(path, VALID[path] | fields)
    key = next(iter(fields))
    assert (error["type"], error["param"]) == ("BadRequestError", key)
    assert key.removeprefix("top_") in error["message"]


@pytest.mark.parametrize(
    "fields",
    [{"n": "1"}, {"stream": 1}, {"stop": 1}, {"messages": "a"}, {"logprobs": 1}, {"model": []}],
    ids=label,
)
def test_an_ill_typed_field_is_named(server, fields):
    error = server.refusal(CHAT, VALID[CHAT] | fields)
    assert (error["type"], [error["param"]]) == ("Bad Request", list(fields))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "expected an object"),
        (b'{"prompt": "a"', "ends early"),
        (b'{"prompt": "a"} x', "not valid JSON"),
        (b'{"prompt": "a\0b"}', "not valid JSON"),
        (b'{"prompt": "a\xffb"}', "byte 13 is 0xff"),
        (b'{"prompt": "\xed\xa0\x80"}', "not UTF-8"),
        (b'{"prompt\\u0000x": "a"}', "NUL character in the key"),
        (b'{"a": ' + b"[" * 200 + b"]" * 200 + b"}", "limit of 128 levels"),
        (b'{"a": [' + b"{}," * 300_000 + b"{}]}", "limit of 262144 lists and objects"),
        (b'{"a": [' + b"0," * 4_200_000 + b"0]}", "limit of 4194304 values"),
    ],
    ids=label,
)
def test_a_bad_body_gives_the_cause(server, body, cause):
    assert cause in server.refusal(COMPLETIONS, body)["message"]


@pytest.mark.parametrize(
    "fields",
    [{"prompt": [5] * 513}, {"prompt": "a " * 2_000_000}],
    ids=label,
)
@pytest.mark.parametrize("stream", [False, True])
def test_overflow_has_the_wording_that_clients_match(server, fields, stream):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 512 tokens"):
        server.client.completions.create(model="m", stream=stream, **fields)


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (r"a\u0000b", "a\0b"),
        (r"a\ud800b", "a\ufffdb"),
        (r"a\udc00b", "a\ufffdb"),
        (r"a\ud800\nb\ud800", "a\ufffd\nb\ufffd"),
        (r"a\ud800\ud83d\ude00b", "a\ufffd😀b"),
        (r"\ud836\udc00\ud877\udc00", "\U0001d800\U0002dc00"),
    ],
)
def test_odd_characters_never_cut_a_string(server, escaped, text):
    body = f'\ufeff{{"prompt": "{escaped}", "echo": true, "max_tokens": 0}}'.encode()
    assert server.post(COMPLETIONS, body)["choices"][0]["text"] == text
    body = f'{{"messages": [{{"role": "user", "content": "{escaped}"}}]}}'.encode()
    tokens = server.post("/tokenize", body)["tokens"]
    assert text in server.post("/detokenize", {"tokens": tokens})["prompt"]


def test_a_nul_does_not_cut_a_name_or_a_stop_string(server):
    server.refusal(COMPLETIONS, {"prompt": "a", "model": "m\0x"}, 404)
    [a] = server.post("/tokenize", {"prompt": "a", "add_special_tokens": False})["tokens"]
    body = {"prompt": "a", "allowed_token_ids": [a], "stop": "a\0b"}
    assert server.post(COMPLETIONS, body)["choices"][0]["text"] == "a" * 16


def test_unknown_routes_and_methods(server):
    assert "/v1" in server.refusal("/chat/completions", {}, 404)["message"]
    reply = server.request("GET", CHAT)
    error_of(reply, 405)
    assert reply.headers["Allow"] == "POST"
    error_of(server.request("DELETE", "/health"), 405)


def test_a_failing_or_endless_template_is_a_400():
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with Server(tiny_model("llama"), "--trust-request-chat-template") as server:
        for template, cause in [
            ("{{ raise_exception('no luck') }}", "no luck"),
            (endless, "steps"),
        ]:
            body = {"messages": HELLO, "chat_template": template}
            assert cause in server.refusal(CHAT, body)["message"]


def test_a_template_among_the_variables_needs_trust_too(server):
    body = VALID[CHAT] | {"chat_template_kwargs": {"chat_template": "a"}}
    assert "--trust-request-chat-template" in server.refusal(CHAT, body)["message"]


def test_json_inside_past_tool_calls_has_the_same_limits(server):
    call = {"function": {"name": "tide", "arguments": json.dumps({"a": [{}] * 100_000})}}
    assert "limit of 262144" in server.refusal(CHAT, {"messages": called([call] * 3)})["message"]


def test_a_reply_too_large_to_hold_is_refused(server):
    body = {"prompt": [5] * 500, "n": 1024, "max_tokens": 1, "echo": True, "logprobs": 20}
    assert "limit of 256 MiB" in server.refusal(COMPLETIONS, body)["message"]


def poison_embedding(folder, token):
    """Sets every bit of the token's embedding, which is NaN in any float type."""
    with (folder / "model.safetensors").open("r+b") as file:
        [length] = struct.unpack("<Q", file.read(8))
        tensor = json.loads(file.read(length))["model.embed_tokens.weight"]
        begin, end = tensor["data_offsets"]
        row = (end - begin) // tensor["shape"][0]
        file.seek(8 + length + begin + token * row)
        file.write(b"\xff" * row)


def test_a_nan_fails_its_request_alone(tmp_path):
    model = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    poison_embedding(model, 9)
    sound = {"prompt": [5, 6], "seed": 1, "logprobs": 1, "max_tokens": 400}
    sound |= {"allowed_token_ids": list(range(20, 60))}
    with Server(model, *long_context(512)) as server:
        alone = server.post(COMPLETIONS, sound)["choices"]
        with server.begin(COMPLETIONS, sound) as beside:
            error = server.refusal(COMPLETIONS, {"prompt": [[5], [5, 9]]}, 500)
            late = {"prompt": [5], "allowed_token_ids": [9], "stream": True}
            token, failure = server.post(COMPLETIONS, late)
            assert json.loads(read_reply(beside).body)["choices"] == alone
        assert error["type"] == "InternalServerError"
        assert token["choices"][0]["finish_reason"] is None
        assert failure["error"]["code"] == 500
        assert server.post(COMPLETIONS, sound)["choices"] == alone
        server.wait_until_idle()
