"""A small tokenizer in the files that Kimi-K2 has."""

import base64
import json
import random

from tokenizer_tools import added, make_texts

ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
PATTERN = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def make_ranks():
    """Pieces of unsplit text, so that a wrong split shows. No merges lead to some of them."""
    text, draw = "".join(make_texts(300, seed=1)).encode(), random.Random(0)
    pieces = [bytes([byte]) for byte in range(256)] + [b"the", b"[EOS]", b"  ", b"11", b"quick"]
    for length in (2, 3, 4, 6):
        pieces += [text[at : at + length] for at in draw.sample(range(len(text) - 6), 3000)]
    return {piece: rank for rank, piece in enumerate(dict.fromkeys(pieces))}


RANKS = make_ranks()
NAMED = {
    str(len(RANKS) + offset): added(content, special=content != "<think>")
    for offset, content in {0: "[BOS]", 1: "[EOS]", 2: "<|im_end|>", 22: "<think>"}.items()
} | {str(len(RANKS) + 255): added("[PAD]", special=True)}
SPECIALS = {
    NAMED.get(str(id), {"content": f"<|reserved_token_{id}|>"})["content"]: id
    for id in range(len(RANKS), len(RANKS) + 256)
}
CONFIG = {
    "added_tokens_decoder": NAMED,
    "additional_special_tokens": ["<|im_end|>"],
    "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    "tokenizer_class": "TikTokenTokenizer",
    "bos_token": "[BOS]",
    "eos_token": "[EOS]",
    "pad_token": "[PAD]",
    "model_max_length": 1000000000000000019884624838656,
}


def write_kimi_tokenizer(folder, ranks=RANKS, config=CONFIG):
    lines = [b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()]
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
