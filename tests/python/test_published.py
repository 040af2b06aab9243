"""From the hub, a model runs with the files that it has, or is refused before its weights come."""

import json
import shutil

import pytest
from cli_helpers import dunlin, refusal
from kimi_tokenizer import CONFIG, write_kimi_tokenizer
from mock_hub import MockHub
from quantized import checkpoint
from tiny import tiny_model

REPO = "owner/model"
BRIEFLY = ["--raw", "--max-tokens", "4", "--temperature", "0", "--max-model-len", "256"]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def online(tmp_path):
    hub = MockHub(REPO)
    yield hub, {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
    hub.stop()


def inspect(*words, **env):
    return json.loads(dunlin("inspect", *words, "--json", **env).stdout)


@pytest.mark.parametrize(
    ("case", "weights"),
    [("modelopt-nvfp4", "fp4"), ("gptq4-own-file", "int4"), ("awq-own-file", "int4")],
)
def test_a_format_in_a_file_of_its_own(case, weights, online):
    hub, env = online
    hub.publish(files_of(checkpoint(case)))
    report = inspect(REPO, **env)
    assert report["runnable"] and report["weight_format"] == weights
    assert hub.storage_reads() == []
    local = dunlin("run", checkpoint(case), "The", *BRIEFLY).stdout
    assert dunlin("run", REPO, "The", *BRIEFLY, **env).stdout == local


def test_kimis_tokenizer(online, tmp_path):
    hub, env = online
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    write_kimi_tokenizer(folder)
    hub.publish(files_of(folder))
    assert inspect(REPO, **env)["runnable"]
    answer = dunlin("run", REPO, "x", *BRIEFLY, **env).stdout
    assert answer.strip() and answer == dunlin("run", folder, "x", *BRIEFLY).stdout
    # Python's snapshot_download leaves no record of the files that a repository lacks.
    shutil.rmtree(tmp_path / "home/hub/models--owner--model/.no_exist")
    assert dunlin("run", REPO, "x", *BRIEFLY, **env | {"HF_HUB_OFFLINE": "1"}).stdout == answer


OTHER_CLASS = CONFIG | {"auto_map": {"AutoTokenizer": ["tokenization_x.Other", None]}}
REFUSED = {
    "WordLevel": {"tokenizer.json": {"model": {"type": "WordLevel", "vocab": {}}}},
    "has no tokenizer.json": {"tokenizer.json": None, "tokenizer.model": {}},
    "tokenization_x.Other": {
        "tokenizer.json": None,
        "tiktoken.model": {},
        "tokenizer_config.json": OTHER_CLASS,
    },
    "eos_token must be": {"tokenizer_config.json": {"eos_token": 2}},
    "top_p": {"generation_config.json": {"top_p": 7}},
    "W4A8_AWQ": {"hf_quant_config.json": {"quantization": {"quant_algo": "W4A8_AWQ"}}},
    "bits is 3": {"quantize_config.json": {"bits": 3}},
    "gemv": {"quant_config.json": {"w_bit": 4, "version": "gemv"}},
    "only pickle": {"model.safetensors": None, "pytorch_model.bin": {}},
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_comes_before_the_weights(words, online):
    hub, env = online
    changes = REFUSED[words]
    files = files_of(tiny_model()) | {name: json.dumps(v).encode() for name, v in changes.items()}
    hub.publish({name: data for name, data in files.items() if data != b"null"})
    report = inspect(REPO, **env)
    assert not report["runnable"] and words in report["refusal"]
    assert f"Cannot run      {report['refusal']}" in dunlin("inspect", REPO, **env).stdout
    assert report["refusal"] in refusal("run", REPO, "Hi", status=1, **env)
    assert report["refusal"] in refusal("pull", REPO, status=1, **env)
    assert hub.storage_reads() == []


def test_a_draft_of_another_vocabulary_is_not_downloaded(online):
    hub, env = online
    other = json.dumps({"model": {"vocab": {"z": 0}, "merges": []}}).encode()
    hub.publish(files_of(tiny_model()) | {"tokenizer.json": other})
    words = [tiny_model(), "-sc.model", REPO]
    assert "vocabulary differs" in inspect(*words, **env)["refusal"]
    assert "vocabulary differs" in refusal("run", *words, "Hi", status=1, **env)
    assert hub.storage_reads() == []


def test_a_config_alone_is_judged_alone(online, tmp_path):
    shutil.copy(tiny_model() / "config.json", tmp_path)
    assert inspect(tmp_path)["runnable"]
    assert not inspect(tmp_path, "--tokenizer", tmp_path)["runnable"]

    hub, env = online
    hub.publish(files_of(tiny_model()))
    hub.fail("HEAD", "/tokenizer", lambda request: request.reply(429, b"", {"Retry-After": 9999}))
    hub.fail("HEAD", "/chat_temp", lambda request: request.reply(429, b"", {"Retry-After": 9999}))
    assert "limits the rate" in refusal("inspect", REPO, status=1, **env)
    assert inspect(REPO, **env | {"HF_HUB_OFFLINE": "1"})["runnable"]


@pytest.mark.parametrize("other", ["model.safetensors", "tokenizer.model", "tokenizer_config.json"])
def test_another_tokenizer_or_dummy_weights_make_a_model_runnable(other, tmp_path):
    shutil.copy(tiny_model() / "config.json", tmp_path)
    (tmp_path / other).write_text("{}")
    assert not inspect(tmp_path)["runnable"]
    assert inspect(tmp_path, "--tokenizer", tiny_model())["runnable"]
    assert inspect(tmp_path, "--load-format", "dummy")["runnable"]
    (tmp_path / other).rename(tmp_path / "model.bin")
    assert "only pickle" in inspect(tmp_path, "--tokenizer", tiny_model())["refusal"]


def test_gpt_osss_experts_in_a_format_of_modelopt(tmp_path):
    folder = shutil.copytree(tiny_model("gpt_oss"), tmp_path / "model")
    sizes = []
    for excluded in ([], ["*.experts*"]):
        settings = {"quantization": {"quant_algo": "FP8", "exclude_modules": excluded}}
        (folder / "hf_quant_config.json").write_text(json.dumps(settings))
        sizes.append(inspect(folder)["weight_bytes_by_part"]["experts"])
    assert sizes[0] < sizes[1] == inspect(tiny_model("gpt_oss"))["weight_bytes_by_part"]["experts"]
