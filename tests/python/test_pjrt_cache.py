"""Executables are compiled once, at the start, and kept on disk."""

import os
import shutil
import stat
from collections import Counter

import pytest
from cli_helpers import dunlin
from pjrt_tools import calls, faked
from serving import COMPLETIONS, Server
from tiny import tiny_model

pytestmark = pytest.mark.device("pjrt")

# One bucket, which keeps the few starts that compile everything short.
SMALL = ["--max-num-batched-tokens", "8", "--max-num-seqs", "2"]


class Start:
    def __init__(self, root, scratch, **variables):
        trace = scratch / "trace"
        trace.write_text("")
        words = ["run", tiny_model(), "--raw", "abc", "--max-tokens", "6", "--seed", "1", *SMALL]
        done = dunlin(*words, **faked(trace=trace) | {"DUNLIN_CACHE": root} | variables)
        self.text, self.log = done.stdout, done.stderr
        self.calls = Counter(name for name, _ in calls(trace))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("cache")
    start = Start(root, root)
    start.folder = root / "executables"
    assert start.calls["compile"] == len(os.listdir(start.folder)) > 8
    return start


@pytest.fixture
def files(first, tmp_path):
    """A copy of the first start's, the smallest first."""
    folder = shutil.copytree(first.folder, tmp_path / "executables")
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_size)


def test_a_second_start_compiles_nothing(first, files, tmp_path):
    second = Start(tmp_path, tmp_path)
    assert second.calls["compile"] == 0 and second.calls["load"] == len(files)
    assert second.text == first.text and "Compiling" not in second.log


def test_only_the_user_can_reach_the_files(first):
    assert stat.S_IMODE(first.folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in first.folder.iterdir()} == {0o600}


def test_damaged_files_are_rebuilt(first, files, tmp_path):
    empty, cut, flipped, swapped, pipe, whole = files[:6]
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-1])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    swapped.write_bytes(whole.read_bytes())
    pipe.unlink()
    os.mkfifo(pipe)
    mending, mended = Start(tmp_path, tmp_path), Start(tmp_path, tmp_path)
    assert (mending.calls["compile"], mended.calls["compile"]) == (5, 0)
    assert mending.text == mended.text == first.text


def test_the_files_used_longest_ago_go_when_the_cache_is_full(files, tmp_path):
    old, older, foreign = (files[0].with_name(name) for name in ("a" * 32, "b" * 32, "notes"))
    for age, path in enumerate([foreign, older, old]):
        with path.open("wb") as sparse:
            sparse.truncate(3 << 30)
        os.utime(path, (age, age))
    files[0].unlink()
    Start(tmp_path, tmp_path)
    assert set(old.parent.iterdir()) == {*files, old, foreign}


@pytest.mark.parametrize("change", [{"FAKE_PJRT_VERSION": "0.82"}, {"XLA_FLAGS": " "}])
def test_another_compiler_has_other_keys(files, tmp_path, change):
    words = ["run", tiny_model(), "--raw", "abc", *SMALL]
    dunlin(*words, **faked(fail="compile"), DUNLIN_CACHE=tmp_path)
    dunlin(*words, **faked(fail="compile") | change, DUNLIN_CACHE=tmp_path, status=1)


def test_a_folder_that_others_can_write_to_is_not_trusted(files, tmp_path):
    files[0].parent.chmod(0o777)
    words = ["run", tiny_model(), "--raw", "abc", *SMALL]
    log = dunlin(*words, **faked(fail="compile"), DUNLIN_CACHE=tmp_path, status=1).stderr
    assert "other users can write to it" in log and "gave up" in log


@pytest.mark.heavy
def test_without_a_folder_it_only_warns(first, tmp_path):
    start = Start("/dev/null", tmp_path)
    assert start.text == first.text and "cannot keep executables in /dev/null" in start.log


@pytest.mark.full
def test_what_the_plugin_will_not_load_is_compiled(first, files, tmp_path):
    start = Start(tmp_path, tmp_path, FAKE_PJRT_FAIL="load")
    assert start.calls["compile"] == len(files) and start.text == first.text


def test_nothing_is_compiled_while_serving(tmp_path):
    trace = tmp_path / "trace"
    sampled = {"temperature": 0.8, "top_k": 5, "top_p": 0.9, "logprobs": 5, "n": 20}
    constrained = {"repetition_penalty": 1.2, "structured_outputs": {"regex": "[a-z]+"}}
    with Server(tiny_model(), environment=faked(trace=trace)) as server:
        trace.write_text("")
        for length, options in [(1, {}), (9, sampled), (200, constrained | {"prompt_logprobs": 1})]:
            server.post(COMPLETIONS, {"prompt": [5] * length, "max_tokens": 3, **options})
    assert {name for name, _ in calls(trace)} == {"upload", "execute", "download", "await"}
