"""Constrained output, judged by jsonschema and re."""

import json
import re

import pytest
from library import STOP, run
from matching import all_texts, constrained, is_valid, match
from schemas import schema_and_instance
from tiny import tiny_model

CASES = [schema_and_instance(seed) for seed in range(240)]


def test_valid_instances_are_never_blocked():
    styles = [{}, {"indent": 2}, {"separators": (",", ":")}]
    cases = [
        ({"json": schema}, [json.dumps(instance, ensure_ascii=False, **each) for each in styles])
        for schema, instance in CASES
    ]
    for (schema, instance), answer in zip(CASES, match(cases), strict=True):
        assert is_valid(schema, instance)
        assert answer.get("accepted") == [True] * 3, (schema, instance, answer.get("error"))


def test_what_is_accepted_of_other_schemas_instances_is_valid():
    others = [instance for _, instance in CASES[:80]]
    texts = [json.dumps(instance, ensure_ascii=False) for instance in others]
    answers = match([({"json": schema}, texts) for schema, _ in CASES])
    for (schema, _), answer in zip(CASES, answers, strict=True):
        for instance, accepted in zip(others, answer["accepted"], strict=True):
            assert not accepted or is_valid(schema, instance), (schema, instance)


# What the random schemas leave out. Each has valid and invalid instances, in the schema's order.
RARER = [
    (
        {"patternProperties": {"^n": {"type": "integer"}, "2$": {"minimum": 5}}}
        | {"properties": {"n2": {"maximum": 7}}, "additionalProperties": {"type": "null"}},
        [{"n2": 6}, {"n2": 4}, {"n2": 8}, {"n2": 6.5}, {"n": 1, "x2": "a"}, {"x": None}, {"x": 1}],
    ),
    ({"propertyNames": {"enum": ["a", "bb"], "maxLength": 1}}, [{"a": 1}, {"bb": 1}, {"c": 1}]),
    ({"minProperties": 1, "maxProperties": 2}, [{}, {"a": 1}, {"a": 1, "b": 2, "c": 3}]),
    ({"enum": ["ab", "abc", "b"], "pattern": "^a", "maxLength": 2}, ["ab", "abc", "b"]),
    ({"allOf": [{"enum": [1, 2.5, "x"]}, {"enum": [2.5, 3, "x"]}]}, [1, 2.5, 3, "x"]),
    ({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "type": "integer"}, [8, 12, 18, -24]),
    ({"enum": [8, 12, 18], "allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}, [8, 12, 18]),
    ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"type": "null"}}}, [None, 1]),
    ({"pattern": "^(ab)+c?$", "minLength": 4, "maxLength": 5}, ["abc", "abab", "ababc", "ab" * 3]),
    ({"pattern": "é", "maxLength": 2}, ["é", "\né", "é🐦", "aéa", "aa"]),
    (
        {"propertyNames": {"pattern": "^a", "maxLength": 2}, "properties": {"abc": {}}},
        [{"ab": 1}, {"abc": 1}, {"abd": 1}, {"b": 1}],
    ),
    (
        {"items": {"enum": [1, "a", 1.0, None, "bb"], "maxLength": 1}, "uniqueItems": True}
        | {"minItems": 1, "maxItems": 2},
        [[], [1], ["a", 1], [1, "a"], [1, 1], [1, 1.0], ["bb"], [None, 1], [1, "a", None]],
    ),
    ({"oneOf": [{"anyOf": [{"const": 1}, {"const": 2}]}, {"const": 3}]}, [1, 2, 3, 4]),
    ({"oneOf": [{"const": "a"}, {"enum": ["b", 1]}]}, ["a", "b", 1, "c"]),
    ({"oneOf": [{"type": "string", "maxLength": 1}, {"minLength": 3}]}, ["a", "ab", "abc"]),
]


def test_rarer_keywords_agree_with_jsonschema():
    answers = match([({"json": schema}, list(map(json.dumps, each))) for schema, each in RARER])
    for (schema, instances), answer in zip(RARER, answers, strict=True):
        expected = [is_valid(schema, instance) for instance in instances]
        assert set(expected) == {True, False}
        assert answer.get("accepted") == expected, (schema, answer.get("error"))


@pytest.mark.parametrize("count", [24, pytest.param(len(CASES), marks=pytest.mark.heavy)])
def test_finished_samples_validate(count):
    asked = [constrained({"json": schema}, seed) for seed, (schema, _) in enumerate(CASES[:count])]
    finished = 0
    for (schema, _), result in zip(CASES, run(tiny_model(), asked), strict=False):
        assert result.error is None
        if result.outputs[-1]["finish"] == STOP:
            finished += 1
            assert is_valid(schema, json.loads(result.text)), (schema, result.text)
    assert finished >= count * 0.7


GRAMMAR = """
root ::= term ("+" term){0,2}  # a comment
term ::= [0-9] | "(" root ")"
"""
OTHERS = [
    ({"regex": r"[a-c]{2,5}\.(com|é+)?\d"}, r"[a-c]{2,5}\.(com|é+)?[0-9]"),
    ({"choice": ["yes", "no", "鳥 🐦"]}, "yes|no|鳥 🐦"),
    ({"grammar": 'root ::= "x"{2} [^a-z\\n]? ("y" | "zz")'}, r"xx[^a-z\n]?(y|zz)"),
]


def test_regex_choice_and_grammar():
    cases = [(constraint, pattern) for constraint, pattern in OTHERS for _ in range(6)]
    asked = [constrained(constraint, seed) for seed, (constraint, _) in enumerate(cases)]
    for (_, pattern), result in zip(cases, run(tiny_model(), asked), strict=True):
        assert re.fullmatch(pattern, result.text)
    texts = ["1+(2+(3))", "1+", "(1", "1+2+3+4"]
    assert match([({"grammar": GRAMMAR}, texts)])[0]["accepted"] == [True, False, False, False]


PATTERNS = [
    "^(?!a.)(?=.*b)[ab]+$",
    "^(?!^[ac]*$)(?!^b$)a?(?:c|(?=[ab]{2}$)a*b*)",
    "a(?!b)",
    "(?=ab)a|c(?=a(?!a))",
    "^(a(?=b)|b(?!c))?[bc]$",
    "(?i)^A[B-C]+$",
    "^(?i:[^A])b(?s:.)$",
    "^A|^(?i:B)C",
]


def test_lookahead_and_flags_agree_with_re():
    texts = all_texts("abc", 4)
    schemas = [{"json": {"type": "string", "pattern": each}} for each in PATTERNS]
    searched = match([(schema, list(map(json.dumps, texts))) for schema in schemas])
    whole = match([({"regex": each}, texts) for each in PATTERNS])
    for method, answers in ((re.search, searched), (re.fullmatch, whole)):
        for pattern, answer in zip(PATTERNS, answers, strict=True):
            expected = [bool(method(pattern, text)) for text in texts]
            assert answer.get("accepted", [False] * len(texts)) == expected, (pattern, answer)


def test_a_string_never_runs_into_its_longest_length_unfinished():
    schema = {"type": "string", "format": "email", "minLength": 6, "maxLength": 8}
    for result in run(tiny_model(), [constrained({"json": schema}, seed) for seed in range(20)]):
        assert result.outputs[-1]["finish"] == STOP and is_valid(schema, json.loads(result.text))


def test_patterns_are_compiled_once_for_all_properties():
    long_pattern = "^(" + "|".join(f"bird{i}" for i in range(250)) + ")$"
    schema = {
        "properties": {f"p{i}": {"type": "null"} for i in range(2000)},
        "patternProperties": {long_pattern: {"type": "integer"}},
    }
    texts = ['{"p7":null,"bird9":1}', '{"bird9":null}']
    assert match([({"json": schema}, texts)])[0].get("accepted") == [True, False]


def test_batching_and_speculation_change_no_bit():
    asked = [
        constrained({"json": CASES[i][0]}, i, logprobs=2, n=2, max_tokens=40) for i in range(6)
    ]
    alone = run(tiny_model(), asked, max_num_seqs=2, speculative_config="off")
    guessing = {"method": "draft_model", "model": str(tiny_model()), "num_speculative_tokens": 3}
    together = run(tiny_model(), asked, speculative_config=guessing)
    assert [result.bits() for result in together] == [result.bits() for result in alone]


def nested(depth):
    definitions = {f"d{i}": {"items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(depth)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{depth}": {}}}


BAD = [
    ({"json": {"properties": {"a": {"uniqueItems": True}}}}, "uniqueItems at #/properties/a"),
    ({"json": {"items": {"not": {"type": "null"}}}}, "not at #/items"),
    ({"json": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}, "oneOf at #"),
    ({"json": {"multipleOf": 0.1}}, "multipleOf at #"),
    ({"json": {"allOf": [{"multipleOf": 999}, {"multipleOf": 2}]}}, "multipleOf at #/allOf/1"),
    ({"json": {"required": "a"}}, "required at #: it must be of type array"),
    ({"json": {"type": "text"}}, "type at #"),
    ({"json": {"$ref": "https://example.org/schema"}}, "$ref at #"),
    ({"json": {"type": "string", "pattern": "(?<=a)"}}, "pattern at #"),
    ({"json": {"type": "integer", "minimum": 3, "maximum": 2}}, "no text can satisfy"),
    ({"json": nested(300)}, "deeper than the limit"),
    ({"json": {"type": "string", "pattern": "a.{30}$", "maxLength": 99}}, "limit"),
    ({"json": "{"}, "the schema"),
    ({"regex": "(a"}, ""),
    ({"regex": "(" * 100_000}, ""),
    ({"choice": []}, "no text can satisfy"),
    ({"grammar": "root ::= missing"}, "missing"),
    ({"grammar": 'root ::= "c"? root "a" | "b"'}, "left recursion"),
    ({"grammar": 'root ::= root "a"' + ' | "b"' * 5000}, "limit"),
    ({"regex": "((?=a).)*"}, "inside a repetition"),
    ({"regex": "a(?=b)^b"}, "^ is not supported"),
    ({"regex": "(?=a)" * 65}, "limit"),
    ({"json": {"items": {"enum": list(range(13))}, "uniqueItems": True}}, "up to 12 values"),
    ({"json": {"type": "string", "format": "date", "maxLength": 9}}, "no text can satisfy"),
    ({"regex": "a", "choice": ["a"]}, "exactly one"),
]


def test_bad_constraints_are_refused_by_name():
    results = run(tiny_model(), [constrained(constraint, 0) for constraint, _ in BAD])
    for (_, message), result in zip(BAD, results, strict=True):
        assert result.field == "structured_outputs" and message in result.error, message
