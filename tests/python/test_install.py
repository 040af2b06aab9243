"""What `make install`, `make package` and pip leave, used from outside the checkout."""

import gzip
import os
import pty
import re
import shutil
import subprocess
import sys
import zipfile

import devices
import pytest
from cli_helpers import dunlin, write_reciter
from manual import fenced, indented_lines
from paths import BUILD, ROOT, smol_folder

pytestmark = pytest.mark.heavy
GUIDE = "docs/install.md"


def call(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, which must not matter."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BUILD, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libdunlin.so")).parent


def write_project(folder):
    shutil.copy(ROOT / "examples/generate.c", folder)
    head = "cmake_minimum_required(VERSION 3.21)\nproject(user C)\n"
    (folder / "CMakeLists.txt").write_text(head + fenced(GUIDE, "cmake")[0])


def test_the_command_and_library_are_small(prefix, libraries):
    assert "[libdunlin.so.0]" in call("readelf", "--dynamic", libraries / "libdunlin.so")
    assert call(prefix / "bin/dunlin", "--version").startswith("dunlin 0.")
    sizes = [path.stat().st_size for path in (prefix / "bin/dunlin", libraries / "libdunlin.so.0")]
    assert max(sizes) < 12_000_000


def test_a_program_through_pkg_config(prefix, libraries, tmp_path):
    [line] = [line for line in indented_lines(GUIDE) if line.startswith("cc ")]
    (tmp_path / "examples").symlink_to(prefix / "share/doc/dunlin/examples")
    found = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig"), "LD_LIBRARY_PATH": str(libraries)}
    call("sh", "-c", line, cwd=tmp_path, env=os.environ | found)
    assert "Paris" in call(tmp_path / "generate", smol_folder(), env=os.environ | found)


def test_a_program_through_find_package(prefix, tmp_path):
    write_project(tmp_path)
    call("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "b")
    assert "Paris" in call(tmp_path / "b/generate", smol_folder())


@pytest.mark.full
def test_inside_another_project_it_brings_only_the_library(tmp_path):
    """This stops short of compiling the engine again."""
    write_project(tmp_path)
    flags = ["-DCMAKE_DISABLE_FIND_PACKAGE_dunlin=ON", f"-DFETCHCONTENT_SOURCE_DIR_DUNLIN={ROOT}"]
    call("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "b", "-DDUNLIN_URL=unused", *flags)
    call("ninja", "-C", tmp_path / "b", "CMakeFiles/generate.dir/generate.c.o")
    *engine, own, _ = sorted(
        call("ninja", "-C", tmp_path / "b", "-t", "commands").splitlines(),
        key=lambda line: ("generate" in line, " -c " not in line),
    )
    assert all("-O2" in line and "-Werror" not in line for line in engine if " -c " in line)
    assert "-O2" not in own and "src/cli" not in "".join(engine)


def test_the_man_page_has_every_flag(prefix):
    page = gzip.decompress((prefix / "share/man/man1/dunlin.1.gz").read_bytes())
    shown = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou"], input=page, capture_output=True
    )
    assert shown.stderr == b""
    for name in ("run", "serve", "run-batch", "bench", "eval"):
        for flag in re.findall(r"--[\w\[\]-]+", dunlin(name, "--help").stdout):
            assert flag.encode() in shown.stdout


COMPLETIONS = [
    ("run-", "run-batch"),
    ("run m --temp", "--temperature"),
    ("serve m --no-enable-pref", "--no-enable-prefix-caching"),
    ("bench m --dtype bf", "bfloat16"),
    ("pull some", "someone/a-model"),
    ("cache ver", "verify"),
]


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "hub/models--someone--a-model").mkdir(parents=True)
    return {"HF_HOME": str(tmp_path), "HOME": str(tmp_path), "PATH": os.environ["PATH"]}


@pytest.mark.parametrize(("typed", "expected"), [*COMPLETIONS, ("serve m --temp", "")])
def test_bash_completes(prefix, cache, typed, expected):
    script = f"""source {prefix}/share/bash-completion/completions/dunlin
        COMP_WORDS=(dunlin {typed}) COMP_CWORD={len(typed.split())}
        _dunlin dunlin "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}"
    """
    assert call("bash", "-c", script, env=cache) == f"{expected}\n"


def test_zsh_completes(prefix, cache, tmp_path):
    folder = next(prefix.rglob("_dunlin")).parent
    (tmp_path / ".zshrc").write_text(
        f"fpath=({folder} $fpath); autoload compinit; compinit -u -D; dunlin() echo $@[-1] >>said"
    )
    keyboard, screen = pty.openpty()
    os.write(
        keyboard, "".join(f"dunlin {typed}\t\n" for typed, _ in COMPLETIONS).encode() + b"exit\n"
    )
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
    subprocess.run(
        ["zsh", "-di"], cwd=tmp_path, env=cache, start_new_session=True, timeout=120, **streams
    )
    os.close(screen)
    os.close(keyboard)
    assert (tmp_path / "said").read_text().split() == [expected for _, expected in COMPLETIONS]


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this is not Debian")
def test_the_deb_names_what_it_needs(tmp_path):
    call("cpack", "-B", tmp_path, cwd=BUILD)
    [package] = tmp_path.glob("dunlin_*.deb")
    needs = call("dpkg-deb", "--field", package, "Depends")
    for name in ("ca-certificates", "libjson-c", "libpcre2", "libutf8proc", "libcurl", "libevent"):
        assert name in needs
    assert "-dev" not in needs and "mpi" not in needs
    assert " ./usr/bin/dunlin\n" in call("dpkg-deb", "--contents", package)


def test_the_wheel_runs_alone(tmp_path):
    """Built without optimisation, which is several times quicker."""
    settings = ["build-type=None", "define.CMAKE_C_FLAGS=-DDN_UNTUNED_KERNELS"]
    quick = [f"--config-settings=cmake.{setting}" for setting in settings]
    pip = [sys.executable, "-m", "pip"]
    call(*pip, "wheel", ROOT, "--wheel-dir", tmp_path, "--no-build-isolation", *quick)
    [wheel] = tmp_path.glob("dunlin-*-py3-none-linux_*.whl")
    assert "dunlin/py.typed" in zipfile.ZipFile(wheel).namelist()

    programs = tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    call(*pip, "--python", programs / "python", "install", "--no-index", wheel)
    write_reciter(tmp_path)
    assert call(programs / "dunlin", "run", tmp_path, "u", input="") == "vwxyz\n"
    script = "import dunlin; print(dunlin.LLM('.').generate('u')[0].outputs[0].text)"
    bare = devices.inherited()
    assert call(programs / "python", "-c", script, cwd=tmp_path, env=bare) == "vwxyz\n"
