"""WordPiece, Unigram, their normalizers and pairs, against `tokenizers` and transformers."""

import base64
import json
import shutil
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizer_tools import (
    answers_to,
    ask,
    byte_fallback,
    check_decoding,
    check_ids,
    encode,
    make_texts,
    metaspace,
    save,
    step,
)

BERT = "sentence-transformers/all-MiniLM-L6-v2"
UNIGRAM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ROBERTA, XLM_R = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
OTHERS = ["intfloat/e5-small-v2", "cross-encoder/ms-marco-MiniLM-L6-v2", ROBERTA, XLM_R]
OTHERS += ["google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased"]
EXTRA = ["[MASK]", "<mask>", "</s>", "[sep]", "##a", "\xaa\u0301", "a" * 100, "é" * 101, "\x01"]
TIES = [c * n for c in ".-!1a0w哈" for n in range(1, 40)]
TEXTS = make_texts(400, EXTRA) + TIES
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "A", "##a", "é", "e", "你", "##你"]


def fetch(name):
    patterns = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.txt"]
    return Path(snapshot_download(name, allow_patterns=patterns))


def read(name):
    return json.loads((fetch(name) / "tokenizer.json").read_text(encoding="utf-8"))


def library(name, folder):
    return save(folder, read(name) | {"truncation": None, "padding": None})


def check_pairs(folder, reference):
    texts = ["", "a", "a b c", "a b c d", "one two three four five six seven eight"]
    inputs = [[a] for a in texts] + [[a, b] for a in texts for b in texts]
    requests = [
        {"texts": pair, "special": special, "max_tokens": limit, "cut_left": left}
        for pair in inputs
        for special in (True, False)
        for limit, left in [(0, False), (4, False), (9, False), (10, True)]
    ]
    for request, answer in zip(requests, answers_to(folder, requests), strict=True):
        reference.no_truncation()
        whole = cut = reference.encode(*request["texts"], add_special_tokens=request["special"])
        if request["max_tokens"]:
            side = "left" if request["cut_left"] else "right"
            reference.enable_truncation(request["max_tokens"], direction=side)
            cut = reference.encode(*request["texts"], add_special_tokens=request["special"])
        types = {"type_1_start": cut.type_ids.count(0), "uncut_count": len(whole.ids)}
        assert answer == {"ids": cut.ids} | types, request


def check_as_transformers(folder):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    reference.no_padding()
    reference.no_truncation()
    check_ids(folder, reference, [*TEXTS, "aA é你 [E1] [e1] New NEW"])
    check_pairs(folder, reference)


@pytest.mark.parametrize(
    "name",
    [
        BERT,
        pytest.param(UNIGRAM, marks=pytest.mark.heavy),
        *(pytest.param(name, marks=pytest.mark.full) for name in OTHERS),
    ],
)
def test_published(name, tmp_path):
    reference = library(name, tmp_path)
    id_lists = check_ids(tmp_path, reference, [*TEXTS, "ab" * 50_000])
    check_decoding(tmp_path, reference, id_lists[:100])
    check_pairs(tmp_path, reference)


@pytest.mark.full
@pytest.mark.parametrize("name", [BERT, UNIGRAM, *OTHERS])
def test_published_as_transformers(name):
    check_as_transformers(fetch(name))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "config",
    [{}, {"do_lower_case": False, "tokenize_chinese_chars": False}, {"strip_accents": False}],
)
def test_only_vocab_txt(config, tmp_path):
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(VOCAB).encode())
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "added_tokens.json").write_text('{"New": 13, "[E1]": 12}')
    config = config | {"additional_special_tokens": ["[E1]"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    check_as_transformers(tmp_path)


@pytest.mark.heavy
def test_the_config_overrules_the_file(tmp_path):
    shutil.copy(fetch(BERT) / "tokenizer.json", tmp_path)
    config = {"tokenizer_class": "BertTokenizerFast", "do_lower_case": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    check_as_transformers(tmp_path)


@pytest.mark.parametrize("kind", ["BertProcessing", "RobertaProcessing", None])
def test_pairs(kind, tmp_path):
    flags = {"trim_offsets": True, "add_prefix_space": False} if kind != "BertProcessing" else {}
    processor = kind and step(kind, cls=["a", 1], sep=["b", 2], **flags)
    check_pairs(tmp_path, save(tmp_path, byte_fallback(post_processor=processor)))


def test_lowercase_and_too_low_a_limit(tmp_path):
    processor = step("BertProcessing", cls=["a", 1], sep=["b", 2])
    reference = save(tmp_path, byte_fallback(post_processor=processor))
    requests = [{"texts": ["FOX É"], "lowercase": True}, {"texts": ["a", "b"], "max_tokens": 2}]
    lowered, refused = answers_to(tmp_path, requests)
    assert lowered["ids"] == reference.encode("fox é").ids
    assert "itself adds 3" in refused["error"]


@pytest.mark.parametrize("fallback", [False, True])
def test_unigram_unknowns_and_repeats(fallback, tmp_path):
    names = ["<unk>", "a", *"▁theo", "th", "▁the", "a", "aa", "好，"]
    names += [f"<0x{byte:02X}>" for byte in range(0xF0)]
    vocab = [[name, -1 - index % 7 / 3] for index, name in enumerate(names)]
    model = step("Unigram", vocab=vocab, unk_id=0, byte_fallback=fallback)
    reference = save(tmp_path, {"model": model, "pre_tokenizer": metaspace("always")})
    check_ids(tmp_path, reference, [*TEXTS, "x<unk>", "<unk>"])
    check_decoding(tmp_path, reference, [[1, 9]])


def check_normalizer(kind, texts, folder):
    normalizer = {"bert": BERT, "precompiled": UNIGRAM}.get(kind)
    normalizer = read(normalizer)["normalizer"] if normalizer else step(kind)
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = step("BPE", vocab=vocab, merges=[], byte_fallback=True)
    reference = save(folder, {"model": model, "normalizer": normalizer}).normalizer
    for text, ids in zip(texts, encode(folder, texts), strict=True):
        assert ascii(bytes(ids).decode()) == ascii(reference.normalize_str(text))


@pytest.mark.parametrize("kind", ["StripAccents", "Nmt"])
def test_normalizer(kind, tmp_path):
    check_normalizer(kind, [*TEXTS, "".join(map(chr, range(0x2600)))], tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["bert", "precompiled", "StripAccents", "Nmt"])
def test_every_code_point(kind, tmp_path):
    def probe(c):
        in_graphemes = kind == "precompiled" and c < "\U00010000"
        return f"{c}\xaa{c}|{c}\u0301|{c}\xaa\u0301|" if in_graphemes else c

    every = [probe(chr(c)) for c in range(sys.maxunicode + 1) if not 0xD800 <= c < 0xE000]
    check_normalizer(kind, ["".join(every[i : i + 64]) for i in range(0, len(every), 64)], tmp_path)


def precompiled(size, *units, rest=b""):
    data = b"".join(unit.to_bytes(4, "little") for unit in (size, *units)) + rest
    return step("Precompiled", precompiled_charsmap=base64.b64encode(data).decode())


@pytest.mark.parametrize(
    ("normalizer", "model", "words"),
    [
        (step("Precompiled", precompiled_charsmap="!!!!"), {}, "not base64"),
        (precompiled(400, 0), {}, "size that it states"),
        (precompiled(4, 0), {}, "leads out of its trie"),
        (precompiled(1024, 0, 0x161, *[0] * 254), {}, "no replacement"),
        (precompiled(1024, *[0] * 256, rest=b"\xff"), {}, "not valid UTF-8"),
        (None, {"vocab": [["a", "x"]]}, 'vocab[0] ("a") must be a token and a finite score'),
        (None, {"vocab": [["a" * 1025, 0]]}, "limit of 1024"),
        (None, {"unk_id": 1}, "unk_id must be"),
        (None, step("WordPiece", vocab={"a": 0}, continuing_subword_prefix="##"), "unk_token"),
    ],
)
def test_damaged(normalizer, model, words, tmp_path):
    model = step("Unigram", vocab=[["a", 0]]) | model
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "normalizer": normalizer}))
    error = ask(tmp_path)[0]["error"]
    assert words in error and "tokenizer.json" in error
