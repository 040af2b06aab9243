"""dunlin run-batch: results, bad lines, and continuing after a kill."""

import hashlib
import json
import os
import shutil
import subprocess
import time

import gguf_files
import pytest
from checkpoint_files import WEIGHTS, edit_json, join_file, split_file
from openai.types import Completion
from openai.types.chat import ChatCompletion
from paths import DUNLIN, ROOT
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    PATIENCE_S,
    Server,
    wait_for,
)
from tiny import tiny_model


def line(custom_id, url=COMPLETIONS, **body):
    body = body or {"prompt": f"number {custom_id}", "seed": 1, "max_tokens": 4}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


class Batch:
    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.model = tiny_model("llama")

    def write(self, lines):
        self.input.write_text("".join(text + "\n" for text in lines))
        return self

    def command(self, *flags):
        return [DUNLIN, "run-batch", self.model, "-i", self.input, "-o", self.output, *flags]

    def run(self, *flags, status=0, **options):
        run = subprocess.run(
            self.command(*flags), capture_output=True, text=True, timeout=PATIENCE_S, **options
        )
        assert run.returncode == status, run.stderr
        return run

    def results(self):
        return [json.loads(text) for text in self.output.read_text().splitlines()]

    def texts(self):
        return {r["custom_id"]: r["response"]["body"]["choices"][0]["text"] for r in self.results()}

    def refusal(self, *flags, **options):
        """The message of a run that must leave the output as it is."""
        before = self.output.read_bytes()
        message = self.run(*flags, status=1, **options).stderr
        assert self.output.read_bytes() == before
        assert "delete" not in message and "remove" not in message
        return message

    def outcomes(self):
        return sorted((str(r["custom_id"]), r["response"]["status_code"]) for r in self.results())


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


@pytest.mark.threads
def test_results_are_the_servers(batch):
    bodies = {f"t{i}": {"prompt": f"n{i}", "seed": i, "n": 2, "logprobs": 1} for i in range(20)}
    bodies |= {f"c{i}": {"messages": HELLO, "seed": i, "max_tokens": 9} for i in range(20)}
    routes = {"t": (COMPLETIONS, Completion), "c": (CHAT, ChatCompletion)}
    batch.write(line(key, routes[key[0]][0], **body) for key, body in bodies.items())
    run = batch.run("--max-num-seqs", "4")
    assert run.stdout == ""
    assert "40" in run.stderr.splitlines()[-1]
    assert batch.outcomes() == sorted((key, 200) for key in bodies)
    assert len({result["id"] for result in batch.results()}) == 40
    with Server(tiny_model("llama")) as server:
        for result in batch.results():
            path, shape = routes[result["custom_id"][0]]
            reply = result["response"]["body"]
            assert reply["choices"] == server.post(path, bodies[result["custom_id"]])["choices"]
            assert (shape.construct(**reply).usage.completion_tokens > 0, result["error"]) == (
                True,
                None,
            )


def test_bad_lines_get_errors_and_the_others_run(batch):
    bad = {
        "{": "not valid JSON",
        "[]": "expected an object",
        '{"url": "/v1/completions", "body": {"prompt": "a"}}': "custom_id is missing",
        '{"custom_id": "no body", "url": "/v1/completions"}': "body is missing",
        line("first"): "already used on line 1",
        line("get").replace("POST", "GET"): "method",
        line("embed", "/v1/embeddings"): "does not embed",
        line("health", "/health"): "url",
        line("hot", prompt="a", temperature=9): "temperature",
        line("stream", prompt="a", stream=True): "stream",
        line("other", prompt="a", model="other"): "does not exist",
    }
    run = batch.write([line("first"), *bad, "", line("first\0last")]).run()
    assert f"{len(bad)} of {len(bad) + 2} requests failed" in run.stderr
    results = batch.results()
    assert {r["custom_id"] for r in results if not r["error"]} == {"first", "first\0last"}
    errors = dict(r["error"]["message"].split(": ", 1) for r in results if r["error"])
    for number, cause in enumerate(bad.values(), 2):
        assert cause in errors[f"line {number}"]
    assert all(r["response"]["body"] == {"error": r["error"]} for r in results if r["error"])
    batch.run()
    assert sorted(map(str, batch.results())) == sorted(map(str, results))


def test_a_batch_fails_if_every_line_does(batch):
    batch.write([line("a", prompt="a", model="other"), line("b", prompt="a", model="other")])
    for _ in range(2):
        assert "every request failed" in batch.run(status=1).stderr
        assert batch.outcomes() == [("a", 404), ("b", 404)]


def test_a_rerun_after_a_kill_continues(batch):
    quick = [line(str(i)) for i in range(30)]
    batch.write([*quick[:10], line("slow", **ENDLESS), *quick[10:]])
    process = subprocess.Popen(batch.command(*ENDLESS_CONTEXT))
    try:
        # All but the endless request are written while it still runs.
        wait_for(lambda: batch.output.exists() and batch.output.read_bytes().count(b"\n") == 30)
        assert "another run is writing" in batch.refusal()
    finally:
        process.kill()
        process.wait()

    # As if the kill had come earlier, in the middle of a write or just before its line end.
    whole = batch.output.read_text()
    kept = "".join(whole.splitlines(keepends=True)[:12])
    batch.write(["{", *quick, line("slow"), quick[0]])
    answered = [(str(i), 200) for i in range(30)]
    for more in (70, 3, -1):
        batch.output.write_text(whole[: len(kept) + more])
        inode = batch.output.stat().st_ino
        assert "already has 12 of 33 results" in batch.run(*ENDLESS_CONTEXT).stderr
        # A file that is mounted into a container can be cut, but not replaced.
        assert batch.output.read_text().startswith(kept) and batch.output.stat().st_ino == inode
        assert batch.outcomes() == sorted([*answered, ("slow", 200), ("None", 400), ("0", 400)])


def test_failed_corrected_and_added_lines_run_on_a_rerun(batch, tmp_path):
    unknown = line("d", prompt="a", model="other")
    batch.write([line("a"), line("b", prompt=""), unknown, line("gone")]).run()
    first = [r for r in batch.results() if not r["error"]]
    target = batch.output.rename(tmp_path / "target")
    target.chmod(0o640)
    batch.output.symlink_to(target)
    respaced = json.dumps(json.loads(line("a")), separators=(",", ":"))
    batch.write([line("c"), respaced, line("b"), unknown]).run("--served-model-name", "other")
    assert batch.outcomes() == [(name, 200) for name in ("a", "b", "c", "d", "gone")]
    assert batch.results()[:2] == first
    assert batch.output.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "out.jsonl", "target"}


def test_an_edited_line_runs_again_and_its_old_result_is_set_aside(batch, tmp_path):
    (tmp_path / "out.jsonl.outdated-1").write_text("mine")
    batch.write([line("a"), line("b")]).run()
    old = {r["custom_id"]: r for r in batch.results()}
    run = batch.write([line("a", prompt="changed", max_tokens=7, ignore_eos=True), line("b")]).run()
    kept, new = batch.results()
    assert kept == old["b"] and new["response"]["body"]["usage"]["completion_tokens"] == 7
    assert "out.jsonl.outdated-2" in run.stderr
    assert json.loads((tmp_path / "out.jsonl.outdated-2").read_text()) == old["a"]
    assert (tmp_path / "out.jsonl.outdated-1").read_text() == "mine"


FOREIGN = [
    "notes",
    "{",
    "{'mine': 1}",
    '{"response": "mine"}',
    '{"mine": 1} {"too": 2}',
    line("a"),
    line("a") + "\n",
    json.dumps({"id": "batch_req_" + "0" * 32, "response": None, "error": {"code": "late"}}) + "\n",
    '{"id":"batch_req_v3_0","response":{"request_id":"req_0"}}\n',
]


def test_another_file_is_never_overwritten_or_taken_for_results(batch):
    batch.write([line("a")])
    for content in FOREIGN:
        batch.output.write_text(content)
        assert "line 1 of" in batch.refusal()


def test_the_output_is_never_the_input(batch):
    batch.input.write_text('{"custom_id": "cut off')
    batch.output.hardlink_to(batch.input)
    assert "is the input too" in batch.refusal()
    with batch.input.open() as text:
        batch.input = "-"
        assert "is the input too" in batch.refusal(stdin=text)


def test_a_seed_gives_the_same_results_in_any_order_and_after_a_rerun(batch):
    body = {"prompt": "Once", "max_tokens": 12, "ignore_eos": True}
    lines = [line("a", **body), line("b", **body), line("c", **body, seed=-1)]
    lines += [line("own", **body, seed=5), line("null", **body, seed=None)]
    batch.write(lines).run("--seed", "42")
    first = batch.texts()
    assert len(set(first.values())) == len(lines)
    batch.output.unlink()
    batch.write(lines[1:3]).run("--seed", "42")
    batch.write(lines[::-1]).run("--seed", "42", "--max-num-seqs", "1")
    assert batch.texts() == first
    batch.output.unlink()
    batch.run("--seed", "43")
    assert {name for name, text in batch.texts().items() if text == first[name]} == {"own"}


@pytest.fixture
def begun(batch, tmp_path, monkeypatch):
    """A batch with a result for a model of its own, and one more line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copytree(batch.model, "model")
    batch.model = "model"
    batch.write([line("a")]).run()
    return batch.write([line("a"), line("b", prompt="b", model="model")])


def test_another_spelling_or_a_copy_is_the_same_run(begun):
    begun.model = "./model/"
    assert "already has 1 of 2" in begun.run("--dtype=auto", "--threads=1", "-sc", "off").stderr
    assert "already has 2 of 2" in begun.run("--quantization=None").stderr
    begun.model = shutil.copytree("model", "copy")
    (begun.output.parent / "copy/README.md").write_text("Notes")
    run = begun.run("--tokenizer=model", "--hf-overrides={}", "--max-model-len=99", "--verbose")
    assert "already has 2 of 2" in run.stderr
    assert begun.outcomes() == [("a", 200), ("b", 200)]


def test_other_options_are_another_run(begun, tmp_path):
    for flag in [
        "--quantization=int8",
        "--dtype=float32",
        "--kv-cache-dtype=int8",
        "--seed=1",
        "--chat-template={{ messages }}",
        "--default-chat-template-kwargs.mood=1",
        "--hf-overrides.rms_norm_eps=0.5",
        "--override-generation-config.temperature=0",
        "--generation-config=vllm",
        "--reasoning-parser=qwen3",
    ]:
        assert "other options" in begun.refusal(flag), flag

    begun.output.unlink()
    (tmp_path / "generation_config.json").write_text('{"top_k": 3}')
    begun.run("--generation-config=.", '--hf-overrides={"rms_norm_eps": 1, "rope_theta": 9}')
    same = f"--generation-config={tmp_path}", '--hf-overrides={"rope_theta": 9, "rms_norm_eps": 1}'
    assert "already has 2 of 2" in begun.run(*same).stderr
    edit_json(tmp_path, "generation_config.json", top_k=4)
    assert "other options" in begun.refusal(*same)


def flip_a_bit(path):
    """Keeps the file's size and the time of its last change."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size - 1000)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def add_template(folder):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("Hm")


def test_another_gguf_of_the_folder_is_another_run(batch, tmp_path):
    for name in "ab":
        shutil.copy(gguf_files.checkpoint("gguf-qwen2"), tmp_path / f"{name}.gguf")
    with (tmp_path / "b.gguf").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    batch.model = f"{tmp_path}:a"
    batch.write([line("a")]).run()
    batch.model = tmp_path / "a.gguf"
    assert "already has 1 of 1" in batch.run().stderr
    batch.model = f"{tmp_path}:b"
    assert "another checkpoint" in batch.refusal()


def test_a_changed_checkpoint_is_another_run(begun, tmp_path):
    changes = [
        lambda folder: flip_a_bit(folder / WEIGHTS),
        lambda folder: edit_json(folder, rms_norm_eps=0.5),
        lambda folder: edit_json(folder, "tokenizer.json", normalizer={"type": "Lowercase"}),
        lambda folder: (folder / "chat_template.jinja").write_text("Hm"),
        add_template,
    ]
    for number, change in enumerate(changes):
        begun.model = shutil.copytree("model", tmp_path / str(number))
        change(begun.model)
        assert "another checkpoint" in begun.refusal(), number
    tokenizer, begun.model = begun.model, "model"
    assert "another checkpoint" in begun.refusal("--tokenizer", tokenizer)


def test_large_weights_are_read_once_until_they_change(begun, tmp_path):
    weights = tmp_path / "model" / WEIGHTS
    header, data = split_file(weights)
    join_file(weights, header | {"__metadata__": {"padding": " " * (16 << 20)}}, data)
    wait_for(lambda: time.time() > weights.stat().st_ctime + 2.1)
    begun.output.unlink()
    assert "taking the checksum" in begun.run().stderr
    assert "taking the checksum" not in begun.run().stderr

    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    (tmp_path / "blobs").mkdir()
    begun.model = shutil.copytree("model", tmp_path / "snapshot")
    (begun.model / WEIGHTS).symlink_to((begun.model / WEIGHTS).rename(tmp_path / "blobs" / digest))
    assert "taking the checksum" not in begun.run().stderr

    begun.model = "model"
    flip_a_bit(weights)
    assert "another checkpoint" in begun.refusal()


@pytest.mark.parametrize("spelling", ["model", "./model"])
def test_results_of_the_first_release_resume(begun, spelling):
    """That release wrote these files for the folder `model`."""
    released = ROOT / "tests/python/released_batch"
    shutil.copy(released / "out.jsonl", begun.output)
    lines = (released / "in.jsonl").read_text().splitlines()
    old = {r["custom_id"]: r for r in begun.results()}
    begun.write([lines[0], lines[1].replace("Twice", "Thrice"), *lines[2:], line("e")])
    begun.model = tiny_model("qwen2")
    assert "another MODEL" in begun.refusal()
    begun.model = spelling
    assert "already has 2 of 5" in begun.run("--served-model-name", "other").stderr
    assert begun.outcomes() == [(name, 200) for name in "abcde"]
    assert {r["custom_id"] for r in begun.results() if r in old.values()} == {"a", "d"}
    assert "already has 5 of 5" in begun.run().stderr
    assert "other options" in begun.refusal("--dtype=float32")


def test_an_old_result_that_names_no_folder_resumes_by_a_relative_path(begun, tmp_path):
    digest = hashlib.sha256(f"{tmp_path / 'model'}\0{line('a')}".encode()).hexdigest()[:32]
    response = {"status_code": 200, "request_id": f"req_{digest}", "body": {"model": "alias"}}
    result = {"id": f"batch_req_{digest}", "custom_id": "a", "response": response, "error": None}
    begun.output.write_text(json.dumps(result) + "\n")
    assert "already has 1 of 2" in begun.run().stderr


@pytest.mark.parametrize(("start", "end"), [("\ufeff", "\r\n"), ("", "\r"), ("\n \n", " \n\n")])
def test_ordinary_text_files_are_read(batch, start, end):
    batch.input.write_bytes((start + end.join([line("a"), line("b")])).encode())
    batch.run()
    assert batch.outcomes() == [("a", 200), ("b", 200)]


def test_pipes_and_the_tokenize_route(batch):
    batch.input = batch.output = "-"
    run = batch.run("--seed=1", input=line("a", "/tokenize", prompt="abc"))
    assert json.loads(run.stdout)["response"]["body"]["count"] > 0


def test_files_that_cannot_be_used_are_named(batch):
    assert "in.jsonl: No such file" in batch.run(status=1).stderr
    batch.input.write_text(line("a"), encoding="utf-16")
    assert "UTF-16" in batch.run(status=1).stderr
    batch.write(line(str(i)) for i in range(50))
    batch.output = "/dev/full"
    assert "No space left" in batch.run(status=1).stderr
