"""vLLM's flags, variables and YAML files are honoured, accepted with a notice, or refused."""

import json
import os
import re

import psutil
import pytest
import vllm_flags
from cli_helpers import dunlin, refusal, write_reciter
from serving import CHAT, HELLO, Server

ABSENT = "/absent/model"
BATCH = ("run-batch", ABSENT, "-i", "/dev/null", "-o", "-")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


def report(model, line="", **variables):
    return json.loads(dunlin("inspect", model, "--json", *line.split(), **variables).stdout)


def errors(*words, **variables):
    return re.findall("error: (.*)", refusal(*words, status=2, **variables))


@pytest.mark.parametrize(
    ("command", "own"),
    [("serve", vllm_flags.SERVE), ("run-batch", vllm_flags.BATCH)],
    ids=["serve", "batch"],
)
def test_every_flag_is_known_and_takes_a_value_if_it_does_in_vllm(command, own):
    names = (vllm_flags.ENGINE + vllm_flags.FRONTEND + own).split()
    words = [w for name in names for w in ([name[:-1]] if name[-1] == "?" else [name, "{}"])]
    text = refusal(command, ABSENT, "--zebra", *words, status=2)
    assert re.findall(r"unknown flag \S+|needs a value|unexpected argument", text) == [
        "unknown flag --zebra"
    ]
    listed = set(re.findall(r"--(?:\[no-\])?([-\w]+)", dunlin(command, "--help=all").stdout))
    unlisted = {name.strip("-?") for name in names if name.startswith("--")} - listed
    assert unlisted == {"device-memory-utilization"}


@pytest.mark.parametrize(
    ("line", "noticed"),
    [
        ("-O3 -cc.pass_config.fuse=True -ac {} --no-async-scheduling", 4),
        ("--cudagraph-capture-sizes 1 2 4 --swap_space=4 -asc 2 -dcp 2", 4),
        ("--tokenizer_mode mistral --config_format mistral --load_format mistral", 1),
        ("--scheduling-policy priority --scheduling-policy fcfs -n 1", 2),
        ("--no-enable-elastic-ep --worker-extension-cls= --otlp-traces-endpoint None", 0),
        ('--kv-transfer-config {"kv_connector":"OffloadingConnector"} --allowed-methods ["*"]', 2),
        ("--tensor-parallel 1 --kv-cache-mem 1G --hf-token --reasoning-parser= --revision None", 0),
    ],
)
def test_harmless_flags_get_a_notice_each(line, noticed):
    text = refusal("serve", ABSENT, "--port", "0", *line.split(), status=1)
    assert text.count("has no effect") == noticed and ABSENT in text.splitlines()[-1]


def test_all_refusals_come_at_once():
    line = "--zebra a b --nnodes 2 --port x --middleware m --disable-sliding-window --enforce-eager"
    line += " --kv-transfer-config.kv_connector NixlConnector --allowed-headers a -sc.tree 1"
    found = errors("serve", ABSENT, *line.split(), VLLM_USE_MODELSCOPE="True", VLLM_API_KEY="")
    starts = "unknown --port --nnodes --middleware --disable-sliding-window --kv-transfer-config"
    starts += " --allowed-headers VLLM_API_KEY VLLM_USE_MODELSCOPE speculative_config:"
    assert [text.split()[0] for text in found] == starts.split()
    assert "mpirun" in found[2]
    assert errors("serve", ABSENT, "--max-num", "1")[0].startswith("unknown flag --max-num")


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("--max-model-len 1_024", "max_model_len", 1024),
        ("--max-model-len 64 --max-model-len None", "max_model_len", 65536),
        ("--hf-overrides.max_position_embeddings 2K", "max_model_len", 2048),
        ("--kv-cache-dtype bfloat16", "kv_format", "bf16"),
        ("--kv-cache-dtype int8_per_token_head", "kv_format", "int8"),
        ("--load-format fastsafetensors --device-memory-utilization 0.9", "layers", 1),
        ("-sc.method ngram -sc.enforce_eager true", "speculation", "ngram"),
        ("-sc.method medusa -sc.model /absent", "speculation", "ngram"),
    ],
)
def test_other_spellings_keep_their_meaning(model, line, key, value):
    assert report(model, line)[key] == value


@pytest.mark.parametrize(
    ("method", "config"),
    [
        ("", {"model_type": "gemma4_assistant"}),
        ("-sc.method eagle3", {"architectures": ["Eagle3DeepseekV2"], "kv_lora_rank": 8}),
    ],
    ids=["assistant", "latent"],
)
def test_a_kind_of_draft_that_is_not_built_gives_way_to_ngrams(model, tmp_path, method, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    line = f"-sc.model {tmp_path} -sc.num_speculative_tokens 4 {method}"
    assert report(model, line)["speculation"] == "ngram"
    result = dunlin("run", model, "w", *line.split())
    assert result.stdout == "xyz\n" and f"lacks drafts of the kind of {tmp_path}" in result.stderr


def test_shorthands_reach_their_options(model):
    for line, message in [
        ("--spec-method eagle3", "needs a model"),
        ("--spec-method eagle3 --spec-model /no/draft", "/no/draft"),
        ("--spec-method ngram --spec-tokens 99", "num_speculative_tokens"),
        ("--spec-method ngram -sc.method mtp", "give either spec_method"),
        ("--kv-cache-dtype bfloat16 --dtype float32", "cannot be bfloat16"),
        ("--max-num-active-seqs 99999", "max_num_seqs"),
    ]:
        assert message in refusal("serve", model, "--port", "0", *line.split(), status=1)


def rendered(model, source, *flags):
    """What a template's first expression gives."""
    template = "{{ raise_exception('<' ~ " + source + " | tojson ~ '>') }}"
    text = refusal("run", model, "hi", "--chat-template", template, *flags, status=1)
    return json.loads(re.search("<(.*)>", text)[1])


def test_dotted_keys_build_lists(model):
    flag = "--default-chat-template-kwargs.v"
    words = [f"{flag}.a+", "x", f"{flag}.a+=y,z", f"{flag}.b", "1.5k", f"{flag}.c", "k"]
    assert rendered(model, "v", *words) == {"a": ["x", "y", "z"], "b": 1500, "c": "k"}


@pytest.mark.parametrize(("form", "answer"), [("auto", "yz"), ("string", "z"), ("openai", "yz")])
def test_the_content_format_can_be_chosen(model, form, answer):
    template = (
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}y{% else %}"
        "{% for p in m.content %}{{ p.text }}x{% endfor %}{% endif %}{% endfor %}"
    )
    messages = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    body = {"model": "m", "messages": messages, "temperature": 0}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    flags = ["--chat-template", template, "--chat-template-content-format", form]
    flags += ["--served-model-name", "m", "-i", "-", "-o", "-"]
    result = json.loads(dunlin("run-batch", model, *flags, piped=json.dumps(line).encode()).stdout)
    assert result["response"]["body"]["choices"][0]["message"]["content"] == answer


@pytest.mark.parametrize(("flags", "status"), [(["--trust-request-mm-kwargs"], 200), ([], 400)])
def test_a_requests_settings_for_images_need_trust(model, flags, status):
    with Server(model, *flags) as server:
        for settings, expected in [({}, 200), ({"max_pixels": 4096}, status)]:
            body = {"model": "m", "messages": HELLO, "mm_processor_kwargs": settings}
            reply = server.request("POST", "/tokenize", body)
            assert reply.status == expected, reply.body
        assert (b"with --trust-request-mm-kwargs" in reply.body) == (status == 400)
    line = json.dumps({"custom_id": "a", "method": "POST", "url": CHAT, "body": body})
    files = ["--served-model-name", "m", "-i", "-", "-o", "-"]
    done = dunlin("run-batch", model, *files, *flags, piped=line.encode(), status=int(not flags))
    assert ("with --trust-request-mm-kwargs" in done.stdout) == (status == 400)
    assert json.loads(done.stdout)["response"]["status_code"] == status


# Variables


def test_a_longer_context_needs_the_variable(model):
    flags = "--hf-overrides.max_position_embeddings 8 --max-model-len 64"
    assert "context is 8" in refusal("run", model, "a", *flags.split(), status=1)
    result = dunlin("run", model, "a", *flags.split(), VLLM_ALLOW_LONG_MAX_MODEL_LEN="1")
    assert result.stdout == "bcdefghijklmnopqrstuvwxyz\n"


def test_other_variables_are_named_without_their_values():
    text = dunlin(*BATCH, VLLM_ROCM_USE_AITER="secret", VLLM_DP_SIZE="1", VLLM_PLUGINS="").stderr
    assert re.findall(r"(\S+) has no effect", text) == ["VLLM_ROCM_USE_AITER", "VLLM_DP_SIZE"]
    assert "secret" not in text
    for name in ("VLLM_MAX_N_SEQUENCES", "VLLM_ENABLE_RESPONSES_API_STORE"):
        assert name in errors(*BATCH, **{name: "0"})[0]


def test_each_rank_gets_its_list_of_cpus(model):
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    variables = {"VLLM_CPU_OMP_THREADS_BIND": f"{last}|{first}"}
    with Server(model, "-dp", 2, environment=variables) as server:
        leader = psutil.Process(server.process.pid)
        assert [rank.cpu_affinity() for rank in (leader, *leader.children())] == [[last], [first]]
    for lists in (f"{first}|", f"{first}|1023", f"|{first}"):
        assert "THREADS_BIND" in errors(*BATCH, VLLM_CPU_OMP_THREADS_BIND=lists)[0]


# --config

CONFIG = """\
# A comment
model: /absent/model
port: 1
served_model_name: [first, 007]
api-key:
  - from-file
max-model-len: &length 1_000
max-num-seqs:
enable-force-include-usage: Yes
no-enable-prefix-caching: true
trust-remote-code: off
speculative-config: off
hf-token: true
chat-template: |-
  {{ v | tojson }}{{ messages[0].content }}
override-generation-config: &shared {temperature: 0.5, top_k: 3}
default-chat-template-kwargs:
  v: {<<: *shared, top_k: *length, a: [no, "no", ~, 1.0e+3, 0x10, 1.2.3, -4]}
default-chat-template-kwargs.v.b: 2K
"""


def test_a_file_gives_flags_and_the_command_line_wins(model, tmp_path):
    path = tmp_path / "serve.yaml"
    path.write_text(CONFIG.replace("\n", "\r\n"), encoding="utf-8-sig")
    with Server(model, "--config", path, "--api-key", "typed") as server:
        key = {"Authorization": "Bearer typed"}
        [card] = json.loads(server.request("GET", "/v1/models", headers=key).body)["data"]
        assert (card["id"], card["max_model_len"]) == ("m", 1000) and server.port != 1
        old_key = {"Authorization": "Bearer from-file"}
        assert server.request("GET", "/v1/models", headers=old_key).status == 401

        def post(path, body):
            return json.loads(server.request("POST", path, body, key).body)

        tokens = post("/tokenize", {"messages": [{"role": "user", "content": "!"}]})["tokens"]
        assert json.loads(post("/detokenize", {"tokens": tokens})["prompt"][:-1]) == {
            "temperature": 0.5,
            "top_k": 1000,
            "a": [False, "no", None, 1000.0, 16, "1.2.3", -4],
            "b": 2048,
        }


def test_a_file_may_name_the_model_or_be_empty(model, tmp_path):
    path = tmp_path / "batch.yml"
    body = {"model": "007", "prompt": "x", "temperature": 0}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": body}
    path.write_text(f"---\nmodel: {model}\nserved-model-name: 007\ninput-file: '-'\n---\n")
    result = dunlin("run-batch", "--config", path, "-o", "-", piped=json.dumps(line).encode())
    assert json.loads(result.stdout)["response"]["body"]["choices"][0]["text"] == "yz"
    for text in ("", "# nothing\n", "---\n...\n"):
        path.write_text(text)
        dunlin(*BATCH, "--config", path)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 1\n\thost: a", "line 2, column 1"),
        ("- port", "must be a map"),
        ("port: 1\n---\nport: 2", "second document"),
        ("prot: 1\nnnodes: 2", "did you mean --port"),
        ("port: [1, 2]", "takes one value"),
        ("enforce-eager: maybe", "true or false"),
        ("api-key:", "--api-key cannot be empty"),
        ("api-key: []", "--api-key cannot be empty"),
        ("config: other.yaml", "only for the command line"),
        ('host: "a\\0b"', "NUL"),
        ("host: !!python/name:os.system x", "tag"),
        ("[a]: 1", "a key must be text"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: " + "[" * 200_000, "limit of 32 levels"),
        (BOMB, "limit of 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    assert message in errors("serve", ABSENT, "--config", path)[0]


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "large").write_text("#" * (256 * 1024 + 1))
    for name in ("large", "absent", ""):
        assert str(tmp_path) in refusal("serve", ABSENT, "--config", tmp_path / name, status=1)
