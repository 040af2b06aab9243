"""Prints the bytes and the count of a GGUF file's weights, without its metadata, as JSON."""

import importlib
import json
import sys

source, file = sys.argv[1:]
sys.path.insert(0, f"{source}/gguf-py")
tensors = importlib.import_module("gguf").GGUFReader(file).tensors
print(json.dumps([sum(int(t.n_bytes) for t in tensors), sum(int(t.n_elements) for t in tensors)]))
