"""The defaults fit within each kind of limit on memory, and what cannot fit is refused."""

import json
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from checkpoint_files import edit_json
from paths import BINDING_VARIABLES, DUNLIN, smol_folder
from serving import COMPLETIONS, ENDLESS_CONTEXT, Server
from tiny import tiny_model

ASK = ["--raw", "Hello", "--max-tokens", 4, "--temperature", 0, *ENDLESS_CONTEXT]
GB = 10**9
PYTHON = ["env", *map("=".join, BINDING_VARIABLES.items()), sys.executable, "-c"]


def finish(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, input="", timeout=120)


def report(*command):
    return json.loads(finish(*command, "--json").stdout)


def under_ulimit(flag, kib):
    return ["sh", "-c", f'ulimit {flag} {kib}; exec "$0" "$@"']


def in_cgroup(file, limit):
    """Shows the command a cgroup folder of our making, in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mount -t tmpfs tmpfs /sys/fs/cgroup; cd /sys/fs/cgroup"
    if (
        "0::" not in Path("/proc/self/cgroup").read_text()
        or finish(*unshare, mount).returncode != 0
    ):
        pytest.skip("this needs cgroups of version 2, and the right to mount")
    fill = f"echo {limit} >{file}; echo anon {GB // 10} >memory.stat"
    return [*unshare, f'{mount}; {fill}; exec "$0" "$@"']


def sizes_in_refusal(done, limit):
    sizes = re.search(
        rf"needs ([\d.]+) GB.* but ([\d.]+) GB is available under {limit}", done.stderr
    )
    assert done.returncode == 1 and sizes, done.stderr
    return float(sizes[1]), float(sizes[2])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Arguments for a model of over 2 GB."""
    folder = tmp_path_factory.mktemp("large")
    shutil.copytree(tiny_model(), folder, dirs_exist_ok=True)
    edit_json(folder, intermediate_size=3_000_000)
    return [folder, "--load-format", "dummy"]


# Heavy, since a sanitizer reserves terabytes.
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flag", "kib", "flags"),
    [
        ("-v", 8_000_000, []),
        ("-v", 600_000, []),
        ("-v", 2_000_000, ["--threads", 64]),
        ("-v", 1_000_000, ["-tp", 2]),
        ("-d", 400_000, []),
    ],
)
def test_the_defaults_start_under_ulimit(flag, kib, flags):
    command = [DUNLIN, "run", tiny_model(), *ASK, *flags]
    done = finish(*under_ulimit(flag, kib), *command)
    assert (done.returncode, done.stdout) == (0, finish(*command).stdout), done.stderr


@pytest.mark.heavy
def test_the_threads_that_load_leave_addresses_for_the_cache():
    command = [DUNLIN, "run", smol_folder(), "Hi", "--max-tokens", 1, "--threads", 32]
    done = finish(*under_ulimit("-v", 1_200_000), *command)
    assert done.returncode == 0, done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kib", "call", "shared"),
    [(64_000_000, "LLM", False), (1_500_000, "LLM", True), (1_500_000, "inspect", False)],
)
def test_a_program_keeps_its_heaps_unless_addresses_are_short(kib, call, shared):
    program = f"""if True:
        import ctypes, dunlin, threading
        if {call == "LLM"}:
            dunlin.LLM({str(tiny_model())!r})
        else:
            library = ctypes.CDLL({BINDING_VARIABLES["DUNLIN_LIBRARY"]!r})
            report = ctypes.byref(ctypes.c_char_p())
            assert library.dunlin_inspect({bytes(tiny_model())!r}, None, report, None) == 0
        started = threading.Barrier(6)
        for _ in range(5):
            threading.Thread(target=started.wait).start()
        started.wait()
        ctypes.CDLL(None).malloc_stats()"""
    done = finish(*under_ulimit("-v", kib), *PYTHON, program)
    assert "Arena 0" in done.stderr and ("Arena 5" not in done.stderr) == shared, done.stderr


@pytest.mark.heavy
def test_a_limit_that_is_far_off_does_not_shrink_the_cache():
    share = GB / psutil.virtual_memory().total
    inspect = [DUNLIN, "inspect", tiny_model(), *ENDLESS_CONTEXT, "--gpu-memory-utilization", share]
    limited = report(*under_ulimit("-v", 10**9), *inspect)
    assert limited["kv_cache_bytes"] == report(*inspect)["kv_cache_bytes"]


@pytest.mark.heavy
def test_a_server_under_ulimit_has_room_for_requests():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (GB, GB))

    with Server(tiny_model(), *ENDLESS_CONTEXT, preexec_fn=limit) as server:
        body = {"prompt": ["a"] * 20, "max_tokens": 2, "user": "a" * 20_000_000}
        assert len(server.post(COMPLETIONS, body)["choices"]) == 20


@pytest.mark.heavy
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_model_too_large_for_ulimit(flag, large):
    done = finish(*under_ulimit(flag, 1_000_000), DUNLIN, "run", *large, *ASK)
    needed, available = sizes_in_refusal(done, f"ulimit {flag}")
    assert needed > 2 and 0.3 < available < 1.024


@pytest.mark.parametrize("file", ["memory.high", "memory.max"])
def test_a_cgroup(file, large):
    limited = [*in_cgroup(file, GB), DUNLIN]
    sizes = report(*limited, "inspect", tiny_model(), *ENDLESS_CONTEXT)
    assert sizes["fits"] and 0.5 * GB < sizes["kv_cache_bytes"] < 0.9 * GB
    needed, available = sizes_in_refusal(finish(*limited, "run", *large, *ASK), file)
    assert needed > 2 and available == 0.9


def test_gpu_memory_utilization(large):
    share = ["--gpu-memory-utilization", 0.01]
    most = 0.01 * psutil.virtual_memory().total
    inspect = [DUNLIN, "inspect", tiny_model(), *ENDLESS_CONTEXT, *share]
    sizes = report(*inspect)
    assert sizes["fits"] and sizes["kv_cache_bytes"] < sizes["memory_available_bytes"] <= most
    assert report(*inspect, "--kv-cache-memory-bytes", int(2 * most))["fits"]

    done = finish(DUNLIN, "run", *large, *ASK, "--gpu-memory-utilization", 0.0005)
    needed, available = sizes_in_refusal(done, "gpu_memory_utilization")
    assert needed > 2 and available == pytest.approx(
        sizes["memory_available_bytes"] / 20 / GB, abs=0.006
    )
    for bad in (0, 1.5, -1):
        done = finish(DUNLIN, "inspect", tiny_model(), f"--gpu-memory-utilization={bad}")
        assert done.returncode == 2 and "--gpu-memory-utilization" in done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("share", "words"), [(1e-6, "under gpu_memory_utilization"), (0, "must be above 0")]
)
def test_gpu_memory_utilization_in_python(share, words):
    program = f"import dunlin; dunlin.LLM({str(tiny_model())!r}, gpu_memory_utilization={share})"
    assert words in finish(*PYTHON, program).stderr
