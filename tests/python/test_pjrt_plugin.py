"""Finding and opening PJRT plug-ins, and what a user sees when one fails."""

import json
import os
import shutil
import signal
import subprocess

import devices
import pytest
from cli_helpers import dunlin, refusal
from paths import BUILD
from pjrt_tools import FAKE_PLUGIN, calls, faked
from serving import COMPLETIONS, ENDLESS, ENDLESS_CONTEXT, Server, error_of, read_reply
from test_run_batch import Batch, line
from tiny import tiny_model

pytestmark = pytest.mark.device("pjrt")

RUN = ["--raw", "abc", "--max-tokens", "4", "--temperature", "0"]
SHORT = {"prompt": "abc", "max_tokens": 4, "ignore_eos": True, "temperature": 0}


def failure(*flags, **variables):
    return refusal("run", tiny_model(), *RUN, *flags, status=1, **variables)


def report(*flags, **variables):
    return json.loads(dunlin("inspect", tiny_model(), "--json", *flags, **variables).stdout)


def test_a_file_that_is_no_plugin_is_named(tmp_path):
    (tmp_path / "text.so").write_text("not a library\n" * 20)
    os.mkfifo(tmp_path / "pipe.so")
    causes = {
        tmp_path / "absent.so": "No such file",
        tmp_path: "is not a file",
        tmp_path / "pipe.so": "is not a file",
        tmp_path / "text.so": "invalid ELF header",
        BUILD / "libdunlin.so": "has no GetPjrtApi",
        FAKE_PLUGIN: "gives nothing",
    }
    for path, cause in causes.items():
        message = failure("--device", "pjrt", "--pjrt-plugin", path)
        assert str(path) in message and cause in message


def test_a_plugin_whose_download_broke_off_is_named(tmp_path):
    with open(devices.pjrt_plugin(), "rb") as whole:
        (tmp_path / "part.so").write_bytes(whole.read(1 << 20))
    message = failure("--device", "pjrt", "--pjrt-plugin", tmp_path / "part.so")
    assert "part.so" in message and "cut short" in message


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"version": "0.40"}, "too old: its interface has version 0.40"),
        ({"version": "1.0"}, "too new"),
        ({"fail": "create"}, "No visible fake devices"),
        ({"fail": "upload"}, "Out of memory on the fake device"),
        ({"platform": "gpu", "memory": 100_000}, "Fake Accelerator"),
        ({"platform": "gpu", "scratch": 10**9}, "needs 1.00 GB of work space, but 0.27 GB is left"),
    ],
)
def test_a_start_that_fails_names_the_cause(settings, cause):
    assert cause in failure(**faked(**settings))


def test_a_start_that_hangs_in_the_plugin_can_be_stopped():
    command, variables = [BUILD / "dunlin", "check"], os.environ | faked(stall=1)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"stalled\n"
            process.terminate()
            assert process.wait(timeout=60) == -signal.SIGTERM
        finally:
            process.kill()


def test_a_failed_compile_gives_the_compilers_words(tmp_path):
    message = failure(**faked(fail="compile"), DUNLIN_CACHE=tmp_path)
    assert "cannot compile for the device: the fake compiler gave up" in message


def test_too_few_devices_are_refused():
    message = failure("--data-parallel-size", "8", **faked(platform="gpu"))
    assert "need 8 devices" in message


def test_a_model_is_sized_against_the_devices_memory():
    small, large = (report(**faked(platform="gpu", memory=size)) for size in (1 << 28, 1 << 29))
    assert small["device"] == "pjrt" and small["device_description"] == "Fake Accelerator"
    assert 1 << 27 < large["kv_cache_bytes"] - small["kv_cache_bytes"] <= 1 << 28


def test_an_accelerator_gives_the_hosts_answer_and_keeps_its_logs():
    host = dunlin("run", tiny_model(), *RUN, "--dtype", "float32", DUNLIN_DEVICE="cpu")
    found = dunlin("run", tiny_model(), *RUN, "--dtype", "float32", **faked(platform="gpu"))
    assert found.stdout == host.stdout
    assert all(text.startswith("dunlin: ") for text in found.stderr.splitlines() if ".cc" in text)


@pytest.mark.parametrize(
    "variable, value, packages",
    [
        ("VIRTUAL_ENV", "{}", "lib/python3.12/site-packages"),
        ("CONDA_PREFIX", "{}", "lib/python3.11/site-packages"),
        ("HOME", "{}", ".local/lib/python3.13/site-packages"),
        ("PATH", "/nonexistent:{}/bin", "lib/python3.11/dist-packages"),
        ("PYTHONPATH", "relative:{}/target", "target"),
        ("TPU_LIBRARY_PATH", "{}/libtpu/libtpu.so", "."),
    ],
)
def test_libtpu_is_found_where_its_wheel_puts_it(tmp_path, variable, value, packages):
    """The file is the fake, which every one of these places finds before the machine's own."""
    root = tmp_path / "an [odd] name"
    (root / packages / "libtpu").mkdir(parents=True)
    (root / "bin").mkdir()
    shutil.copy(FAKE_PLUGIN, root / packages / "libtpu/libtpu.so")
    variables = faked(platform="tpu") | {"DUNLIN_PJRT_PLUGIN": "", variable: value.format(root)}
    assert report("--device", "tpu", **variables)["device"] == "tpu"


def plant(packages, content=None):
    """A libtpu, which is the fake unless it has another content."""
    (packages / "libtpu").mkdir(parents=True)
    path = packages / "libtpu/libtpu.so"
    path.write_bytes(content or FAKE_PLUGIN.read_bytes())
    return path


@pytest.mark.parametrize("flaw", ["open file", "open folder", "owner"])
def test_a_plugin_that_strangers_can_change_is_passed_over(tmp_path, flaw):
    """As /tmp/bin in PATH leads to /tmp/lib. The search ends at the next place, with the fake."""
    shared, own = tmp_path / "shared", tmp_path / "own"
    planted = plant(shared / "lib/python3/site-packages", b"no library")
    plant(own / "lib/python3/site-packages")
    for root in (shared, own):
        (root / "bin").mkdir()
        root.chmod(0o1777)
    if flaw != "owner":
        (planted if flaw == "open file" else shared / "lib").chmod(0o777)
    elif os.geteuid() == 0:
        os.chown(shared / "lib", 12345, 12345)
        for path in [own, *own.rglob("*")]:  # an environment that an administrator keeps
            os.chown(path, 54321, 54321)
    else:
        pytest.skip("only root can give a file away")
    places = {"PATH": f"{shared}/bin:{own}/bin", "HOME": tmp_path, "DUNLIN_PJRT_PLUGIN": ""}
    places |= dict.fromkeys(["TPU_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"], "")
    done = dunlin("inspect", tiny_model(), "--device", "tpu", **faked(platform="tpu") | places)
    assert f"not loading {planted}, since other users can change it" in done.stderr


def test_the_working_directory_supplies_no_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(plant(tmp_path, b"no library").parents[1])
    plant(tmp_path / "own")
    places = {"TPU_LIBRARY_PATH": "libtpu/libtpu.so", "PYTHONPATH": f":.:{tmp_path}/own"}
    variables = faked(platform="tpu") | places | {"DUNLIN_PJRT_PLUGIN": ""}
    assert report("--device", "tpu", **variables)["device"] == "tpu"


def test_a_plugin_for_something_else_is_no_tpu():
    assert "not a TPU" in failure("--device", "tpu", **faked())


def test_a_greedy_step_reads_back_a_few_bytes_and_runs_ahead(tmp_path):
    trace = tmp_path / "trace"
    with Server(tiny_model(), environment=faked(trace=trace)) as server:
        trace.write_text("")
        server.post(COMPLETIONS, SHORT | {"max_tokens": 20})
        names, sizes = zip(*calls(trace), strict=True)
    assert names.count("download") == 20 and max(sizes) <= 20 * 16
    # Between asking for a step's token and waiting for it, the next step is started.
    pending = [part.partition("await")[0] for part in " ".join(names).split("download")[1:]]
    assert sum("upload" in part for part in pending) == 19


# Not marked `threads`: TSan cannot see the plug-in's own locks, and reports races inside it.
@pytest.mark.parametrize("call", ["upload", "execute", "await"])
def test_after_a_device_error_requests_fail_and_health_says_why(tmp_path, call):
    trigger, cause = tmp_path / "broken", "the fake device"
    variables = faked(fail=call, **{"while": trigger})
    with Server(tiny_model(), *ENDLESS_CONTEXT, environment=variables) as server:
        server.post(COMPLETIONS, SHORT)
        running = [server.begin(COMPLETIONS, ENDLESS) for _ in range(2)]
        server.wait_for_metrics(num_requests_running=2)
        trigger.touch()
        for connection in running:
            with connection:
                reply = read_reply(connection)
            assert reply.status >= 500 and cause in error_of(reply, reply.status)["message"]
        trigger.unlink()
        health = server.request("GET", "/health")
        assert health.status == 503 and cause in health.body.decode()
        assert cause in server.refusal(COMPLETIONS, SHORT, 503)["message"]


def test_a_batch_stops_at_a_device_error_and_keeps_its_lines_for_later(tmp_path):
    batch = Batch(tmp_path).write([line(str(number)) for number in range(3)])
    done = batch.run(status=1, env=os.environ | faked(fail="execute"))
    assert "fell off the bus" in done.stderr
    assert not batch.output.exists() or batch.output.read_text() == ""
