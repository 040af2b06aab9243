"""Generated text, small tokenizers, and comparisons of ours with the `tokenizers` library."""

import functools
import json
import random
import subprocess

from paths import driver
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

PHRASES = """the quick brown Fox JUMPS over lazy dogs don't I'LL we've It'S they'Re 'ſ camelCase
HTTPServer snake_case x=f(a[0],b->c); https://example.org/a/b?q=1 ... !!! --- $12.50 3.14159
1234567 007 ½ ² Ⅷ ٣٤٥ ५६७ １２３ naïve Straße İstanbul ǅungla ﬁn Å ẛ̣ q̣̇ Привет мир
Ελληνικά ΟΔΟΣ שָׁלוֹם مَرْحَبًا ﷺ नमस्ते क़ বাংলা தமிழ் สวัสดี ཀྵ ሰላም Ⴀქართული
你好，世界。 漢字々〆 こんにちは カタカナー ｶﾞ 한국어 각 𠀀𪜀 𝔘𝔫𝔦
😀 👩‍👩‍👧‍👦 👍🏽 🇩🇪 ❤️ 1️⃣ ▁ ▁▁a Ġ <0x41> � Ⓐ “quoted” ‘’ … «»"""
WORDS = PHRASES.split()
WORDS += ["\u1100\u1161\u11a8", "\u212b", "\u0958"]  # which NFC changes
WORDS += ["e\u0301", "a\u0323\u0307\u0323", "\0", "a\0b", "\x7f", "\xad", "\ufeff", "\U0010ffff"]
WORDS += ["\U00031350\U0002ebf0", "\U00011f04\U00011f50", "\ua7cb", "\U0001fae8"]  # Unicode 15, 16
GAPS = [" "] * 14 + [""] * 6 + ["  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t", "\t \t", "/\n"]
GAPS += list("\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000")


def random_character(rng):
    code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000]))
    return "?" if 0xD800 <= code < 0xE000 else chr(code)


def make_texts(count, extra=(), seed=0):
    """Texts in many scripts, with `extra` and parts of them mixed in."""
    rng = random.Random(seed)
    extra = list(extra)
    extra += [word[:-1] for word in extra[:3]]

    def word():
        draw = rng.random()
        if extra and draw < 0.2:
            return rng.choice(extra)
        return random_character(rng) if draw > 0.85 else rng.choice(WORDS)

    def text():
        parts = [rng.choice(GAPS) + word() for _ in range(rng.choice([1, 2, 5, 30]))]
        return "".join(parts) + rng.choice(GAPS)

    return ["", " ", "  ", "\n", "a", *extra, *(text() for _ in range(count))]


def ask(folder, requests=()):
    """What the driver says of the tokenizer, and its answers."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [driver("tokenizer_driver"), folder]
    result = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode()
    head, *answers = map(json.loads, result.stdout.decode(errors="replace").split("\n")[:-1])
    return head, answers


def answers_to(folder, requests):
    head, answers = ask(folder, requests)
    assert "error" not in head, head
    return answers


def encode(folder, texts, special=True):
    requests = [{"text_hex": text.encode().hex(), "special": special} for text in texts]
    return [answer.get("ids", answer) for answer in answers_to(folder, requests)]


def stream(folder, requests):
    """The text that each token and the flush add. Decoding each alone shows that it is whole."""
    answers = answers_to(folder, requests)
    return [[bytes.fromhex(piece).decode() for piece in answer["pieces_hex"]] for answer in answers]


def check_ids(folder, reference, texts, special=True):
    results = encode(folder, texts, special)
    for text, ids in zip(texts, results, strict=True):
        expected = reference.encode(text, add_special_tokens=special).ids
        same = ids == expected  # outside the assert, which would spend minutes on a long diff
        assert same, f"{text[:300]!a}: {str(ids)[:500]} != {str(expected)[:500]}"
    return results


def check_decoding(folder, reference, id_lists, skips=(False, True)):
    requests = [{"ids": ids, "skip": skip} for ids in id_lists for skip in skips]
    for request, pieces in zip(requests, stream(folder, requests), strict=True):
        assert "".join(pieces) == reference.decode(request["ids"], request["skip"]), request


def save(folder, description):
    """Writes tokenizer.json and gives the library's reading of it."""
    (folder / "tokenizer.json").write_text(json.dumps(description), encoding="utf-8")
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@functools.cache
def trained_json(byte_level):
    """Trained on unsplit text, so its merges cross every boundary and a wrong split shows."""
    tokenizer = Tokenizer(models.BPE())
    alphabet = []
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    texts = make_texts(300, seed=1)
    if not byte_level:
        texts += [text.replace(" ", "▁") for text in texts]
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def byte_level(**sections):
    return json.loads(trained_json(True)) | sections


def byte_fallback(**sections):
    description = json.loads(trained_json(False))
    vocab = description["model"]["vocab"]
    for name in ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]:
        vocab.setdefault(name, len(vocab))
    description["model"] |= {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    return description | sections


def step(kind, **fields):
    return {"type": kind, **fields}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return step("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def replace(pattern, content, kind="String"):
    return step("Replace", pattern={kind: pattern}, content=content)


def spell_bytes(prefix=False, regex=False):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme, cut=False):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def in_order(*steps):
    return step("Sequence", pretokenizers=list(steps))


def added(content, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content} | dict.fromkeys(names, False) | flags


def added_tokens(*tokens):
    return [{"id": 100_000 + index} | token for index, token in enumerate(tokens)]
