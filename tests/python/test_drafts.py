"""A wrong drafter still gives the right text, so these tests look at the guesses themselves."""

import shutil
from functools import cache

import numpy as np
import pytest
from block_drafts import DFLASHES, DFlash, dflash_folder
from checkpoint_files import ABSENT, edit_json, read_json, read_tensors, write_tensors
from cli_helpers import dunlin
from drafts import EAGLES, TAPS, Eagle, PlainDraft, Predictor, eagle_folder, predicting_model
from library import refusal, request, run, run_batches
from mock_hub import MockHub
from quantized import heavy_but
from tiny import VOCAB, tiny_model

TOKENS = np.random.default_rng(4).integers(3, VOCAB, 100).tolist()
DEPTH, SEED, TEMPERATURE = 3, 11, 2
CASES = [*EAGLES, *DFLASHES, "mtp", "plain"]

PREDICTING = ["qwen3_5", "qwen3_next", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa"]


def setup_of(case):
    """The target's folder, and the speculative_config."""
    if case == "mtp":
        return predicting_model(), {"method": "deepseek_mtp"}
    if case in DFLASHES:
        return tiny_model(DFLASHES[case][0]), {"model": str(dflash_folder(case))}
    if case == "plain":
        return tiny_model("llama"), {"model": str(tiny_model("gpt_oss"))}
    return tiny_model(EAGLES[case][0]), {"method": "eagle3", "model": str(eagle_folder(case))}


@cache
def oracle_of(case):
    if case in DFLASHES:
        return DFlash(case)

    if case in PREDICTING:
        return Predictor(case)
    return (
        Predictor() if case == "mtp" else PlainDraft("gpt_oss") if case == "plain" else Eagle(case)
    )


def mix(x):
    """SplitMix64's output function."""
    x = np.atleast_1d(np.uint64(x)) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def noise(choice, position):
    """The target's Gumbel noise, by token."""
    stream = mix(mix(mix(SEED) + np.uint64(choice)) + np.uint64(position))
    uniform = ((mix(stream + np.arange(VOCAB, dtype=np.uint64)) >> np.uint64(12)) + 0.5) * 2.0**-52
    return -np.log(-np.log1p(-uniform))


def check_guesses(case, prompt, result, sampled, choice=0):
    oracle = oracle_of(case)
    ids = np.array(oracle.tokens)
    tokens = prompt + [output["token"] for output in result.choice(choice)]
    drafts = result.drafts(choice)
    assert len(drafts) >= 6 and max(map(len, drafts.values())) == DEPTH
    for position, guesses in drafts.items():
        for depth, logits in enumerate(oracle.logits(tokens[:position], guesses)):
            scores = (
                logits / TEMPERATURE + noise(choice, position + depth)[ids] if sampled else logits
            )
            [chosen] = scores[ids == guesses[depth]]
            assert chosen > scores.max() - 1e-4, (position, depth)


@pytest.mark.parametrize("case", heavy_but(CASES, "archive", "normed", "mtp", "dflash_sliding"))
def test_guesses_equal_pytorchs(case):
    """At a high temperature the shared noise gets many guesses accepted, even of a random draft."""
    target, config = setup_of(case)
    greedy = {"temperature": 0, "max_tokens": 14, "ignore_eos": True}
    sampled = {"temperature": TEMPERATURE, "seed": SEED, "max_tokens": 30, "ignore_eos": True}
    # The second goes on differently right after two cached pages; the third's were never drafted.
    prompts = [TOKENS[:70], TOKENS[:64] + TOKENS[80:81], TOKENS[50:90], TOKENS[:1]]
    batches = [
        [request(prompts[0], **greedy)],
        [request(prompts[1], **sampled, n=2)],
        [request(prompts[2], max_tokens=1)],
        [request(prompts[2], **greedy)],
        [request(prompts[3], **greedy)],
    ]
    config |= {"num_speculative_tokens": DEPTH}
    options = {"dtype": "float32", "max_num_batched_tokens": 23, "speculative_config": config}
    [chunked], [hit], _, [idle], [short] = run_batches(target, batches, **options)
    assert [result.outputs[0]["cached"] for result in (chunked, hit, idle)] == [0, 64, 32]
    assert hit.stats["accepted"] > chunked.stats["accepted"] + 4
    check_guesses(case, prompts[0], chunked, sampled=False)
    for choice in range(2):
        check_guesses(case, prompts[1], hit, sampled=True, choice=choice)
    check_guesses(case, prompts[2], idle, sampled=False)
    check_guesses(case, prompts[3], short, sampled=False)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "device", [pytest.param(each, marks=pytest.mark.device(each)) for each in ("pjrt", "cuda")]
)
def test_blocks_equal_pytorchs_on_accelerators(device):
    target, config = setup_of("dflash_sliding")
    sampled = {"temperature": TEMPERATURE, "seed": SEED, "max_tokens": 20, "ignore_eos": True}
    options = {"dtype": "float32", "max_num_batched_tokens": 16, "max_num_seqs": 2}
    config |= {"method": "dflash", "num_speculative_tokens": DEPTH}
    wanted = request(TOKENS[:25], **sampled)
    [result] = run(target, [wanted], device=device, speculative_config=config, **options)
    check_guesses("dflash_sliding", TOKENS[:25], result, sampled=True)


@pytest.mark.parametrize("family", heavy_but(PREDICTING, "qwen3_5"))
def test_each_familys_prediction_layer_equals_pytorchs(family):
    folder, prompt = predicting_model(family), TOKENS[:60]
    wanted = request(prompt, temperature=TEMPERATURE, seed=SEED, max_tokens=26, ignore_eos=True)
    config = {"method": "mtp", "num_speculative_tokens": DEPTH}
    [result] = run(folder, [wanted], dtype="float32", speculative_config=config)
    check_guesses(family, prompt, result, sampled=True)
    assert result.tokens == run(folder, [wanted], dtype="float32")[0].tokens
    assert "lacks" in refusal(tiny_model(family), speculative_config=config)


@pytest.mark.parametrize(("least", "most"), [(1, 1), (2, 5), (4, 4)])
def test_ngram_continues_the_latest_longest_match(least, most):
    prompt = np.random.default_rng(0).integers(5, 8, 40).tolist()
    config = {"method": "ngram", "prompt_lookup_min": least, "prompt_lookup_max": most}
    wanted = request(prompt, max_tokens=50, seed=1, allowed_token_ids=[5, 6, 7])
    [result] = run(
        tiny_model(), [wanted], speculative_config=config | {"num_speculative_tokens": 4}
    )
    tokens, drafts, end = prompt + result.tokens, result.drafts(), len(prompt) + 1
    while end < len(tokens) - 1:
        text = tokens[:end]
        matches = [
            after
            for size in range(least, most + 1)
            for after in range(size, end)
            if text[after - size : after] == text[-size:]
        ]
        for offset in range(min(4, len(tokens) - end - 1) if matches else 0):
            text.append(text[matches[-1] + offset])
        assert drafts.pop(end, []) == text[end:]
        end += 1 + next(i for i in range(5) if text[end + i : end + i + 1] != [tokens[end + i]])
    assert not drafts and result.stats["accepted"] > 0


def as_model(tmp_path, verifier):
    folder = shutil.copytree(eagle_folder("speculators"), tmp_path / "draft")
    edit_json(folder, speculators_config={"verifier": {"name_or_path": verifier}})
    return folder


def test_a_speculators_checkpoint_brings_its_target(tmp_path):
    target, config = setup_of("speculators")
    folder = as_model(tmp_path, str(target))
    requests = [request(TOKENS[:40], max_tokens=12, seed=1, logprobs=3)]
    depth = {"num_speculative_tokens": DEPTH}
    [named] = run(target, requests, speculative_config=config | depth)
    [brought] = run(folder, requests, speculative_config=depth)
    assert brought.drafts() == named.drafts() != {}
    for options, method in [({}, "eagle3"), ({"speculative_config": "off"}, "off")]:
        [result] = run(folder, requests, **options)
        assert (result.stats["model"]["speculation"], result.bits()) == (method, named.bits())


@pytest.mark.parametrize(
    ("verifier", "message"), [(None, "name_or_path"), ("/no/such/model", "the draft's target")]
)
def test_a_speculators_checkpoint_without_its_target(tmp_path, verifier, message):
    assert message in refusal(as_model(tmp_path, verifier))


def test_a_draft_from_the_hub_cannot_name_a_folder(tmp_path):
    folder = as_model(tmp_path, str(setup_of("speculators")[0]))
    hub = MockHub("owner/draft")
    hub.publish({"config.json": (folder / "config.json").read_bytes()})
    reach = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    try:
        assert "by a hub id" in dunlin("inspect", "owner/draft", status=1, **reach).stderr
    finally:
        hub.stop()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("on", 'speculative_config must be an object or "off"'),
        ({}, "give a method or a model"),
        ({"method": "engram"}, "method must be"),
        ({"method": "ngram", "tree": 2}, 'speculative_config: unknown option "tree"'),
        ({"method": "ngram", "model": "x"}, "ngram takes no model"),
        ({"method": "ngram", "num_speculative_tokens": 33}, "num_speculative_tokens"),
        ({"method": "ngram", "prompt_lookup_min": 4, "prompt_lookup_max": 3}, "prompt_lookup_min"),
        ({"method": "mtp", "prompt_lookup_min": 4}, "are for ngram"),
        ({"method": "eagle3"}, "needs a model"),
        ({"method": "eagle3", "model": "/no/such/draft"}, "the draft /no/such/draft"),
        ({"method": "mtp", "quantization": "int2"}, "quantization must be"),
        ({"method": "mtp"}, "multi-token-prediction layer"),
    ],
)
def test_bad_configs(config, message):
    assert message in refusal(tiny_model(), speculative_config=config)


def test_mtp_goes_by_the_tensors(tmp_path):
    folder = shutil.copytree(tiny_model("deepseek_v3"), tmp_path / "model")
    edit_json(folder, num_nextn_predict_layers=1)
    assert "model.layers.3.eh_proj" in refusal(folder, speculative_config={"method": "mtp"})


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("original", {"hidden_size": 96}, "hidden_size is 96, but the target's is 90"),
        ("narrow", {"target_hidden_size": 70}, "target_hidden_size is 70, but the target's is 90"),
        ("original", {"vocab_size": 300}, "vocab_size is 300, but the target's is 301"),
        ("original", {"draft_vocab_size": 400}, "draft_vocab_size is 400"),
        ("original", {"draft_vocab_size": 149}, "d2t"),
        ("original", {TAPS: [0, 1, 6]}, f"{TAPS} must list"),
        ("original", {TAPS: [-1, 1, 2]}, f"{TAPS} must list"),
        ("original", {TAPS: [0, 1]}, "fc.weight has shape"),
        ("normed", {TAPS: ABSENT}, "3 layers or more"),
        ("normed", {"fc_norm": False}, "unexpected tensor fc_norm.0.weight"),
        ("speculators", {"mask_token_id": 7}, "the draft feature mask_token_id"),
        ("speculators", {"speculators_model_type": "medusa"}, "only eagle3"),
        ("speculators", {"transformer_layer_config": ABSENT}, "transformer_layer_config"),
        ("dflash", {"hidden_size": 96}, "hidden_size is 96, but the target's is 90"),
        ("dflash", {"num_target_layers": 6}, "num_target_layers is 6, but the target's is 5"),
        ("dflash", {"target_layer_ids": [0, 5]}, "target_layer_ids must list"),
        ("dflash", {"num_hidden_layers": 9}, "needs target_layer_ids"),
        ("dflash", {"block_size": ABSENT}, "block_size"),
        ("dflash", {"dflash_config": {"mask_token_id": VOCAB}}, "mask_token_id"),
        ("dflash", {"dflash_config": {"use_swa": True}}, "the draft feature use_swa"),
        ("dflash", {"architectures": ["DFlash2DraftModel"]}, "only DFlashDraftModel"),
        ("dflash", {"is_causal": True}, "is_causal must not be true"),
        ("dflash_sliding", {"is_causal": False}, "in a draft with sliding layers"),
        ("dflash_speculators", {"sample_from_anchor": True}, "feature sample_from_anchor"),
        ("original", {"eagle_config": {"use_mtp_layernorm": True}}, "use_mtp_layernorm"),
        ("original", {"eagle_config": {"use_aux_hidden_state": False}}, "use_aux_hidden_state"),
    ],
)
def test_a_draft_that_does_not_fit(tmp_path, case, changes, message):
    target, config = setup_of(case)
    folder = shutil.copytree(config["model"], tmp_path / "draft")
    edit_json(folder, **changes)
    found = refusal(target, speculative_config=config | {"model": str(folder)})
    assert message in found and f"the draft {folder}" in found


@pytest.mark.parametrize("offset", [-1, VOCAB, 2**63 - 1, -(2**63)])
def test_d2t_out_of_range(tmp_path, offset):
    target, config = setup_of("original")
    folder = shutil.copytree(config["model"], tmp_path / "draft")
    tensors = read_tensors(folder)
    data = offset.to_bytes(8, "little", signed=True) + tensors["d2t"].data[8:]
    write_tensors(folder, tensors | {"d2t": tensors["d2t"]._replace(data=data)})
    found = refusal(target, speculative_config=config | {"model": str(folder)})
    assert f"d2t adds {offset} to row 0" in found


def test_a_draft_model_needs_the_same_tokenizer(tmp_path):
    folder = shutil.copytree(tiny_model("mistral"), tmp_path / "draft")
    model = read_json(folder, "tokenizer.json")["model"]
    model["vocab"]["a"], model["vocab"]["b"] = model["vocab"]["b"], model["vocab"]["a"]
    edit_json(folder, "tokenizer.json", model=model)
    found = refusal(tiny_model(), speculative_config={"model": str(folder)})
    assert f"differs from the target's at token {model['vocab']['b']}" in found


def test_an_eagle_draft_is_no_draft_model():
    target, config = setup_of("original")
    found = refusal(target, speculative_config=config | {"method": "draft_model"})
    assert "the method must be eagle3" in found


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("dflash", {"method": "eagle3"}, "the method must be dflash"),
        ("dflash", {"method": "draft_model"}, "the method must be dflash"),
        ("original", {"method": "dflash"}, "the method must be eagle3"),
        ("dflash", {"num_speculative_tokens": 8}, "block_size of 8 allows at most 7"),
    ],
)
def test_a_block_draft_with_the_wrong_options(case, changes, message):
    target, config = setup_of(case)
    assert message in refusal(target, speculative_config=config | changes)


def test_a_block_draft_is_no_model():
    assert "run its target" in refusal(dflash_folder("dflash"))
