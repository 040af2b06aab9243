"""Reads and rewrites the files of a checkpoint, without torch."""

import json
import struct
from typing import NamedTuple

import numpy as np

WEIGHTS = "model.safetensors"
ABSENT = object()


class Tensor(NamedTuple):
    dtype: str
    shape: list
    data: bytes

    def floats(self):
        assert self.dtype == "BF16"
        wide = np.frombuffer(self.data, "<u2").astype("<u4") << 16
        return wide.view("<f4").reshape(self.shape)


def split_file(path):
    """A safetensors file's header, and the bytes after it."""
    content = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:end]), content[end:]


def join_file(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_tensors(folder, name=WEIGHTS):
    header, data = split_file(folder / name)
    header.pop("__metadata__", None)
    return {
        key: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for key, entry in header.items()
    }


def write_tensors(folder, tensors, name=WEIGHTS):
    header, start = {}, 0
    for key, (dtype, shape, data) in tensors.items():
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, start + len(data)]}
        start += len(data)
    join_file(folder / name, header, b"".join(tensor.data for tensor in tensors.values()))


def read_json(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def edit_json(folder, name="config.json", /, **changes):
    """Sets keys, and removes those whose value is ABSENT."""
    merged = {**read_json(folder, name), **changes}
    (folder / name).write_text(json.dumps({k: v for k, v in merged.items() if v is not ABSENT}))
