"""Models' cards, probes, the tokenizer's settings, cache resets and unknown paths."""

import json
import shutil

import openai
import pytest
from peft_adapters import adapters_of
from serving import COMPLETIONS, ENDLESS, ENDLESS_CONTEXT, Server, error_of, read_reply
from tiny import tiny_model

RESET = "/reset_prefix_cache"
DEVELOPING = {"VLLM_SERVER_DEV_MODE": "1"}
NAMES = ["org/name", "/models/a b/"]


@pytest.fixture(scope="module")
def server():
    flags = ["--served-model-name", *NAMES, "--lora-modules", f"a/b={adapters_of('llama') / 'all'}"]
    with Server(tiny_model(), *flags) as started:
        yield started


def test_each_listed_model_has_its_card(server):
    cards = server.client.models.list().data
    assert [card.id for card in cards] == ["m", *NAMES, "a/b"]
    assert [server.client.models.retrieve(card.id) for card in cards] == cards
    for path in ["/v1/models/org/name", "/v1/models/org/name/"]:
        assert json.loads(server.request("GET", path).body)["id"] == "org/name"
    with pytest.raises(openai.NotFoundError, match="`org` does not exist"):
        server.client.models.retrieve("org")


def test_a_404_advises_only_what_would_help(server):
    def advice(path):
        return error_of(server.request("GET", path), 404)["message"].partition("base URL that ")[2]

    assert advice("/chat/completions") == advice("/models/m") == "ends in /v1"
    assert advice("/v1" + COMPLETIONS) == advice("/v1/tokenize") == "does not end in /v1"
    assert {advice(path) for path in ["/v1/audio/speech", "/docs", "/v1", "/v1/"]} == {""}


def test_routes_that_are_off_name_their_switch(server):
    assert "VLLM_SERVER_DEV_MODE" in server.refusal(RESET, None, 404)["message"]
    error = error_of(server.request("GET", "/tokenizer_info"), 404)
    assert "--enable-tokenizer-info-endpoint" in error["message"]


def test_the_tokenizers_settings_are_transformers(tmp_path):
    from transformers import AutoTokenizer

    model = shutil.copytree(tiny_model(), tmp_path / "model")
    config = json.loads((model / "tokenizer_config.json").read_text())
    config["eos_token"] = {"__type": "AddedToken", "content": config["eos_token"]}
    config |= {"vocab_file": "/home/someone/vocab.json", "padding_side": "left"}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = AutoTokenizer.from_pretrained(model)
    with Server(model, "--enable-tokenizer-info-endpoint") as server:
        info, again = (json.loads(server.request("GET", "/tokenizer_info").body) for _ in range(2))
    assert info == again and info["eos_token"] and "vocab_file" not in info
    for key in ["eos_token", "bos_token", "pad_token", "chat_template", "padding_side"]:
        assert info.get(key) == getattr(tokenizer, key)


def test_probes_need_no_key_and_a_reset_needs_the_first():
    with Server(tiny_model(), "--api-key", "first", "second", environment=DEVELOPING) as server:
        for method, body in [("GET", None), ("POST", None), ("POST", {})]:
            assert server.request(method, "/ping", body).status == 200
        replies = [
            server.request("POST", RESET, None, {"Authorization": f"Bearer {key}"})
            for key in ["first", "second", "third"]
        ]
        assert [reply.status for reply in replies] == [200, 403, 401]
        assert server.request("GET", "/v1/models/m").status == 401


@pytest.mark.parametrize("variant, flags", [("llama", ["-dp", 2]), ("qwen3_5", [])])
def test_a_reset_empties_the_cache_and_changes_no_answer(variant, flags):
    body = {"prompt": list(range(3, 203)), "max_tokens": 4, "seed": 1, "logprobs": 2}
    long = body | {"max_tokens": 600, "ignore_eos": True}
    with Server(tiny_model(variant), *flags, *ENDLESS_CONTEXT, environment=DEVELOPING) as server:

        def cached():
            return server.post(COMPLETIONS, body)["usage"]["prompt_tokens_details"]["cached_tokens"]

        assert cached() == 0 < cached()
        assert server.post(RESET, None) == {"success": True}
        assert cached() == 0 < cached()
        alone = server.post(COMPLETIONS, long)["choices"]

        with server.begin(COMPLETIONS, ENDLESS):
            server.wait_for_metrics(num_requests_running=1)
            assert server.post(RESET, None) == {"success": False}
            assert cached() > 0
            with server.begin(COMPLETIONS, long) as disturbed:
                for _ in range(5):
                    assert server.post(RESET + "?reset_running_requests=True", None)["success"]
                assert json.loads(read_reply(disturbed).body)["choices"] == alone
            assert server.metrics()["num_preemptions_total"] > 0
        error = server.refusal(RESET + "?reset_running_requests=maybe", None)
        assert error["param"] == "reset_running_requests"
