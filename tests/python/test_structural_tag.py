"""Structural tags, judged by patterns that say the same."""

import json
import re

import pytest
from matching import all_texts, match


def const(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


TAGS = [tag("<a", const("b"), ">"), tag("<b", {"type": "any_text"}, [">", "a"])]
TAG = "(<ab>|<b[^>a]*[>a])"
TRIGGERED = {"type": "triggered_tags", "triggers": ["<"], "tags": TAGS}
SEPARATED = {"type": "tags_with_separator", "tags": TAGS, "separator": "a"}
DISPATCH = {"type": "dispatch", "rules": [["<", const("a")], [">", const("b")]]}
FIRST, ONE = {"stop_after_first": True}, {"at_least_one": True}
CASES = [
    ({"type": "any_text"}, ".*"),
    ({"type": "any_text", "excludes": ["ab"], "max_chars": 3}, "(?!.*ab).{0,3}"),
    ({"type": "sequence", "elements": [const("a"), {"type": "token", "token": "b"}]}, "ab"),
    ({"type": "or", "elements": [const("<"), {"type": "regex", "pattern": "a+"}]}, "<|a+"),
    ({"type": "grammar", "grammar": 'root ::= "a" "b"?'}, "ab?"),
    ({"type": "optional", "content": const("a")}, "a?"),
    ({"type": "plus", "content": const("ab")}, "(ab)+"),
    ({"type": "star", "content": {"type": "optional", "content": const("a")}}, "a*"),
    ({"type": "repeat", "min": 2, "max": 3, "content": const("a")}, "a{2,3}"),
    ({"type": "repeat", "min": 2, "max": -1, "content": const("a")}, "a{2,}"),
    (TRIGGERED, f"[^<]*({TAG}[^<]*)*"),
    (TRIGGERED | ONE, f"({TAG}[^<]*)+"),
    (TRIGGERED | FIRST | {"excludes": ["b"]}, f"[^<b]*{TAG}?"),
    (TRIGGERED | FIRST | ONE, TAG),
    (SEPARATED, f"({TAG}(a{TAG})*)?"),
    (SEPARATED | FIRST | ONE, TAG),
    (DISPATCH, "([ab]|<a|>b)*"),
    (DISPATCH | {"loop": False}, "[ab]*(<a|>b)?"),
]


def whole(format):
    return {"structural_tag": {"type": "structural_tag", "format": format}}


def test_each_format_matches_what_its_pattern_does():
    texts = [*all_texts("ab<>", 4), "<ab>a<b>", "<ab><b>b", "a<ab>b<b<<a", "<b>a<baa"]
    answers = match([(whole(format), texts) for format, _ in CASES])
    for (format, pattern), answer in zip(CASES, answers, strict=True):
        assert "error" not in answer, (format, answer)
        accepted = [
            text for text, verdict in zip(texts, answer["accepted"], strict=True) if verdict
        ]
        assert accepted == [text for text in texts if re.fullmatch(pattern, text)], format


def test_schemas_in_both_forms():
    schema = {"type": "integer"}
    older = {
        "structures": [{"begin": "<f=n>", "schema": schema, "end": "</f>"}],
        "triggers": ["<f="],
    }
    newer = {"type": "triggered_tags", "triggers": ["<f="]}
    newer["tags"] = [tag("<f=n>", {"type": "json_schema", "json_schema": schema}, "</f>")]
    texts = ["a <f> b", "a <f=n>12</f> b<f=n>3</f>", "<f=n>x</f>", "<f=m>1</f>", "<f=n>1"]
    for answer in match([({"structural_tag": json.dumps(older)}, texts), (whole(newer), texts)]):
        assert answer["accepted"] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("format", "words"),
    [
        ({"type": "any_tokens"}, "any_tokens"),
        ({"type": "any_text", "max_tokens": 0}, "max_tokens"),
        ({"type": "json_schema", "json_schema": {}, "style": "qwen_xml"}, "qwen_xml"),
        ({"type": "json_schema", "json_schema": {}, "any_order": True}, "any_order"),
        ({"type": "token", "token": -1}, "token -1"),
        ({"type": "repeat", "min": 3, "max": 2, "content": const("a")}, "min is above max"),
        ({"type": "sequence", "elements": [None]}, "must be of type object"),
        (TRIGGERED | {"triggers": ["<a"]}, 'starts "<b"'),
    ],
)
def test_the_rest_is_refused_by_name(format, words):
    [answer] = match([(whole(format), [])])
    assert words in answer["error"]
