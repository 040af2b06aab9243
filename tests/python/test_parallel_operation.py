"""Starting and ending the ranks of the command, on one host and on two, and their faults."""

import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from checkpoint_files import edit_json
from cli_helpers import heed_ctrl_c
from hosts import two_hosts
from library import FOR_MPI, MPIRUN, NATIVE_TIERS, ON_ONE_HOST, run
from paths import BINDING_VARIABLES, BUILD, DUNLIN, ROOT
from quantized import edited, heavy_but
from serving import (
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    PATIENCE_S,
    Server,
    long_context,
    parse_events,
    read_reply,
    wait_for,
)
from test_parallel import EXACT, alone, distributions, layout, model_of
from test_speculation import WORKLOAD, bits
from tiny import VOCAB, tiny_model

ENVIRONMENT = os.environ | FOR_MPI
LOCAL = [*MPIRUN, *ON_ONE_HOST]
ASK = ["--raw", "Hello", "--max-tokens", "8", "--temperature", "0", "--dtype", "float32"]
FOREVER = ["--raw", "a", "--ignore-eos", *ENDLESS_CONTEXT]


def finish(*command, **more):
    words = [str(word) for word in command]
    more = {"env": ENVIRONMENT, "input": ""} | more
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S, **more)


def only_error(done):
    errors = [line for line in done.stderr.splitlines() if line.startswith("dunlin: error")]
    assert done.returncode != 0 and len(errors) == 1, done.stderr
    return errors[0]


def ranks_under(pid):
    return sorted(psutil.Process(pid).children(), key=lambda rank: int(rank.cmdline()[2]))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def all_must_end(process):
    family = psutil.Process(process.pid).children(recursive=True)
    try:
        yield
        assert process.wait(PATIENCE_S) != 0
        wait_for(lambda: all(map(is_gone, family)))
    finally:
        process.kill()
        for member in family:
            if not is_gone(member):
                member.kill()


@contextmanager
def streaming(*command):
    """A command in mid-answer, of which every process must end after the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = [str(word) for word in command]
    with subprocess.Popen(
        words, env=ENVIRONMENT, start_new_session=True, preexec_fn=heed_ctrl_c, **pipes
    ) as process:
        assert process.stdout.read(10), process.stderr.read()
        with all_must_end(process):
            yield process
            process.errors = process.communicate(timeout=PATIENCE_S)[1].decode()


def test_the_flag_is_enough_and_so_is_mpirun():
    command = [DUNLIN, "run", tiny_model(), *ASK]
    expected = finish(*command, input="piped").stdout
    # mpirun gives its ranks a terminal, which gets no control characters.
    on_terminal = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", expected)
    for launcher, shown in (([], expected), ([*LOCAL, "-n", 2], on_terminal)):
        done = finish(*launcher, *command, "-tp", 2, input="piped")
        assert (done.returncode, done.stdout) == (0, shown), done.stderr


@pytest.mark.heavy
def test_batch_files_and_bench(tmp_path):
    body = {"prompt": "Hello", "max_tokens": 5, "temperature": 0}
    line = {"custom_id": "a", "method": "POST", "url": COMPLETIONS, "body": body}
    command = [DUNLIN, "run-batch", tiny_model(), "-i", "-", "-o", "-", "--dtype", "float32"]
    one, two = (
        json.loads(finish(*command, *flags, input=json.dumps(line)).stdout)["response"]["body"]
        for flags in ([], ["-pp", 2])
    )
    assert one["choices"] == two["choices"]
    sizes = ["--input-len", 40, "--output-len", 4, "--repetitions", 1, "--threads", 1]
    done = finish(DUNLIN, "bench", tiny_model(), "-dp", 2, "--json", *sizes)
    assert json.loads(done.stdout)["ranks"] == 2, done.stderr


@pytest.mark.parametrize(
    "case", heavy_but(["gpt_oss d2+p2+e", "phi3 t2+s+p2", "deepseek_v3 t3+d2"], "gpt_oss d2+p2+e")
)
def test_shared_memory_gives_the_same_bits_as_mpi(case, tmp_path):
    name, each = case.split()
    sizes = layout(each)
    flags = [f"--{key}" if size is True else f"--{key}={size}" for key, size in sizes.items()]
    # A step's rows are more than a ring holds.
    prompts = np.random.default_rng(0).integers(3, VOCAB, (4, 900)).tolist()
    body = {"prompt": prompts, "max_tokens": 4, "seed": 1, "logprobs": 2}
    line = {"custom_id": "a", "method": "POST", "url": COMPLETIONS, "body": body}
    (tmp_path / "in").write_text(json.dumps(line))
    flags += ["--max-num-batched-tokens", 1024, *long_context(1024), "-i", tmp_path / "in"]
    choices = []
    for launcher in ([], [*LOCAL, "-n", math.prod(sizes.values())]):
        out = tmp_path / f"out{len(choices)}"
        done = finish(*launcher, DUNLIN, "run-batch", tiny_model(name), *flags, "-o", out)
        assert done.returncode == 0, done.stderr
        choices.append(json.loads(out.read_text())["response"]["body"]["choices"])
    assert choices[0] == choices[1] and len(choices[0]) == 4


@pytest.mark.skipif(psutil.cpu_count(logical=False) < 2, reason="this needs two cores")
def test_ranks_divide_the_cores():
    with Server(tiny_model(), "-tp", 2) as server:
        ranks = [psutil.Process(server.process.pid), *ranks_under(server.process.pid)]
        first, second = (set(rank.cpu_affinity()) for rank in ranks)
    assert first.isdisjoint(second) and first | second == os.sched_getaffinity(0)


def test_only_the_server_listens():
    with Server(tiny_model(), "-tp", 2) as server:
        leader = psutil.Process(server.process.pid)
        listening = [
            tuple(connection.laddr)
            for process in [leader, *leader.children(recursive=True)]
            for connection in process.net_connections("inet")
            if not connection.raddr
        ]
        assert listening == [("127.0.0.1", server.port)]


@pytest.mark.heavy
def test_ranks_under_mpirun_on_one_host_do_not_listen():
    with streaming(*MPIRUN, "-n", 2, DUNLIN, "run", tiny_model(), *FOREVER, "-tp", 2) as process:
        ranks = psutil.Process(process.pid).children()
        listening = [c for rank in ranks for c in rank.net_connections("inet") if not c.raddr]
        process.terminate()
    assert len(ranks) == 2 and listening == []


@pytest.mark.heavy
@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)]
)
def test_a_signal_to_every_process_lets_streams_finish(stop):
    body = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True, "stream": True}
    with (
        Server(tiny_model(), "-tp", 2, "--shutdown-timeout", 600, *ENDLESS_CONTEXT) as server,
        server.begin(COMPLETIONS, body) as stream,
    ):
        stream.recv(1, socket.MSG_PEEK)
        leader = psutil.Process(server.process.pid)
        for process in [*leader.children(recursive=True), leader]:
            process.send_signal(stop)
        assert parse_events(read_reply(stream).body)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(PATIENCE_S) == 0


def test_a_single_process_does_not_load_mpi():
    with Server(tiny_model()) as server:
        assert not [m for m in psutil.Process(server.process.pid).memory_maps() if "mpi" in m.path]
        assert psutil.Process(server.process.pid).children() == []


@pytest.mark.heavy
def test_joining_without_a_launcher_starts_nothing():
    program = """if True:
        import ctypes, psutil, sys
        library, leads = ctypes.CDLL(sys.argv[1]), ctypes.c_bool()
        print(library.dunlin_join(ctypes.byref(leads), None), leads.value)
        print(psutil.Process().children(), psutil.Process().net_connections("inet"))
        library.dunlin_leave()"""
    done = finish(sys.executable, "-c", program, BINDING_VARIABLES["DUNLIN_LIBRARY"])
    assert (done.returncode, done.stdout) == (0, "0 True\n[] []\n"), done.stderr


@pytest.mark.heavy
def test_a_build_without_mpi_lacks_only_launchers(tmp_path):
    flags = ["-std=c11", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    objects = [
        path
        for folder in ("dunlin_cli.dir", "dunlin_server.dir", "dunlin_objects.dir")
        for path in (DUNLIN.parent / "CMakeFiles" / folder).rglob("*.o")
        if path.name != "mpi.c.o"
        and any((root / str(path).split(".dir/")[1][:-2]).exists() for root in (ROOT, BUILD))
    ]
    listing = (ROOT / "cmake/libraries.cmake").read_text()
    names = " ".join(re.findall(r"IMPORTED_TARGET([^)]*)", listing))
    libraries = finish("pkg-config", "--libs", *names.split()).stdout.split()
    source = ROOT / "src/parallel/mpi.c"
    built = finish("cc", *flags, source, *objects, *libraries, "-lm", "-o", tmp_path / "dunlin")
    assert built.returncode == 0, built.stderr
    command = [tmp_path / "dunlin", "run", tiny_model(), *ASK, "-pp", 2]
    assert finish(*command).returncode == 0
    assert "built without it" in only_error(finish("env", "PMIX_RANK=0", *command))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tp 7", "tensor_parallel_size is 7, but the model has only 6 attention heads"),
        ("-pp 3", "pipeline_parallel_size is 3, but the model has only 2 layers"),
        ("-tp 2 -ep", "needs an expert for each of 2 ranks, but the model has 0"),
        ("-dp 1000 -pp 2", "2000 ranks, more than the limit of 1024"),
        ("-tp 2 --hf-overrides.intermediate_size 1", "too narrow to slice over 2 ranks"),
        ("-tp 2 --kv-cache-memory-bytes 1000G", "rank 0 on "),
    ],
)
def test_impossible_layouts(flags, message):
    assert message in only_error(finish(DUNLIN, "run", tiny_model(), *ASK, *flags.split()))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tp 2", "multiply to 2, but the job has 3 ranks"),
        ("", "multiply to 1, but the job has 3 ranks"),
        ("-pp 3", "only 2 layers"),
        ("-tp 3 --treads 2", "did you mean --threads"),
    ],
)
def test_faults_under_mpirun_are_reported_once(flags, message):
    done = finish(*LOCAL, "-n", 3, DUNLIN, "run", tiny_model(), *ASK, *flags.split())
    assert message in only_error(done)


def unequal_ranks(tmp_path, second=(DUNLIN,)):
    """Two ranks that each find the model in a folder of their own."""
    words = ["run", "model", *ASK, "-tp", 2]
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "model").symlink_to(tiny_model())
    first = ["-n", 1, "-wdir", tmp_path / "0", DUNLIN, *words]
    return only_error(finish(*LOCAL, *first, ":", "-n", 1, "-wdir", tmp_path, *second, *words))


@pytest.mark.heavy
@pytest.mark.parametrize("difference", ["weights", "config", "missing", "version", "kernels"])
def test_ranks_that_differ(difference, tmp_path):
    model, second, message = tmp_path / "model", [DUNLIN], "has a different checkpoint"
    shutil.copytree(tiny_model(), model)
    if difference == "weights":
        edited(tiny_model(), model, lambda tensors, _: tensors["model.norm.weight"].mul_(2))
    elif difference == "config":
        edit_json(model, rms_norm_eps=0.1)
    elif difference == "missing":
        (model / "model.safetensors").unlink()
        message = "safetensors"
    elif difference == "version":
        version = finish(DUNLIN, "--version").stdout.split()[1].encode()
        second = [shutil.copy(DUNLIN, tmp_path / "dunlin")]
        second[0].write_bytes(DUNLIN.read_bytes().replace(version, b"9" + version[1:]))
        message = "runs version 9."
    elif len(NATIVE_TIERS) == 1:
        pytest.skip("this CPU has one tier")
    else:
        second, message = ["env", "DUNLIN_ISA=portable", DUNLIN], "has the portable kernels"
    error = unequal_ranks(tmp_path, second)
    assert "rank 1 on " in error and message in error


@pytest.mark.heavy
def test_a_rank_short_of_memory(tmp_path):
    (tmp_path / "model").symlink_to(tiny_model())
    limited = ["sh", "-c", 'ulimit -d 120000; exec "$0" "$@"', DUNLIN]
    error = unequal_ranks(tmp_path, limited)
    assert "rank 1 on " in error and "available under ulimit -d" in error


@pytest.mark.heavy
@pytest.mark.parametrize("end", ["ctrl-c", "kill", "kill a rank", "stop a rank"])
def test_no_rank_outlives_the_command(end):
    with streaming(DUNLIN, "run", tiny_model(), *FOREVER, "-tp", 3, "--rank-timeout", 5) as process:
        victim = ranks_under(process.pid)[-1]
        {
            "ctrl-c": lambda: os.killpg(process.pid, signal.SIGINT),
            "kill": process.kill,
            "kill a rank": victim.kill,
            "stop a rank": victim.suspend,
        }[end]()
    assert ("rank_timeout" in process.errors) == (end == "stop a rank"), process.errors
    assert ("another rank has ended (signal 9)" in process.errors) or end != "kill a rank"


@pytest.mark.heavy
@pytest.mark.skipif(os.getuid() != 0, reason="this needs root")
def test_no_rank_outlives_a_privileged_command(tmp_path):
    """A set-group-ID program starts as one with capabilities does, such as that for port 80."""
    command = shutil.copy(DUNLIN, tmp_path / "dunlin")
    os.chown(command, 0, 1)
    command.chmod(0o2755)
    with streaming(command, "run", tiny_model(), *FOREVER, "-tp", 2) as process:
        process.kill()


@pytest.mark.heavy
def test_an_idle_server_sleeps_and_then_drains():
    flags = ["-tp", 2, "-pp", 2, "--rank-timeout", 4, *ENDLESS_CONTEXT]
    with Server(tiny_model(), *flags) as server:
        body = {"prompt": "Hello", "max_tokens": 300, "ignore_eos": True, "seed": 1}
        first = server.post(COMPLETIONS, body)["choices"]
        family = [psutil.Process(server.process.pid), *ranks_under(server.process.pid)]
        before = [sum(process.cpu_times()[:2]) for process in family]
        time.sleep(6)  # past the timeout, and past the trimming of free pages
        used = [sum(p.cpu_times()[:2]) - start for p, start in zip(family, before, strict=True)]
        assert len(used) == 4 and max(used) < 0.6
        assert server.post(COMPLETIONS, body)["choices"] == first
    assert all(map(is_gone, family))


@pytest.mark.heavy
@pytest.mark.parametrize("busy", [True, False])
def test_clients_of_a_server_that_loses_a_rank(busy):
    flags = ["-dp", 2, "--rank-timeout", 2, *ENDLESS_CONTEXT]
    server = Server(tiny_model(), *flags).__enter__()
    with all_must_end(server.process), server.connect() as waiting:
        if busy:
            stream = server.begin(COMPLETIONS, ENDLESS | {"stream": True})
            assert b"200" in stream.recv(100)
        [victim] = ranks_under(server.process.pid)
        victim.kill() if busy else victim.suspend()
        if busy:
            with stream, stream.makefile("rb") as events:
                assert b"[DONE]" not in events.read()
        assert waiting.recv(100) == b""
    server.client.close()
    server.folder.cleanup()


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("hosts")) as made:
        yield made


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case",
    ["llama t2", "phi3 t2+s+p2", "fp8-deepseek-ragged d3+e", "awq-deepseek t2+d2", "mxfp4 p2"],
)
def test_two_hosts(case, hosts):
    name, each = case.split()
    options = EXACT | layout(each)
    found = distributions(model_of(name), launcher=hosts.mpirun, **options)
    assert np.abs(found - alone(name)).max() < 1e-4
    before = hosts.bytes_received_by_second()
    chunked = run(model_of(name), WORKLOAD, launcher=hosts.mpirun, max_num_seqs=2, **options)
    assert bits(chunked) == bits(run(model_of(name), WORKLOAD, **options))
    assert hosts.bytes_received_by_second() > before + 100_000


@pytest.mark.heavy
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_killed_on_two_hosts(rank, hosts):
    with streaming(*hosts.mpirun(2), DUNLIN, "run", tiny_model(), *FOREVER, "-tp", 2):
        ranks = [
            process
            for process in psutil.process_iter(["name", "environ"])
            if process.info["name"] == "dunlin" and str(hosts.agent) in str(process.info["environ"])
        ]
        by_rank = {int(p.info["environ"]["OMPI_COMM_WORLD_RANK"]): p for p in ranks}
        assert len(by_rank) == 2
        by_rank[rank].kill()
    wait_for(lambda: all(map(is_gone, ranks)))


def test_inspect_sizes_each_rank():
    def report(*flags):
        return json.loads(finish(DUNLIN, "inspect", tiny_model("gpt_oss"), "--json", *flags).stdout)

    whole, sliced, staged = report(), report("-tp", 2), report("-pp", 3)
    assert whole["bytes_exchanged_per_token"] == whole["bytes_exchanged_per_output"] == 0
    assert sliced["parameters"] == whole["parameters"] and sliced["attention_heads"] == 6
    for spread in (sliced, staged):
        ranks = spread["by_rank"]
        assert sum(rank["kv_bytes_per_token"] for rank in ranks) == whole["kv_bytes_per_token"]
        assert max(rank["weight_bytes"] for rank in ranks) < 0.7 * whole["weight_bytes"]
    assert sum(rank["weight_bytes"] for rank in staged["by_rank"]) == whole["weight_bytes"]
    # Rows of 90 floats: both ways after the embedding and twice in each of three layers.
    assert sliced["bytes_exchanged_per_token"] == 2 * 7 * 90 * 4
    assert staged["bytes_exchanged_per_token"] == 2 * 90 * 4
    shown = finish(DUNLIN, "inspect", tiny_model("gpt_oss"), "-pp", 3).stdout
    assert len(re.findall(r"(?m)^Rank \d .* of weights", shown)) == 3
