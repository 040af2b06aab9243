"""Asking what a constraint accepts, and what it lets a model write."""

import itertools
import json
import subprocess

import jsonschema
from library import request
from paths import driver, smol_folder
from tokenizers import Tokenizer


def is_valid(schema, instance):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    return jsonschema.Draft202012Validator(schema, format_checker=checker).is_valid(instance)


def all_texts(letters, longest):
    lengths = range(longest + 1)
    return ["".join(each) for n in lengths for each in itertools.product(letters, repeat=n)]


def match(cases, masks_may_fail=False):
    """For pairs of a constraint and texts, the driver's answers on SmolLM2's vocabulary."""
    folder = smol_folder()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    lines = [
        json.dumps({"constraint": each, "texts": [tokenizer.encode(text).ids for text in texts]})
        for each, texts in cases
    ]
    command = [driver("match_tokens"), folder, str(tokenizer.get_vocab_size())]
    output = subprocess.check_output(command, input="\n".join(lines).encode())
    answers = [json.loads(line) for line in output.splitlines()]
    failures = [v for answer in answers for v in answer.get("accepted", []) if isinstance(v, str)]
    assert masks_may_fail or not failures, failures[0]
    return answers


def constrained(constraint, seed, **sampling):
    sampling = {"max_tokens": 200, "temperature": 2, "seed": seed} | sampling
    return request([5, 6], structured_outputs=constraint, **sampling)
