"""Packed weights that are kept on disk and mapped, and experts that stay there."""

import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import gguf_files
import pytest
from cli_helpers import dunlin, environment, heed_ctrl_c, refusal
from drafts import predicting_model
from library import NATIVE_TIERS, request, run
from paths import DUNLIN
from quantized import checkpoint, heavy_but, read_config, read_tensors, write_model
from quantized_cases import CASES, CLASSES
from serving import COMPLETIONS, Server
from tiny import tiny_model
from tiny_newer import NEWER_FAMILIES
from tiny_poolers import pooler

pytestmark = pytest.mark.device("cpu")

ASKED = [request(range(3, 50), temperature=0, max_tokens=4, logprobs=-1, ignore_eos=True)]
SAY = ["hello", "--max-tokens=4", "--temperature=0"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUNLIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/weights"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


def files(cache):
    return sorted(cache.glob("*.weights"))


def pack(*words):
    return Path(dunlin("pack", *words).stdout.strip())


def entries(*words, **keywords):
    return json.loads(dunlin("cache", *words, "--json", **keywords).stdout)["entries"]


def answer(folder, **options):
    """Its bits, and the file that it mapped."""
    [result] = run(folder, ASKED, **options)
    return result.bits(), result.stats["model"]["weight_file"]


def flip(file, offset, count=1):
    data = bytearray(file.read_bytes())
    for at in range(offset, offset + count):
        data[at] ^= 1
    file.write_bytes(data)


def check_round_trip(cache, folder, count=1, **options):
    expected, file = answer(folder, **options)
    assert file is None and not cache.exists()
    assert answer(folder, weight_cache=True, **options)[0] == expected
    written = {file: file.stat().st_ino for file in files(cache)}
    found, file = answer(folder, **options)
    assert found == expected and Path(file) in written and len(written) == count
    assert written == {file: file.stat().st_ino for file in files(cache)}


@pytest.mark.parametrize(
    "name", heavy_but(["llama", "deepseek_v3", "qwen3_next", *CLASSES], "gptq4-ordered")
)
def test_mapped_weights_give_the_same_bits(cache, name):
    check_round_trip(cache, checkpoint(name) if name in CASES else tiny_model(name))


@pytest.mark.full
@pytest.mark.parametrize("name", NEWER_FAMILIES)
def test_so_do_the_newer_families(cache, name):
    check_round_trip(cache, tiny_model(name), quantization="int4")


@pytest.mark.heavy
def test_a_published_model_is_packed_in_batches_and_stays_compact(cache):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    check_round_trip(cache, name)
    [entry] = entries()
    assert entry["model"] == name
    assert (entry["bytes"] < 210e6) == ("avx2" in NATIVE_TIERS)


@pytest.mark.heavy
def test_each_rank_has_its_file(cache):
    check_round_trip(cache, tiny_model("qwen3_moe"), count=2, tensor_parallel_size=2)
    assert pack(tiny_model("qwen3_moe"), "-tp", "2") in files(cache) and len(files(cache)) == 2


def test_each_gguf_model_of_a_folder_has_its_file(cache, tmp_path):
    shutil.copy(gguf_files.checkpoint(), tmp_path / "a.gguf")
    shutil.copy(gguf_files.checkpoint("gguf-qwen2"), tmp_path / "b.gguf")
    check_round_trip(cache, f"{tmp_path}:a")
    assert answer(tmp_path / "a.gguf")[1] and answer(f"{tmp_path}:b")[1] is None


@pytest.mark.heavy
def test_ranks_with_a_draft_and_without_do_not_take_each_others_file():
    words = [predicting_model(), "-tp", "2"]
    assert pack(*words) != pack(*words, "-sc.method", "mtp")


def test_a_draft_has_its_file(cache):
    check_round_trip(cache, predicting_model(), count=2, speculative_config={"method": "mtp"})


@pytest.mark.heavy
def test_an_encoder_is_packed(tmp_path):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"input": "hi"}}
    words = ["run-batch", pooler("bert"), "-i", "-", "-o", "-"]

    def vector():
        result = json.loads(dunlin(*words, piped=json.dumps(line).encode()).stdout)
        return result["response"]["body"]["data"][0]["embedding"]

    before = vector()
    file = pack(pooler("bert"))
    assert vector() == before
    flip(file, 0, file.stat().st_size // 4)
    assert vector() != before


def test_the_values_come_from_the_file_unless_it_is_turned_off(model):
    expected, _ = answer(model)
    flip(pack(model), 0, 20000)
    assert answer(model)[0] != expected
    assert answer(model, weight_cache=False) == (expected, None)


def test_only_what_shapes_weights_chooses_another_file(cache, model):
    plain = pack(model)
    for same in ["--max-model-len=64", "--kv-cache-dtype=fp8", "--threads=1"]:
        assert pack(model, same) == plain
    assert pack(f"{model}/../model/") == plain
    others = ["-q=int4", "-q=int8", "--dtype=float32", "--no-compact-bf16", "--runner=pooling"]
    others += ['--hf-overrides={"num_hidden_layers": 1}']
    assert len({plain, *(pack(model, flag) for flag in others)}) == len(others) + 1
    assert answer(model, isa="portable")[1] is None or NATIVE_TIERS == ["portable"]


def overwrite_in_place(model, _file):
    """With the size and the time of modification that it had."""
    [weights] = model.glob("*.safetensors")
    before = weights.stat()
    flip(weights, before.st_size - 2000, 1000)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_config(model, _file):
    (model / "config.json").write_text(json.dumps(read_config(model) | {"rms_norm_eps": 0.1}))


SPOILERS = {
    "checkpoint has changed": overwrite_in_place,
    "has changed since": edit_config,
    "cut short or damaged": lambda _, file: os.truncate(file, file.stat().st_size - 100),
    "it is cut short": lambda _, file: os.truncate(file, 0),
    "it is damaged": lambda _, file: flip(file, file.stat().st_size - 4400),
    "another version": lambda _, file: flip(file, file.stat().st_size - 1),
    "other users": lambda _, file: file.chmod(0o666),
    "not a file": lambda _, file: (file.unlink(), os.mkfifo(file)),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_stale_file_is_skipped_with_a_notice_or_made_again(cache, model, cause):
    file = pack(model)
    SPOILERS[cause](model, file)
    expected, _ = answer(model, weight_cache=False)
    assert answer(model) == (expected, None)
    notice = dunlin("run", model, *SAY).stderr
    assert f"{file}: " in notice and cause in notice and "dunlin pack" in notice
    assert answer(model, weight_cache=True) == (expected, str(file))
    assert files(cache) == [file]


def check_is_stale(model):
    assert answer(model) == answer(model, weight_cache=False)


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_blob_that_is_written_through_its_link_has_changed(model, tmp_path, keeps_time):
    blob = tmp_path / "blobs" / ("a" * 64)
    blob.parent.mkdir()
    (model / "model.safetensors").rename(blob)
    (model / "model.safetensors").symlink_to(blob)
    os.utime(blob, (1e9, 1e9 + 0.5))
    file = pack(model)
    # As a container's image has it.
    Path(shutil.copy(blob, tmp_path / "copy")).rename(blob)
    os.utime(blob, (1e9, 1e9))
    assert answer(model)[1] == str(file)
    size = blob.stat().st_size
    flip(blob, *((size // 2, size // 2) if keeps_time else (size - 2,)))
    if keeps_time:
        os.utime(blob, (1e9, 1e9))
    check_is_stale(model)


def test_an_index_that_picks_another_copy_of_a_tensor_is_a_change(model):
    from safetensors.torch import save_file

    tensors, name = read_tensors(model), "model.layers.0.mlp.up_proj.weight"
    (model / "model.safetensors").rename(model / "a.safetensors")
    save_file(
        {"model.norm.weight": tensors["model.norm.weight"], name: -tensors[name]}, model / "b"
    )
    places = dict.fromkeys(tensors, "a.safetensors") | {"model.norm.weight": "b"}
    index = model / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    pack(model)
    index.write_text(json.dumps({"weight_map": places | {name: "b"}}))
    check_is_stale(model)


def test_a_cache_out_of_reach_is_nothing_to_a_start_that_did_not_ask_for_it(model, monkeypatch):
    monkeypatch.setenv("DUNLIN_CACHE", os.devnull)
    assert os.devnull not in dunlin("run", model, *SAY).stderr
    assert "DUNLIN_CACHE names another place" in refusal("pack", model, status=1)


def test_nor_is_a_config_that_only_the_cache_would_read(model):
    (model / "processor_config.json").mkdir()
    dunlin("run", model, *SAY)
    assert "processor_config.json" in refusal("pack", model, status=1)


def test_waking_maps_the_file_again_and_new_weights_leave_it(cache, model):
    file = pack(model)
    variables = {"VLLM_SERVER_DEV_MODE": "1", "DUNLIN_CACHE": str(cache.parent)}
    body = {"prompt": "hello", "temperature": 0, "max_tokens": 2, "logprobs": 3}
    with Server(model, "--enable-sleep-mode", "--weight-cache", environment=variables) as server:

        def state_after(path, order=None):
            assert server.request("POST", path, order).status == 200
            is_mapped = str(file) in Path(f"/proc/{server.process.pid}/maps").read_text()
            return is_mapped, "sleep" in path or server.post(COMPLETIONS, body)["choices"]

        before = server.post(COMPLETIONS, body)["choices"]
        assert state_after("/sleep?level=2") == (False, True)
        assert state_after("/wake_up") == (True, before)
        written = file.read_bytes()
        overwrite_in_place(model, file)
        is_mapped, after = state_after("/collective_rpc", {"method": "reload_weights"})
        assert not is_mapped and after != before and file.read_bytes() == written


def start_packing(model, most_bytes=None, on_excess=signal.SIG_IGN):
    def limit():
        signal.signal(signal.SIGXFSZ, on_excess)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [DUNLIN, "pack", model], env=environment({}), preexec_fn=most_bytes and limit, **pipes
    )


def test_a_full_disk_or_a_kill_leaves_nothing_to_use(cache, model):
    full = start_packing(model, 10000)
    assert f"cannot write {cache}/" in full.communicate()[1] and full.returncode == 1
    assert os.listdir(cache) == ["lock"]
    killed = start_packing(model, 10000, signal.SIG_DFL)
    killed.communicate()
    assert killed.returncode == -signal.SIGXFSZ and not files(cache)
    dunlin("cache", "prune")
    assert os.listdir(cache) == ["lock"]


def test_writers_do_not_collide(cache, model):
    writers = [start_packing(model) for _ in range(4)]
    names = {writer.communicate()[0].strip() for writer in writers}
    assert [writer.returncode for writer in writers] == [0] * 4
    assert names == set(map(str, files(cache))) and len(names) == 1
    assert [entry["fault"] for entry in entries("verify")] == [None]


def test_ctrl_c_ends_the_wait_for_another_writer(cache, model):
    cache.mkdir(mode=0o700, parents=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(
            [DUNLIN, "pack", model],
            env=environment({}),
            stderr=subprocess.PIPE,
            preexec_fn=heed_ctrl_c,
        ) as waiter:
            assert b"waiting for another process" in waiter.stderr.readline()
            waiter.send_signal(signal.SIGINT)
    assert waiter.returncode == -signal.SIGINT and not files(cache)


def test_a_folder_that_others_can_write_to_is_refused(cache, model):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert f"{cache}/ (other users can write to it)" in refusal("pack", model, status=1)


def test_what_cannot_be_packed_is_refused(model):
    assert "only the CPU" in refusal("pack", model, "--device=cuda", status=2)
    assert "dummy" in refusal("pack", model, "--load-format=dummy", status=2)
    assert "list, verify or prune" in refusal("cache", "clean", status=2)


def test_the_cache_is_listed_verified_and_pruned(cache, model, tmp_path):
    assert entries() == entries("prune") == [] and not cache.exists()
    gone = shutil.copytree(model, tmp_path / "gone")
    sound, damaged, orphan = pack(model), pack(model, "-q", "int8"), pack(gone)
    (cache / "notes.txt").write_text("not ours")
    (cache.parent / "executables").mkdir()
    (cache.parent / "executables" / ("a" * 32)).write_text("12345")
    shutil.rmtree(gone)
    flip(damaged, 5000)

    def faults(*words, **keywords):
        found = entries(*words, **keywords)
        return {Path(entry["path"]): entry["fault"] for entry in found if entry["fault"]}

    assert faults() == {orphan: "its checkpoint is gone"}
    assert {entry["bytes"] for entry in entries()} == {5, *(f.stat().st_size for f in files(cache))}
    assert f"{model}: int8 for " in dunlin("cache").stdout
    both = faults("verify", status=1)
    assert both == {orphan: "its checkpoint is gone", damaged: "its checksum is wrong"}
    assert faults("prune") == both and files(cache) == [sound]
    assert entries("prune", "--all", "no such model") == []
    assert len(entries("prune", "--all")) == 2
    assert sorted(os.listdir(cache)) == ["lock", "notes.txt"] and entries() == []


def test_a_link_to_nowhere_does_not_hide_the_other_entries(cache, model):
    file = pack(model)
    (cache / "0.weights").symlink_to("nowhere")
    assert [entry["fault"] for entry in entries()] == ["No such file or directory", None]
    assert len(entries("prune")) == 1 and files(cache) == [file]


@pytest.fixture
def mixture(tmp_path):
    """Six layers of experts, and a share of memory that has no room for them."""
    source = tiny_model("mixtral")
    config = read_config(source) | {"num_hidden_layers": 6, "intermediate_size": 4096}
    tensors = {}
    for name, tensor in read_tensors(source).items():
        if ".experts." in name:
            axis = int(".w2." in name)
            copies = [4096 if i == axis else 1 for i in range(2)]
            tensor = (tensor.repeat(copies).narrow(axis, 0, 4096) / 8).contiguous()
        for layer in range(6) if ".layers.0." in name else [] if ".layers." in name else [0]:
            tensors[name.replace(".layers.0.", f".layers.{layer}.")] = tensor.clone()
    folder = tmp_path / "mixture"
    folder.mkdir()
    write_model(folder, source, tensors, config)
    flags = ["--max-model-len=64", "--max-num-seqs=1", "--max-num-batched-tokens=16"]
    whole = json.loads(dunlin("inspect", folder, *flags, "--json").stdout)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    share = (whole["memory_needed_bytes"] - whole["weight_bytes"] / 2) / memory
    return folder, flags, f"--gpu-memory-utilization={share:.12f}", whole


def test_a_mixture_that_is_too_large_runs_once_it_is_packed(mixture):
    folder, flags, limit, whole = mixture
    assert not whole["experts_on_disk"] and whole["resident_weight_bytes"] == whole["weight_bytes"]
    options = {"max_model_len": 64, "max_num_seqs": 1, "max_num_batched_tokens": 16}
    expected, _ = answer(folder, **options)
    assert "`dunlin pack MODEL`" in refusal("run", folder, *SAY, *flags, limit, status=1)
    assert "stays in memory" in dunlin("inspect", folder, *flags, limit).stdout

    def report():
        return json.loads(dunlin("inspect", folder, *flags, limit, "--json").stdout)

    assert not report()["fits"]
    file = pack(folder, *flags, limit)
    packed = report()
    assert packed["fits"] and packed["experts_on_disk"] and packed["weight_file"] == str(file)
    experts = whole["weight_bytes_by_part"]["experts"]
    assert packed["resident_weight_bytes"] == whole["weight_bytes"] - experts
    assert experts / 6 <= packed["expert_room_bytes"] < experts
    assert "read from disk" in dunlin("run", folder, *SAY, *flags, limit).stderr
    share = float(limit.partition("=")[2])
    assert answer(folder, gpu_memory_utilization=share, **options) == (expected, str(file))

    edit_config(folder, file)
    assert "`dunlin pack MODEL`" in refusal("run", folder, *SAY, *flags, limit, status=1)
