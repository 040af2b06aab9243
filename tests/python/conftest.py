"""Chooses the tests' device, and leaves the long sweeps out unless they are asked for."""

import os

import devices
from paths import ROOT


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption(
        "--device",
        choices=devices.DEVICES,
        help="run models on this executor: pjrt is OpenXLA's CPU plug-in, cuda the emulator",
    )


def pytest_configure(config):
    # Never `auto`, so that no test meets an accelerator of the machine's.
    os.environ.update(devices.variables(config.getoption("--device") or "cpu"))
    os.environ.setdefault("DUNLIN_CACHE", str(ROOT / "build/test-files/cache"))
    os.environ["LSAN_OPTIONS"] = f"suppressions={ROOT}/tests/leaks.supp:print_suppressions=0"


def is_wanted(item, config):
    if item.get_closest_marker("full") and not config.getoption("--full"):
        return False
    named, own = config.getoption("--device"), item.get_closest_marker("device")
    return not named or not own or named in own.args


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if is_wanted(item, config)]
