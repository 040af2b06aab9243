"""Each normalizer, pre-tokenizer, option, flag and decoder against the `tokenizers` library, and
the files beside tokenizer.json against transformers."""

import itertools
import json
import random

import pytest
from tokenizer_tools import (
    added,
    added_tokens,
    ask,
    byte_fallback,
    byte_level,
    check_decoding,
    check_ids,
    encode,
    in_order,
    make_texts,
    metaspace,
    replace,
    save,
    spell_bytes,
    split,
    step,
    stream,
)

TEXTS = make_texts(150, ["<s>", "<n>"])
MARKERS = added_tokens(added("<s>", special=True), added("<n>", normalized=True))
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
SENTENCEPIECE = [step("Prepend", prepend="▁"), replace(" ", "▁")]
UNMARK = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
STRIP = step("Strip", content=" ", start=1, stop=0)


def brief(value):
    return json.dumps(value).replace('"', "")[:70]


@pytest.mark.parametrize(
    "normalizer",
    [
        *map(step, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]),
        step("Strip", strip_left=True, strip_right=False),
        step("Strip", strip_left=False, strip_right=True),
        replace("  ", " "),
        replace(" ", ""),
        replace(r"\s+", " ", "Regex"),
        replace(r" {2,}", "▁", "Regex"),
        step("Sequence", normalizers=[]),
        step("Sequence", normalizers=[step("NFKC"), *SENTENCEPIECE]),
    ],
    ids=brief,
)
def test_normalizers(normalizer, tmp_path):
    description = byte_fallback(
        normalizer=normalizer, pre_tokenizer=metaspace("first"), added_tokens=MARKERS
    )
    check_ids(tmp_path, save(tmp_path, description), TEXTS)


def test_long_run_of_marks(tmp_path):
    reference = save(tmp_path, byte_level(normalizer=step("NFC")))
    check_ids(tmp_path, reference, ["a" + "\u0301\u0323\u0300" * 30_000])


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(split(r"\s|\d", how, invert) for how in BEHAVIORS for invert in (False, True)),
        *(split(r"e*", how) for how in BEHAVIORS),
        split(" ", "MergedWithPrevious", kind="String"),
        split(".", "Removed", kind="String"),
        split("", kind="String"),
        *(metaspace(how, cut) for how in ("always", "first", "never") for cut in (False, True)),
        step("Metaspace", replacement="▁", add_prefix_space=True),
        *(step("Digits", individual_digits=each) for each in (False, True)),
        step("Punctuation"),
        step("Whitespace"),
        step("CharDelimiterSplit", delimiter="e"),
        in_order(step("WhitespaceSplit"), metaspace("first")),
    ],
    ids=brief,
)
def test_pre_tokenizers(pre_tokenizer, tmp_path):
    description = byte_fallback(pre_tokenizer=pre_tokenizer, added_tokens=MARKERS)
    check_ids(tmp_path, save(tmp_path, description), TEXTS)


def test_steps_on_both_sides_of_byte_level(tmp_path):
    steps = in_order(
        step("Punctuation", behavior="Contiguous"),
        spell_bytes(prefix=True, regex=True),
        step("Digits", individual_digits=False),
        split("[0-9][0-9][0-9]"),
    )
    description = byte_level(pre_tokenizer=steps, added_tokens=MARKERS)
    check_ids(tmp_path, save(tmp_path, description), TEXTS)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\p{N}{1,2}+",
        r"\p{L}{2}?o",
        r"\p{L}{,2}|\s{2,}?",
        r"\p{L}++e|\p{L}+?o|(?>\d+)7",
        r"\p{Han}+|\p{Hiragana}|\P{L}\p{^N}",
        r"^\s+|\s+$|\A.|.\z|.\Z",
        r"\h+|\W\D|[^\S\r\n]+",
        r"d(?i)O|'S",
        r"(?i:[a-f]+|'ll)",
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[]a-]|\x41|\x{1F600}|\u00e9|\v|\.|[\x00-\x08]",
        r"(?<=a)\p{L}|(?<!\d)\d(?=\d)|(o|e)+",
        r"(?<word_1>\p{L}{2})+|(?<=e)(?<n>\d|\s)",
        r"[\p{L}\p{M}&&[^\p{Han}]]+",
        r"[a-z&&[^aeiou]&&[^t]]{2}|[^\s\d&&\P{L}]",
        r"[o[^\p{L}\s]7]+|(?<=[a-z&&d-h])[]e&&e]",
        r"[e\P{L}]|[\p{^Ll}&&\D]",
        r"[^\W\d]{3}|[\H&&[\W²]]|[\S&&\P{^N}]",
        r"\d{1,3}(?=(?:\d{3})*\b)|\b\p{L}|e\B|\B\W",
    ],
)
def test_oniguruma_patterns(pattern, tmp_path):
    description = byte_level(pre_tokenizer=in_order(split(pattern, "Removed"), spell_bytes()))
    check_ids(tmp_path, save(tmp_path, description), TEXTS)


def test_repeated_group_outgrows_the_first_stack(tmp_path):
    description = byte_level(pre_tokenizer=in_order(split("(?:ab|c)+", "Removed"), spell_bytes()))
    check_ids(tmp_path, save(tmp_path, description), ["x" + "abc" * 100_000 + "y"])


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": False},
        {"byte_fallback": False, "fuse_unk": False},
        {"byte_fallback": False, "unk_token": None},
        {"ignore_merges": True},
        {"fuse_unk": False},
        {},
    ],
    ids=brief,
)
def test_model_options(options, tmp_path):
    description = byte_fallback(pre_tokenizer=step("WhitespaceSplit"))
    model = description["model"]
    model["vocab"]["<no F0>"] = model["vocab"].pop("<0xF0>")
    random.Random(0).shuffle(model["merges"])  # so whole words are often out of their reach
    model["merges"] += model["merges"][:50]
    model |= options
    check_ids(tmp_path, save(tmp_path, description), TEXTS)


def test_gaps_in_ids_and_members_in_any_order(tmp_path):
    description = byte_level()
    model = description["model"]
    model["vocab"] = {token: 3 * id for token, id in model["vocab"].items()}
    model["merges"] = ["#version: 0.2", *map(" ".join, model["merges"])]
    description["model"] = dict(sorted(model.items()))
    reference = save(tmp_path, description)
    check_decoding(tmp_path, reference, [*check_ids(tmp_path, reference, TEXTS), [1, 300, 2]])
    text = json.dumps(description, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "tokenizer.json").write_bytes(text.encode("utf-8-sig"))
    check_ids(tmp_path, reference, TEXTS)


@pytest.mark.parametrize("normalizers", [[], [step("Lowercase")], SENTENCEPIECE], ids=brief)
def test_added_token_flags(normalizers, tmp_path):
    names = ["single_word", "lstrip", "rstrip", "normalized"]
    tokens = [
        added(f"<T{index}>", **dict(zip(names, flags, strict=True)))
        for index, flags in enumerate(itertools.product([False, True], repeat=len(names)))
    ]
    tokens += [added("<T1><T2>"), added("<T"), added("the", single_word=True), added("a\0")]
    tokens += [added("\n\n"), added("\t", rstrip=True), added("Fox", normalized=True), added("")]
    description = byte_fallback(
        normalizer=step("Sequence", normalizers=normalizers),
        added_tokens=added_tokens(*tokens),
        decoder=step("Sequence", decoders=UNMARK),
    )
    reference = save(tmp_path, description)
    texts = make_texts(600, [token["content"] for token in tokens])
    check_decoding(tmp_path, reference, check_ids(tmp_path, reference, texts))


def template(*items):
    single = [
        {"Sequence" if item == "A" else "SpecialToken": {"id": item, "type_id": 0}}
        for item in items
    ]
    ids = {"open": [5], "close": [6, 7]}
    specials = {name: {"id": name, "ids": v, "tokens": ["x"] * len(v)} for name, v in ids.items()}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=specials)


@pytest.mark.parametrize(
    "processor",
    [
        template("open", "A", "close"),
        step("Sequence", processors=[spell_bytes(), template("open", "A")]),
        step("BertProcessing", cls=["a", 5], sep=["b", 6]),
        step("RobertaProcessing", cls=["a", 5], sep=["b", 6], trim_offsets=True)
        | {"add_prefix_space": False},
    ],
    ids=brief,
)
@pytest.mark.parametrize("special", [False, True])
def test_post_processors(processor, special, tmp_path):
    check_ids(tmp_path, save(tmp_path, byte_level(post_processor=processor)), TEXTS[:9], special)


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        metaspace("first"),
        metaspace("never"),
        step("Sequence", decoders=UNMARK),
        step("Sequence", decoders=[*UNMARK, STRIP]),
        step("Sequence", decoders=[replace("▁", ""), step("Fuse"), STRIP]),
    ],
    ids=brief,
)
def test_decoders(decoder, tmp_path):
    description = byte_fallback(
        pre_tokenizer=metaspace("always"), decoder=decoder, added_tokens=MARKERS
    )
    reference = save(tmp_path, description)
    id_lists = [encoding.ids for encoding in reference.encode_batch(TEXTS)]
    mark, space = reference.token_to_id("▁"), reference.token_to_id("<0x20>")
    check_decoding(tmp_path, reference, [*id_lists, [mark, space, space], [99_999, space, mark]])


def test_broken_runs_of_byte_tokens(tmp_path):
    reference = save(tmp_path, byte_fallback(decoder=step("Sequence", decoders=UNMARK)))

    def ids(data):
        return [reference.token_to_id(f"<0x{byte:02X}>") for byte in data]

    letter = [reference.token_to_id("a")]
    runs = [
        b"\xf0\x9f\x98",
        b"\x80\x80",
        b"\xe0\x80\x80",
        b"\xed\xa0\x80",
        b"\xe2\x82\xe2",
        b"\xff",
    ]
    check_decoding(tmp_path, reference, [ids(run) + tail for run in runs for tail in ([], letter)])
    # The library takes back the good characters of a broken run, which a stream cannot do.
    assert stream(tmp_path, [{"ids": ids(b"\xc3\xa9\xff")}]) == [["", "é", "�", ""]]


def test_special_token_is_skipped_though_normalized(tmp_path):
    description = byte_fallback(
        normalizer=step("Sequence", normalizers=SENTENCEPIECE),
        decoder=step("Sequence", decoders=[*UNMARK, STRIP]),
        added_tokens=added_tokens(added("</s>", normalized=True, special=True)),
    )
    reference = save(tmp_path, description)
    (ids,) = encode(tmp_path, ["the </s>"])
    assert ids[-1] == reference.token_to_id("</s>")
    assert "".join(stream(tmp_path, [{"ids": ids, "skip": True}])[0]) == "the"


OLD_STYLE = {"__type": "AddedToken", "content": "<pad>", "lstrip": True}
SIDE_FILES = {
    "table": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "10000": added("<late>", lstrip=True),
                "9000": added("<early>", special=True),
                "9001": added("<eos>", rstrip=True),
                "2000": added("<s>", rstrip=True, special=True),
                "2001": added("<n>", normalized=True),
            },
            "eos_token": "<eos>",
            "bos_token": "<n>",
            "add_bos_token": True,
            "image_token": "<image>",
            "unk_token": "the",
            "additional_special_tokens": ["<extra>", "<late>"],
        },
        "special_tokens_map.json": {"eos_token": "<map>"},
    },
    "roles": {
        "tokenizer_config.json": {
            "pad_token": OLD_STYLE,
            "eos_token": "<n>",
            "bos_token": None,
            "extra_special_tokens": {"image_token": "<image>"},
        },
    },
    "map": {
        "tokenizer_config.json": {"eos_token": "<eos>", "pad_token": "<pad>"},
        "special_tokens_map.json": {
            "eos_token": added("<map>", rstrip=True),
            "bos_token": "<early>",
            "additional_special_tokens": ["<extra>"],
        },
    },
    "none": {},
}


@pytest.mark.parametrize("name", SIDE_FILES)
def test_side_files_as_in_transformers(name, tmp_path):
    from transformers import PreTrainedTokenizerFast

    markers = [marker | {"id": 2000 + index} for index, marker in enumerate(MARKERS)]
    save(tmp_path, byte_level(normalizer=step("Lowercase"), added_tokens=markers))
    for file, content in SIDE_FILES[name].items():
        (tmp_path / file).write_text(json.dumps(content))
    theirs = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    words = [
        "<s>",
        "<n>",
        "<late>",
        "<early>",
        "<eos>",
        "<image>",
        "<extra>",
        "<map>",
        "<pad>",
        "<PAD>",
        "<EOS>",
    ]
    id_lists = check_ids(tmp_path, theirs.backend_tokenizer, make_texts(200, words))
    check_decoding(tmp_path, theirs.backend_tokenizer, id_lists)
    eos = -1 if theirs.eos_token_id is None else theirs.eos_token_id
    assert ask(tmp_path)[0] == {"size": len(theirs), "eos": eos}
