"""logprobs_mode, logprob_token_ids and beam search, against transformers."""

import json
from functools import cache

import devices
import numpy as np
import pytest
from cli_helpers import dunlin as command
from library import LENGTH, STOP, request, run, run_batches
from serving import CHAT, COMPLETIONS, HELLO, Server
from tiny import VOCAB, build_model, tiny_model

PROMPT = [int(token) for token in np.random.default_rng(5).integers(3, VOCAB, 29)]
OTHERS = [request(PROMPT[n:] * 3, seed=n, max_tokens=9, logprobs=2) for n in range(1, 6)]
MODES = ["raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"]
LISTED = [250, 7, 300, 0]
SHAPED = {"temperature": 0.7, "top_k": 40, "top_p": 0.8, "min_p": 0.02, "repetition_penalty": 1.3}
SHAPED |= {"logit_bias": {"7": 3.0}, "seed": 3, "max_tokens": 6, "ignore_eos": True}
ON = {name: pytest.mark.device(name) for name in devices.DEVICES}


@cache
def reference(variant="llama"):
    return build_model(variant)


def logits_after(rows):
    import torch

    with torch.no_grad():
        return reference()(torch.tensor(rows)).logits


def expected_scores(mode, tokens, options):
    import torch
    import transformers

    scores = logits_after([tokens])[:, -1]
    if mode.startswith("processed"):
        scores[0, 7] += options["logit_bias"]["7"]
        steps = [transformers.RepetitionPenaltyLogitsProcessor(options["repetition_penalty"])]
        if options["temperature"]:
            steps += [
                transformers.TemperatureLogitsWarper(options["temperature"]),
                transformers.MinPLogitsWarper(options["min_p"]),
                transformers.TopKLogitsWarper(options["top_k"]),
                transformers.TopPLogitsWarper(options["top_p"]),
            ]
        for step in steps:
            scores = step(torch.tensor([tokens]), scores)
    return (scores.log_softmax(-1) if mode.endswith("logprobs") else scores)[0].numpy()


def setting(mode, device="cpu", layout="t1", *marks):
    options = {"device": device, **devices.layout(layout)}
    return pytest.param(mode, options, id=f"{mode}-{device}-{layout}", marks=[ON[device], *marks])


@pytest.mark.parametrize(
    "mode, options",
    [
        *(setting(mode) for mode in MODES),
        setting(MODES[2], "cpu", "t2"),
        setting(MODES[2], "cuda", "t1", pytest.mark.heavy),
        setting(MODES[2], "pjrt", "t1", pytest.mark.heavy),
        *(setting(MODES[1], name, "t1", pytest.mark.full) for name in ("cuda", "pjrt")),
        *(
            setting(MODES[3], name, layout, pytest.mark.full)
            for name in devices.DEVICES
            for layout in ("d2", "p2")
        ),
    ],
)
def test_scores_are_those_of_transformers(mode, options):
    jobs = [
        request(PROMPT, logprobs=-1, **SHAPED),
        request(PROMPT, logprobs=-1, **SHAPED | {"temperature": 0}),
        request(PROMPT, logprob_token_ids=LISTED, **SHAPED),
        request(PROMPT, prompt_logprobs=-1, **SHAPED | {"max_tokens": 0}),
    ]
    busy, alone = run_batches(
        tiny_model(), [jobs + OTHERS, jobs[2:3]], dtype="float32", logprobs_mode=mode, **options
    )
    sampled, _, listed, scored = busy[:4]
    for job, result in zip(jobs[:2], busy, strict=False):
        for index, found in enumerate(result.distributions()):
            expected = expected_scores(mode, PROMPT + result.tokens[:index], job["sampling"])
            np.testing.assert_allclose(found, expected, atol=1e-3)
            output = result.outputs[index]
            assert np.float32(output["logprob"]) == found[output["token"]]
            assert output["rank"] == 1 + (found > found[output["token"]]).sum()

    assert listed.tokens == sampled.tokens
    for output, whole in zip(listed.outputs, sampled.distributions(), strict=True):
        assert output["top"]["token"].tolist() == LISTED
        np.testing.assert_allclose(output["top"]["logprob"], whole[LISTED], atol=1e-4)
    if options["device"] != "pjrt":
        assert listed.bits() == alone[0].bits()

    scored.outputs.pop()
    raw = logits_after([PROMPT])[0, :-1]
    expected = raw.log_softmax(-1) if mode.endswith("logprobs") else raw
    np.testing.assert_allclose(scored.distributions(), expected, atol=1e-3)


def search(width, max_tokens, ends, penalty):
    """vLLM's rules, on transformers' model: the best (tokens, log-probability)."""
    beams, ended = [([], 0.0)], []
    for _ in range(max_tokens):
        rows = logits_after([PROMPT + tokens for tokens, _ in beams])[:, -1].log_softmax(-1)
        grown = [
            ([*tokens, int(token)], total + float(value))
            for (tokens, total), row in zip(beams, rows, strict=True)
            for value, token in zip(*row.topk(2 * width), strict=True)
        ]
        ended += [beam for beam in grown if beam[0][-1] in ends]
        beams = sorted((b for b in grown if b[0][-1] not in ends), key=lambda b: -b[1])[:width]

    def score(beam):
        return beam[1] / (len(PROMPT) + len(beam[0]) - (beam[0][-1] in ends)) ** penalty

    return sorted(ended + beams, key=score, reverse=True)[:width]


def beams(width=4, **more):
    options = {"use_beam_search": True, "n": width, "max_tokens": 12, "ignore_eos": True}
    return request(PROMPT, **options | {"logprobs": 2} | more)


def beams_of(result, width):
    assert result.error is None
    return [[output["token"] for output in result.choice(i)] for i in range(width)]


def test_beams_are_those_of_transformers_and_of_vllms_rules():
    import torch

    ends, penalties = list(range(100, 112)), [-1, 0, 1, 6, 12]
    jobs = [beams(5, stop_token_ids=ends, length_penalty=penalty) for penalty in penalties]
    *results, endless = run(
        tiny_model(), [*jobs, beams(4)], dtype="float32", logprobs_mode="processed_logits"
    )
    for penalty, result in zip(penalties, results, strict=True):
        expected = search(5, 12, ends, penalty)
        assert beams_of(result, 5) == [tokens for tokens, _ in expected]
        for index, (tokens, total) in enumerate(expected):
            outputs = result.choice(index)
            assert sum(output["logprob"] for output in outputs) == pytest.approx(total, abs=1e-3)
            assert outputs[-1]["finish"] == (STOP if tokens[-1] in ends else LENGTH)
            likeliest = logits_after([PROMPT + tokens[:-1]])[0, -1].topk(2).indices
            assert outputs[-1]["top"]["token"].tolist() == likeliest.tolist()
    assert len({str(beams_of(result, 5)) for result in results}) > 2

    settings = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 12, "do_sample": False}
    theirs = reference().generate(torch.tensor([PROMPT]), eos_token_id=VOCAB, **settings)
    assert beams_of(endless, 4) == theirs[:, len(PROMPT) :].tolist()


CROWDS = {
    "two seats": {"max_num_seqs": 2},
    "few pages": {"max_model_len": 128, "kv_cache_memory_bytes": 100_000},
    "no cache": {"enable_prefix_caching": False, "max_num_batched_tokens": 16},
    "guesses": {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}},
    "stages": {"pipeline_parallel_size": 2},
}


@pytest.mark.parametrize(
    "variant, device, crowd",
    [
        *(("llama", "cpu", name) for name in CROWDS),
        ("qwen3_5", "cpu", "two seats"),
        pytest.param("llama", "cuda", "two seats", marks=[ON["cuda"], pytest.mark.full]),
    ],
)
def test_beams_have_the_same_bits_under_load(variant, device, crowd):
    job = beams(6, max_tokens=40 if device == "cpu" else 6)
    [alone] = run(tiny_model(variant), [job], device=device)
    busy = run(tiny_model(variant), [job, *OTHERS, job], device=device, **CROWDS[crowd])
    assert busy[0].bits() == busy[-1].bits() == alone.bits()
    assert len(set(map(tuple, beams_of(alone, 6)))) == 6


REFUSED = [
    ("logprob_token_ids", {"logprob_token_ids": [VOCAB]}),
    ("logprob_token_ids", {"logprob_token_ids": [1] * 129}),
    ("logprob_token_ids", {"logprob_token_ids": [1, 2], "logprobs": 3}),
    ("length_penalty", {"length_penalty": 2}),
    ("n", {"use_beam_search": True, "n": 200}),
    ("stop", {"use_beam_search": True, "stop": "a"}),
    ("logit_bias", {"use_beam_search": True, "logit_bias": {"1": 1}}),
    ("structured_outputs", {"use_beam_search": True, "structured_outputs": {"regex": "a"}}),
]


def test_what_cannot_take_effect_is_refused():
    results = run(tiny_model(), [request(PROMPT, **options) for _, options in REFUSED])
    assert [result.field for result in results] == [field for field, _ in REFUSED]


def test_the_server_and_batches_list_tokens_and_search_beams(tmp_path):
    listing = {"logprob_token_ids": LISTED, "temperature": 0, "max_tokens": 2}
    searching = beams(3, logprobs=None, temperature=0, length_penalty=2)["sampling"]
    listed, searched = run(
        tiny_model(),
        [request(PROMPT, **listing), request(PROMPT, **searching)],
        logprobs_mode="raw_logits",
    )
    searching |= {"prompt": PROMPT, "return_token_ids": True}
    flags = ["--logprobs-mode", "raw_logits", "--return-tokens-as-token-ids"]
    with Server(tiny_model(), *flags) as server:
        reply = server.post(COMPLETIONS, {"prompt": PROMPT, "logprobs": 0, **listing})
        maps = reply["choices"][0]["logprobs"]["top_logprobs"]
        for found, output in zip(maps, listed.outputs, strict=True):
            expected = [*output["top"].tolist(), (output["token"], np.float32(output["logprob"]))]
            assert found == {f"token_id:{token}": value for token, value in expected}
        reply = server.post(CHAT, {"messages": HELLO, "logprobs": True, **listing})
        tops = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        assert [top["token"] for top in tops] == [f"token_id:{token}" for token in LISTED]
        assert server.refusal(CHAT, {"messages": HELLO, **listing})["param"] == "logprob_token_ids"

        choices = server.post(COMPLETIONS, searching)["choices"]
        assert [choice["token_ids"] for choice in choices] == beams_of(searched, 3)
        body = {"messages": HELLO, "use_beam_search": True, "n": 2, "max_tokens": 3}
        assert len(server.post(CHAT, body)["choices"]) == 2

    line = {"custom_id": "a", "method": "POST", "url": COMPLETIONS, "body": searching}
    (tmp_path / "in").write_text(json.dumps(line))
    command("run-batch", tiny_model(), "-i", tmp_path / "in", "-o", tmp_path / "out", *flags)
    assert json.loads((tmp_path / "out").read_text())["response"]["body"]["choices"] == choices
