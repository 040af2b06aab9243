"""The constraints suite: what a token mask costs, beside llguidance, and within a decode."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

import llguidance
import numpy as np
from tokenizers import Tokenizer

from checkpoints import SMOL_135M
from online import ORDINARY_IDS
from servers import serving
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import BenchError, call

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "bench/prompts/schemas.jsonl"
DRIVER = ROOT / "build/tests/match_tokens"
MASK_ROUNDS, DECODE_ROUNDS, DECODED = 5, 16, 128

Sample = tuple[Any, list[int]]  # a schema, and the tokens of an instance


def _samples(tokenizer: Tokenizer) -> list[Sample]:
    lines = map(json.loads, SAMPLES.read_text().splitlines())
    texts = ((line["schema"], json.dumps(line["instance"], ensure_ascii=False)) for line in lines)
    return [(schema, tokenizer.encode(text).ids) for schema, text in texts]


def _our_masks_ns(samples: Sequence[Sample], vocabulary: int) -> list[int]:
    asked = (json.dumps({"constraint": {"json": each}, "texts": [ids]}) for each, ids in samples)
    command = [str(DRIVER), str(SMOL_135M.folder()), str(vocabulary)]
    done = subprocess.run(command, input="\n".join(asked), capture_output=True, text=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    if [answer.get("accepted") for answer in answers] != [[True]] * len(samples):
        raise BenchError(f"Dunlin did not accept every instance in {SAMPLES}")
    return [each for answer in answers for each in answer["nanoseconds"]]


def _peer_masks_ns(samples: Sequence[Sample], vocabulary: int) -> list[int]:
    tokenizer = llguidance.LLTokenizer(str(SMOL_135M.folder() / "tokenizer.json"))
    mask = np.zeros((vocabulary + 31) // 32, np.int32)
    address, times = mask.ctypes.data, []
    for schema, ids in samples:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema)
        matcher = llguidance.LLMatcher(tokenizer, grammar)
        for token in ids:
            start = time.perf_counter_ns()
            matcher.unsafe_compute_mask_ptr(address, mask.nbytes)
            is_allowed = matcher.consume_token(token)
            times.append(time.perf_counter_ns() - start)
            if not is_allowed:
                raise BenchError(f"llguidance refused an instance: {matcher.get_error()}")
    return times


def _masks(settings: Settings) -> Table:
    tokenizer = Tokenizer.from_file(str(SMOL_135M.folder() / "tokenizer.json"))
    samples, vocabulary = _samples(tokenizer), tokenizer.get_vocab_size()
    engines = {"Dunlin": _our_masks_ns, "llguidance": _peer_masks_ns}
    times: dict[str, list[float]] = {name: [] for name in engines}
    for number in range(settings.rounds or MASK_ROUNDS):
        for name in in_turn(list(engines), number):
            times[name] += [each / 1000 for each in engines[name](samples, vocabulary)]
    rows = [
        {
            "Engine": name,
            "Median": figure(median(each)),
            "99th percentile": figure(float(np.percentile(each, 99))),
            "Mean": figure(mean(each)),
        }
        for name, each in times.items()
    ]
    caption = (
        f"A mask and the step after it, in µs, over the {sum(len(ids) for _, ids in samples):,} "
        f"tokens of {len(samples)} instances, each under a newly compiled schema, with "
        f"{vocabulary:,} tokens in the vocabulary. llguidance is timed through Python."
    )
    return Table(caption, rows)


def _decode(settings: Settings) -> Table:
    record = json.loads(SAMPLES.read_text().splitlines()[0])["schema"]
    never_ends = {"json": {"type": "array", "items": record, "minItems": DECODED}}
    ways: dict[str, dict[str, Any]] = {
        "Free": {},
        "Constrained": {"structured_outputs": never_ends, "ignore_eos": False},
    }
    rates: dict[str, list[float]] = {way: [] for way in ways}
    flags = [f"--threads={settings.threads}", "--speculative-config=off"]
    with (
        serving([settings.dunlin, "serve", SMOL_135M.folder(), *flags], {}) as server,
        server.awake(),
    ):
        for number in range(settings.rounds or DECODE_ROUNDS):
            for way in in_turn(list(ways), number):
                times = server.complete([ORDINARY_IDS[number]], DECODED, **ways[way]).token_times_s
                rates[way].append((DECODED - 1) / (times[-1] - times[0]))
    row = {way: figure(median(each)) for way, each in rates.items()}
    row["Ratio"] = median_ratio(rates["Constrained"], rates["Free"])
    return Table(f"{SMOL_135M.name}'s tokens per second, freely and under a schema.", [row])


Case = Callable[[Settings], Table]
CASES: dict[str, Case] = {"masks": _masks, "decode": _decode}


def prepare(cases: Sequence[Case], _settings: Settings) -> None:
    SMOL_135M.folder()
    if _masks in cases:
        call([ROOT / "scripts/build", "build", DRIVER.name, "-DDUNLIN_TESTS=ON"])


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    return [case(settings) for case in cases]
