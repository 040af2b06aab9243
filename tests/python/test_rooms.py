"""Includes point down the list of rooms, the folders of src/, and never go in a circle."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest
from paths import ROOT

# From the top. A room may include itself and the rooms on later lines, but not its neighbours.
FLOORS = [
    ["cli"],
    ["server"],
    ["api"],
    ["engine"],
    ["executor"],
    ["families", "text", "grammar", "image"],
    ["model", "quant", "cache", "parallel"],
    ["checkpoint"],
    ["base"],
]
FLOOR_OF = {room: floor for floor, rooms in enumerate(FLOORS) for room in rooms}
# Rooms below that a room must still know nothing of.
STRANGERS = {"executor": {"families", "checkpoint", "text", "grammar", "image"}}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)[">]', re.MULTILINE)


def forbidden_includes(room, source):
    def allowed(quote, path):
        target = path.split("/")[0]
        if ".." in path.split("/"):
            return False
        if target not in FLOOR_OF:
            return quote == "<" or path == "dunlin.h"
        if target in STRANGERS.get(room, ()):
            return False
        return target == room or FLOOR_OF[target] > FLOOR_OF[room]

    return [path for quote, path in INCLUDE.findall(source) if not allowed(quote, path)]


def sources():
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    assert files
    return {str(path.relative_to(ROOT / "src")): path.read_text(errors="replace") for path in files}


def find_circle(texts):
    """Among modules, where a source and the header of its name are one."""
    needs = {}
    for path, text in texts.items():
        module = path.rpartition(".")[0]
        included = {name.rpartition(".")[0] for _, name in INCLUDE.findall(text) if name in texts}
        needs.setdefault(module, set()).update(included - {module})
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_every_folder_is_a_room():
    assert {entry.name for entry in (ROOT / "src").iterdir()} == FLOOR_OF.keys()


def test_includes_point_down():
    faults = [
        f"src/{path} includes {included}"
        for path, text in sources().items()
        for included in forbidden_includes(path.split("/")[0], text)
    ]
    assert faults == []


@pytest.mark.parametrize(
    "include", ['"engine/a.h"', "<engine/a.h>", '"families/a.h"', '"base/../api/a.h"', '"a.h"']
)
def test_the_rule_refuses(include):
    allowed = '#include "text/a.h"\n#include "base/a.h"\n#include "dunlin.h"\n#include <math.h>\n'
    assert forbidden_includes("text", f"{allowed}#include {include}\n") == [include[1:-1]]


@pytest.mark.parametrize("path", ["families/a.h", "checkpoint/a.h"])
def test_an_executor_knows_no_family_and_no_file(path):
    assert forbidden_includes("executor", f'#include "quant/a.h"\n#include "{path}"\n') == [path]


def test_an_executor_sees_no_file_through_another_header():
    texts = sources()
    reached = [path for path in texts if path.startswith("executor/")]
    for path in reached:
        included = {name for _, name in INCLUDE.findall(texts[path]) if name in texts}
        reached += included.difference(reached)
    assert "quant/weight.h" in reached
    assert [path for path in reached if path.split("/")[0] in STRANGERS["executor"]] == []


def test_no_modules_include_each_other():
    assert find_circle(sources()) is None


def test_a_circle_through_a_source_is_found():
    texts = {"a.h": "", "a.c": '#include "a.h"\n#include "b.h"', "b.h": "", "b.c": '#include "b.h"'}
    assert find_circle(texts) is None
    assert set(find_circle(texts | {"b.c": '#include "a.h"'})) == {"a", "b"}


def test_a_type_has_one_meaning_in_all_rooms():
    headers = "".join(path.read_text() for path in (ROOT / "src").rglob("*.h"))
    names = re.findall(r"^(?:typedef enum \{.*)?\} (dn_\w+);", headers, re.MULTILINE)
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == set()
