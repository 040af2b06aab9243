"""The fake plug-in of tests/faults/pjrt_plugin.c, which wraps OpenXLA's for the CPU."""

from unittest.mock import patch

import devices
from paths import driver

FAKE_PLUGIN = driver("libfake_pjrt.so")


def faked(**settings):
    """The variables of a program that runs on it. With `platform`, it poses as an accelerator."""
    return {
        **devices.variables("pjrt"),
        "DUNLIN_PJRT_PLUGIN": str(FAKE_PLUGIN),
        "FAKE_PJRT_INNER": devices.pjrt_plugin(),
        **{f"FAKE_PJRT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def as_an_accelerator():
    """In this context, tiles, products and weights are as on a GPU or TPU."""
    return patch.object(devices, "variables", return_value=faked(platform="gpu"))


def calls(trace):
    """The name of each call in a trace, and the bytes that it read back."""
    return [(words[0], int(words[3])) for words in map(str.split, trace.read_text().splitlines())]
