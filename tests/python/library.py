"""Runs requests through dunlin.h, by way of the `generate` driver."""

import ctypes
import json
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import devices
import numpy as np
import pytest
from paths import EMULATOR, driver

X86_TIERS = {
    "avx2": ["avx2", "fma"],
    "avxvnni": ["avx_vnni"],
    "avx512": ["avx512f", "avx512bw", "avx512dq", "avx512vl"],
    "avx512vnni": ["avx512_vnni"],
    "avx512bf16": ["avx512_bf16", "avx512vbmi"],
    "amx": ["avx512_bf16", "avx512vbmi", "amx_bf16", "amx_int8"],
}
ARM_TIERS = {"neon": ["asimd"], "neondot": ["asimddp"], "neoni8mm": ["i8mm"], "neonbf16": ["bf16"]}
TIER_FLAGS = {"portable": []} | (ARM_TIERS if platform.machine() == "aarch64" else X86_TIERS)
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
# Tiles need the kernel's leave, which sandboxes refuse: arch_prctl(ARCH_REQ_XCOMP_PERM, tile data).
if "amx_int8" in CPU_FLAGS and ctypes.CDLL(None).syscall(*map(ctypes.c_long, (158, 0x1023, 18))):
    CPU_FLAGS.remove("amx_int8")
NATIVE_TIERS = [tier for tier, flags in TIER_FLAGS.items() if CPU_FLAGS.issuperset(flags)]


def tier_marks(tier):
    """Sanitized builds run whole models on the best tier alone; the C tests cover the others."""
    if tier not in NATIVE_TIERS:
        return [pytest.mark.skip(reason=f"this CPU lacks the {tier} tier")]
    return [] if tier == NATIVE_TIERS[-1] else [pytest.mark.heavy]


CPU_TIERS = [pytest.param(tier, marks=tier_marks(tier)) for tier in TIER_FLAGS]
TIERS = CPU_TIERS if devices.current() == "cpu" else [None]
STOP, LENGTH, CANCELLED = 1, 2, 3

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
ON_ONE_HOST = [
    *["--mca", "pml", "ob1", "--mca", "btl", "self,vader"],
    *["--mca", "btl_vader_single_copy_mechanism", "none", "--mca", "oob_tcp_if_include", "lo"],
]
# Open MPI leaks, from modules that it unloads before a suppression could name them.
FOR_MPI = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}


@dataclass
class Result:
    outputs: list
    error: str | None
    field: str
    stats: dict
    submitted: list | None = None  # the clock before and after the call

    def choice(self, index=0):
        return [o for o in self.outputs if not o["is_prompt"] and o["choice"] == index]

    @property
    def tokens(self):
        return [o["token"] for o in self.choice()]

    @property
    def text(self):
        return "".join(o["text"] for o in self.choice())

    def drafts(self, index=0):
        """The guesses that were checked in the batch, by the position of the first."""
        lines = re.findall(rf"choice {index} at position (\d+):(.*)", self.stats["draft_log"] or "")
        return {int(position): list(map(int, tokens.split())) for position, tokens in lines}

    def distributions(self):
        """Every output's log-probabilities by token id; they must have been asked for in full."""
        assert self.error is None
        return np.stack([o["top"]["logprob"][np.argsort(o["top"]["token"])] for o in self.outputs])

    def bits(self):
        assert self.error is None and self.outputs
        rows = [
            (o["choice"], o["position"], o["token"], o["logprob"], o["top"].tobytes())
            for o in self.outputs
        ]
        return sorted(rows)


def request(prompt, **sampling):
    return {"prompt": [int(token) for token in prompt], "sampling": sampling}


def on_one_host(ranks):
    return [*MPIRUN, *ON_ONE_HOST, "-n", str(ranks)]


def start(model, batches, top_file, isa, options, launcher=on_one_host):
    """Runs the driver. The option `device` also brings what the tests need for that device."""
    options = {"max_logprobs": -1, **options}
    device = options.pop("device", devices.current())
    ranks = devices.processes(device, options)
    variables = devices.variables(device) | ({"DUNLIN_ISA": isa} if isa else {})
    command = [driver("generate"), model, json.dumps(options), top_file]
    return subprocess.run(
        [*launcher(ranks), *command] if ranks > 1 else [*EMULATOR, *command],
        input="".join(json.dumps({"requests": batch}) + "\n" for batch in batches),
        env=os.environ | variables | (FOR_MPI if ranks > 1 else {}),
        capture_output=True,
        text=True,
        timeout=600,
    )


def run_batches(model, batches, isa=None, launcher=on_one_host, **options):
    """A list of results for each batch. Batches run one after another on one open model."""
    if (options.get("device", devices.current()), options.get("mla")) == ("cuda", "expanded"):
        pytest.skip("the CUDA executor runs latent attention only absorbed")
    with tempfile.NamedTemporaryFile() as top_file:
        done = start(model, batches, top_file.name, isa, options, launcher)
        assert done.returncode == 0, done.stderr
        top = np.fromfile(top_file.name, dtype=[("token", "<i4"), ("logprob", "<f4")])
    answers = []
    for line in done.stdout.split("\n")[:-1]:
        stats = json.loads(line)
        assert stats["pages_in_use"] == 0
        device = options.get("device", devices.current())
        assert stats["model"].get("device", "cpu") == device
        assert device != "cpu" or isa in (None, stats["model"]["kernels"])
        answers.append([Result(**item, stats=stats) for item in stats.pop("requests")])
        for output in (o for result in answers[-1] for o in result.outputs):
            output["top"], top = top[: output["top_count"]], top[output["top_count"] :]
    return answers


def run(model, requests, **options):
    return run_batches(model, [requests], **options)[0]


def refusal(model, **options):
    """The message with which opening the model fails."""
    done = start(model, [], os.devnull, None, options)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    return done.stderr
