"""What nvcc made of the kernels, and Dunlin's declarations of the driver beside NVIDIA's."""

import re
import subprocess
from pathlib import Path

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
