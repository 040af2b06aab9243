"""The CUDA executor's products and experts against plain arithmetic, on the emulator."""

import json
import re
import subprocess

import pytest
from cuda_tools import emulated, needs_kernels
from paths import BUILD, ROOT

pytestmark = needs_kernels

FORMS = re.findall(r'\{"(\w+)", DN_PACKED', (ROOT / "tests/drivers/made_weights.h").read_text())
# One for each packing that the tensor cores take.
PACKINGS = ["bf16", "f16", "fp8_128", "fp8_96", "int8_64", "int8_32", "int4_256", "int4_32"]
PACKINGS += ["levels", "nvfp4"]
DTYPES = pytest.mark.parametrize("dtype", ["auto", "float32"])


def run(program, case, form, *settings, dtype="auto", tiles=""):
    command = [BUILD / "tests" / program, case, form, *([dtype] if dtype == "float32" else [])]
    environment = emulated(*settings) | {"DUNLIN_CUDA_TILES": str(tiles)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def digest(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def shallow(tmp_path):
    """Lets small matrices have several segments."""
    path = tmp_path / "shallow.json"
    path.write_text('{"least_segment_columns": 64}')
    return path


@DTYPES
@pytest.mark.parametrize("form", FORMS)
def test_every_form_multiplies_and_embeds(form, dtype):
    digest("cuda_products", "sizes", form, dtype=dtype)
    digest("cuda_products", "embeddings", form, dtype=dtype)


@pytest.mark.parametrize("form", PACKINGS)
def test_every_tile_gives_the_same_bits(form, shallow):
    digest("cuda_products", "tiles", form, tiles=shallow)


@pytest.mark.full
@pytest.mark.parametrize("architecture", [80, 86, 90])
@pytest.mark.parametrize("form", FORMS)
def test_every_tile_gives_the_same_bits_in_one_segment(form, architecture):
    digest("cuda_products", "tiles", form, f"architecture={architecture}", "seed=3")


@DTYPES
@pytest.mark.parametrize("case", ["parts", "recipes", "layers", "heads"])
def test_inputs_and_ends(case, dtype):
    digest("cuda_products", case, "bf16" if case == "heads" else "int4_32", dtype=dtype)


@DTYPES
@pytest.mark.parametrize("case", ["routing", "mixed"])
def test_experts(case, dtype):
    digest("cuda_experts", case, "bf16", dtype=dtype)


@pytest.mark.parametrize("form", ["bf16", "mxfp4"])
def test_experts_give_the_same_bits_in_every_tile(form, shallow):
    digest("cuda_experts", "tiles", form, tiles=shallow)


@pytest.mark.parametrize(
    "program, case", [("cuda_products", "layers"), ("cuda_experts", "segments")]
)
def test_shuffled_warps_and_other_cards_give_the_same_bits(program, case, shallow):
    cards = [["seed=1"], ["seed=2", "architecture=86"], ["seed=5", "multiprocessors=132"]]
    assert len({digest(program, case, "fp8_128", *card, tiles=shallow) for card in cards}) == 1


def test_a_file_chooses_tiles(tmp_path):
    rule = {"packing": "bf16", "rows": 20, "tile": "128x64", "stages": 3}
    tiles, trace = tmp_path / "tiles.json", tmp_path / "trace"
    tiles.write_text(json.dumps({"products": [rule | {"stages": 12}, rule]}))
    chosen = digest("cuda_products", "sizes", "bf16", f"trace={trace}", tiles=tiles)
    assert trace.read_text().count("dn_product_bf16_128x64") == 1
    assert chosen == digest("cuda_products", "sizes", "bf16")


@pytest.mark.parametrize(
    "text, named",
    [
        (None, "tiles.json"),
        ("{", "tiles.json"),
        ('{"fused_tokens": -1}', "fused_tokens"),
        ('{"products": [{"packing": "bf16", "tile": "7x7", "stages": 2}]}', "64x8"),
        ('{"products": [{"packing": "bf16", "tile": "64x8", "stages": 1}]}', "stages"),
        ('{"products": [3]}', "packing"),
    ],
)
def test_a_bad_file_of_tiles_is_refused_by_name(tmp_path, text, named):
    tiles = tmp_path / "tiles.json"
    if text:
        tiles.write_text(text)
    done = run("cuda_products", "sizes", "bf16", tiles=tiles)
    assert done.returncode == 1
    assert "DUNLIN_CUDA_TILES" in done.stderr and named in done.stderr
