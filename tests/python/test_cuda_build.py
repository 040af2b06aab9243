"""What nvcc made of the kernels, and Dunlin's declarations of the driver beside NVIDIA's."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cuda_tools import needs_kernels
from paths import BUILD, ROOT

pytestmark = needs_kernels

API = (ROOT / "src/executor/cuda/driver/api.h").read_text()

SAME_CALLS = """
#include <cstddef>
#include <cuda.h>
#include <string_view>
#include <type_traits>
#include "executor/cuda/driver/api.h"

// Our void stands for their handles, and our int for their enums.
template <class Ours, class Theirs> constexpr bool matches()
{
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
        return matches<A, B>();
    else if constexpr (std::is_void_v<Ours>)
        return std::is_void_v<Theirs> || std::is_class_v<Theirs>;
    else if constexpr (std::is_enum_v<Theirs> || std::is_class_v<Theirs>)
        return sizeof(Ours) == sizeof(Theirs) && !std::is_pointer_v<Ours>;
    else
        return std::is_same_v<Ours, Theirs>;
}

template <class... A, class... B> constexpr bool same_call(int (*)(A...), CUresult (*)(B...))
{
    return (matches<A, B>() && ...);
}

#define TEXT(name) #name
#define SYMBOL(name) std::string_view(TEXT(name))
#define SAME_FIELD(ours, a, theirs, b) static_assert(offsetof(ours, a) == offsetof(theirs, b))
SAME_FIELD(dn_cuda_launch_config, threads, CUlaunchConfig, blockDimX);
SAME_FIELD(dn_cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_FIELD(dn_cuda_launch_config, stream, CUlaunchConfig, hStream);
SAME_FIELD(dn_cuda_launch_config, attributes, CUlaunchConfig, attrs);
SAME_FIELD(dn_cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs);
SAME_FIELD(dn_cuda_launch_attribute, value,
           CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
static_assert(sizeof(dn_cuda_launch_attribute) == sizeof(CUlaunchAttribute));
"""


def nvcc():
    cache = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(r"^DUNLIN_NVCC:\w+=(.*)", cache, re.MULTILINE)[1])


def test_the_drivers_declarations_are_nvidias(tmp_path):
    constants = re.findall(r"DN_(CU\w+) =", API)
    functions = re.findall(r"F\((cu\w+),", API)
    assert len(constants) > 20 and len(functions) > 30
    claims = [f"int(DN_{name}) == int({name})" for name in constants]
    claims += [f"same_call(decltype(dn_cuda_api::{name})(), {name})" for name in functions]
    # The second version of this one came with 12.8, and drivers keep the first.
    functions.remove("cuEventElapsedTime")
    claims += [f'SYMBOL({name.removesuffix("_v2")}) == "{name}"' for name in functions]
    source = tmp_path / "same.cc"
    source.write_text(SAME_CALLS + "".join(f"static_assert({claim});\n" for claim in claims))
    folders = [f"-I{ROOT / folder}" for folder in ("include", "src")]
    subprocess.run([nvcc(), "-std=c++17", *folders, "-c", source], cwd=tmp_path, check=True)


DISASSEMBLERS = {
    "cuobjdump": "fb72ca80d0cdd8f5e8e232ce17d3c5aa2a37c3153bb8ef4e010010ed4fdef6c5",
    "nvdisasm": "f35a5b6ddb64b6758c22c0b078c5b6ff6d54f7c240cd74bf131ab5bf13b6c3fe",
}
ARCHITECTURES = {"sm_80", "sm_90a"}
HOT_KERNELS = r"dn_product_(?!plain)|dn_narrow_inputs|dn_attend_.*_(narrow|wide)|dn_score_keys_\d+"


def fatbins():
    """Only those of today's sources, since a build folder keeps old ones."""
    found = re.findall(r'incbin \\"(.*?)\\"', (BUILD / "cuda/images.c").read_text())
    assert len(found) == len(list((ROOT / "src").rglob("*.cu")))
    return found


@pytest.fixture(scope="module")
def cuobjdump():
    """The toolkit's own, or else NVIDIA's wheels, as not every toolkit has it."""
    folders = [str(nvcc().parent)]
    for name, digest in DISASSEMBLERS.items():
        if not shutil.which(name, path=folders[0]):
            command = [ROOT / "scripts/pinned-wheel", f"nvidia-cuda-{name}==13.4.92", digest]
            folders.append(subprocess.check_output(command, text=True).strip() + "/nvidia/cu13/bin")
    found = os.environ | {"PATH": ":".join(folders)}
    return lambda *words: subprocess.check_output(["cuobjdump", *words], text=True, env=found)


@pytest.fixture(scope="module")
def machine_code(cuobjdump):
    """Each kernel's instructions, by its name and architecture."""
    code = {}
    for fatbin in fatbins():
        parts = re.split(r"code for (sm_\w+)", cuobjdump("--dump-sass", fatbin))
        for architecture, text in zip(parts[1::2], parts[2::2], strict=True):
            for name, body in re.findall(r"Function : (\w+)(.*?)\.{10}", text, re.DOTALL):
                code[name, architecture] = set(re.findall(r"\*/ +(?:@\S+ )?([A-Z][\w.]+)", body))
    assert {architecture for _, architecture in code} == ARCHITECTURES
    return code


def having(machine_code, pattern):
    return {key for key, code in machine_code.items() if any(re.match(pattern, op) for op in code)}


def test_no_kernel_spills():
    report = "".join(Path(f"{fatbin}.log").read_text() for fatbin in fatbins())
    found = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", report)
    assert len(found) >= report.count("Compiling entry function") > 0
    assert [name for name, spilled in found if spilled != "0"] == []
    assert "bytes smem" not in report, "the emulator sees only dynamic shared memory"


@pytest.mark.heavy
def test_hot_kernels_use_tensor_cores_and_wide_loads(machine_code):
    hot = {key for key in machine_code if re.match(HOT_KERNELS, key[0])}
    assert len(hot) > 20
    assert hot - having(machine_code, r"[HI]G?MMA") == set()
    assert hot - having(machine_code, r"LDG(STS)?\..*128") == set()
    assert hot & having(machine_code, r"LDL|STL") == set()


@pytest.mark.heavy
def test_no_kernel_adds_floats_atomically(machine_code):
    assert having(machine_code, r"ATOM")
    assert having(machine_code, r"(ATOM|RED).*\.(B?F\d\d|CAS)") == set()


@pytest.mark.heavy
def test_every_later_card_waits_for_earlier_kernels(cuobjdump, machine_code):
    """The emulator cannot see these, which the compiler decides."""
    ptx = "".join(cuobjdump("--dump-ptx", fatbin) for fatbin in fatbins())
    assert re.findall(r"^\.target (\w+)", ptx, re.MULTILINE) == ["sm_90"] * len(fatbins())
    kernels = {code.partition("(")[0]: code for code in ptx.split(".entry ")[1:]}
    waiting = {name for name, code in kernels.items() if "griddepcontrol.wait" in code}
    assert {(name, "sm_90a") for name in waiting} == having(machine_code, "ACQBULK") != set()
    # A read-only load may move above the wait, so it is only for weights and sine's own table.
    movable = {name for name in waiting if re.search(r"ld\.global\.nc\.(?!L1::no)", kernels[name])}
    assert {name for name in movable if "i2opi" not in kernels[name]} == set()


@pytest.mark.heavy
def test_a_build_without_nvcc_says_what_it_lacks(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    configured = call(ROOT / "scripts/build", tmp_path, "", "-DDUNLIN_NVCC=OFF")
    assert "without the CUDA executor's kernels: they need nvcc" in configured.stderr
    call("ninja", "cuda/images.c")
    (tmp_path / "main.c").write_text("""
        #include "executor/cuda/driver/api.h"
        #include <stdio.h>
        int main(void) {
            dunlin_error error;
            return !dn_cuda_load_api(&(dn_cuda_api){0}, &error) || puts(error.message) < 0;
        }""")
    sources = [ROOT / "src/executor/cuda/driver/api.c", ROOT / "src/base/error.c", "cuda/images.c"]
    call("cc", f"-I{ROOT}/src", f"-I{ROOT}/include", "main.c", *sources, "-ldl")
    assert "has no CUDA kernels; build it with nvcc" in call("./a.out").stdout
