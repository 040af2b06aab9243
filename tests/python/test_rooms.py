"""Includes point down the list of rooms, the folders of src/."""

import re

import pytest
from paths import ROOT

# From the top. A room may include itself and the rooms on later lines, but not its neighbours.
FLOORS = [
    ["cli"],
    ["server"],
    ["api"],
    ["engine"],
    ["models", "text", "grammar"],
    ["layers"],
    ["quant", "cache", "parallel"],
    ["checkpoint", "kernels"],
    ["base"],
]
FLOOR_OF = {room: floor for floor, rooms in enumerate(FLOORS) for room in rooms}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)[">]', re.MULTILINE)


def forbidden_includes(room, source):
    def allowed(quote, path):
        target = path.split("/")[0]
        if ".." in path.split("/"):
            return False
        if target not in FLOOR_OF:
            return quote == "<" or path == "dunlin.h"
        return target == room or FLOOR_OF[target] > FLOOR_OF[room]

    return [path for quote, path in INCLUDE.findall(source) if not allowed(quote, path)]


def test_every_folder_is_a_room():
    assert {entry.name for entry in (ROOT / "src").iterdir()} <= FLOOR_OF.keys()


def test_includes_point_down():
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    assert files
    faults = [
        f"{path.relative_to(ROOT)} includes {included}"
        for path in files
        for included in forbidden_includes(
            path.relative_to(ROOT / "src").parts[0], path.read_text(errors="replace")
        )
    ]
    assert faults == []


@pytest.mark.parametrize(
    "include", ['"engine/a.h"', "<engine/a.h>", '"models/a.h"', '"base/../api/a.h"', '"a.h"']
)
def test_the_rule_refuses(include):
    allowed = '#include "text/a.h"\n#include "base/a.h"\n#include "dunlin.h"\n#include <math.h>\n'
    assert forbidden_includes("text", f"{allowed}#include {include}\n") == [include[1:-1]]


def test_a_type_has_one_meaning_in_all_rooms():
    headers = "".join(path.read_text() for path in (ROOT / "src").rglob("*.h"))
    names = re.findall(r"^(?:typedef enum \{.*)?\} (dn_\w+);", headers, re.MULTILINE)
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == set()
