"""The folder through which builds share compiled kernels, with the C compiler in nvcc's place."""

import os
import subprocess

import pytest
from paths import ROOT

# It counts its compilations, and first does what MEANWHILE says.
COMPILER = """#!/bin/sh
case "$*" in *" -o "*) echo >> compilations; eval "$MEANWHILE";; esac
exec cc "$@"
"""


@pytest.fixture
def build(tmp_path):
    """Gives the preprocessed kernel, and the number of compilations so far."""
    (tmp_path / "compiler").write_text(COMPILER)
    (tmp_path / "compiler").chmod(0o755)
    (tmp_path / "system headers").mkdir()
    (tmp_path / "system headers/toolkit.h").write_text("old")
    (tmp_path / "beside.h").write_text("one")
    (tmp_path / "kernel.c").write_text('# include "beside.h"\n#include <toolkit.h>\n')
    compiler = f"{tmp_path}/compiler|-E|-P|-isystem|{tmp_path}/system headers"
    settings = ["-DSOURCE=kernel.c", f"-DOUTPUT={tmp_path}/out", f"-DSTORE={tmp_path}/store"]
    command = ["cmake", *settings, f"-DCOMPILE={compiler}", "-P", ROOT / "cmake/cuda/compile.cmake"]

    def run(**variables):
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
        return (tmp_path / "out").read_text().split(), (tmp_path / "compilations").stat().st_size

    return run


def test_a_kernel_is_compiled_again_after_any_change_and_only_then(build, tmp_path):
    assert build() == build() == (["one", "old"], 1)
    assert f"{tmp_path}/beside.h" in (tmp_path / "out.d").read_text()
    (tmp_path / "beside.h").write_text("two")
    assert build() == (["two", "old"], 2)
    (tmp_path / "system headers/toolkit.h").write_text("new")
    assert build() == (["two", "new"], 3)
    assert build(NVCC_APPEND_FLAGS="-G") == (["two", "new"], 4)
    assert build() == (["two", "new"], 4)


def test_what_was_edited_during_its_compilation_is_not_kept(build, tmp_path):
    assert build(MEANWHILE="echo two > beside.h") == (["two", "old"], 1)
    (tmp_path / "beside.h").write_text("one")
    assert build() == (["one", "old"], 2)


def test_the_oldest_kernels_go_and_other_files_stay(build, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    names = ["notes", *(f"{age:064x}" for age in range(700))]
    for time, name in enumerate(names):
        (store / name).touch()
        os.utime(store / name, (time, time))
    assert build() == build() == (["one", "old"], 1)
    left = {file.name for file in store.iterdir()}
    assert len(left) == 601 and left > {"notes", *names[-590:]}
