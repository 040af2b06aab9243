"""The CUDA executor as a whole, on the emulator: what a step costs, its bits, and its failures."""

import json
import re
import subprocess

import numpy as np
import pytest
from checkpoint_files import read_tensors
from cli_helpers import refusal
from cuda_tools import EMULATOR, emulated, needs_kernels
from devices import layout
from drafts import eagle_folder, predicting_model
from library import on_one_host, request, run, run_batches
from paths import DUNLIN
from serving import COMPLETIONS, PATIENCE_S, Server, error_of
from tiny import VOCAB, tiny_model

pytestmark = [needs_kernels, pytest.mark.device("cuda")]

TOKENS = np.random.default_rng(1).integers(3, VOCAB, 300).tolist()
PLAIN = {"device": "cuda", "speculative_config": "off", "max_model_len": 512}
ON_CUDA = ["--device", "cuda"]


@pytest.fixture
def emulate(monkeypatch):
    return lambda settings: monkeypatch.setenv("DUNLIN_EMULATOR", settings)


def seeded(prompt, max_tokens, **more):
    return request(prompt, max_tokens=max_tokens, seed=7, logprobs=4, ignore_eos=True, **more)


def bits(results):
    return [result.bits() for result in results]


def launches(events, prefix=""):
    return [line for line in events if line.startswith(f"launch {prefix}")]


def decode_steps(trace, emulate, layers, streams, variant="llama", more=None, **options):
    """What the driver was asked from each graph's replay to the next, once all streams decode."""
    emulate(f"trace={trace}")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32}
    options |= {
        "load_format": "dummy",
        "hf_overrides": sizes | {"num_hidden_layers": layers} | (more or {}),
    }
    run(tiny_model(variant), [seeded(TOKENS[:5], 9, n=streams, top_p=0.9)], **PLAIN, **options)
    return [step.splitlines() for step in trace.read_text().split("replay\n")[-5:-2]]


@pytest.mark.parametrize(
    ("streams", "options"), [(1, {}), (12, {"quantization": "fp8", "kv_cache_dtype": "fp8"})]
)
def test_a_step_waits_once_and_a_layer_has_few_launches(streams, options, tmp_path, emulate):
    short, long = (decode_steps(tmp_path / str(n), emulate, n, streams, **options) for n in (1, 3))
    for few, more in zip(short, long, strict=True):
        assert 0 < len(launches(more)) - len(launches(few)) <= 2 * 7
        waits = [index for index, line in enumerate(more) if line.startswith("wait")]
        assert [more[index] for index in waits] == ["wait event"]
        # The step is under way before the host waits for the last one's tokens.
        assert len(launches(more[: waits[0]], "dn_attend")) == 3
        # One upload for the draws, and one for the next step.
        assert sum(line.startswith("copy") for line in more) == 2
        assert "capture" not in more


@pytest.mark.parametrize(
    ("variant", "kind", "most"),
    [("qwen3_next", "linear_attention", 7), ("gemma4_unified", "full_attention", 8)],
)
def test_a_newer_layer_has_few_launches_in_one_graph(variant, kind, most, tmp_path, emulate):
    def steps(layers):
        more = {"layer_types": [kind] * (layers - 1) + ["full_attention"], "per_layer_config": {}}
        more |= {"num_kv_shared_layers": 0, "mlp_only_layers": list(range(layers))}
        more |= {"linear_value_head_dim": 16}
        return decode_steps(tmp_path / str(layers), emulate, layers, 2, variant, more)

    for few, many in zip(steps(2), steps(3), strict=True):
        assert 0 < len(launches(many)) - len(launches(few)) <= most
        assert sum(line.startswith(("copy", "wait", "capture")) for line in many) == 3


def alone(model, requests, **options):
    batches = run_batches(model, [[r] for r in requests], enable_prefix_caching=False, **options)
    return bits(result for [result] in batches)


@pytest.mark.parametrize(
    ("variant", "cache"),
    [
        ("gpt_oss", "auto"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [("deepseek_v3", "int8"), ("phi3", "fp8"), ("qwen3", "auto")]
            + [("gemma4", "fp8"), ("llama4", "int8"), ("glm_moe_dsa", "auto")]
        ),
    ],
)
def test_batches_chunks_a_warm_cache_and_shuffled_warps_change_no_bit(variant, cache, emulate):
    requests = [seeded(TOKENS[:252], 7), seeded(TOKENS[:40], 5, n=2, prompt_logprobs=4)]
    model, options = tiny_model(variant), {**PLAIN, "kv_cache_dtype": cache}
    expected = alone(model, requests, **options)
    emulate("seed=5,multiprocessors=2,architecture=80")
    cold, warm = run_batches(model, [requests] * 2, max_num_batched_tokens=45, **options)
    assert warm[0].outputs[0]["cached"] == 224
    assert bits(cold) == bits(warm) == expected


def test_preemption_changes_no_bit(emulate):
    model, requests = tiny_model("llama"), [seeded(TOKENS[:28], 10, n=4)]
    [roomy] = run(model, requests, **PLAIN)
    # Two layers of two heads, whose 22 numbers are padded to 32.
    page_bytes = 2 * 2 * 2 * 32 * 32 * 2
    emulate("seed=6")
    small = {**PLAIN, "max_model_len": 64, "kv_cache_memory_bytes": 5 * page_bytes}
    [tight] = run(model, requests, **small)
    assert tight.stats["preemptions"] > 0 == roomy.stats["preemptions"]
    assert tight.bits() == roomy.bits()


def test_recurrent_states_keep_their_bits_in_chunks_forks_snapshots_and_replays(emulate):
    model = tiny_model("qwen3_next")
    requests = [seeded(TOKENS[:70], 6), seeded(TOKENS[70:76] * 3, 12, n=2, temperature=0.1)]
    expected = alone(model, requests, **PLAIN)
    emulate("seed=8,multiprocessors=2")
    guessing = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    options = {**PLAIN, "speculative_config": guessing, "max_num_batched_tokens": 21}
    cold, warm = run_batches(model, [requests] * 2, **options)
    assert warm[0].outputs[0]["cached"] > 0
    assert warm[0].stats["guesses"] > warm[0].stats["accepted"]
    assert bits(cold) == bits(warm) == expected


@pytest.mark.parametrize(
    "variant", ["qwen3_next", pytest.param("glm_moe_dsa", marks=pytest.mark.full)]
)
def test_what_is_not_finite_stays_out_of_its_batch_and_of_reused_slots(variant):
    rows = np.full((45, 90), 3e38).tolist()
    good = seeded(TOKENS[:45], 3)
    bad = {"embeddings": rows, "sampling": good["sampling"]}
    [clean], [failed, beside], _, [after] = run_batches(
        tiny_model(variant),
        [[good], [bad, good], [bad], [good]],
        **{"enable_prefix_caching": False, "max_num_seqs": 2, **PLAIN},
    )
    assert "NaN" in failed.error
    assert beside.bits() == after.bits() == clean.bits()


@pytest.mark.parametrize(
    "method", ["eagle3", *(pytest.param(m, marks=pytest.mark.full) for m in ("mtp", "draft_model"))]
)
def test_speculation_changes_no_bit_and_guesses_as_the_cpu(method, emulate):
    model = predicting_model() if method == "mtp" else tiny_model("qwen2")
    config = {"method": method, "num_speculative_tokens": 3, "quantization": "none"}
    config |= {"model": str(eagle_folder("narrow"))} if method == "eagle3" else {}
    config |= {"model": str(model)} if method == "draft_model" else {}
    requests = [seeded(TOKENS[:28], 12, temperature=2)]
    guessing = {**PLAIN, "speculative_config": config}
    emulate("seed=7")
    [guessed] = run(model, requests, **guessing)
    assert guessed.stats["accepted"] > 0
    assert [guessed.bits()] == alone(model, requests, **PLAIN)
    [ours], [cpus] = (
        run(model, requests, **guessing | {"device": device, "dtype": "float32"})
        for device in ("cuda", "cpu")
    )
    assert ours.drafts() == cpus.drafts() != {}


@pytest.mark.full
@pytest.mark.parametrize(
    ("method", "name"), [("eagle3", "t2+p2"), ("mtp", "t2+p2"), ("mtp", "t2+d2+e")]
)
def test_several_gpus_guess_and_take_embeddings_as_the_cpu(method, name):
    model = predicting_model() if method == "mtp" else tiny_model("qwen2")
    config = {"method": method, "num_speculative_tokens": 2, "quantization": "none"}
    config |= {"model": str(eagle_folder("narrow"))} if method == "eagle3" else {}
    requests = [seeded(TOKENS[first : first + 20], 6, temperature=2) for first in (0, 20)]
    rows = np.random.default_rng(2).standard_normal((5, 90)).tolist()
    requests.append({"embeddings": rows, "sampling": requests[0]["sampling"]})
    options = {**PLAIN, "speculative_config": config, "dtype": "float32"}
    ours = run(model, requests, **options, **layout(name))
    cpus = run(model, requests, **options | {"device": "cpu"})
    assert [result.tokens for result in ours] == [result.tokens for result in cpus]
    guesses = [sorted(r[0].stats["draft_log"].splitlines()) for r in (ours, cpus)]
    assert guesses[0] == guesses[1] != []


@pytest.mark.heavy
def test_every_replica_gives_a_request_the_same_bits():
    job = seeded(TOKENS[:24], 4, prompt_logprobs=4)
    first, second = run(tiny_model(), [job, job], **PLAIN, **layout("d2"))
    assert first.error is None and first.bits() == second.bits()


def test_embedded_tokens_beside_others_equal_their_ids():
    rows = read_tensors(tiny_model())["model.embed_tokens.weight"].floats()
    by_id = [seeded(TOKENS[first : first + 9], 3) for first in (0, 9, 18)]
    embedded = [
        {"embeddings": rows[r["prompt"]].tolist(), "sampling": r["sampling"]} for r in by_id
    ]
    mixed = [embedded[0], by_id[1], embedded[2]]
    assert bits(run(tiny_model(), mixed, **PLAIN)) == alone(tiny_model(), by_id, **PLAIN)


def test_slices_read_their_peers_where_they_can_and_get_the_same_bits(tmp_path, emulate):
    def summed(settings, chunk):
        trace = tmp_path / f"{settings}{chunk}"
        emulate(f"trace={trace},{settings}")
        sizes = {"hidden_size": 1030, "intermediate_size": 8, "num_hidden_layers": 1}
        options = {"load_format": "dummy", "hf_overrides": sizes, "max_num_batched_tokens": chunk}
        [result] = run(
            tiny_model(), [seeded(TOKENS[:67], 2)], tensor_parallel_size=3, **PLAIN, **options
        )
        return result.bits(), f"copy {67 * 1030 * 4}\n" in trace.read_text()

    # So many floats are shared out among the peers, and those of short chunks are not.
    expected, through_host = summed("seed=1", 128)
    assert not through_host
    assert summed("seed=2", 40) == (expected, False)
    assert summed("isolated_device=2", 128) == summed("deaf_device=3", 128) == (expected, True)


def test_the_cache_takes_what_gpu_memory_utilization_leaves(emulate):
    emulate("memory_mb=200")
    sizes = {}
    for share in (0.5, 1.0):
        [result] = run(tiny_model(), [seeded([5], 1)], gpu_memory_utilization=share, **PLAIN)
        sizes[share] = result.stats["model"]["kv_cache_bytes"] / 2**20
    assert sizes[0.5] < 100 and sizes[1.0] - sizes[0.5] == pytest.approx(96, abs=0.1)


def refused(*flags, settings=""):
    words = ["run", tiny_model(), "hello", *ON_CUDA, *flags]
    return refusal(*words, status=1, LD_LIBRARY_PATH=EMULATOR, DUNLIN_EMULATOR=settings)


def test_too_little_memory_names_the_sizes_and_a_remedy():
    large = ["--load-format", "dummy", "--hf-overrides.intermediate_size", "200000"]
    message = refused(*large, settings="taken_mb=924")
    assert re.search(r"needs \d\.\d+ GB .* but 0\.08 GB is available on the device cuda", message)
    assert "stop other programs" in message


def test_what_it_cannot_run_is_refused_by_name():
    assert "head_dim" in refused("--load-format", "dummy", "--hf-overrides.head_dim", "4100")
    words = ["run", tiny_model("qwen3_next"), "hello", "--load-format", "dummy", *ON_CUDA]
    words += ["--hf-overrides.linear_key_head_dim", "260"]
    assert "linear_key_head_dim is 260" in refusal(*words, status=1, LD_LIBRARY_PATH=EMULATOR)
    words = ["run", tiny_model("deepseek_v3"), "hello", "--mla", "expanded", *ON_CUDA]
    assert "mla is expanded" in refusal(*words, status=1, LD_LIBRARY_PATH=EMULATOR)


# After the opening check, and within a long answer.
LATE_FAULT = "fail_launch=1500"
LONG_ANSWER = {"model": "m", "prompt": "a", "max_tokens": 400, "ignore_eos": True}


def assert_names_a_fault(message):
    assert "CUDA error" in message and "a kernel faulted" in message and "dunlin check" in message


def test_a_fault_in_a_step_fails_the_request_and_the_servers_health():
    with Server(tiny_model(), *ON_CUDA, environment=emulated(LATE_FAULT)) as server:
        assert_names_a_fault(server.refusal(COMPLETIONS, LONG_ANSWER, 503)["message"])
        assert_names_a_fault(error_of(server.request("GET", "/health"), 503)["message"])


def test_a_fault_in_a_step_ends_a_batch_without_spoiling_its_results(tmp_path):
    requests, results = tmp_path / "requests", tmp_path / "results"
    line = {"custom_id": "a", "method": "POST", "url": COMPLETIONS, "body": LONG_ANSWER}
    requests.write_text(json.dumps(line))
    words = ["run-batch", tiny_model(), "--served-model-name", "m", "-i", requests, "-o", results]
    done = subprocess.run(
        [DUNLIN, *words, *ON_CUDA],
        env=emulated(LATE_FAULT),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 1
    assert_names_a_fault(done.stderr)
    assert not results.exists() or not results.read_text()


@pytest.mark.parametrize(
    ("name", "rank"),
    [("d2+e", 1), *(pytest.param(*c, marks=pytest.mark.full) for c in [("t2", 1), ("t2+p2", 3)])],
)
def test_a_fault_on_one_gpu_of_several_fails_the_request_with_its_cause(name, rank):
    """It comes within a prompt, where no draw asks after the ranks. The second replica has no
    tokens of its own, but runs experts for the first."""
    only_there = f'[ $OMPI_COMM_WORLD_RANK = {rank} ] && export DUNLIN_EMULATOR={LATE_FAULT}; "$@"'
    [result] = run(
        tiny_model("mixtral"),
        [seeded(TOKENS, 1)],
        launcher=lambda ranks: [*on_one_host(ranks), "sh", "-c", only_there, "sh"],
        **{"max_num_batched_tokens": 1, "max_num_seqs": 1, **PLAIN, **layout(name)},
    )
    assert_names_a_fault(result.error)
    assert f"the GPU of rank {rank}" in result.error and not result.outputs
