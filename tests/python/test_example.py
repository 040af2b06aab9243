"""The example program, and the shared library that it links."""

import re
import subprocess

from paths import BUILD, ROOT, driver, smol_folder


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_the_example_answers_both_questions():
    done = run(driver("example_generate"), smol_folder())
    assert (done.returncode, done.stderr) == (0, "")
    first, second = done.stdout.splitlines()
    assert "Paris" in first and "Tokyo" in second


def test_the_example_reports_a_failure(tmp_path):
    done = run(driver("example_generate"), tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "config.json" in done.stderr


def test_the_example_uses_the_shared_library():
    assert "[libdunlin.so." in run("readelf", "--dynamic", driver("example_generate")).stdout


def test_the_shared_library_exports_the_header_and_nothing_else():
    symbols = run("nm", "--dynamic", "--defined-only", BUILD / "libdunlin.so").stdout
    exported = {line.split()[-1] for line in symbols.splitlines()}
    header = (ROOT / "include" / "dunlin.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w.*\b(dunlin_\w+)\(", header, re.MULTILINE))
    assert "dunlin_open" in declared
    assert exported == declared
