"""Dunlin's declarations of PJRT's C interface, beside OpenXLA's header."""

import re
import subprocess
from pathlib import Path

import devices
import pytest
from paths import ROOT

pytestmark = pytest.mark.device("pjrt")

OURS = ROOT / "src/executor/pjrt/plugin/c_api.h"
CONSTANTS = {
    "Buffer_Type_": "PRED S4 S8 S32 U8 U16 U32 U64 F16 F32 BF16 F8E4M3FN",
    "Error_Code_": "RESOURCE_EXHAUSTED",
    "NamedValue_k": "String Int64 Int64List Float Bool",
    "HostBufferSemantics_k": "ImmutableOnlyDuringCall MutableZeroCopy",
}


def capitals(name):
    return "DN_PJRT_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", name).upper()


def members(body):
    return re.findall(r"(\w+)(?:\[\w+\]|\)\([^)]*\))?[,;]", re.sub(r"//.*", "", body))


def struct_claims(ours, theirs):
    pattern = r"/\* ([\w\s*]+?) \*/\ntypedef struct \{\n    dn_pjrt_head head;(.*?)\n\} (\w+);"
    structs = re.findall(pattern, ours, re.DOTALL)
    assert len(structs) == ours.count("dn_pjrt_head head;")
    for names, body, own in structs:
        used = [member for member in members(body) if not member.startswith("un")]
        for name in re.findall(r"\w+", names):
            other = f"PJRT_{name}"
            listed = members(re.search(rf"struct {other} \{{(.*?)\n\}};", theirs, re.DOTALL)[1])
            # Structs that stand for several go by the order of their members.
            matching = listed[2:] if "object" in used else used
            yield f"sizeof({own}) == sizeof({other})"
            for a, b in zip(used, matching, strict=True):
                yield f"offsetof({own}, {a}) == offsetof({other}, {b})"
                yield f"sizeof((({own} *)0)->{a}) == sizeof((({other} *)0)->{b})"


def test_our_declarations_are_openxlas(tmp_path):
    header = Path(devices.pjrt_plugin()).parent / "include/pjrt_c_api.h"
    ours, theirs = OURS.read_text(), header.read_text()
    entries = {capitals(name): name for name in re.findall(r"_FIELD\(PJRT_(\w+)\);", theirs)}
    constants = {
        capitals(name): prefix + name
        for prefix, names in CONSTANTS.items()
        for name in names.split()
    }
    their_version = "offsetof(PJRT_Api, pjrt_api_version.minor_version)"
    claims = [
        *struct_claims(ours, theirs),
        f"offsetof(dn_pjrt_api, minor_version) == {their_version}",
    ]
    for name in set(re.findall(r"\bDN_PJRT_\w+", ours)) - {"DN_PJRT_ENTRIES"}:
        claims.append(
            f"offsetof(dn_pjrt_api, functions[{name}]) == offsetof(PJRT_Api, PJRT_{entries[name]})"
            if name in entries
            else f"(int){name} == (int)PJRT_{constants[name]}"
        )
    assert len(claims) > 200
    source = tmp_path / "same.c"
    source.write_text(
        f'#include "{OURS}"\n#include "{header}"\n'
        + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    )
    subprocess.run(["cc", "-fsyntax-only", source], check=True)
