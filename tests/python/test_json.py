"""The JSON reader, against Python's."""

import json
import os
import random
import re
import shutil
import subprocess

import pytest
from paths import driver

SAMPLE = (
    r'{"café": [0, -1, 2.50, 1e5, -1.5E-7, true, false, null], "": {"a": {}, "b": [], "a": 10},'
    r' "text": "日本😀\"\\\/\b\f\n\r\t\u0000\u00e9\ud83d\uDE00", "odd": [NaN, -Infinity]}'
)


def read(texts, *arguments, env=None):
    lines = "".join(text.encode().hex() + "\n" for text in texts).encode()
    command = [driver("read_json"), *arguments]
    output = subprocess.run(command, input=lines, capture_output=True, check=True, env=env).stdout
    assert output.count(b"\n") == len(texts)
    return [json.loads(line) for line in output.splitlines()]


def spelled(value):
    """Tells 1 from 1.0 and True, shows the keys' order, and replaces lone surrogates."""
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))


def python_reads(text, strict):
    """The value's spelling, or None for a refusal."""

    def refuse(_):
        raise ValueError

    def without_nul(pairs):
        return refuse(pairs) if any("\0" in key for key, _ in pairs) else dict(pairs)

    options = {"parse_constant": refuse} if strict else {"strict": False}
    try:
        return spelled(json.loads(text, object_pairs_hook=without_nul, **options))
    except ValueError:
        return None


def damaged(generator, text):
    for _ in range(generator.randint(1, 2)):
        at = generator.randrange(len(text))
        piece = generator.choice([*"{}[],:\"'\\-+.eE019u \n\t\fé", "", "", r"\ud800", r"\udc00"])
        text = text[:at] + piece + text[at + generator.randint(0, 2) :]
    return text


@pytest.mark.parametrize("strict", [True, False])
def test_damaged_texts_are_read_or_refused_as_python_does(strict):
    generator = random.Random(0)
    sample = SAMPLE.replace("NaN, -Infinity", "") if strict else SAMPLE
    texts = [damaged(generator, sample) for _ in range(20_000)]
    texts += [SAMPLE, "NaN", "-NaN", "Infinity", "null", "", " ", "nul", "True", "-", "007", ".5"]
    accepted = 0
    for text, answer in zip(texts, read(texts, *["strict"] * strict), strict=True):
        expected = python_reads(text, strict)
        is_typed_by_hand = re.search(r"'|\d\.\D|-\.|0\d+[.eE]", text.replace("1.5E", ""))
        if strict or expected or not is_typed_by_hand:
            assert (spelled(answer["value"]) if "value" in answer else None) == expected, text
        accepted += expected is not None
    assert 2000 < accepted < 18_000


def test_every_character_raw_and_escaped():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    texts = [json.dumps(text), json.dumps(text, ensure_ascii=False)]
    assert read(texts, "strict") == [{"value": text}] * 2


def test_integers_keep_every_digit():
    edges = [sign * 2**bits + step for sign in (1, -1) for bits in (63, 64) for step in (-1, 0, 1)]
    numbers = [*edges, int(1e30), -(10**400)]
    values = [answer["value"] for answer in read([str(number) for number in numbers])]
    assert spelled(values) == spelled(numbers)


def test_fractions_are_rounded_correctly_in_any_locale(tmp_path):
    if not shutil.which("localedef"):
        pytest.skip("localedef is absent")
    source, characters = tmp_path / "source", tmp_path / "characters"
    source.write_text('LC_NUMERIC\ndecimal_point ","\ngrouping -1\nEND LC_NUMERIC\n')
    characters.write_text("CHARMAP\n<U002C> \\x2c\nEND CHARMAP\n")
    command = ["localedef", "-c", "-i", source, "-f", characters, tmp_path / "comma"]
    subprocess.run(command, capture_output=True, check=False)  # it misses the other categories
    env = {**os.environ, "LOCPATH": str(tmp_path), "LC_ALL": "", "LC_NUMERIC": "comma"}
    env["LSAN_OPTIONS"] = "detect_leaks=0"  # glibc's newlocale leaks its copy of LOCPATH
    texts = ["0.1", "-2.50", "2.2250738585072011e-308", "9007199254740993.0", "1e999", "1" * 31]
    numbers = [answer["number"] for answer in read(texts, env=env)]
    assert "," in numbers[0]
    assert [float.fromhex(n.replace(",", ".")) for n in numbers] == [float(t) for t in texts]


@pytest.mark.parametrize(
    ("text", "value"),
    [("{'a': 1}", {"a": 1}), ('"a\n\tb"', "a\n\tb"), ("[1., -.5, 01.5]", [1.0, -0.5, 1.5])],
)
def test_what_people_type_passes_unless_strict(text, value):
    assert spelled(read([text])[0]["value"]) == spelled(value)
    assert "not valid JSON" in read([text], "strict")[0]["error"]


def test_a_text_cut_anywhere_ends_early():
    for answer in read([SAMPLE[:length] for length in range(len(SAMPLE))]):
        assert "it ends early" in answer["error"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1,\n}', "a comma before the closing bracket at line 2, column 1"),
        ("[1 2]", "expected a comma or the closing bracket at line 1, column 4"),
        ("{a: 1}", "expected a key in double quotes"),
        ('{"a" 1}', "expected a colon"),
        ('"C:\\models"', "an unknown escape in a string at line 1, column 5"),
        ('"a\0b"', "a control character in a string"),
        ("{}\0", "text after the object"),
        (r'{"a\u0000b": 1}', "a NUL character in the key"),
        ("[" * 129 + "]" * 129, "limit of 128 levels"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_refusal_gives_the_cause(text, cause):
    assert cause in read([text])[0]["error"]


def test_the_deepest_nesting_is_read():
    text = "[" * 128 + "1" + "]" * 128
    assert read([text]) == [{"value": json.loads(text)}]
