"""A draft's pytorch_model.bin gives the tensors that safetensors would, and never runs."""

import os
import subprocess
import zipfile
from collections import OrderedDict

import pytest
import torch
from paths import driver
from safetensors.torch import save_file

ARCHIVE = "pytorch_model.bin"


def listing(folder, status=0):
    done = subprocess.run(
        [driver("list_tensors"), folder], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def refusal(folder):
    message = listing(folder, status=1)
    assert str(folder / ARCHIVE) in message and message.count("\n") == 1
    return message


def state():
    base = torch.arange(60.0).reshape(10, 6) - 7
    types = "float64 float16 bfloat16 int64 int32 int16 int8 bool".split()  # noqa: SIM905
    return {
        **{name: base.to(getattr(torch, name)) for name in types},
        "uint8": base.abs().to(torch.uint8),
        "whole": base,
        "rows of the same storage": base[3:5],
        "a row turned": base[2:3].T,
        "parameter": torch.nn.Parameter(base * 2),
        "scalar": torch.tensor(5),
        "empty": torch.zeros(0, 3),
    }


@pytest.fixture
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safetensors")
    copies = {name: tensor.detach().clone().contiguous() for name, tensor in state().items()}
    save_file(copies, folder / "model.safetensors")
    lines = listing(folder)
    assert lines.count("\n") == len(copies)
    return lines


@pytest.mark.parametrize("kind, protocol", [(dict, 2), (OrderedDict, 2), (OrderedDict, 4)])
def test_an_archive_equals_safetensors(tmp_path, expected, kind, protocol):
    torch.save(kind(state()), tmp_path / ARCHIVE, pickle_protocol=protocol)
    assert listing(tmp_path) == expected


def test_tensors_beyond_4_gib(tmp_path, expected):
    torch.save(state(), tmp_path / "small")
    with zipfile.ZipFile(tmp_path / "small") as small, open(tmp_path / ARCHIVE, "wb") as file:
        file.write(b"PK")
        file.seek(5 << 30)  # a hole, which takes no disk
        with zipfile.ZipFile(file, "w") as large:
            for name in small.namelist():
                large.writestr(name, small.read(name))
    assert listing(tmp_path) == expected
    (tmp_path / ARCHIVE).unlink()


def test_a_modules_state_dict(tmp_path):
    torch.save(torch.nn.Linear(2, 3).state_dict(), tmp_path / ARCHIVE)
    rows = [line.split("\t")[:3] for line in listing(tmp_path).splitlines()]
    assert rows == [["bias", "F32", "[3]"], ["weight", "F32", "[3, 2]"]]


def test_safetensors_are_preferred(tmp_path):
    (tmp_path / ARCHIVE).write_bytes(b"never read")
    save_file({"a": torch.tensor([7], dtype=torch.uint8)}, tmp_path / "model.safetensors")
    assert listing(tmp_path) == "a\tU8\t[1]\t07\n"


@pytest.mark.parametrize(
    "saved, words",
    [
        ({"fc.weight": torch.ones(2, 3).T}, "tensor fc.weight: it is a view that is not contig"),
        ({"d2t": torch.ones(1).expand(5)}, "tensor d2t: it is a view that is not contiguous"),
        ({"a": torch.ones(4, 4)[:, :2]}, "tensor a: it is a view that is not contiguous"),
        ({"a": torch.ones(2, dtype=torch.complex64)}, "tensor a: the saved object is not a plain"),
        ({"model": {"a": torch.ones(2)}}, "tensor model: the saved object is not a plain"),
        ({3: torch.ones(2)}, "name must be text"),
        ({"a\0b": torch.ones(2)}, "name must be text"),
        ({"a" * 257: torch.ones(2)}, "at most 256 bytes"),
        (torch.ones(2), "not a state dict"),
        ([torch.ones(2)], "not a state dict"),
    ],
)
def test_what_is_not_a_state_dict_of_plain_tensors(tmp_path, saved, words):
    torch.save(saved, tmp_path / ARCHIVE)
    assert words in refusal(tmp_path)


def test_nothing_in_an_archive_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"a": MakesFolder()}, tmp_path / ARCHIVE)
    assert "tensor a: the saved object is not a plain" in refusal(tmp_path)
    assert not (tmp_path / "made").exists()


def test_damaged_archives(tmp_path):
    path = tmp_path / ARCHIVE
    torch.save(state(), path)
    whole = path.read_bytes()
    for content, words in [
        (b"", "not a zip archive"),
        (whole[: len(whole) // 2], "cut short or damaged"),
        (whole[:100] + whole[200:], "cut short or damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        path.write_bytes(content)
        assert words in refusal(tmp_path)
    torch.save(state(), path, _use_new_zipfile_serialization=False)
    assert "a bare pickle" in refusal(tmp_path)


def test_what_would_keep_libzip_busy_is_refused(tmp_path):
    path = tmp_path / ARCHIVE
    torch.save(state(), path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"PK\5\6" * 5 + bytes(30)
    assert "damaged" in refusal(tmp_path)
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(2100):
            archive.writestr(f"{number:01000}", "")
    assert "directory is larger than the limit of 2097152 bytes" in refusal(tmp_path)


def test_thousands_of_tensors(tmp_path):
    torch.save({f"t{number}": torch.zeros(1) for number in range(3000)}, tmp_path / ARCHIVE)
    assert "t2999" in listing(tmp_path)
