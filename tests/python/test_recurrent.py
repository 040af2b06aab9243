"""Models with recurrent layers: the same bits under any load, and a prefix cache that hits."""

import json
from functools import cache

import numpy as np
import pytest
from block_drafts import dflash_folder
from devices import layout
from drafts import predicting_model
from library import refusal, request, run, run_batches
from paths import ROOT
from serving import CHAT, COMPLETIONS, Server, long_context
from test_speculation import eagle_for
from tiny import VOCAB, tiny_model

TOKENS = np.random.default_rng(1).integers(3, VOCAB, 330).tolist()
END, FEW = 2, [5, 6, 7]
ALONE = {"threads": 1, "enable_prefix_caching": False, "speculative_config": "off"}
every_variant = pytest.mark.parametrize(
    "variant", ["qwen3_5", pytest.param("qwen3_next", marks=pytest.mark.heavy)]
)


def seeded(prompt, max_tokens, **more):
    return request(prompt, max_tokens=max_tokens, seed=7, logprobs=4, ignore_eos=True, **more)


# Few tokens make a text repeat, and high temperatures get a random draft's guesses accepted.
WORKLOAD = [
    seeded(TOKENS, 4, prompt_logprobs=2),
    seeded([*TOKENS[:70], END, *TOKENS[70:200]], 40, temperature=2),
    seeded(TOKENS[:90], 45, temperature=2, n=3),
    seeded(TOKENS[:64], 70, allowed_token_ids=FEW, frequency_penalty=0.3),
    seeded(TOKENS[-1:], 40, temperature=0, allowed_token_ids=FEW, presence_penalty=1),
]


def bits(results):
    return [result.bits() for result in results]


def alone(model, requests, **options):
    batches = run_batches(model, [[each] for each in requests], **ALONE, **options)
    return [result for [result] in batches]


@cache
def expected(variant):
    return bits(alone(tiny_model(variant), WORKLOAD))


@every_variant
@pytest.mark.parametrize(("threads", "chunk"), [(1, 5), (2, 33), (3, 512)])
def test_chunks_batches_and_a_warm_cache(variant, threads, chunk):
    options = {"threads": threads, "max_num_batched_tokens": chunk}
    cold, warm = run_batches(tiny_model(variant), [WORKLOAD, WORKLOAD], **options)
    assert bits(cold) == bits(warm) == expected(variant)
    assert [result.outputs[0]["cached"] for result in warm] == [0, 192, 64, 32, 0]


@every_variant
def test_a_later_turn_goes_on_from_the_reply(variant):
    model, first = tiny_model(variant), seeded(TOKENS[:110], 60)
    [decoded] = alone(model, [first])
    second = seeded(TOKENS[:110] + decoded.tokens + TOKENS[:9], 5)
    scoring = seeded(TOKENS[:110] + decoded.tokens, 1, prompt_logprobs=4)
    _, [warm], [scored] = run_batches(
        model, [[first], [second], [scoring]], speculative_config="off"
    )
    assert warm.outputs[0]["cached"] == 160
    assert [warm.bits()] == bits(alone(model, [second]))
    assert scored.bits()[109:-1] == decoded.bits()


@every_variant
@pytest.mark.parametrize("caching", [True, False])
def test_preemption(variant, caching):
    """Long contexts leave room for a few states, and choices that grow then run out of pages."""
    model, requests = tiny_model(variant), [seeded(TOKENS[:40], 1300, n=3)]
    options = {"threads": 1, "max_model_len": 1400, "enable_prefix_caching": caching}
    [roomy] = alone(model, requests, max_model_len=1400, max_num_seqs=1)
    sizes = roomy.stats["model"]
    page_bytes = sizes["kv_cache_bytes"] // sizes["kv_cache_tokens"]
    state_bytes = sizes["state_cache_bytes"] // sizes["state_cache_slots"]
    pool = 1400 * page_bytes + 8 * state_bytes
    [tight] = run(model, requests, kv_cache_memory_bytes=pool, **options)
    assert tight.stats["preemptions"] > 0 and 1 < tight.stats["model"]["max_num_seqs"] < 8
    assert tight.bits() == roomy.bits()


def test_a_pool_without_room_for_a_state():
    found = refusal(tiny_model("qwen3_5"), kv_cache_memory_bytes=10_000)
    assert "for its recurrent state" in found and "kv_cache_memory_bytes" in found


def test_cancelled_requests_leave_sound_snapshots():
    cancelled = [each | {"cancel": True} for each in WORKLOAD]
    _, warm = run_batches(tiny_model("qwen3_5"), [cancelled, WORKLOAD], max_num_seqs=3)
    assert bits(warm) == expected("qwen3_5") and warm[1].outputs[0]["cached"] == 192


def speculating(method, tmp_path):
    """The target, and the speculative_config."""
    if method == "qwen3_5_mtp":
        return predicting_model("qwen3_5"), {"method": method}
    target = tiny_model("qwen3_next")
    if method == "eagle3":
        return target, eagle_for(target, tmp_path / "draft")
    if method == "ngram":
        return target, {"method": method}
    draft = dflash_folder("dflash_sliding") if method == "dflash" else tiny_model("llama")
    return target, {"method": method, "model": str(draft)}


@pytest.mark.parametrize("method", ["ngram", "qwen3_5_mtp", "eagle3", "dflash", "draft_model"])
def test_speculation(method, tmp_path):
    target, config = speculating(method, tmp_path)
    plain = bits(alone(target, WORKLOAD))
    fixed = {"speculative_config": config | {"num_speculative_tokens": 3}}
    cold, warm = run_batches(target, [WORKLOAD, WORKLOAD], threads=1, **fixed)
    assert bits(cold) == bits(warm) == plain
    assert 10 < cold[0].stats["accepted"] < cold[0].stats["guesses"]
    narrow = {"max_num_batched_tokens": 11, "max_num_seqs": 3}
    for more in [{"speculative_config": config}, fixed | narrow]:
        assert bits(run(target, WORKLOAD, threads=1, **more)) == plain, more


def test_a_recurrent_model_is_no_draft():
    found = refusal(tiny_model(), speculative_config={"model": str(tiny_model("qwen3_next"))})
    assert "a draft cannot have recurrent layers" in found


@pytest.mark.heavy
@pytest.mark.parametrize(("method", "name"), [("dflash", "p2+d2"), ("ngram", "t2+p2")])
def test_stages_and_replicas(method, name, tmp_path):
    target, config = speculating(method, tmp_path)
    plain = run(target, WORKLOAD, **ALONE, **layout(name))
    options = {"threads": 1, "speculative_config": config | {"num_speculative_tokens": 3}}
    cold, warm = run_batches(target, [WORKLOAD, WORKLOAD], **options, **layout(name))
    assert bits(cold) == bits(warm) == bits(plain) and cold[0].stats["accepted"] > 10
    assert any(result.outputs[0]["cached"] for result in warm)


# As Qwen's: a reply starts inside its thought, and later turns show neither.
FORGETFUL = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.fixture(scope="module")
def server():
    flags = [*long_context(8192), "--chat-template", FORGETFUL]
    with Server(tiny_model("qwen3_5"), *flags) as running:
        yield running


def text_of(length, start=0):
    return ((ROOT / "LICENSE").read_text() * 20)[start:][:length]


def take_turn(server, route, messages, **more):
    """The prompt's tokens, and how many of them came from the cache."""
    tokens = server.post("/tokenize", {"messages": messages})["tokens"]
    asked = {"messages": messages} if route == CHAT else {"prompt": tokens}
    reply = server.post(route, asked | {"max_tokens": 40, "ignore_eos": True, "seed": 1, **more})
    assert reply["usage"]["prompt_tokens"] == len(tokens)
    return tokens, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def shared_length(one, other):
    return next(i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
def test_a_chats_next_turns_hit_although_reasoning_is_dropped(server, route):
    system = {"role": "system", "content": json.dumps(route) + text_of(1000)}
    messages = [system, {"role": "user", "content": text_of(5400, 77)}]
    before, cached = take_turn(server, route, messages)
    assert len(before) > 4000 and cached == 0
    # Prompts end all over a page.
    for turn in range(12):
        messages += [
            {"role": "assistant", "content": "Let me think.</think>Yes."},
            {"role": "user", "content": "Why" + "?" * turn},
        ]
        tokens, cached = take_turn(server, route, messages)
        shared = shared_length(before, tokens)
        assert shared < len(before) and shared - 64 < cached <= shared
        before = tokens
    tokens, cached = take_turn(server, route, [system, {"role": "user", "content": "Hello"}])
    assert shared_length(before, tokens) - 48 < cached
