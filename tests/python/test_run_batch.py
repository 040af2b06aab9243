"""dunlin run-batch: results, bad lines, and continuing after a kill."""

import json
import os
import subprocess

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion
from paths import DUNLIN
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

    def write(self, lines):
        self.input.write_text("".join(text + "\n" for text in lines))
        return self

    def command(self, *flags):
        return [
            DUNLIN,
            "run-batch",
            tiny_model("llama"),
            "-i",
            self.input,
            "-o",
            self.output,
            *flags,
        ]

    def run(self, *flags, status=0, **options):
        run = subprocess.run(
            self.command(*flags), capture_output=True, text=True, timeout=PATIENCE_S, **options
        )
        assert run.returncode == status, run.stderr
        return run

    def results(self):
        return [json.loads(text) for text in self.output.read_text().splitlines()]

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
        line("embed", "/v1/embeddings"): "url",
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
    assert batch.results() == results


def test_a_rerun_after_a_kill_continues(batch):
    quick = [line(str(i)) for i in range(30)]
    batch.write(["{", *quick[:10], line("slow", **ENDLESS), *quick[10:], quick[0]])
    process = subprocess.Popen(batch.command(*ENDLESS_CONTEXT))
    try:
        # All but the endless request are written while it still runs.
        wait_for(lambda: batch.output.exists() and batch.output.read_bytes().count(b"\n") == 32)
        assert "another run is writing" in batch.run(status=1).stderr
    finally:
        process.kill()
        process.wait()

    # As if the kill had come earlier, in the middle of a write.
    kept = "".join(batch.output.read_text().splitlines(keepends=True)[:12])
    os.truncate(batch.output, len(kept.encode()) + 70)
    run = batch.run("--override-generation-config", '{"max_new_tokens": 4}', *ENDLESS_CONTEXT)
    assert "already has 12 of 33 results" in run.stderr
    assert batch.output.read_text().startswith(kept)
    answered = [(str(i), 200) for i in range(30)]
    assert batch.outcomes() == sorted([*answered, ("slow", 200), ("None", 400), ("0", 400)])


def test_corrected_and_added_lines_run_on_a_rerun(batch):
    batch.write([line("a"), line("b", prompt="")]).run()
    batch.write([line("c"), line("a"), line("b")]).run()
    assert batch.outcomes() == [("a", 200), ("b", 200), ("b", 400), ("c", 200)]


def test_a_deleted_error_is_tried_again(batch):
    batch.write([line("a"), line("b", prompt="a", model="other")]).run()
    batch.output.write_text(
        "".join(json.dumps(r) + "\n" for r in batch.results() if not r["error"])
    )
    batch.run("--served-model-name", "other")
    assert batch.outcomes() == [("a", 200), ("b", 200)]


def test_another_file_is_never_overwritten_or_taken_for_results(batch):
    batch.write([line("a")]).run()
    batch.write([line("a", prompt="changed")])
    for content in [batch.output.read_text(), "notes", line("a"), line("a") + "\n"]:
        batch.output.write_text(content)
        assert "line 1 of" in batch.run(status=1).stderr
        assert batch.output.read_text() == content


@pytest.mark.parametrize(("start", "end"), [("\ufeff", "\r\n"), ("", "\r"), ("\n \n", " \n\n")])
def test_ordinary_text_files_are_read(batch, start, end):
    batch.input.write_bytes((start + end.join([line("a"), line("b")])).encode())
    batch.run()
    assert batch.outcomes() == [("a", 200), ("b", 200)]


def test_pipes_and_the_tokenize_route(batch):
    batch.input = batch.output = "-"
    run = batch.run(input=line("a", "/tokenize", prompt="abc"))
    assert json.loads(run.stdout)["response"]["body"]["count"] > 0


def test_files_that_cannot_be_used_are_named(batch):
    assert "in.jsonl: No such file" in batch.run(status=1).stderr
    batch.input.write_text(line("a"), encoding="utf-16")
    assert "UTF-16" in batch.run(status=1).stderr
    batch.write(line(str(i)) for i in range(50))
    batch.output = "/dev/full"
    assert "No space left" in batch.run(status=1).stderr
