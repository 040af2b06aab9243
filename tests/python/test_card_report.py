"""The bundle for a machine with a card, on the emulator at toy sizes."""

import json
import re
import subprocess
import sys
import tarfile

import devices
import pytest
from cuda_tools import emulated, needs_kernels
from paths import BUILD, DUNLIN, ROOT

pytestmark = [needs_kernels, pytest.mark.heavy]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("card")
    archive = folder / "card.tar.gz"
    subprocess.run([ROOT / "scripts/card-bundle", BUILD, archive], check=True)
    with tarfile.open(archive) as contents:
        assert sum(member.size for member in contents) < 50_000_000
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder / "dunlin-card"


def report(bundle, folder, *words, environment=None):
    """The exit status, and the report with its table's rows."""
    scratch = folder / "scratch"
    scratch.mkdir()
    done = subprocess.run(
        [bundle / "run", "--toy", "--seconds", "3000", *words],
        cwd=folder,
        env=(environment or emulated()) | {"TMPDIR": str(scratch)},
    )
    assert not list(scratch.glob("tmp.*"))
    text = (folder / "card-report.md").read_text()
    return done.returncode, text, text.split("\n## ")[0].splitlines()[6:]


def test_it_brings_its_own_libraries(bundle):
    found = re.findall(r"=> (\S+)", subprocess.getoutput(f"ldd {bundle}/bin/dunlin"))
    outside = [path for path in found if not path.startswith(str(bundle))]
    assert len(found) > 10
    assert all(re.search(r"/lib(c|m|resolv|gcc_s|stdc\+\+)\.so", path) for path in outside)


def test_some_steps(bundle, tmp_path):
    status, text, rows = report(bundle, tmp_path, "bits", "bf16", "streams", "http")
    assert status == 0, text
    assert any("the same bits | met" in row for row in rows)
    assert sum("tokens/s" in row for row in rows) == 4


def test_an_encoder_a_tower_and_adapters(bundle, tmp_path):
    status, text, rows = report(bundle, tmp_path, "encoder", "tower", "bits-adapters")
    assert status == 0, text
    assert sum("the same bits" in row for row in rows) == 2 and "ms to the first token" in rows[-1]


@pytest.mark.parametrize("name", ["QWEN3_5_35B_A3B", "GEMMA4_26B_A4B"])
def test_a_shape_has_the_size_that_its_name_says(name, tmp_path):
    printing = f"import json; from card import shapes; print(json.dumps(shapes.{name}))"
    config = subprocess.check_output([sys.executable, "-B", "-c", printing], cwd=ROOT / "bench")
    (tmp_path / "config.json").write_bytes(config)
    words = ["inspect", tmp_path, "--load-format", "dummy", "--json"]
    found = json.loads(subprocess.check_output([DUNLIN, *words]))
    assert found["parameters"] / 1e9 == pytest.approx(int(re.search(r"(\d+)B", name)[1]), abs=1)


@pytest.mark.full
def test_all_steps(bundle, tmp_path):
    environment = emulated() | devices.variables("pjrt")
    status, text, rows = report(bundle, tmp_path, environment=environment)
    assert status == 0, text
    assert all("compute-sanitizer" in row for row in rows if "not run" in row)
    assert sum("tokens/s" in row for row in rows) == 19 and "## Kernels" in text


def test_a_failure_is_reported_and_the_rest_goes_on(bundle, tmp_path):
    environment = emulated("faulty_kernel=dn_product_fp8")
    status, text, rows = report(bundle, tmp_path, "fp8", "int4", environment=environment)
    assert status == 1 and "a kernel faulted" in text
    assert "FAILED" in rows[0] and "tokens/s" in rows[1]


def test_what_time_leaves_out_is_named(bundle, tmp_path):
    status, _, rows = report(bundle, tmp_path, "bf16", "--seconds", "0")
    assert status == 0 and rows == ["| bf16 | not run: no time was left |  |  |"]
