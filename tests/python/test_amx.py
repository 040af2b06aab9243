"""Whole models on the amx tier, which runs here on a model of its instructions."""

import json
import platform

import pytest
from cli_helpers import dunlin, write_reciter
from paths import driver
from tiny import tiny_model

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is x86's"),
    pytest.mark.device("cpu"),
]


def on_amx(*words, amx="sound", status=0):
    return dunlin(*words, status=status, command=driver("dunlin_on_fake_devices"), FAKE_amx=amx)


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


@pytest.mark.parametrize("method", ["fp8", "int8", "int4"])
def test_a_model_is_checked_when_it_opens(reciter, method):
    asked = ("run", reciter, "u", "--temperature=0", "--threads=2", f"--quantization={method}")
    assert on_amx(*asked).stdout == "vwxyz\n"
    refused = on_amx(*asked, amx="faulty", status=1)
    assert refused.stdout == ""
    assert "failed its opening check" in refused.stderr
    assert "set DUNLIN_ISA to a tier below amx" in refused.stderr


def test_rounding_noise_beside_tipped_choices_passes_the_check():
    flags = ("--quantization=int4", "--kv-cache-dtype=fp8", "--max-tokens=1", "--verbose")
    assert "opening check" in on_amx("run", tiny_model("deepseek_v32"), "u", *flags).stderr


def test_the_tier_is_reported(reciter):
    assert json.loads(on_amx("inspect", reciter, "--json").stdout)["kernels"] == "amx"
