"""A small repository on a mock hub, and a user with an empty home folder who fetches from it."""

import json
import random
import subprocess
from pathlib import Path

import huggingface_hub
from mock_hub import etag_of
from paths import driver

REPO = "owner/tiny"
CONFIG, TEXT, WEIGHTS, ALL, DRAFT_WEIGHTS = 1, 2, 4, 7, 8
INVALID, UNSUPPORTED, NOT_FOUND, IO, NETWORK = range(101, 106)
TOKEN = "hf_secretOfTheTests"

BLOB = random.Random(1).randbytes(300_000)
BLOB_ETAG = etag_of("model.safetensors", BLOB)
SMALL = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"top_k": 5}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b'{"eos_token": "e"}',
}
NEEDED = {**SMALL, "model.safetensors": BLOB}
UNNEEDED = {"README.md": b"Hi", "pytorch_model.bin": b"pickle", "old/model.safetensors": b"old"}


def index_of(*shards):
    weight_map = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Client:
    def __init__(self, hub, home, inherited):
        self.hub, self.home = hub, home
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--owner--tiny"
        self.partial = self.repo / f"blobs/{BLOB_ETAG}.incomplete"
        # No token, proxy or endpoint of the machine's gets in.
        self.env = {name: value for name, value in inherited.items() if "SAN_" in name}
        self.env |= {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def start(self, *options, name=REPO, sets=(ALL,), wrapper=(), **env):
        return subprocess.Popen(
            [*wrapper, driver("hub_fetch"), name, *options, *(f"sets={each}" for each in sets)],
            env=self.env | {key: str(value) for key, value in env.items()},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        try:
            output, self.log = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        assert TOKEN not in self.log and "signed-secret" not in self.log
        return Path(output.strip())

    def fetch(self, *options, **keywords):
        """The model's folder."""
        return self.finish(self.start(*options, **keywords))

    def refusal(self, status, *options, **keywords):
        """The message of a fetch that must fail, and leave a cache that Python finds sound."""
        self.finish(self.start(*options, **keywords), status)
        self.check_cache()
        return self.log.splitlines()[-1]

    def check_cache(self):
        if self.cache.exists():
            assert huggingface_hub.scan_cache_dir(self.cache).warnings == []
        for blob in self.repo.glob("blobs/*"):
            assert blob.suffix == ".incomplete" or blob.read_bytes() == self.hub.blobs[blob.name]

    def python(self, function, *arguments, **keywords):
        """Calls one of huggingface_hub's download functions on the same cache and hub."""
        place = {"cache_dir": self.cache, "endpoint": self.hub.url, "token": False}
        return Path(getattr(huggingface_hub, function)(REPO, *arguments, **place, **keywords))
