"""Adapters through the server, batches, `dunlin run`, `dunlin inspect` and Python."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli_helpers import dunlin as command
from cli_helpers import refusal
from library import request, run
from paths import BINDING_VARIABLES
from peft_adapters import NAMES, PROMPT, adapters_of, edited, modules_of
from serving import CHAT, COMPLETIONS, HELLO, Server, long_context, read_reply
from tiny import tiny_model

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


def folder_of(adapter):
    return adapters_of("llama") / adapter


@pytest.fixture(scope="module")
def expected():
    """The library's tokens after PROMPT, by adapter."""
    names = [None, *NAMES]
    jobs = [request(PROMPT, lora_name=name, **GREEDY) for name in names]
    results = run(tiny_model(), jobs, lora_modules=modules_of("llama"))
    assert len({tuple(result.tokens) for result in results}) == len(names)
    return {name or "m": result.tokens for name, result in zip(names, results, strict=True)}


@pytest.fixture(scope="module")
def server():
    some = json.dumps({"name": "some", "path": str(folder_of("some")), "base_model_name": "m2"})
    flags = ["--lora-modules", f"all={folder_of('all')}", some, "--served-model-name", "m", "m2"]
    flags += ["--enable-lora", "--max-loras", 2, "--max-cpu-loras", 2, *long_context(20_000)]
    environment = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
    with Server(tiny_model(), *flags, environment=environment) as started:
        yield started


def completion(model, **more):
    return {"model": model, "prompt": PROMPT, "return_token_ids": True, **GREEDY, **more}


def tokens_and_cached(server, model):
    reply = server.post(COMPLETIONS, completion(model))
    assert reply["model"] == model
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["token_ids"], cached


def change(server, path, name, folder=None, **more):
    body = {"lora_name": name, "lora_path": str(folder), **more}
    reply = server.request("POST", path, body)
    assert reply.status == 200 and reply.body.startswith(b"Success: LoRA adapter"), reply.body


def test_the_request_chooses_among_the_listed_models(server, expected):
    cards = {card.id: (card.parent, card.root) for card in server.client.models.list()}
    assert cards["all"] == ("m", str(folder_of("all")))
    assert (cards["some"][0], cards["m"][0]) == ("m2", None)
    for model in ("m", "all", "some"):
        assert tokens_and_cached(server, model)[0] == expected[model]
    assert "`other`" in server.refusal(COMPLETIONS, completion("other"), 404)["message"]
    assert "as model" in server.refusal(COMPLETIONS, completion("m", lora_path="all"))["message"]


@pytest.mark.parametrize(
    ("path", "body", "member"),
    [
        (CHAT, {"messages": HELLO, "max_tokens": 12}, "choices"),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 12}, "content"),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 12}, "output"),
    ],
)
def test_every_chat_route_takes_an_adapter(server, path, body, member):
    base, adapted = (
        server.post(path, {**body, "temperature": 0, "model": m}) for m in ("m", "all")
    )
    said = [[item.get("content", item) for item in reply[member]] for reply in (base, adapted)]
    assert adapted["model"] == "all" and said[0] != said[1]
    unknown = server.request("POST", path, body | {"model": "other"})
    assert unknown.status == 404 and "`other`" in json.loads(unknown.body)["error"]["message"]


def test_other_weights_under_one_name_miss_the_cache(server, expected):
    change(server, LOAD, "mine", folder_of("all"))
    tokens_and_cached(server, "mine")
    assert tokens_and_cached(server, "mine") == (expected["all"], 64)
    body = {"lora_name": "mine", "lora_path": str(folder_of("patterns"))}
    assert "load_inplace" in server.refusal(LOAD, body)["message"]
    change(server, LOAD, "mine", folder_of("patterns"), load_inplace=True)
    assert tokens_and_cached(server, "mine") == (expected["patterns"], 0)
    change(server, UNLOAD, "mine")
    server.refusal(COMPLETIONS, completion("mine"), 404)
    assert "`mine`" in server.refusal(UNLOAD, {"lora_name": "mine"}, 404)["message"]


def test_a_request_outlives_its_adapter(server):
    change(server, LOAD, "brief", folder_of("some"))
    long = {"max_tokens": 1500, "stream": True, "cache_salt": "apart"}
    with server.begin(COMPLETIONS, completion("brief", **long)) as connection:
        connection.recv(1, 2)  # peeks, so the request has been taken
        change(server, UNLOAD, "brief")
        events = read_reply(connection).body.decode().split("\n\n")
    chunks = [json.loads(event[6:]) for event in events if event.startswith("data: {")]
    tokens = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
    whole = server.post(COMPLETIONS, completion("some", max_tokens=1500))
    assert tokens == whole["choices"][0]["token_ids"]


def test_a_requests_prompts_all_get_the_weights_that_it_began_with(server):
    body = completion("changing", prompt=[PROMPT[:2]] * 500, max_tokens=1, logprobs=0)
    folders = itertools.cycle(map(folder_of, ["all", "patterns"]))
    change(server, LOAD, "changing", next(folders))
    with ThreadPoolExecutor(1) as pool:
        replies = [pool.submit(server.post, COMPLETIONS, body) for _ in range(4)]
        while not replies[-1].done():
            change(server, LOAD, "changing", next(folders), load_inplace=True)
    change(server, UNLOAD, "changing")
    for reply in replies:
        assert (
            len({each["logprobs"]["token_logprobs"][0] for each in reply.result()["choices"]}) == 1
        )


def test_an_adapter_that_left_memory_is_read_again_unless_it_changed(server, expected, tmp_path):
    def push_out():
        for model in ("all", "some", "all"):
            server.wait_until_idle()
            tokens_and_cached(server, model)

    change(server, LOAD, "copy", shutil.copytree(folder_of("all"), tmp_path / "copy"))
    push_out()
    assert tokens_and_cached(server, "copy")[0] == expected["all"]
    edited(tmp_path / "copy", lambda _, config: config.update(lora_alpha=1))
    push_out()
    assert "has changed" in server.refusal(COMPLETIONS, completion("copy"))["message"]
    change(server, UNLOAD, "copy")


def test_the_server_goes_on_after_a_refused_adapter(server, expected, tmp_path):
    for name, path, status, words in [
        ("all", adapters_of("phi3") / "all", 400, "another base model"),
        ("all", tmp_path, 404, "has no adapter_config.json"),
        ("m2", folder_of("all"), 400, "a name of the base model"),
        ("a\0b", folder_of("all"), 400, "lora_name must be"),
        ("all", "", 400, "lora_path must be"),
    ]:
        body = {"lora_name": name, "lora_path": str(path), "load_inplace": True}
        assert words in server.refusal(LOAD, body, status)["message"]
    assert tokens_and_cached(server, "all")[0] == expected["all"]


def test_clients_may_not_load_adapters_by_default():
    with Server(tiny_model(), "--lora-modules", f"all={folder_of('all')}") as server:
        for path in (LOAD, UNLOAD):
            error = server.refusal(path, {"lora_name": "all", "lora_path": "."}, 404)
            assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in error["message"]


def test_a_batch_resumes_only_with_the_same_adapters(expected, tmp_path):
    lines = [{"custom_id": m, "url": COMPLETIONS, "body": completion(m)} for m in ("m", "all")]
    (tmp_path / "in").write_text("".join(json.dumps(line) + "\n" for line in lines))
    words = ["run-batch", tiny_model(), "--served-model-name=m"]
    words += ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    command(*words, f"--lora-modules=all={folder_of('all')}")
    for result in map(json.loads, (tmp_path / "out").read_text().splitlines()):
        assert (
            result["response"]["body"]["choices"][0]["token_ids"] == expected[result["custom_id"]]
        )
    moved = shutil.copytree(folder_of("all"), tmp_path / "moved")
    assert "2 of 2" in command(*words, "--max-loras=3", f"--lora-modules=all={moved}").stderr
    other = f"--lora-modules=all={folder_of('patterns')}"
    assert "adapters differ" in refusal(*words, other, status=1)


def test_run_answers_with_an_adapter(server):
    words = ["run", tiny_model(), "Hello", "--raw", "--temperature=0", "--max-tokens=3"]
    base, adapted = (
        command(*words, *more).stdout for more in ([], ["--adapter", folder_of("all")])
    )
    body = {"model": "all", "prompt": "Hello", "temperature": 0, "max_tokens": 3}
    assert base != adapted == server.post(COMPLETIONS, body)["choices"][0]["text"] + "\n"


@pytest.mark.device("cpu")
def test_the_plan_counts_the_slots():
    def needed(*flags):
        report = command("inspect", tiny_model(), "--json", "--enable-lora", *flags).stdout
        return json.loads(report)["memory_needed_bytes"]

    sides = 2 * (2 * (90 + 132) + 2 * (90 + 44) + 3 * (90 + 173))
    assert 1 < (needed("--max-loras=9") - needed()) / (64 * sides * 2) < 1.3


@pytest.mark.heavy
def test_python_takes_lora_requests(expected, monkeypatch, tmp_path):
    monkeypatch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
    from dunlin import LLM, LoRARequest, SamplingParams

    def tokens(lora, count=1):
        results = llm.generate([PROMPT] * count, params, use_tqdm=False, lora_request=lora)
        return [result.outputs[0].token_ids for result in results]

    params = SamplingParams(**GREEDY)
    with LLM(tiny_model(), enable_lora=True) as llm:
        each = [None, *(LoRARequest("same", 1, folder_of(name)) for name in NAMES)]
        assert tokens(each, 4) == list(expected.values())
        plain, adapted = llm.chat([HELLO] * 2, params, False, each[:2])
        assert plain.outputs[0].text != adapted.outputs[0].text
        assert adapted.lora_request == adapted.outputs[0].lora_request == each[1]

        folder = shutil.copytree(folder_of("all"), tmp_path / "trained")
        tokens(LoRARequest("trained", 2, folder))
        shutil.copytree(folder_of("patterns"), folder, dirs_exist_ok=True)
        assert tokens(LoRARequest("trained", 2, folder)) == [expected["all"]]
        assert tokens(LoRARequest("trained", 2, folder, load_inplace=True)) == [
            expected["patterns"]
        ]
        with pytest.raises(ValueError, match="3 prompts have 4 lora_request"):
            tokens(each, 3)
    with LLM(tiny_model()) as llm, pytest.raises(ValueError, match="enable_lora"):
        tokens(each[1])
