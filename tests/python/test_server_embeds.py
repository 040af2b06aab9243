"""prompt_embeds, as torch.save writes them."""

import base64
import io
import pickle
import zipfile

import pytest
import torch
from safetensors.torch import load_file
from serving import COMPLETIONS, Server, long_context
from tiny import tiny_model

IDS = list(range(30, 70))
FIELDS = {"seed": 1, "max_tokens": 6, "logprobs": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def server():
    flags = ["--enable-prompt-embeds", "--dtype", "float32", *long_context(256)]
    with Server(tiny_model("llama"), *flags) as started:
        yield started


@pytest.fixture(scope="module")
def rows():
    weights = load_file(tiny_model("llama") / "model.safetensors")
    return weights["model.embed_tokens.weight"][IDS].float()


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def text(archive):
    return base64.b64encode(archive).decode()


def rezipped(archive, replace=None, compression=zipfile.ZIP_STORED):
    """The archive as Python's zipfile writes it, with the members that end in a key replaced."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(file, "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, (replace or {}).get(name.partition("/")[2], old.read(name)))
    return file.getvalue()


def scores(server, **prompt):
    reply = server.client.completions.create(model="m", prompt=None, extra_body=FIELDS | prompt)
    return [choice.logprobs for choice in reply.choices]


LAYOUTS = {
    "plain": saved,
    "float64": lambda rows: saved(rows.double()),
    "batch of one": lambda rows: saved(rows[None]),
    "transposed": lambda rows: saved(rows.T.contiguous().T),
    "slice": lambda rows: saved(torch.cat([rows * 2, rows]).repeat(1, 2)[40:, rows.shape[1] :]),
    "parameter": lambda rows: saved(torch.nn.Parameter(rows)),
    "protocol 4": lambda rows: saved(rows, pickle_protocol=4),
    "rezipped": lambda rows: rezipped(saved(rows)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tokens_embeddings_give_what_the_tokens_give(server, rows, layout):
    assert scores(server, prompt_embeds=text(LAYOUTS[layout](rows))) == scores(server, prompt=IDS)


def test_zip64_fields_are_read(server, rows, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    archive = rezipped(saved(rows))
    assert b"\xff" * 8 in archive
    assert scores(server, prompt_embeds=text(archive)) == scores(server, prompt=IDS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_types_are_widened_exactly(server, rows, dtype):
    narrow = (rows * torch.logspace(-6, 1, rows.shape[1])).to(dtype)
    widened, as_sent = scores(
        server, prompt_embeds=[text(saved(narrow.float())), text(saved(narrow))]
    )
    assert widened == as_sent


def test_embeddings_come_before_text_and_can_be_truncated(server, rows):
    both = scores(server, prompt_embeds=text(saved(rows)), prompt="a", truncate_prompt_tokens=9)
    assert both == scores(server, prompt=[IDS[-9:], "a"])


def test_the_prefix_cache_tells_embeddings_apart(server, rows):
    def cached(tensor):
        reply = server.post(COMPLETIONS, {"prompt_embeds": text(saved(tensor.repeat(4, 1)))})
        assert reply["usage"]["prompt_tokens"] == 160
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(rows * 3) > 0, cached(rows * 3) > 0, cached(rows * 5) > 0] == [
        False,
        True,
        False,
    ]


BAD = {
    "base64": lambda rows: "not base64!",
    "on one line": lambda rows: [1],
    "not a zip": lambda rows: text(rows.numpy().tobytes()[1:]),
    "cut short": lambda rows: text(saved(rows)[:-30]),
    "bare pickle": lambda rows: text(saved(rows, _use_new_zipfile_serialization=False)),
    "compressed": lambda rows: text(rezipped(saved(rows), compression=zipfile.ZIP_DEFLATED)),
    "little-endian": lambda rows: text(rezipped(saved(rows), {"byteorder": b"big"})),
    "past its stored": lambda rows: text(rezipped(saved(rows), {"data/0": bytes(rows.nbytes - 1)})),
    "pickle is cut": lambda rows: text(rezipped(saved(rows), {"data.pkl": b"\x80\x02(R."})),
    "float32, bfloat16": lambda rows: text(saved(rows.long())),
    "dense": lambda rows: text(saved(rows.to_sparse())),
    "saved object": lambda rows: text(saved({"rows": rows})),
    "plain": lambda rows: text(saved(torch._neg_view(rows))),
    "directory is larger": lambda rows: text(saved([rows[0] + n for n in range(5000)])),
    "shape": lambda rows: text(saved(rows[0])),
    "at least one token": lambda rows: text(saved(rows[:0])),
    "hidden size is 3": lambda rows: text(saved(rows[:, :3])),
    "maximum context length is 256": lambda rows: text(saved(rows[:1].expand(10**12, -1))),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_tensor_gives_the_cause(server, rows, cause):
    error = server.refusal(COMPLETIONS, {"prompt_embeds": BAD[cause](rows)})
    assert error["param"] == "prompt_embeds"
    assert cause in error["message"]


def test_embeddings_cannot_be_echoed(server, rows):
    body = {"prompt_embeds": text(saved(rows)), "echo": True}
    assert server.refusal(COMPLETIONS, body)["param"] == "echo"


def test_a_pickle_is_never_run(server, rows, tmp_path):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    archive = rezipped(saved(rows), {"data.pkl": pickle.dumps(Writer(), 2)})
    assert "not a plain" in server.refusal(COMPLETIONS, {"prompt_embeds": text(archive)})["message"]
    assert not (tmp_path / "written").exists()
