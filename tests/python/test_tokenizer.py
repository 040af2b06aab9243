"""Whole tokenizers, published and trained here, against the `tokenizers` library."""

import json
import random
import shutil
import sys
import unicodedata

import pytest
from huggingface_hub import hf_hub_download
from paths import PUBLISHED, SMOL, needs_published
from tokenizer_tools import (
    added,
    added_tokens,
    answers_to,
    ask,
    byte_level,
    check_decoding,
    check_ids,
    encode,
    in_order,
    make_texts,
    save,
    spell_bytes,
    split,
    step,
    stream,
)
from tokenizers import Tokenizer, decoders, trainers

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "llama-3": [
        CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
    ],
    "qwen": [CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
        r" ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS,
    ],
    "gpt-oss": [
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + BLANKS
    ],
}
SCRIPTS = """Hiragana Katakana Hangul Latin Greek Cyrillic Arabic Hebrew Thai Devanagari
Armenian Bengali Bopomofo Ethiopic Georgian Gujarati Gurmukhi Kannada Khmer Lao
Malayalam Mongolian Myanmar Oriya Sinhala Tamil Telugu Tibetan"""
HUB = {"smol": SMOL, "gpt2": "openai-community/gpt2"}
SENTENCEPIECE = ["llama-2", "phi-3-mini"]
NAMES = [*HUB, *PATTERNS, *(pytest.param(name, marks=needs_published) for name in SENTENCEPIECE)]

LONG_RUN_NAMES = ["smol", *PATTERNS, pytest.param("phi-3-mini", marks=needs_published)]


def family(name):
    description = byte_level(
        normalizer=step("NFC") if name == "qwen" else None,
        pre_tokenizer=in_order(*map(split, PATTERNS[name]), spell_bytes()),
    )
    description["model"]["ignore_merges"] = name in ("llama-3", "gpt-oss")
    return description


def train(name, folder):
    tokenizer = Tokenizer.from_str(json.dumps(family(name)))
    alphabet = [token for token in tokenizer.get_vocab() if len(token) == 1]
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(make_texts(300, seed=2), trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|end|>", "<｜end▁of▁sentence｜>"])
    tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def copy_published(name, folder):
    """One copy has plain spaces where no-break spaces were, so that the library rejects it."""
    description = json.loads((PUBLISHED / "tokenizers" / name / "tokenizer.json").read_bytes())
    model = description["model"]
    model["vocab"] = {token.replace(" ", "\xa0"): id for token, id in model["vocab"].items()}
    for index, merge in enumerate(model["merges"]):
        if merge.count(" ") > 1:
            whole, middle = merge.replace(" ", "\xa0"), len(merge) // 2
            model["merges"][index] = f"{whole[:middle]} {whole[middle + 1 :]}"
    save(folder, description)


@pytest.fixture(scope="module", params=NAMES)
def subject(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("tokenizer")
    if name in HUB:
        shutil.copy(hf_hub_download(HUB[name], "tokenizer.json"), folder)
    elif name in PATTERNS:
        train(name, folder)
    else:
        copy_published(name, folder)
    return name, folder, Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_ids_and_text(subject):
    name, folder, reference = subject
    texts = make_texts(600, [str(token) for token in reference.get_added_tokens_decoder().values()])
    check_ids(folder, reference, texts[:100], special=False)
    id_lists = check_ids(folder, reference, texts)
    # The library fails to skip special tokens that the normalizer changes, as Llama 2's does.
    check_decoding(folder, reference, id_lists, [False] if name == "llama-2" else [False, True])
    assert ask(folder)[0]["size"] == reference.get_vocab_size()


def test_every_token_decodes(subject):
    name, folder, reference = subject
    ids = list(range(reference.get_vocab_size() + 2))
    random.Random(0).shuffle(ids)
    if name in SENTENCEPIECE:  # broken runs of byte tokens have a test of their own
        ids = [id for id in ids if not (reference.id_to_token(id) or "").startswith("<0x")]
    check_decoding(folder, reference, [ids], [False])
    pieces = answers_to(folder, [{"bytes_of": [-1, *ids]}])[0]["pieces_hex"]
    letter = reference.token_to_id("a")
    text = bytes.fromhex("".join(pieces)).decode(errors="replace")
    assert "a" + text == reference.decode([letter, *ids], False)


def test_streaming_holds_back_no_more_than_the_library(subject):
    _, folder, reference = subject
    texts = [text for text in make_texts(60) if "�" not in text]
    id_lists = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    streams = stream(folder, [{"ids": ids} for ids in id_lists])
    for ids, pieces in zip(id_lists, streams, strict=True):
        theirs, so_far = decoders.DecodeStream(skip_special_tokens=False), ""
        for count, id in enumerate(ids, 1):
            so_far += theirs.step(reference, id) or ""
            assert "".join(pieces[:count]).startswith(so_far)
        assert "".join(pieces[:-1]) == so_far and pieces[-1] == ""


def test_output_continues_the_prompt(subject):
    _, folder, reference = subject
    ids = reference.encode("Hello wide 𪜀 world 👩‍👧 !", add_special_tokens=False).ids
    cuts = range(len(ids) + 1)
    heads = stream(folder, [{"ids": ids[:cut]} for cut in cuts])
    tails = stream(folder, [{"prompt": ids[:cut], "ids": ids[cut:]} for cut in cuts])
    for head, tail in zip(heads, tails, strict=True):
        assert "".join(head[:-1] + tail) == reference.decode(ids)


@pytest.mark.heavy
@pytest.mark.parametrize("subject", LONG_RUN_NAMES, indirect=True)
def test_megabyte_runs(subject):
    """Too slow in the library to compare whole, so long ones only have to come back intact."""
    name, folder, reference = subject
    word = "".join(random.Random(0).choices("etaoinshr", k=1 << 20))
    texts = [word.upper() if name == "gpt-oss" else word, " " * (1 << 20) + "x"]
    check_ids(folder, reference, [text[-20_000:] for text in texts])
    spelling = answers_to(folder, [{"bytes_of": list(range(reference.get_vocab_size()))}])[0]
    for text, ids in zip(texts, encode(folder, texts, special=False), strict=True):
        back = bytes.fromhex("".join(spelling["pieces_hex"][id] for id in ids)).decode()
        intact = back == (" " + text if name in SENTENCEPIECE else text)
        assert intact


@pytest.mark.parametrize("name", PATTERNS)
def test_family_splits(name, tmp_path):
    """A vocabulary trained with a pre-tokenizer hides a missed split; this one does not."""
    description = family(name) | {"added_tokens": added_tokens(added("<|x|>"))}
    check_ids(tmp_path, save(tmp_path, description), make_texts(500, ["<|x|>"]))


def assigned_planes():
    """Every character but the private ones and the middles of the large blocks of ideographs."""
    codes = [*range(0x3500), *range(0x4D00, 0x4F00), *range(0x9F00, 0xD800)]
    codes += [*range(0xF900, 0x20100), *range(0x2A600, 0x2A800)]
    codes += [*range(0x2B700, 0x2B900), *range(0x2EB00, 0x2FB00), *range(0x31300, 0x31400)]
    return [chr(code) for code in [*codes, *range(0xE0000, 0xE0200), sys.maxunicode]]


@pytest.mark.heavy
@pytest.mark.parametrize("form", ["NFC", "NFKD", "Lowercase"])
def test_normalizers_agree_on_every_character(form, tmp_path):
    characters = assigned_planes()
    text = "".join(f"a\u0345{c}\u0334{unicodedata.normalize('NFD', c)}가{c}" for c in characters)
    reference = save(tmp_path, byte_level(normalizer=step(form)))
    expected = reference.normalizer.normalize_str(text)
    (ids,) = encode(tmp_path, [text])
    pairs = zip(reference.decode(ids).split("a"), expected.split("a"), strict=True)
    assert [ascii(pair) for pair in pairs if pair[0] != pair[1]][:9] == []


@pytest.mark.heavy
@pytest.mark.parametrize(
    "pattern",
    [
        r"\P{L}",
        r"\P{Lu}",
        r"\P{Ll}",
        r"\P{M}",
        r"\P{N}",
        r"\P{P}",
        r"\P{S}",
        r"\S",
        r"\W",
        r"\P{Han}",
        r"[^\p{L}&&[^\p{Han}]]",
        *(pytest.param(rf"\P{{{name}}}", marks=pytest.mark.full) for name in SCRIPTS.split()),
    ],
)
def test_classes_agree_on_every_character(pattern, tmp_path):
    splitter = split(pattern + "+", "Removed")
    reference = save(tmp_path, byte_level(pre_tokenizer=in_order(splitter, spell_bytes())))
    text = "".join(assigned_planes())
    (ids,) = encode(tmp_path, [text])
    kept = "".join(text[a:b] for _, (a, b) in reference.pre_tokenizer.pre_tokenize_str(text))
    assert ascii(sorted(set(reference.decode(ids)) ^ set(kept))[:20]) == "[]"
