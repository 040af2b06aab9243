"""No request spoils or holds up another."""

import json
import os
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from checkpoint_files import read_tensors, write_tensors
from library import NATIVE_TIERS, request, run, run_batches, start
from serving import COMPLETIONS, ENDLESS_CONTEXT, Server
from tiny import VOCAB, tiny_model

EMBEDDING = "model.embed_tokens.weight"
POISONS = {3: 0x7FC0, 4: 0x7F80, 5: 0x7F7F}  # BF16: NaN, infinity, the largest number
PROMPT = np.random.default_rng(5).integers(10, VOCAB, 50).tolist()
SCORED = {"temperature": 0, "max_tokens": 4, "logprobs": 5, "allowed_token_ids": PROMPT}


def poisoned(variant, tmp_path):
    folder = shutil.copytree(tiny_model(variant), tmp_path / "model")
    tensors = read_tensors(folder)
    table = np.frombuffer(tensors[EMBEDDING].data, "<u2").reshape(tensors[EMBEDDING].shape).copy()
    for token, bits in POISONS.items():
        table[token] = bits
    tensors[EMBEDDING] = tensors[EMBEDDING]._replace(data=table.tobytes())
    write_tensors(folder, tensors)
    return folder


@pytest.mark.parametrize(
    "cache",
    [{}, {"dtype": "float32"}, {"kv_cache_dtype": "fp8"}, {"kv_cache_dtype": "int8"}],
    ids=str,
)
@pytest.mark.parametrize(
    ("variant", "form"),
    [("llama", {}), ("gpt_oss", {}), ("deepseek_v3", {}), ("deepseek_v3", {"mla": "expanded"})],
    ids=str,
)
def test_values_that_are_not_finite_reach_no_other_request(variant, form, cache, tmp_path):
    folder = poisoned(variant, tmp_path)
    rows = read_tensors(folder)[EMBEDDING].floats()[PROMPT]
    huge = rows.copy()
    huge[33] = np.copysign(3.4e38, huge[33])
    pairs = [
        [request([*PROMPT[:at], token, *PROMPT[at:]], **SCORED), request(PROMPT, **SCORED)]
        for token in POISONS
        for at in (32, 33)
    ]
    pairs += [[{"embeddings": each.tolist(), "sampling": SCORED} for each in (huge, rows)]]
    # Each pair has its own pages: the bad request fills the first, and the clean one reads it.
    batches = [
        [{**each, "sampling": {**SCORED, "cache_salt": str(index)}}]
        for index, pair in enumerate(pairs)
        for each in pair
    ]
    for isa in {NATIVE_TIERS[0], NATIVE_TIERS[-1]}:
        # Steps of 31 tokens put rows from both sides of the page's end into one tile.
        options = {"threads": 1, "isa": isa, "max_num_batched_tokens": 31, **form, **cache}
        [alone], *results = run_batches(folder, [[request(PROMPT, **SCORED)], *batches], **options)
        assert all("NaN" in failed.error for [failed] in results[0:8:2])
        for [clean] in results[1::2]:
            assert clean.bits() == alone.bits() and clean.outputs[0]["cached"] == 32


@pytest.mark.parametrize("variant", ["llama", "deepseek_v3", "gpt_oss"])
def test_a_nan_stays_out_of_its_batch_and_of_reused_pages(variant, tmp_path):
    folder = poisoned(variant, tmp_path)
    good, bad = request(PROMPT, **SCORED), request([7, 3, *PROMPT * 2], **SCORED)
    [clean] = run(folder, [good])
    [before, failed, beside], _, [after] = run_batches(
        folder, [[good, bad, good], [bad], [good]], enable_prefix_caching=False
    )
    assert "NaN" in failed.error and not failed.outputs
    assert before.bits() == beside.bits() == after.bits() == clean.bits()


# Steps are counted by a stream that gets one token in each. The clock only puts events in order.

ENDLESS = {"seed": 1, "ignore_eos": True, "logprobs": 2}
ONE_BY_ONE = {"threads": 1, "speculative_config": "off"}


def steps_between(stream, begin, end):
    """The stream's tokens that certainly came between two readings of the clock."""
    earliest, latest = stream.submitted
    times = [output["elapsed"] for output in stream.choice()]
    return sum(begin < earliest + time and latest + time < end for time in times)


def steps_to_answer(stream, newcomer):
    earliest, latest = newcomer.submitted
    return steps_between(stream, latest, earliest + newcomer.outputs[0]["elapsed"])


def test_a_newcomer_runs_in_the_step_after_the_one_under_way_behind_a_long_prompt():
    requests = [
        request([7], max_tokens=200, **ENDLESS),
        request(PROMPT * 60, max_tokens=3, **ENDLESS),
        {**request([8], max_tokens=1, **ENDLESS), "after_steps": 5},
    ]
    options = {"hf_overrides": {"max_position_embeddings": 4096}, **ONE_BY_ONE}
    together = run(tiny_model(), requests, max_num_batched_tokens=32, **options)
    assert steps_to_answer(together[0], together[2]) <= 2  # the one under way, and its own
    in_turn = run(tiny_model(), requests, max_num_seqs=1, **options)
    assert [each.bits() for each in together] == [each.bits() for each in in_turn]


def test_a_newcomer_runs_in_the_step_after_the_one_under_way_behind_128_choices():
    many = request([7], n=128, max_tokens=20, **ENDLESS)
    one = request([8], max_tokens=1, **ENDLESS)
    # A request pauses when a step's worth of outputs is unread.
    options = {"max_num_batched_tokens": 2048, **ONE_BY_ONE}
    crowd, newcomer = run(tiny_model(), [many, {**one, "after_steps": 8}], **options)
    assert steps_to_answer(crowd, newcomer) <= 2
    [alone], [single] = run_batches(tiny_model(), [[many], [one]], **options)
    assert (crowd.bits(), newcomer.bits()) == (alone.bits(), single.bits())
    assert alone.stats["preemptions"] == 0 and crowd.stats["preemptions"] <= 1


@pytest.mark.parametrize(
    ("clients", "fields"), [(1, {"prompt": [[7]] * 16}), (5, {"prompt": [7], "n": 2})], ids=str
)
def test_a_newcomer_gets_a_slot_from_requests_of_many_prompts_or_choices(clients, fields):
    endless = {"max_tokens": 490_000, "ignore_eos": True, **fields}
    flags = [*ENDLESS_CONTEXT, "--max-num-seqs", 8]
    with Server(tiny_model(), *flags) as server, ExitStack() as crowd:
        for _ in range(clients):
            crowd.enter_context(server.begin(COMPLETIONS, endless))
        server.wait_for_metrics(num_requests_running=8)
        assert server.post(COMPLETIONS, {"prompt": [8], "max_tokens": 1})["choices"]
        assert server.log.count(COMPLETIONS) <= 1  # none of the others has ended


# Two spellings of one language. The first can be in thousands of places at once.
SLOW_GRAMMAR, QUICK_GRAMMAR = "root ::= ([a-z ]?){9000}", "root ::= [a-z ]{0,9000}"


def by_grammar(grammar, **sampling):
    sampling = {"seed": 2, "logprobs": 2, "max_tokens": 8, "min_tokens": 8} | sampling
    return request([7], structured_outputs={"grammar": grammar}, **sampling)


@pytest.mark.threads
def test_a_slow_mask_holds_up_only_its_own_request():
    # The stream starts once the slow request has had its first token.
    stream = {**request([8], max_tokens=500, **ENDLESS), "after_steps": 1}
    slow, beside = run(tiny_model(), [by_grammar(SLOW_GRAMMAR), stream], **ONE_BY_ONE)
    times = [slow.submitted[0] + output["elapsed"] for output in slow.outputs]
    assert steps_between(beside, times[0], times[-1]) > 4 * len(times)


@pytest.mark.parametrize(
    ("guesses", "options"),
    [
        (0, {}),
        pytest.param(3, {"max_num_seqs": 5}, marks=pytest.mark.threads),
        (3, {"pipeline_parallel_size": 2, "max_num_seqs": 5}),
    ],
    ids=str,
)
def test_slow_masks_allow_the_same_tokens_as_quick_ones(guesses, options):
    draft = {"method": "draft_model", "model": str(tiny_model()), "num_speculative_tokens": guesses}
    slow = by_grammar(SLOW_GRAMMAR, n=4)
    requests = [{**slow, "cancel": True}, slow, {**slow, "after_steps": 3}]
    cancelled, *others = run(
        tiny_model(), requests, speculative_config=draft if guesses else "off", **options
    )
    [quick] = run(tiny_model(), [by_grammar(QUICK_GRAMMAR, n=4)])
    assert all(each.bits() == quick.bits() for each in others)
    assert cancelled.error is None and cancelled.outputs[-1]["finish"]


@pytest.mark.threads
def test_requests_can_be_released_and_the_model_closed_in_the_middle_of_masks():
    slow = by_grammar(SLOW_GRAMMAR, n=3, max_tokens=400, min_tokens=400)
    batch = [{**slow, ending: True} for ending in ("release", "forget") * 2]
    done = start(tiny_model(), [[*batch, by_grammar(SLOW_GRAMMAR)]], os.devnull, None, {})
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert [len(each["outputs"]) for each in answer["requests"]] == [1, 1, 1, 1, 8]
    assert answer["pages_in_use"] > 0  # the forgotten ones were still running
