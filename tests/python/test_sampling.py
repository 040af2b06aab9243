"""Sampling options, stop rules and the life of a request, on a tiny model.

The oracles are numpy on the raw distribution that the engine reports, transformers' logits
processors, and the tokenizers library.
"""

import json
import shutil

import numpy as np
import pytest
from checkpoint_files import ABSENT, edit_json, read_tensors
from library import CANCELLED, LENGTH, STOP, refusal, request, run, run_batches
from tiny import VOCAB, build_model, cached, tiny_model
from tokenizers import Tokenizer

PROMPT = np.random.default_rng(2).integers(3, VOCAB, 40).tolist()
END = 2
GENERATION = "generation_config.json"


def answers(*samplings, model=None, **options):
    """A result for each set of sampling options, all on the same prompt."""
    requests = [request(PROMPT, **sampling) for sampling in samplings]
    return run(model or tiny_model(), requests, threads=1, **options)


def answer(**sampling):
    return answers(sampling)[0]


def ending(result):
    last = result.outputs[-1]
    assert not any(output["finish"] for output in result.outputs[:-1])
    return last["finish"], last["stop_token"], last["stop_string"]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(tiny_model() / "tokenizer.json"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


# Drawing.


def probabilities(logprobs, temperature=1, min_p=0, top_k=0, top_p=1, logit_bias=None):
    logits = logprobs.astype(np.float64)
    for token, bias in (logit_bias or {}).items():
        logits[token] += bias
    weights = np.exp((logits - logits.max()) / temperature)
    weights[weights < min_p] = 0
    order = np.argsort(-weights)
    if top_k > 0:
        weights[order[top_k:]] = 0
    likelier = np.cumsum(weights[order]) - weights[order]
    weights[order[likelier >= top_p * weights.sum()]] = 0
    return weights / weights.sum()


def assert_drawn_from(tokens, expected):
    counts, means = np.bincount(tokens, minlength=VOCAB), expected * len(tokens)
    assert not counts[expected == 0].any() and counts[means > 15].all()
    # Pearson's test, with the rare tokens pooled, at five standard deviations.
    rare = means < 5
    counts, means = (np.append(x[~rare], x[rare].sum()) for x in (counts, means))
    statistic = ((counts - means)[means > 0] ** 2 / means[means > 0]).sum()
    assert statistic < len(means) + 5 * np.sqrt(2 * len(means))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.4},
        {"temperature": 2, "top_k": -1},
        {"top_k": 1},
        {"top_k": 7},
        {"top_k": VOCAB + 1},
        {"top_p": 0.3},
        {"top_p": 1e-6},
        {"top_p": 0.7, "temperature": 0.5},
        {"min_p": 0.3},
        {"min_p": 0.1, "temperature": 0.6},
        {"min_p": 1},
        {"top_k": 20, "top_p": 0.6},
        {"min_p": 0.2, "top_p": 0.6, "temperature": 0.8},
        {"logit_bias": {5: 4, 9: 3, 11: -100}, "temperature": 0.7, "top_k": 10},
    ],
    ids=str,
)
def test_draws_follow_the_filtered_distribution(options):
    draws = [{"n": 1024, "seed": seed, "max_tokens": 1, **options} for seed in range(3)]
    samplings = [{"max_tokens": 1, "logprobs": -1}, *draws]
    raw, *results = run(tiny_model(), [request([5], **s) for s in samplings], threads=1)
    tokens = [output["token"] for result in results for output in result.outputs]
    assert len(tokens) == 3072
    assert_drawn_from(tokens, probabilities(raw.distributions()[0], **options))


def test_every_position_gets_fresh_noise():
    result = answer(seed=0, max_tokens=1000, logprobs=-1, ignore_eos=True)
    # If draws are independent, their places in the cumulative distributions are uniform.
    weights = np.exp(result.distributions())
    rows = np.arange(1000), result.tokens
    places = np.sort(weights.cumsum(-1)[rows] - weights[rows] / 2)
    assert np.abs(places - np.linspace(0, 1, 1000)).max() < 0.07


def test_seeds():
    seeds = [1, 1, 2, -(2**63), 2**63 - 1, None, None, -1, -1]
    results = answers(*({"seed": seed, "max_tokens": 20, "ignore_eos": True} for seed in seeds))
    assert results[0].tokens == results[1].tokens
    assert len({tuple(result.tokens) for result in results}) == len(seeds) - 1


@pytest.mark.parametrize(
    ("presence", "frequency"), [(0, 0), (0.7, 0), (0, 0.3), (-0.5, 0.2), (2, -0.4)]
)
def test_greedy_with_presence_and_frequency_penalties(presence, frequency):
    # Few tokens, so that they repeat; half are in the prompt, which these penalties ignore.
    allowed = PROMPT[:6] + [token for token in range(3, VOCAB) if token not in PROMPT][:6]
    result = answer(
        temperature=0,
        presence_penalty=presence,
        frequency_penalty=frequency,
        allowed_token_ids=allowed,
        max_tokens=60,
        logprobs=-1,
    )
    assert len(result.tokens) == 60
    counts = np.zeros(VOCAB)
    for token, raw in zip(result.tokens, result.distributions(), strict=True):
        scores = raw - frequency * counts - presence * (counts > 0)
        assert token == max(allowed, key=scores.__getitem__)
        counts[token] += 1


# The bias makes every logit negative, which shows that it comes before the penalty.
REPETITIONS = [(1.0, 0), (1.6, 0), (0.8, 0), (1.1, -9)]


def write_repetition_reference(folder):
    import torch
    from transformers import RepetitionPenaltyLogitsProcessor

    model, tokens = build_model("llama"), torch.tensor([PROMPT] * len(REPETITIONS))
    for _ in range(40):
        logits = model(tokens).logits[:, -1].detach()
        scores = [
            RepetitionPenaltyLogitsProcessor(penalty)(tokens[[i]], logits[[i]] + bias)
            for i, (penalty, bias) in enumerate(REPETITIONS)
        ]
        tokens = torch.cat([tokens, torch.cat(scores).argmax(-1, keepdim=True)], dim=1)
    (folder / "tokens.json").write_text(json.dumps(tokens[:, len(PROMPT) :].tolist()))


def test_repetition_penalty_equals_transformers():
    reference = cached("repetition-reference", write_repetition_reference, __file__)
    expected = json.loads((reference / "tokens.json").read_text())
    greedy = {"temperature": 0, "max_tokens": 40, "ignore_eos": True}
    samplings = [
        {"repetition_penalty": penalty, "logit_bias": dict.fromkeys(range(VOCAB), bias), **greedy}
        for penalty, bias in REPETITIONS
    ]
    assert [result.tokens for result in answers(*samplings, dtype="float32")] == expected
    assert all(tokens != expected[0] for tokens in expected[1:])


def test_logit_bias_is_clamped():
    raw = answer(max_tokens=1, logprobs=-1).distributions()[0]
    best, worst = int(raw.argmax()), int(raw.argmin())
    greedy = {"temperature": 0, "max_tokens": 1, "allowed_token_ids": [best, worst]}
    biases = [{worst: 1e9}, {worst: 1e9, best: 100}, {worst: -100, best: -1e9}]
    results = answers(*({**greedy, "logit_bias": bias} for bias in biases))
    assert [result.tokens for result in results] == [[worst], [best], [best]]


def test_bad_words_are_never_completed(tokenizer):
    q, z, space = (tokenizer.encode(text).ids[0] for text in "qz ")
    assert tokenizer.encode("qz").ids == [q, z] and tokenizer.encode(" z").ids == [space, z]
    sampling = {"allowed_token_ids": [q, z, space], "seed": 0, "max_tokens": 300, "temperature": 2}
    free, pair, single = answers(
        *({**sampling, "bad_words": words} for words in ([], ["qz"], [" z"]))
    )
    assert "qz" in free.text
    assert "qz" not in pair.text and all(kept in pair.text for kept in ("zq", "q z", "zz"))
    assert set(single.text) == {"q", " "}


def test_nothing_left_to_draw_is_an_error():
    result = answer(allowed_token_ids=[END], min_tokens=1)
    assert result.field == "allowed_token_ids" and "no token" in result.error


# Log-probabilities.


def test_logprobs_are_raw_sorted_and_ranked():
    sampling = {"seed": 3, "max_tokens": 8, "temperature": 1.7, "logit_bias": {5: 3}, "top_k": 50}
    full, some, none = answers(
        *({**sampling, "logprobs": count, "prompt_logprobs": count} for count in (-1, 3, 0))
    )
    assert [o["position"] for o in some.outputs] == list(range(1, len(PROMPT) + 8))
    assert [o["token"] for o in some.outputs if o["is_prompt"]] == PROMPT[1:]
    [plain] = answers({"max_tokens": 1, "logprobs": -1})
    assert np.array_equal(plain.distributions()[0], full.distributions()[len(PROMPT) - 1])
    for raw, output, bare in zip(full.distributions(), some.outputs, none.outputs, strict=True):
        assert np.exp(raw).sum() == pytest.approx(1, abs=1e-5)
        assert np.float32(output["logprob"]) == np.float32(bare["logprob"]) == raw[output["token"]]
        assert output["rank"] == 1 + (raw > raw[output["token"]]).sum()
        assert output["top"].tolist() == [(token, raw[token]) for token in np.argsort(-raw)[:3]]
        assert len(bare["top"]) == 0


@pytest.mark.parametrize("variant", ["llama", "deepseek_v3"])
def test_max_tokens_zero_only_runs_the_prompt(variant):
    bare, scored, longer = answers(
        {"max_tokens": 0, "n": 2},
        {"max_tokens": 0, "prompt_logprobs": 2},
        {"max_tokens": 1, "prompt_logprobs": 2},
        model=tiny_model(variant),
    )
    assert [(o["choice"], o["token"], o["finish"]) for o in bare.outputs] == [
        (0, -1, LENGTH),
        (1, -1, LENGTH),
    ]
    assert scored.tokens == [-1] and scored.bits()[:-1] == longer.bits()[:-1]


# Stopping.

FREE = {"seed": 5, "max_tokens": 120, "ignore_eos": True}


@pytest.mark.parametrize("skip", [True, False])
def test_text_equals_the_tokenizers_library(tokenizer, skip):
    result = answer(**FREE, skip_special_tokens=skip, logit_bias={1: 3})
    assert 1 in result.tokens and ending(result) == (LENGTH, -1, None)
    assert result.text == tokenizer.decode(result.tokens, skip_special_tokens=skip)


@pytest.mark.parametrize("include", [False, pytest.param(True, marks=pytest.mark.heavy)])
@pytest.mark.parametrize(
    "stops", [["abab"], ["aab", "bba"], ["é"], ["bé", "aaaa"], ["he"], ["ht"], ["ababababababx"]]
)
def test_stop_strings(tokenizer, stops, include):
    # Stops overlap themselves, lie inside a token, span tokens, and have characters that do.
    pieces = [token for text in ("a", "b", "é", "th", "e") for token in tokenizer.encode(text).ids]
    sampling = {**FREE, "max_tokens": 1000, "temperature": 2, "allowed_token_ids": pieces}
    sampling["logit_bias"] = dict.fromkeys(pieces[:2], 2)
    free, result = answers(
        sampling, {**sampling, "stop": stops, "include_stop_str_in_output": include}
    )
    text = tokenizer.decode(free.tokens)
    found = sorted((text.index(stop) + len(stop), stop) for stop in stops if stop in text)
    if stops[0].endswith("x"):
        assert result.text == text and ending(result) == (LENGTH, -1, None)
        return
    end, stop = found[0]
    assert result.text == text[: end if include else end - len(stop)]
    assert ending(result) == (STOP, -1, stop)
    assert stop in tokenizer.decode(result.tokens)
    assert stop not in tokenizer.decode(result.tokens[:-1])


def test_held_back_text_is_sent_at_the_end(tokenizer):
    result = answer(allowed_token_ids=tokenizer.encode("q").ids, stop="qqqz", max_tokens=5)
    assert [output["text"] for output in result.outputs] == ["", "", "", "q", "qqqq"]


@pytest.mark.parametrize("include", [False, True])
def test_stop_token_ids(tokenizer, include):
    free = answer(**FREE).tokens
    count = 1 + min(free.index(free[20]), free.index(free[50]))
    result = answer(**FREE, stop_token_ids=[free[50], free[20]], include_stop_str_in_output=include)
    assert result.tokens == free[:count] and ending(result) == (STOP, free[count - 1], None)
    assert result.text == tokenizer.decode(free[: count if include else count - 1])


def test_end_token_and_min_tokens(tokenizer):
    [q] = tokenizer.encode("q").ids
    eager = {"logit_bias": {END: 100}, "max_tokens": 9, "seed": 0}
    ended, ignored, both, delayed, by_id, by_string = answers(
        eager,
        {**eager, "ignore_eos": True},
        {**eager, "ignore_eos": True, "min_tokens": 4},
        {**eager, "min_tokens": 4},
        {"logit_bias": {7: 100}, "stop_token_ids": [7], "min_tokens": 4},
        {"logit_bias": {q: 100}, "stop": "qq", "min_tokens": 4},
    )
    assert (ended.tokens, ended.text, ending(ended)) == ([END], "", (STOP, -1, None))
    assert ignored.tokens == [END] * 9 and ending(ignored) == (LENGTH, -1, None)
    assert both.tokens == delayed.tokens[:4] + [END] * 5
    assert delayed.tokens.index(END) == by_id.tokens.index(7) == 4
    assert (by_string.tokens, by_string.text) == ([q] * 5, "qqq")


def test_min_tokens_holds_until_a_constraint_can_only_end():
    eager = {"logit_bias": {END: 100}, "temperature": 0, "min_tokens": 4}
    longer, complete = answers(
        {**eager, "structured_outputs": {"regex": "q+"}},
        {**eager, "structured_outputs": {"regex": "q{1,2}"}},
    )
    assert (longer.text, complete.text) == ("qqqq", "qq")
    assert ending(longer) == ending(complete) == (STOP, -1, None)


def test_the_context_ends_a_choice_and_never_cuts_a_prompt():
    endless = {"ignore_eos": True, "seed": 0}
    filled, scored, greedy, full, long = run(
        tiny_model(),
        [
            request(PROMPT, **endless),
            request((PROMPT * 2)[:50], max_tokens=0),
            request(PROMPT, max_tokens=32_000, **endless),
            request((PROMPT * 2)[:50]),
            request(PROMPT * 2, max_tokens=1),
        ],
        max_model_len=50,
    )
    assert len(filled.tokens) == 10 and ending(filled) == ending(scored) == (LENGTH, -1, None)
    assert greedy.tokens == filled.tokens and ending(greedy) == ending(filled)
    assert full.field == long.field == "prompt"
    assert "50 tokens" in long.error and "80 tokens" in long.error and not long.outputs


@pytest.mark.parametrize(("asked", "kept"), [(1, 1), (33, 33), (-1, 45)])
def test_truncation_keeps_the_end(asked, kept):
    sampling = {"seed": 1, "max_tokens": 5, "logprobs": 3}
    cut, short = run(
        tiny_model(),
        [
            request(PROMPT * 2, truncate_prompt_tokens=asked, **sampling),
            request((PROMPT * 2)[-kept:], **sampling),
        ],
        max_model_len=50,
    )
    assert cut.bits() == short.bits()


def test_a_max_tokens_beyond_the_context_truncates_no_prompt():
    sampling = {"seed": 1, "max_tokens": 50, "logprobs": 3}
    requests = [request(PROMPT, truncate_prompt_tokens=kept, **sampling) for kept in (-1, None)]
    cut, whole = run(tiny_model(), requests, max_model_len=50)
    assert cut.bits() == whole.bits()


# The generation config.

DEFAULTS = {"temperature": 0.5, "top_k": 9, "top_p": 0.7, "min_p": 0.4, "repetition_penalty": 1.5}
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
DEFAULTS |= {"presence_penalty": -2, "frequency_penalty": -1}
NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0}


@pytest.mark.parametrize("key", DEFAULTS)
def test_generation_config_gives_defaults(folder, key):
    setting = {key: DEFAULTS[key]}
    plain, explicit = (result.tokens for result in answers(FREE, {**FREE, **setting}))
    assert plain != explicit

    def tokens(sampling=FREE, **options):
        return answers(sampling, **options)[0].tokens

    assert tokens(override_generation_config=setting) == explicit
    edit_json(folder, GENERATION, **setting)
    assert tokens(model=folder) == tokens({**FREE, key: None}, model=folder) == explicit
    assert tokens(generation_config=str(folder)) == explicit
    assert tokens({**FREE, key: NEUTRAL[key]}, model=folder) == plain
    assert tokens(model=folder, generation_config="vllm") == plain
    assert tokens(model=folder, override_generation_config={key: NEUTRAL[key]}) == plain


def test_max_new_tokens_is_the_models_default_but_the_operators_cap(folder):
    def lengths(**options):
        samplings = [{"ignore_eos": True, "max_tokens": count} for count in (None, 3, 9)]
        return [len(result.tokens) for result in answers(*samplings, model=folder, **options)]

    edit_json(folder, GENERATION, max_new_tokens=6)
    assert lengths() == [6, 3, 9]
    assert lengths(override_generation_config={"max_new_tokens": 5}) == [5, 3, 5]
    assert lengths(generation_config=str(folder)) == [6, 3, 6]


def test_a_folder_that_transformers_saved_is_honoured(tmp_path):
    from transformers import GenerationConfig

    greedy, sampled = (r.tokens for r in answers({**FREE, "temperature": 0}, FREE))
    GenerationConfig(do_sample=False, eos_token_id=greedy[3], pad_token_id=0).save_pretrained(
        tmp_path
    )
    edit_json(tmp_path, GENERATION, do_sample=False, num_beams=1, typical_p=1.0, bad_words_ids=None)
    options = {"generation_config": str(tmp_path)}
    [ended] = answers({"max_tokens": 9}, **options)
    assert ended.tokens == greedy[: greedy.index(greedy[3]) + 1]
    [warmed] = answers(FREE, **options, override_generation_config={"temperature": 1})
    assert warmed.tokens == sampled


@pytest.mark.parametrize(
    "setting", [{"temprature": 0}, {"num_beams": 4}, {"max_tokens": 9}, {"do_sample": 0}], ids=str
)
def test_what_the_operator_sets_in_vain_is_refused(folder, setting):
    [key] = setting
    assert key in refusal(folder, override_generation_config=setting)
    edit_json(folder, GENERATION, **setting)
    assert key in refusal(folder, generation_config=str(folder))
    assert answers(FREE, model=folder)[0].error is None


def test_end_tokens_come_from_the_configs_and_the_tokenizer(folder):
    def ends():
        samplings = [{"logit_bias": {token: 100}, "max_tokens": 2} for token in range(10)]
        return [r.tokens[0] for r in answers(*samplings, model=folder) if len(r.tokens) == 1]

    edit_json(folder, eos_token_id=5)
    edit_json(folder, GENERATION, eos_token_id=[7, 8, VOCAB + 5])
    assert ends() == [END, 7, 8]
    edit_json(folder, GENERATION, eos_token_id=ABSENT)
    assert ends() == [END, 5]
    (folder / GENERATION).unlink()
    assert ends() == [END, 5]


@pytest.mark.parametrize(
    "setting", [{"top_p": 7}, {"temperature": "hot"}, {"eos_token_id": "</s>"}], ids=str
)
def test_a_bad_generation_config_is_refused_by_key(folder, setting):
    edit_json(folder, GENERATION, **setting)
    assert next(iter(setting)) in refusal(folder)


# Embeddings.

SCORED = {"seed": 4, "max_tokens": 30, "logprobs": 5, "ignore_eos": True}


def embeddings(tokens, variant="llama"):
    return read_tensors(tiny_model(variant))["model.embed_tokens.weight"].floats()[tokens]


def embedded(rows, **sampling):
    return {"embeddings": rows.tolist(), "sampling": {**SCORED, **sampling}}


def test_embeddings_equal_their_tokens_and_share_only_their_own_pages():
    other = PROMPT[::-1]
    requests = [request(PROMPT, **SCORED), request(other, **SCORED)]
    requests += [embedded(embeddings(tokens)) for tokens in (PROMPT, other, PROMPT)]
    requests += [embedded(embeddings(other + PROMPT), truncate_prompt_tokens=len(PROMPT))]
    batches = run_batches(tiny_model(), [[r] for r in requests], max_num_batched_tokens=17)
    results = [result for [result] in batches]
    assert [r.bits() for r in results[2:]] == [results[i].bits() for i in (0, 1, 0, 0)]
    assert [r.outputs[0]["cached"] for r in results] == [0, 0, 0, 0, 32, 32]


@pytest.mark.parametrize("poison", [np.nan, -np.inf])
def test_embeddings_must_be_finite(poison):
    rows = embeddings(PROMPT)
    rows[33, 5] = poison
    [bad] = run(tiny_model(), [embedded(rows)])
    assert bad.field == "prompt_embeds" and "row 33" in bad.error and "NaN" in bad.error


def test_bad_embeddings_name_their_field():
    rows = embeddings(PROMPT)
    narrow, scored = run(tiny_model(), [embedded(rows[:, 1:]), embedded(rows, prompt_logprobs=1)])
    assert narrow.field == "prompt_embeds" and "89" in narrow.error and "90" in narrow.error
    assert scored.field == "prompt_logprobs"


# Readers. A request pauses a step after 1024 unread outputs, so these do not depend on timing.


@pytest.mark.threads
def test_cancel_ends_every_choice_and_no_other_request():
    endless = request(PROMPT, n=3, seed=1, ignore_eos=True)
    other = request(PROMPT, **SCORED)
    cancelled, beside = run(
        tiny_model(), [{**endless, "cancel": True}, other], max_num_batched_tokens=16
    )
    assert cancelled.error is None and len(cancelled.outputs) < 1100
    for index in range(3):
        last = cancelled.choice(index)[-1]
        assert (last["token"], last["finish"]) == (-1, CANCELLED)
    assert beside.bits() == run(tiny_model(), [other])[0].bits()


@pytest.mark.parametrize("caching", [True, False])
@pytest.mark.parametrize("scoring", [True, False])
def test_an_unread_request_pauses_and_resumes_with_the_same_bits(scoring, caching):
    # The driver reads the second request only once the first is done.
    first = request(PROMPT, max_tokens=1300, ignore_eos=True)
    if scoring:
        unread = request(PROMPT * 40, **SCORED, prompt_logprobs=2)
    else:
        unread = request(PROMPT, **{**SCORED, "max_tokens": 1300})
    options = {"threads": 1, "max_num_batched_tokens": 16, "enable_prefix_caching": caching}
    read, resumed = run(tiny_model(), [first, unread], **options)
    assert len(read.tokens) == 1300
    assert resumed.stats["steps"] > 1300 + (60 if scoring else 250)
    assert resumed.bits() == run(tiny_model(), [unread], threads=1)[0].bits()


# Bad requests.

BAD_OPTIONS = {
    "n": [0, 1025, 1.5, "2"],
    "max_tokens": [-1, "many", 2**64],
    "min_tokens": [-1, 6],
    "temperature": [-0.1, 2.1, float("nan"), "0", True],
    "top_k": [-2, 0.5],
    "top_p": [0, 1.01],
    "min_p": [-0.1, 1.1],
    "presence_penalty": [2.1, []],
    "frequency_penalty": [-2.1, float("inf")],
    "repetition_penalty": [0, -1],
    "logit_bias": [[1], {"x": 1}, {"": 1}, {-1: 1}, {VOCAB: 1}, {5: "1"}, {5: float("nan")}],
    "allowed_token_ids": [[], [VOCAB], ["5"], 5],
    "bad_words": ["word", [""], [" "], [5], [None], ["x" * 4097], ["x"] * 1025],
    "seed": [0.5, "1", 2**64],
    "stop": ["", [""], [5], [None], 5, "x" * 4097, ["x"] * 257],
    "stop_token_ids": [[-1], [VOCAB], [2**32 + 5], [None], 5],
    "include_stop_str_in_output": [1],
    "ignore_eos": ["yes"],
    "skip_special_tokens": [0],
    "logprobs": [-2, -1, 21, True],
    "prompt_logprobs": [-2, 21],
    "truncate_prompt_tokens": [0, -2],
    "cache_salt": [5],
}


@pytest.mark.parametrize("field", BAD_OPTIONS)
def test_a_bad_option_names_its_field(field):
    samplings = [{"max_tokens": 5, field: value} for value in BAD_OPTIONS[field]]
    *refused, good = answers(*samplings, {"max_tokens": 5, field: None}, max_logprobs=20)
    for value, result in zip(BAD_OPTIONS[field], refused, strict=True):
        assert result.field == field and field in result.error and not result.outputs, value
    assert good.error is None and good.tokens


def test_bad_prompts_and_greedy_choices_are_refused():
    requests = [request([]), request([5, VOCAB]), request([-1]), request([5], n=2, temperature=0)]
    assert [result.field for result in run(tiny_model(), requests)] == ["prompt"] * 3 + ["n"]
