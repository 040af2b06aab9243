"""Prints unicode_tables.c by asking the `tokenizers` library about every code point.

Run it under Python 3.11, whose Unicode 14 is the oldest that PCRE2 and utf8proc may have:

    python make_unicode_tables.py | clang-format --assume-filename=x.c > unicode_tables.c
"""

import sys
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from tokenizers import Regex, normalizers, pre_tokenizers

CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Cf"
SCRIPTS = """Han Hiragana Katakana Hangul Latin Greek Cyrillic Arabic Hebrew Thai Devanagari
Armenian Bengali Bopomofo Ethiopic Georgian Gujarati Gurmukhi Kannada Khmer Lao
Malayalam Mongolian Myanmar Oriya Sinhala Tamil Telugu Tibetan"""
EVERY = [chr(c) for c in range(sys.maxunicode + 1) if not 0xD800 <= c < 0xE000]
UNASSIGNED = [c for c in EVERY if unicodedata.category(c) == "Cn"]


def runs(values: dict[str, str]) -> list[str]:
    """Initialisers for the runs of consecutive characters that have the same further fields."""
    rows = []
    numbered = enumerate(sorted(values))
    for (_, fields), run in groupby(numbered, lambda at: (ord(at[1]) - at[0], values[at[1]])):
        codes = [ord(character) for _, character in run]
        span = f"{{{codes[0]:#x}, {codes[-1]:#x}}}"
        rows.append(f"{{{span}, {fields}}}" if fields else span)
    return rows


def print_table(kind: str, name: str, rows: list[str]) -> None:
    print(f"\nconst {kind} dn_{name}[] = {{{', '.join(rows)},}};")
    print(f"const size_t dn_{name}_count = DN_COUNT(dn_{name});")


def print_set(name: str, characters: Iterable[str]) -> None:
    print_table("dn_code_range", name, runs(dict.fromkeys(characters, "")))


def classify_unassigned(properties: str) -> dict[str, str]:
    text = "".join(UNASSIGNED)
    return {
        character: name
        for name in properties.split()
        for character in normalizers.Replace(Regex(rf"\P{{{name}}}+"), "").normalize_str(text)
    }


def isolated_by(splitter: Any) -> list[str]:
    return [c for c in EVERY if len(splitter.pre_tokenize_str(f"a{c}")) == 2]


def changed_by(normalizer: Any, form: str) -> list[str]:
    """The characters that become `form`, in which {} stands for the character."""
    return [c for c in EVERY if normalizer.normalize_str(c) == form.format(c)]


def bert(part: str) -> Any:
    parts = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    return normalizers.BertNormalizer(**{name: name == part for name in parts})


def unknown_to_normal_forms() -> set[str]:
    """Characters that Unicode 14 decomposes, reorders or composes, and the library does not."""
    normalize = normalizers.NFKD().normalize_str
    unknown = set()
    for character in EVERY:
        probe = f"\u0345{character}\u0334"  # marks of the highest and the lowest class
        if normalize(probe) != unicodedata.normalize("NFKD", probe):
            unknown.add(character)
            parts = unicodedata.normalize("NFD", character)
            unknown.update(parts[1:])
    return unknown


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit("this needs Python 3.11, for its Unicode 14")
    print("/* Written by make_unicode_tables.py. */")
    print('#include "text/tokenizer/characters/unicode_tables.h"')
    scripts = classify_unassigned(SCRIPTS)
    recent = {
        character: f'"{category}", "{scripts.get(character, "")}"'
        for character, category in classify_unassigned(CATEGORIES).items()
    }
    print_table("dn_recent_range", "recent_characters", runs(recent))
    print_set("unnormalized", unknown_to_normal_forms())
    print_set("numerals", isolated_by(pre_tokenizers.Digits()))
    print_set("punctuation", isolated_by(pre_tokenizers.Punctuation()))
    print_set("controls", changed_by(bert("clean_text"), ""))
    print_set("ideographs", changed_by(bert("handle_chinese_chars"), " {} "))
    print_set("nonspacing_marks", changed_by(bert("strip_accents"), ""))
    print_set("marks", changed_by(normalizers.StripAccents(), ""))
    lower = normalizers.Lowercase().normalize_str
    shifts = {c: str(ord(lower(c)) - ord(c)) for c in UNASSIGNED if lower(c) != c}
    print_table("dn_case_range", "recent_capitals", runs(shifts))


if __name__ == "__main__":
    main()
