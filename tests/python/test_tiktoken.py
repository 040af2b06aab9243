"""Kimi's tiktoken.model, against the `tiktoken` library used as Kimi's own class uses it."""

import base64
import json
import random

import pytest
import tiktoken
from kimi_tokenizer import CONFIG, NAMED, PATTERN, RANKS, SPECIALS, write_kimi_tokenizer
from tokenizer_tools import answers_to, ask, encode, make_texts, stream

INVALID, UNSUPPORTED = 1, 2
WORDS = ["[EOS]", "<|im_end|>", "<think>", f"<|reserved_token_{len(RANKS) + 200}|>", "the", "a漢B"]


def library(ranks=RANKS):
    return tiktoken.Encoding(
        "kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=SPECIALS
    )


def check_ids(folder, texts, ranks=RANKS):
    theirs = library(ranks)
    for text, ids in zip(texts, encode(folder, texts), strict=True):
        assert ids == theirs.encode(text, allowed_special="all"), ascii(text)


def test_ids_and_text(tmp_path):
    write_kimi_tokenizer(tmp_path)
    check_ids(tmp_path, make_texts(600, WORDS))
    theirs = library()
    assert ask(tmp_path)[0] == {"size": theirs.n_vocab, "eos": SPECIALS["[EOS]"]}
    pieces = answers_to(tmp_path, [{"bytes_of": list(range(theirs.n_vocab))}])[0]["pieces_hex"]
    assert pieces == [theirs.decode_single_token_bytes(id).hex() for id in range(theirs.n_vocab)]


def test_ranks_that_no_training_would_give(tmp_path):
    """Merging goes by the rank of the result, whichever two parts make it."""
    ranks = dict(zip(RANKS, random.Random(0).sample(range(len(RANKS)), len(RANKS)), strict=True))
    write_kimi_tokenizer(tmp_path, ranks)
    check_ids(tmp_path, make_texts(300, WORDS), ranks)


def test_only_special_tokens_are_skipped(tmp_path):
    write_kimi_tokenizer(tmp_path)
    ids = [*(SPECIALS[name] for name in WORDS[:4]), RANKS[b"a"]]
    assert "".join(stream(tmp_path, [{"ids": ids, "skip": True}])[0]) == "<think>a"


def test_long_texts_are_cut_where_kimi_cuts_them(tmp_path):
    """Every 400,000 characters, and within runs of over 25,000 blanks or others."""
    write_kimi_tokenizer(tmp_path)
    theirs = library()
    for parts in (
        ["a " + "1" * 25_000, "1234567"],
        ["a" + " " * 25_000, "  b"],
        ["é " * 199_999 + "qu", "ick 1234567"],
    ):
        expected = [id for part in parts for id in theirs.encode(part)]
        agrees = encode(tmp_path, ["".join(parts)]) == [expected]
        assert agrees and expected != theirs.encode("".join(parts))


def test_as_windows_saves_it(tmp_path):
    write_kimi_tokenizer(tmp_path)
    text = (tmp_path / "tiktoken.model").read_text()
    (tmp_path / "tiktoken.model").write_text("\n" + text + "\n", "utf-8-sig", newline="\r\n")
    check_ids(tmp_path, make_texts(20))


def by_class(name):
    return {"auto_map": {"AutoTokenizer": [name, None]}}


@pytest.mark.parametrize(
    "changes",
    [
        by_class("tokenization_moonshot.TikTokenTokenizer"),
        by_class("moonshotai/Kimi-K2-Instruct--tokenization_kimi.TikTokenTokenizer"),
        {"auto_map": None},
    ],
)
def test_other_ways_to_name_the_class(changes, tmp_path):
    write_kimi_tokenizer(tmp_path, config=CONFIG | changes)
    (tmp_path / "config.json").write_text('{"model_type": "kimi_k2"}')
    check_ids(tmp_path, WORDS)


def with_token(id, content):
    return {"added_tokens_decoder": NAMED | {str(id): {"content": content}}}


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        (by_class("tokenization_x.TikTokenTokenizer"), UNSUPPORTED, "tokenization_x"),
        ({"auto_map": None}, UNSUPPORTED, "does not hold the pattern"),
        ({"added_tokens_decoder": None}, INVALID, "added_tokens_decoder is missing"),
        (with_token(5, "<five>"), INVALID, f"ids from {len(RANKS)} to"),
        (with_token(len(RANKS) + 99, "[EOS]"), INVALID, "repeats another"),
        (with_token(len(RANKS) + 99, 7), INVALID, "content must be a string"),
    ],
)
def test_a_config_is_refused(changes, status, words, tmp_path):
    write_kimi_tokenizer(tmp_path, config=json.loads(json.dumps(CONFIG | changes)))
    head, _ = ask(tmp_path)
    assert head["status"] == status and words in head["error"]
    assert "tokenizer_config.json" in head["error"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"AA==", "line 1: expected"),
        (b"AA== 0x", "line 1: expected"),
        (b"A!== 0", "line 1: expected"),
        (b"AA== -1", "line 1: expected"),
        (base64.b64encode(bytes(1025)) + b" 0", "1024 bytes"),
        (b"AQ== 0", "line 2: this token has a rank"),
        (b"AA== 1", "id 1 to two tokens"),
        (b"AA== 99999", "rank 99999"),
        (b"AAAAAAAA 0", "0x00 has no token"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_file(line, words, tmp_path):
    write_kimi_tokenizer(tmp_path)
    path = tmp_path / "tiktoken.model"
    path.write_bytes(b"\n".join([line, *path.read_bytes().splitlines()[1:]]))
    head, _ = ask(tmp_path)
    assert head["status"] == INVALID and words in head["error"] and path.name in head["error"]
