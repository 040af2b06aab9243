"""Each allocation fails in turn. The result is an error about memory or the usual answer, and never
a crash or a wrong answer. On a sanitized build, a leak fails these tests too."""

import http.client
import itertools
import json
import mmap
import re
import shutil
import struct
import subprocess
from contextlib import contextmanager

import pytest
from checkpoint_files import edit_json
from cli_helpers import SHOW_ALL, environment, write_scripted
from drafts import eagle_folder
from hub_client import REPO, contents
from kimi_tokenizer import CONFIG, RANKS, write_kimi_tokenizer
from library import NATIVE_TIERS
from mock_hub import MockHub
from paths import DUNLIN, driver
from quantized import checkpoint
from replies import template_of
from serving import CHAT, COMPLETIONS, HELLO, PATIENCE_S, Server
from tiny import tiny_model
from tiny_poolers import pooler

COMMAND = driver("dunlin_short_of_memory")
SMALL = ["--threads", "1", "--max-model-len", "256", "--max-num-seqs", "2"]
# That tier's opening check would run again for each allocation, and take minutes.
BELOW_AMX = {"DUNLIN_ISA": "avx512bf16"} if "amx" in NATIVE_TIERS else {}


def run(*words, **variables):
    return subprocess.run(
        [COMMAND, *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment(BELOW_AMX | variables),
        timeout=5 * PATIENCE_S,
    )


def check_every_run(*words, stride=1):
    done = run(*words, DUNLIN_STRIDE=str(stride))
    errors = done.stderr.decode(errors="replace").split("\f")
    assert done.returncode == 0, f"allocation {len(errors) * stride}: {errors[-1]}"
    *runs, (usual, status) = re.findall(rb"(.*?)\f(\d)\n", done.stdout, re.DOTALL)
    assert status == b"0" and usual.strip(), errors[-2]
    assert sum(status == b"1" for _, status in runs) > len(runs) / 2 > 20
    faults = [
        (turn, output, error)
        for turn, ((output, status), error) in enumerate(zip(runs, errors, strict=False), start=1)
        if not (status == b"1" and "memory" in error) and (status, output) != (b"0", usual)
    ]
    assert faults == []


def with_draft():
    return tiny_model("gpt_oss"), "-sc.model", eagle_folder("archive")


MODELS = {
    "sharded": lambda: (tiny_model("llama-llama3-tied-sharded"), "-q", "int4"),
    "latent": lambda: (tiny_model("deepseek_v3"), "--raw", "--logit-bias.5", "1", "--stop", "xyz"),
    "shaped": lambda: (
        *(tiny_model(), "--reasoning-parser", "qwen3", "--response-format.type", "json_object"),
        *("--response-format.schema.const", "1"),
    ),
    "draft": with_draft,
    "gptq": lambda: (checkpoint("gptq-dynamic"), "--raw", "--threads", "2"),
    "compressed": lambda: (checkpoint("ct-mixed"), "--raw", "--kv-cache-dtype", "int8"),
}


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", MODELS)
def test_loading_and_answering(name, stride):
    model, *flags = MODELS[name]()
    words = "run", model, "Hello", *SMALL, "--seed", "1", "--max-tokens", "4", *flags
    check_every_run(*words, stride=stride)


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.full)])
def test_mapping_packed_weights(tmp_path, monkeypatch, stride):
    monkeypatch.setenv("DUNLIN_CACHE", str(tmp_path))
    words = (
        "run",
        tiny_model(),
        "a",
        "--raw",
        *SMALL,
        "--seed=1",
        "--max-tokens=2",
        "--weight-cache",
    )
    check_every_run(*words, stride=stride)


def test_resuming_a_batch_loses_no_result(tmp_path):
    requests, results = tmp_path / "in", tmp_path / "out"
    requests.write_text('{"custom_id": "a", "url": "/tokenize", "body": {"prompt": "a"}}')
    words = "run-batch", tiny_model(), "-i", requests, "-o", results, "--hf-overrides.head_dim=8"
    subprocess.run([DUNLIN, *words, "--load-format=dummy"], check=True)
    before = results.read_text()
    results.write_text(before + before[:30])
    done = run(*words, "--load-format=dummy")
    statuses = re.findall(rb"\f(\d)\n", done.stdout)
    assert done.returncode == 0 and statuses[-1] == b"0" and results.read_text() == before
    for status, error in zip(statuses, done.stderr.split(b"\f"), strict=False):
        assert status == b"0" or b"memory" in error, error


SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
SMALLEST = {
    "config.json": json.dumps(
        {"model_type": "llama"} | dict.fromkeys(SIZES.split(), 1) | {"head_dim": 2}
    ).encode(),
    "tokenizer.json": b'{"model": {"vocab": {"a": 0}, "merges": []}}',
    "model.safetensors": bytes(300_000),
}


@pytest.mark.full
def test_reading_tiktoken_and_modelopt_files(tmp_path):
    (tmp_path / "config.json").write_bytes(SMALLEST["config.json"])
    settings = {"quant_algo": "FP8", "exclude_modules": ["*.mlp*"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    ranks = {token: rank for token, rank in RANKS.items() if rank < 260}
    table = {"added_tokens_decoder": {"261": {"content": "[EOS]"}}}
    write_kimi_tokenizer(tmp_path, ranks, CONFIG | table)
    check_every_run(
        "run",
        tmp_path,
        "a",
        "--raw",
        *SMALL,
        "--max-tokens=2",
        "--seed=1",
        "--load-format=dummy",
        "--hf-overrides.vocab_size=256",
    )


def test_downloading(tmp_path):
    hub = MockHub(REPO)
    hub.publish(SMALLEST)
    countdown = tmp_path / "count"
    variables = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "DUNLIN_COUNTDOWN": str(countdown)}
    try:
        for turn in itertools.count(1):
            countdown.write_bytes(struct.pack("q", turn))
            home = {"HF_HOME": str(tmp_path / str(turn))}
            done = run("pull", REPO, **variables, **home)
            if done.returncode == 0:
                assert contents(done.stdout.decode().strip()) == SMALLEST, turn
            else:
                assert done.returncode == 1 and b"memory" in done.stderr, (turn, done.stderr)
            if struct.unpack("q", countdown.read_bytes())[0] > 0:
                break
        assert done.returncode == 0 and turn > 40
    finally:
        hub.stop()


@contextmanager
def serving(model, folder):
    path = folder / "count"
    path.write_bytes(bytes(8))
    flags = [*SMALL, "--no-enable-prefix-caching", "--trust-request-chat-template"]
    variables = {"DUNLIN_COUNTDOWN": str(path)}
    with (
        path.open("r+b") as file,
        Server(model, *flags, environment=variables, command=COMMAND) as started,
    ):
        started.countdown = mmap.mmap(file.fileno(), 8)
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tiny_model(), tmp_path_factory.mktemp("server")) as started:
        yield started


SCHEMA = {
    "properties": {
        "a": {"enum": ["x", 1]},
        "b": {"type": "array", "items": {"type": "integer", "minimum": 3}, "maxItems": 1},
        "c": {"type": "string", "pattern": "^y$", "maxLength": 1},
        "d": {"type": "array", "items": {"enum": [1]}, "uniqueItems": True},
    },
    "required": ["a"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
CALL = {"id": "1", "function": {"name": "f", "arguments": '{"a": 1}'}}
TEMPLATE = "{# <think> #}" + template_of("hermes").replace("| tojson", "| join(attribute='type')")
CALLING = {
    "messages": [*HELLO, {"role": "assistant", "tool_calls": [CALL]}],
    "chat_template": TEMPLATE,
    "tools": TOOLS,
}
RESHAPED = {
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "a"}]},
        {"role": "user", "content": "<|im_end|>"},
        {"role": "assistant", "content": "b", "tool_calls": [CALL, CALL]},
        {"role": "tool", "content": "c"},
    ],
    "chat_template": "{% for m in messages if m.role != 'system' %}"
    "{{ m.tool_calls[0] if m.tool_calls else m.content }}{% endfor %}{{ tools|join }}",
}
AS_TEXT = {
    "messages": [*RESHAPED["messages"][1:], {"role": "assistant", "content": "`</think>`"}],
    "chat_template": "{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}",
}
REQUESTS = {
    "chat": (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 2, "stop": ["abc"]}),
    "stream": (CHAT, {"messages": HELLO, "stream": True, "bad_words": ["no"], "n": 1}),
    "call": (CHAT, {**CALLING, "tool_choice": "required", "max_tokens": 70, "stream": True}),
    "auto": (CHAT, CALLING),
    "reshaped": ("/tokenize", RESHAPED),
    "as_text": ("/tokenize", AS_TEXT),
    "schema": (COMPLETIONS, {"prompt": "a", "structured_outputs": {"json": SCHEMA}}),
    "grammar": (COMPLETIONS, {"prompt": "a", "structured_outputs": {"grammar": "root ::= [a-c]+"}}),
    "lark": (COMPLETIONS, {"prompt": "a", "structured_outputs": {"grammar": "a: a B|B\nB: /b+?/"}}),
    "scoring": (COMPLETIONS, {"prompt": ["a b", "c"], "n": 2, "echo": True, "logprobs": 1}),
    "tokenize": ("/tokenize", {"prompt": "é a", "return_token_strs": True}),
    "detokenize": ("/detokenize", {"tokens": [5, 6]}),
}


def without_ids(body):
    return re.sub(rb'"(id|created)":[^,]*', b"", body)


def check_every_reply(server, path, body):
    body = json.dumps({"seed": 1, "max_tokens": 4, **body}).encode()
    replies, refusals = [], 0
    for turn in itertools.count(1):
        server.countdown[:] = struct.pack("q", turn)
        try:
            reply = server.request("POST", path, body)
        except (http.client.IncompleteRead, http.client.RemoteDisconnected):
            assert b'"stream": true' in body  # which is cut off if it cannot go on
            continue
        if reply.status == 500 or b'"code":500' in reply.body:
            assert not reply.body or b"memory" in reply.body, (turn, reply.body)
            refusals += 1
        else:
            replies.append((turn, reply.status, without_ids(reply.body)))
        if struct.unpack("q", server.countdown)[0] > 0:
            break
    server.countdown[:] = bytes(8)
    usual = without_ids(server.request("POST", path, body).body)
    assert [reply for reply in replies if reply[1:] != (200, usual)] == []
    assert refusals > turn / 2 > 3
    server.wait_until_idle()
    return usual


@pytest.mark.parametrize("name", REQUESTS)
def test_serving(server, name):
    check_every_reply(server, *REQUESTS[name])


@pytest.mark.parametrize(
    "call", ['{"name": "f", "arguments": {}}', "<function=f><parameter=c>1</parameter></function>"]
)
def test_reading_reasoning_and_calls(tmp_path, call):
    write_scripted(
        tmp_path, ["<think>Hm ", "so</think>One ", f"moment<tool_call>{call}", "</tool_call>"]
    )
    template = "{# <think> <function= #}" + SHOW_ALL
    body = {"messages": HELLO, "tools": TOOLS, "chat_template": template, "temperature": 0}
    with serving(tmp_path, tmp_path) as server:
        for stream in (False, True):
            assert b'"tool_calls":[' in check_every_reply(server, CHAT, {**body, "stream": stream})


def test_embedding_and_reranking(tmp_path):
    folder = shutil.copytree(pooler("qwen3-chat"), tmp_path / "model")
    edit_json(folder, max_position_embeddings=256)
    with serving(folder, tmp_path) as server:
        check_every_reply(server, "/v1/embeddings", {"input": ["a b", [5, 6], HELLO]})
        ranking = {"query": "a", "documents": ["b c d", "e"], "max_tokens_per_doc": 1}
        check_every_reply(server, "/rerank", ranking)
