"""The commands and examples of the docs run as they are written, on smaller models. Those that
install something are in test_install.py."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from cli_helpers import dunlin, environment
from cuda_tools import EMULATOR, emulated
from devices import pjrt_plugin
from gguf_files import checkpoint
from manual import PAGES, fenced, indented_lines
from paths import BINDING_VARIABLES, DUNLIN, ROOT, smol_folder
from peft_adapters import adapters_of
from serving import PATIENCE_S, Server
from tiny import tiny_model

pytestmark = pytest.mark.heavy
LINES = [line for page in PAGES for line in indented_lines(page)]
COMMAND = re.compile(r"(?:mpirun --host \S+ |build/)?dunlin (?!COMMAND)")
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
GRANITE = "ibm-granite/granite-4.0-350m"
TOOLS_PAGE = "docs/tools.md"
NOT_RUN_HERE = (
    *("apt-get ", "pip ", "cc "),  # see test_install.py
    *("tar ", "dunlin-card/", "LD_LIBRARY_PATH=build/cuda-emulator "),  # see test_card_report.py
    *("bench/run ", ".ci/run", "scripts/fuzz "),  # take too long
    *("dunlin COMMAND", "{", "request →", "config.json →"),  # are not commands
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder wins over a hub id of the same name, so every model here is a tiny one."""
    folder = tmp_path_factory.mktemp("home")
    model = shutil.copytree(tiny_model(), folder / "MODEL")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    (model / "generation_config.json").write_text('{"max_new_tokens": 8}')
    for name in [*MODELS, GRANITE, "my-awq-model"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(model)
    (folder / "my-models").mkdir()
    (folder / "my-models/model-Q4_K_M.gguf").symlink_to(checkpoint())
    (folder / "my-adapter").symlink_to(adapters_of("llama") / "all")
    for name in ("notes.txt", "book.txt"):
        (folder / name).write_text("The dunlin is a small wader.\n")
    [request] = [line for line in LINES if line.startswith('{"custom_id"')]
    (folder / "requests.jsonl").write_text(request)
    return folder


def commands():
    helps = [
        dunlin(name, "--help").stdout
        for name in re.findall(r"^  ([a-z-]+)  ", dunlin("-h").stdout, re.M)
    ]
    examples = re.findall(r"^  (dunlin (?!.*deepseek-ai).*)", "".join(helps), re.M)
    return sorted({COMMAND.sub("", line, 1) for line in LINES + examples if COMMAND.match(line)})


def test_every_line_is_accounted_for():
    assert [
        x for x in LINES if not (COMMAND.match(x) or x.startswith(("make", *NOT_RUN_HERE)))
    ] == []


@pytest.mark.parametrize("line", sorted({line for line in LINES if line.startswith("make ")}))
def test_make_has_the_target(line):
    assert subprocess.check_output([*shlex.split(line), "--dry-run"], cwd=ROOT)


def test_the_commands(home):
    assert len(commands()) > 15
    for line in commands():
        line = line.replace("-pp 4", "-pp 2")  # the tiny model has too few layers
        line = re.sub(r"xla/\S+\.so", lambda _: pjrt_plugin(), line)
        if "--device tpu" in line or ("--device cuda" in line and not EMULATOR.exists()):
            continue
        name, *flags = shlex.split(line)
        if name == "serve":
            flags += ["--host", "127.0.0.1", "--served-model-name", "m"]
            driver = {"environment": emulated()} if "--device cuda" in line else {}
            with Server(*flags, cwd=home, **driver) as server:
                assert server.request("GET", "/health").status == 200
            continue
        (home / "results.jsonl").unlink(missing_ok=True)
        done = subprocess.run(
            f"{shlex.quote(str(DUNLIN))} {line}",
            shell=True,
            cwd=home,
            input=b"Hello",
            capture_output=True,
            env=environment({"DUNLIN_CACHE": str(home)} if name in ("pack", "cache") else {}),
            timeout=PATIENCE_S,
        )
        assert done.returncode == 0, (line, done.stderr)
        assert done.stdout or '"status_code":200' in (home / "results.jsonl").read_text()


@pytest.fixture(scope="module")
def server():
    flags = ["--served-model-name", MODELS[0], "--enable-prompt-embeds"]
    flags += ["--override-generation-config", '{"max_new_tokens": 100, "temperature": 0}']
    with Server(smol_folder(), *flags) as started:
        yield started


def run_python(code):
    return subprocess.check_output(
        [sys.executable, "-c", code],
        env=os.environ | BINDING_VARIABLES | {"no_proxy": "127.0.0.1"},
        text=True,
        timeout=PATIENCE_S,
    )


@pytest.mark.parametrize("page", [p for p in PAGES if fenced(p, "python") and p != TOOLS_PAGE])
def test_the_python_examples(server, page):
    code = "\n".join(fenced(page, "python")).replace("http://127.0.0.1:8000", server.url)
    assert run_python(code.replace("360M", "135M").replace("960", "576")).strip()


def test_granite_completes_the_tool_loop_and_the_other_examples():
    flags = ["--served-model-name", "m", "--override-generation-config", '{"temperature": 0}']
    with Server(GRANITE, *flags) as granite:
        code = "\n".join(fenced(TOOLS_PAGE, "python")).replace("http://127.0.0.1:8000", granite.url)
        answer = run_python(code).splitlines()[0]
    assert "Oban" in answer and ("14:05" in answer or "2:05" in answer)


def test_the_python_program():
    first, second, third = run_python((ROOT / "examples/generate.py").read_text()).splitlines()
    assert "Paris" in first and "Tokyo" in second and third == " blue"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
