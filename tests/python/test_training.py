"""Sleeping, new weights in place and skip_tokenizer_init, through the server and Python."""

import asyncio
import json
import os
import select
import shutil
import threading

import devices
import gguf_files
import numpy as np
import pytest
from library import request, run
from paths import BINDING_VARIABLES
from peft_adapters import PROMPT as SHORT_PROMPT
from peft_adapters import adapters_of
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    Server,
    error_of,
    read_reply,
    wait_for,
)
from tiny import tiny_model
from tiny_poolers import pooler
from tiny_towers import chat, tower_model

PROMPT = (SHORT_PROMPT * 8)[:70]
SAMPLING = {"seed": 1, "max_tokens": 8, "ignore_eos": True, "logprobs": 3}
BODY = {"prompt": PROMPT, "return_token_ids": True, **SAMPLING}
RPC = "/collective_rpc"


def train(folder, noise=21):
    """Changes the low bits of every weight, in the files that are there."""
    for path in folder.glob("*.safetensors"):
        with path.open("r+b") as file:
            start = 8 + int.from_bytes(file.read(8), "little")
            file.seek(start)
            values = np.frombuffer(file.read(), np.uint16) ^ noise
            file.seek(start)
            file.write(values.tobytes())
    return folder


def copy_of(variant, folder):
    return shutil.copytree(tiny_model(variant), folder)


def serve(model, *flags, device=None):
    variables = {"VLLM_SERVER_DEV_MODE": "1"} | (devices.variables(device) if device else {})
    return Server(model, "--enable-sleep-mode", *flags, environment=variables)


def sample(server, **more):
    """The choice, and the tokens that came from the cache."""
    reply = server.post(COMPLETIONS, BODY | more)
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def reloading(folder, **more):
    return {"method": "reload_weights", "kwargs": {"weights_path": str(folder), **more}}


def is_sleeping(server):
    return json.loads(server.request("GET", "/is_sleeping").body)["is_sleeping"]


def answer(connection):
    with connection:
        return json.loads(read_reply(connection).body)


def await_start(server, connection):
    def has_come():
        metrics = server.metrics()
        return metrics["num_requests_running"] or metrics["num_requests_waiting"]

    wait_for(lambda: has_come() or select.select([connection], [], [], 0)[0])


def case(name, *flags, variant="llama", device="cpu", marks=()):
    return pytest.param(variant, device, flags, id=name, marks=[pytest.mark.device(device), *marks])


FULL, HEAVY = [pytest.mark.full], [pytest.mark.heavy]
SMALL = ["--max-model-len", 128, "--max-num-seqs", 2, "--max-num-batched-tokens", 32]


@pytest.mark.parametrize(
    "variant, device, flags",
    [
        case("plain"),
        case("int8", "--quantization", "int8"),
        case("recurrent", variant="qwen3_5"),
        case("slices", "--tensor-parallel-size", 2),
        case("stages", "--pipeline-parallel-size", 2, "--data-parallel-size", 2, marks=FULL),
        case("cuda", *SMALL, device="cuda", marks=HEAVY),
        case("pjrt", *SMALL, device="pjrt", marks=HEAVY),
        case("cuda-slices", *SMALL, "-tp", 2, "-q", "fp8", device="cuda", marks=FULL),
        case("pjrt-stages", *SMALL, "-pp", 2, "-q", "int8", device="pjrt", marks=FULL),
    ],
)
def test_new_weights_give_the_bits_of_a_fresh_start(variant, device, flags, tmp_path):
    trained = train(copy_of(variant, tmp_path / "trained"))
    with serve(trained, *flags, device=device) as fresh:
        new = sample(fresh)
    with serve(tiny_model(variant), *flags, device=device) as server:
        old = sample(server)
        assert old != new and sample(server)[1] > 0
        server.refusal(RPC, reloading(tiny_model("qwen2")))
        assert server.post(RPC, reloading(trained)) == {"results": [None]}
        assert sample(server) == new
        server.post("/sleep?level=1", b"")
        server.post("/wake_up", b"")
        assert sample(server) == new
        server.post("/sleep?level=2", b"")
        assert server.post("/wake_up?tags=weights", b"")["status"] == "sleeping"
        server.post(RPC, reloading(tiny_model(variant)))
        assert server.post("/wake_up?tags=kv_cache", b"")["status"] == "awake"
        assert sample(server) == old
        server.post("/sleep?level=2", b"")  # and it ends cleanly in its sleep


def test_a_gguf_brings_its_own_types_and_settings(tmp_path):
    keys, tensors = gguf_files.read(gguf_files.checkpoint("gguf-llama:Q8_0"))
    slower = {"rope_freqs.weight": (2 * tensors["rope_freqs.weight"][0], "F32")}
    other = gguf_files.write(tmp_path / "other.gguf", keys, tensors | slower)
    with serve(other) as fresh:
        new = sample(fresh)
    with serve(gguf_files.checkpoint()) as server:
        assert sample(server) != new
        server.post(RPC, reloading(other))
        assert sample(server) == new


def test_adapters_and_drafts_outlast_new_weights(tmp_path):
    trained = train(copy_of("llama", tmp_path / "trained"))
    draft = {"model": str(tiny_model()), "num_speculative_tokens": 2}
    flags = ["--enable-lora", "--lora-modules", f"tuned={adapters_of('llama') / 'all'}"]
    with serve(trained, *flags) as fresh:
        expected = [sample(fresh, model=name) for name in ("tuned", "m")]
    flags += ["--speculative-config", json.dumps(draft), "--load-format", "dummy"]
    with serve(tiny_model(), *flags) as server:
        assert sample(server, model="tuned") != expected[0] != expected[1]
        server.post(RPC, reloading(trained))
        assert [sample(server, model=name) for name in ("tuned", "m")] == expected
        server.post("/sleep?level=2", b"")
        server.post("/wake_up?tags=weights&tags=kv_cache", b"")
        assert sample(server, model="tuned") == expected[0]
        assert server.metrics()["spec_decode_num_draft_tokens_total"] > 0


@pytest.mark.heavy
def test_images_are_seen_anew(tmp_path):
    def look(server):
        body = {"messages": chat(), **SAMPLING, "logprobs": True}
        return server.post(CHAT, body)["choices"]

    first = tower_model("qwen2_5_vl")
    trained = train(shutil.copytree(first, tmp_path / "trained"))
    with serve(trained, "--max-model-len", 512) as fresh:
        new = look(fresh)
    with serve(first, "--max-model-len", 512) as server:
        assert look(server) != new
        server.post(RPC, reloading(trained))
        assert look(server) == new
        server.post("/sleep?level=2", b"")
        server.post("/wake_up", b"")
        assert look(server) == new


@pytest.mark.device("cpu")
def test_a_tower_is_not_read_from_files_that_were_overwritten(tmp_path):
    folder = shutil.copytree(tower_model("qwen2_5_vl"), tmp_path / "live")
    trained = train(shutil.copytree(folder, tmp_path / "trained"))
    with serve(folder, "--max-model-len", 512) as server:
        for file in trained.glob("*.safetensors"):
            shutil.copyfile(file, folder / file.name)
        assert b"were overwritten" in server.request("POST", CHAT, {"messages": chat()}).body
        server.post(RPC, reloading(folder))
        assert server.post(CHAT, {"messages": chat(), "max_tokens": 1})["choices"]


def test_weights_that_do_not_fit_are_refused(tmp_path):
    def edited(name, **changes):
        folder = copy_of("llama", tmp_path / name)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        return folder

    cut, broken = edited("cut"), edited("broken")
    for path in cut.glob("*.safetensors"):
        os.truncate(path, path.stat().st_size - 9)
    for path in broken.glob("*.safetensors"):  # which only quantising finds out
        path.write_bytes(path.read_bytes()[:-20_000] + b"\xff" * 20_000)
    causes = {
        cut: "safetensors",
        broken: "NaN",
        edited("wide", hidden_size=96): "hidden_size is 96",
        edited("short", max_position_embeddings=64): "context is 64",
        edited("thin", intermediate_size=100): "mlp",
    }
    with serve(tiny_model(), "--quantization", "int8") as server:
        before = sample(server)[0]
        for folder, cause in causes.items():
            assert cause in server.refusal(RPC, reloading(folder))["message"]
            assert sample(server)[0] == before
        server.refusal(RPC, reloading(tmp_path / "absent"), 404)
        assert server.refusal(RPC, {"method": "update_weight"})["param"] == "method"
        assert server.refusal(RPC, reloading(cut, tensors=[]))["param"] == "tensors"
        for field, path in {"level": "/sleep", "mode": "/sleep", "tags": "/wake_up"}.items():
            assert server.refusal(f"{path}?{field}=3", b"")["param"] == field
            assert "query" in server.refusal(path, {field: 1})["message"]
        assert sample(server)[0] == before


def test_requests_are_neither_lost_nor_hung(tmp_path, pytestconfig):
    folder = copy_of("llama", tmp_path / "live")
    with serve(folder, *ENDLESS_CONTEXT, "--max-num-queued-reqs", 2) as server:
        old = sample(server)[0]
        running = server.begin(COMPLETIONS, ENDLESS)
        server.wait_for_metrics(num_requests_running=1)
        server.post("/sleep?level=2", b"")
        assert answer(running)["choices"][0]["finish_reason"] == "abort"
        leaving, staying = (server.begin(COMPLETIONS, BODY) for _ in range(2))
        server.wait_for_metrics(num_requests_waiting=2, num_requests_running=0)
        assert is_sleeping(server) and server.request("GET", "/health").status == 200
        leaving.close()
        server.wait_for_metrics(num_requests_waiting=1)
        train(folder)
        server.post("/wake_up", b"")
        new = answer(staying)["choices"][0]
        assert new != old and not is_sleeping(server)

        is_slow = pytestconfig.getoption("--device") in ("cuda", "pjrt")
        long = BODY | {"max_tokens": 60 if is_slow else 1500, "logprobs": None}
        expected = sample(server, **long)[0]
        for path in ("/sleep?level=2&mode=keep", "/pause?mode=wait", RPC):
            running = server.begin(COMPLETIONS, long)
            await_start(server, running)
            server.post(path, reloading(tiny_model()) if path == RPC else b"")
            server.post("/wake_up", b"")
            assert answer(running)["choices"][0] == expected
        assert sample(server)[0] == old


def test_every_api_says_that_a_request_was_aborted():
    flags = [*ENDLESS_CONTEXT, "--max-num-seqs", 1, "--shutdown-timeout", 1000]
    with serve(tiny_model(), *flags) as server:
        running = server.begin(COMPLETIONS, ENDLESS)
        server.wait_for_metrics(num_requests_running=1)
        told = [
            server.begin(COMPLETIONS, BODY | {"echo": True, "prompt_logprobs": 1}),
            server.begin(COMPLETIONS, BODY | {"use_beam_search": True}),
            server.begin(CHAT, {"messages": HELLO}),
        ]
        refused = [
            server.begin("/v1/messages", {"model": "m", "messages": HELLO, "max_tokens": 9}),
            server.begin("/v1/responses", {"input": "Hi"}),
        ]
        server.wait_for_metrics(num_requests_waiting=5)
        server.post("/pause?mode=keep", b"")
        server.post("/sleep?mode=abort", b"")
        for connection in (running, *told):
            assert answer(connection)["choices"][0]["finish_reason"] == "abort"
        for connection in refused:
            with connection:
                reply = read_reply(connection)
            assert reply.status == 503 and b"aborted" in reply.body
        with server.begin(COMPLETIONS, BODY) as waiting:
            server.wait_for_metrics(num_requests_waiting=1)
            server.process.terminate()
            assert "shut down" in error_of(read_reply(waiting), 503)["message"]
        server.process.wait()


def test_aborted_inputs_give_no_empty_vectors():
    def is_aborted():
        with server.begin("/v1/embeddings", {"input": [PROMPT[:30]] * 500}) as connection:
            await_start(server, connection)
            server.post("/sleep?level=2", b"")
            server.post("/wake_up", b"")
            reply = read_reply(connection)
        assert reply.status == 503 or all(e["embedding"] for e in json.loads(reply.body)["data"])
        return reply.status == 503

    with serve(pooler("bert"), "--max-num-seqs", 1) as server:
        before = server.post("/v1/embeddings", {"input": "a"})["data"]
        wait_for(is_aborted)
        assert server.post("/v1/embeddings", {"input": "a"})["data"] == before
        assert "pools" in server.refusal(RPC, reloading(pooler("bert")))["message"]


@pytest.mark.heavy
@pytest.mark.device("cpu")
def test_sleep_gives_memory_back():
    wide = {"intermediate_size": 60_000, "num_key_value_heads": 6, "head_dim": 256}
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(wide), "--no-compact-bf16"]
    weights, cache = 2 * 3 * 90 * 60_000 * 2, 2 * 2 * 6 * 256 * 2 * 2000
    with serve(tiny_model(), *flags) as server:
        expected = sample(server, prompt=[5] * 2000, max_tokens=1)
        sizes = [server.resident_bytes()]
        for level in (1, 2):
            server.post(f"/sleep?level={level}", b"")
            sizes.append(server.resident_bytes())
        assert sizes[0] - sizes[1] > 0.8 * cache and sizes[1] - sizes[2] > 0.9 * weights
        server.post("/wake_up", b"")
        assert sample(server, prompt=[5] * 2000, max_tokens=1) == expected


def test_the_routes_are_off_unless_allowed():
    with Server(tiny_model(), "--enable-sleep-mode") as server:
        for path in ("/sleep", "/wake_up", "/pause", "/resume", RPC):
            assert "VLLM_SERVER_DEV_MODE" in server.refusal(path, b"", 404)["message"]
        assert server.request("GET", "/is_sleeping").status == 404
    with Server(tiny_model(), environment={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        assert server.refusal("/sleep", b"")["param"] == "enable_sleep_mode"
        assert server.post("/pause", b"") == {"status": "paused"}
        assert json.loads(server.request("GET", "/is_paused").body) == {"is_paused": True}
        assert server.post("/resume", b"") == {"status": "resumed"}
        sample(server)


def test_no_tokenizer_is_read_under_skip_tokenizer_init(tmp_path):
    folder = copy_of("llama", tmp_path / "bare")
    (folder / "tokenizer.json").write_text("not JSON")
    [expected] = run(tiny_model(), [request(PROMPT, **SAMPLING)])
    with Server(folder, "--skip-tokenizer-init") as server:
        [choice] = server.post(COMPLETIONS, {"prompt": PROMPT, **SAMPLING})["choices"]
        assert (choice["token_ids"], choice["text"]) == (expected.tokens, "")
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in expected.tokens]
        for path, body in ((COMPLETIONS, {"prompt": "Hi"}), (CHAT, {"messages": HELLO})):
            assert "skip_tokenizer_init" in server.refusal(path, body)["message"]


@pytest.mark.heavy
@pytest.mark.device("cpu")
def test_a_loop_in_python(monkeypatch, tmp_path):
    monkeypatch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
    from dunlin import LLM, BeamSearchParams, SamplingParams

    def rollout(llm, **more):
        params = SamplingParams(seed=1, logprob_token_ids=[9, 4], **more)
        return llm.generate([PROMPT], params, use_tqdm=False)[0].outputs[0]

    folder = copy_of("llama", tmp_path / "live")
    options = {"skip_tokenizer_init": True, "logprobs_mode": "processed_logprobs"}
    with LLM(folder, enable_sleep_mode=True, **options) as llm:
        old = rollout(llm)
        assert old.logprobs[0].keys() == {9, 4, old.token_ids[0]} and old.text == ""
        [ranked] = (token for token, score in old.logprobs[0].items() if score.rank)
        assert ranked == old.token_ids[0] and old.logprobs[0][9].decoded_token is None
        assert llm.reset_prefix_cache()
        llm.sleep(level=2)
        for waiting in (lambda: rollout(llm), lambda: next(llm.stream(PROMPT))):
            with pytest.raises(RuntimeError, match="wake_up"):
                waiting()
        waited = []
        other = threading.Thread(target=lambda: waited.append(rollout(llm)))
        other.start()
        train(folder)
        assert not llm.wake_up(tags=["weights"])
        llm.collective_rpc("reload_weights")
        assert llm.wake_up(tags=["kv_cache"])
        other.join()
        with LLM(folder, **options) as fresh:
            assert waited == [rollout(fresh)] != [old]
        with pytest.raises(ValueError, match="cannot take the weights"):
            llm.reload_weights(tiny_model("qwen2"))

    with LLM(tiny_model(), max_model_len=500_000, allow_long_max_model_len=True) as llm:
        [found] = llm.beam_search([PROMPT], BeamSearchParams(3, 5, ignore_eos=True))
        job = request(PROMPT, use_beam_search=True, n=3, max_tokens=5, ignore_eos=True, logprobs=0)
        [expected] = run(tiny_model(), [job])
        for index, beam in enumerate(found.sequences):
            outputs = expected.choice(index)
            assert beam.tokens == PROMPT + [output["token"] for output in outputs]
            assert beam.cum_logprob == pytest.approx(sum(output["logprob"] for output in outputs))
            assert beam.text == llm.get_tokenizer().decode(beam.tokens, skip_special_tokens=True)

        endless = {"max_tokens": 400_000, "ignore_eos": True}
        other = threading.Thread(target=lambda: waited.append(rollout(llm, **endless)))
        other.start()
        while other.is_alive():
            llm.reload_weights(mode="abort")
            other.join(0.05)
        assert waited[-1].finish_reason == "abort"


@pytest.mark.heavy
@pytest.mark.device("cpu")
def test_a_loop_under_asyncio(monkeypatch, tmp_path):
    monkeypatch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
    from dunlin import LLM, AsyncLLM, SamplingParams

    params, trained = SamplingParams(**SAMPLING), train(copy_of("llama", tmp_path / "trained"))
    engine = AsyncLLM(tiny_model(), enable_sleep_mode=True)

    async def rollout():
        return [result async for result in engine.generate(PROMPT, params, "1")][-1].outputs

    async def loop():
        await engine.pause_generation(mode="keep")
        assert await engine.is_paused()
        waiting = asyncio.create_task(rollout())
        await engine.collective_rpc("reload_weights", kwargs={"weights_path": trained})
        await engine.resume_generation()
        first = await waiting
        await engine.sleep(level=2)
        with pytest.raises(RuntimeError, match="wake_up"):
            await engine.resume_generation()
        assert await engine.wake_up() and not await engine.is_sleeping()
        return first, await rollout()

    with engine.llm, LLM(trained) as fresh:
        expected = fresh.generate([PROMPT], params, use_tqdm=False)[0].outputs
        assert asyncio.run(loop()) == (expected, expected)
        # What came during a pause is an earlier request for the very next change.
        for _ in range(20):
            engine.llm.sleep(0)
            stream = fresh.stream(PROMPT, params), engine.llm.stream(PROMPT, params)
            engine.llm.wake_up()
            engine.llm.sleep(0, "wait")
            assert list(stream[0]) == list(stream[1])
