"""Bad and unsupported tokenizer files, and bad text, get errors that name the cause."""

import json

import pytest
from tokenizer_tools import (
    added,
    answers_to,
    ask,
    encode,
    in_order,
    replace,
    spell_bytes,
    split,
    step,
)

INVALID, UNSUPPORTED, NOT_FOUND = 1, 2, 3
MODEL = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
GOOD = json.dumps({"model": MODEL, "decoder": None}, indent=1)
TEXT_ITEM = {"Sequence": {"id": "A"}}


def write(folder, **sections):
    (folder / "tokenizer.json").write_text(json.dumps({"model": MODEL} | sections))


def check_failure(folder, status, words, file="tokenizer.json"):
    head, _ = ask(folder)
    assert head.get("status") == status, head
    assert words in head["error"] and file in head["error"]


def model(**changes):
    return {"model": MODEL | changes}


def decoder(*steps):
    return {"decoder": step("Sequence", decoders=steps)}


def template(*items):
    return {"post_processor": step("TemplateProcessing", single=items)}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (model(type="Novel"), "model: type Novel"),
        ({"model": {"vocab": {"a": 0}}}, "WordLevel"),
        (model(dropout=0.1), "dropout"),
        (model(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (model(continuing_subword_prefix="##"), "continuing_subword_prefix"),
        ({"normalizer": step("Novel")}, "normalizer: type Novel"),
        ({"pre_tokenizer": in_order(step("UnicodeScripts"))}, "UnicodeScripts"),
        ({"pre_tokenizer": in_order(spell_bytes(), spell_bytes())}, "ByteLevel: a second"),
        ({"post_processor": step("Novel")}, "post_processor: type Novel"),
        (template(TEXT_ITEM, TEXT_ITEM), "2 times"),
        (decoder(step("CTC")), "CTC"),
        (decoder(step("Fuse"), replace("a", "b")), "order of decoders"),
        (decoder(replace("a+", "b", "Regex")), "Regex"),
        (decoder(step("Fuse"), step("Strip", content=" ", start=0, stop=1)), "Strip"),
        ({"pre_tokenizer": split(r"[\p{L}&&]")}, "&& without members"),
        ({"pre_tokenizer": split(r"[[:alpha:]]")}, "[:"),
        ({"pre_tokenizer": split(r"(?i:[a&&b])")}, "case of &&"),
        ({"pre_tokenizer": split(r"\p{Alnum}")}, r"\p{Alnum}"),
        ({"pre_tokenizer": split(r"\Gx")}, r"\G"),
        ({"pre_tokenizer": split(r"(a)\1")}, r"\1"),
        ({"pre_tokenizer": split(r"(?m:.)")}, "kind of group"),
        ({"pre_tokenizer": split(r"(?i:ss)")}, "case of ss"),
        ({"pre_tokenizer": split(r"(?i:[\S])")}, "case of a property"),
        ({"pre_tokenizer": split(r"(?i:\p{Lu})")}, "case of a property"),
    ],
)
def test_unsupported(sections, words, tmp_path):
    write(tmp_path, **sections)
    check_failure(tmp_path, UNSUPPORTED, words)


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"model": None}, "model is missing"),
        ({"model": []}, "model must be an object"),
        (model(vocab=None), "vocab must be an object"),
        (model(vocab={}, merges=[]), "vocab is empty"),
        (model(vocab={"a": -1}), 'vocab[0] ("a") must have an id'),
        (model(vocab={"a": 10**30}), "limit of 4194303"),
        (model(vocab={"a": 0.5}), "vocab is not valid JSON"),
        (model(vocab={"\ud800": 0}), "vocab[0]"),
        (model(vocab={"a": 0, "b": 0, "ab": 1}), "id 0 to two tokens"),
        (model(merges={}), "merges must be a list"),
        (model(merges=["a b", "a  b"]), 'merges[1] ("a  b") must be a pair'),
        (model(merges=[["a", "b", "a"]]), "must be a pair"),
        (model(merges=["a c"]), "joins a token that is not in vocab"),
        (model(merges=["b a"]), "makes a token that is not in vocab"),
        (model(byte_fallback="yes"), "byte_fallback must be true or false"),
        ({"added_tokens": [{"id": 3}]}, "added_tokens: content must be a string"),
        ({"added_tokens": [added("x" * 2000)]}, "limit of 1024"),
        ({"normalizer": {}}, "normalizer: type is missing"),
        ({"normalizer": step("Sequence", normalizers=[step("NFC")] * 33)}, "limit of 32"),
        ({"pre_tokenizer": step("Metaspace", replacement="")}, "one character"),
        ({"pre_tokenizer": split("a", "Sideways")}, "behavior must be"),
        ({"pre_tokenizer": split("(a")}, "unclosed group"),
        ({"pre_tokenizer": split("[a")}, "early end"),
        ({"pre_tokenizer": split("[a&&[^b]")}, "early end"),
        ({"pre_tokenizer": split("[^" * 5000)}, "limit of 32"),
        ({"pre_tokenizer": split("[z-a]")}, "cannot compile"),
        ({"pre_tokenizer": split("(" * 5000)}, "limit of 32"),
        (template({"SpecialToken": {"id": "<s>"}}, TEXT_ITEM), "no ids for <s>"),
        ({"post_processor": step("BertProcessing", cls=["a", 0], sep=["b", 3])}, "the id 3"),
    ],
)
def test_invalid(sections, words, tmp_path):
    write(tmp_path, **sections)
    check_failure(tmp_path, INVALID, words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not valid JSON"),
        (GOOD[: len(GOOD) // 2].encode(), "ends early"),
        (GOOD.replace("null", "nul").encode(), f"line {GOOD.count(chr(10))},"),
        (GOOD.encode().replace(b'"b"', b'"\xff"'), "not valid UTF-8"),
        (GOOD.encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_damaged_file(content, words, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(content)
    check_failure(tmp_path, INVALID, words)


def test_missing_file(tmp_path):
    check_failure(tmp_path, NOT_FOUND, "save_pretrained")


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("tokenizer_config.json", "{", "not valid JSON"),
        ("tokenizer_config.json", '{"eos_token": 2}', "eos_token must be a string"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"x": {}}}', "ids as keys"),
        ("special_tokens_map.json", '{"eos_token": {}}', "eos_token: content must be"),
    ],
)
def test_bad_side_file(file, content, words, tmp_path):
    write(tmp_path)
    (tmp_path / file).write_text(content)
    check_failure(tmp_path, INVALID, words, file)


@pytest.mark.parametrize("bad", [b"\xff", b"\xe2\x82", b"\xed\xa0\x80", b"\xc0\x80"])
def test_invalid_utf8(bad, tmp_path):
    write(tmp_path)
    (answer,) = answers_to(tmp_path, [{"text_hex": (b"ab" + bad).hex()}])
    assert "UTF-8 at byte 2" in answer["error"]


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (model(unk_token="<unk>"), "U+0063"),
        ({"pre_tokenizer": split(r"(?:a+)+\d")}, "match limit"),
        ({"normalizer": step("Sequence", normalizers=[replace("a", "a" * 99)] * 30)}, "32 times"),
    ],
)
def test_text_that_the_tokenizer_cannot_handle(sections, words, tmp_path):
    write(tmp_path, **sections)
    (answer,) = encode(tmp_path, ["a" * 60 + "c"])
    assert words in answer["error"]
