"""Grammars in Lark's notation, judged by lark."""

import random

import lark
import pytest
from library import STOP, run
from matching import all_texts, constrained, match
from tiny import tiny_model


def judge(grammar, lexer="dynamic_complete"):
    """Whether lark takes a text. This lexer tries every way to cut it into terminals."""
    parser = lark.Lark(grammar, lexer=lexer, ambiguity="forest")

    def parses(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return parses


def assert_agree(cases, lexer="dynamic_complete"):
    answers = match([({"grammar": grammar}, texts) for grammar, texts in cases])
    for (grammar, texts), answer in zip(cases, answers, strict=True):
        expected = set(filter(judge(grammar, lexer), texts))
        assert "error" not in answer and expected, (grammar, answer.get("error"))
        taken = {text for text, accepted in zip(texts, answer["accepted"], strict=True) if accepted}
        assert taken == expected, grammar


CALCULATOR = r"""
// Sums, as Lark's users write them.
?start: sum
?sum: product
    | sum "+" product   -> add  # a comment

    // and another
    | sum "-" product   -> subtract
!product.2: _atom | product "*" _atom
_atom: NUMBER | "(" sum ")"
%import common.INT -> NUMBER
%import common (WS_INLINE, SH_COMMENT)
%ignore WS_INLINE
%ignore SH_COMMENT
"""


def test_the_notation():
    assert_agree(
        [
            (CALCULATOR, all_texts("1+*() #", 4) + ["(1 - 22)*3 + 4 # sum"]),
            ('start: "a"+\n%ignore /#[^\\n]*|\\n/', all_texts("a#\n", 5)),
            ('start: "a"~2 "b"~0..1 | ["c"] ("a" | "b")+ "c"? | "cc"*', all_texts("abc", 4)),
            ('start: PAIR+\nPAIR.-1: _AB "c"\n_AB: "a".."b"\n%ignore " "', all_texts("acd ", 4)),
            ('start: "aé"i | /[a-b]c/i | /a.\\//s', all_texts("aAÉC\n/", 3)),
            (
                r'start: "\"" | "\\" | "\n" "#" | "\d" | "\x61\u00e9" | "//"',
                all_texts('"\\\n#daé/', 2),
            ),
            ('start: item \\\n  item\nitem: "a" |', all_texts("ab", 3)),
        ]
    )


def test_a_lazy_terminal_ends_at_its_first_chance():
    grammars = ['start: /a.*?b/ "c"?', 'start: T "c"?\nT: OPEN /.*?/ "b"\nOPEN: "a"']
    assert_agree([(grammar, all_texts("abc", 5)) for grammar in grammars], lexer="dynamic")


def test_the_terminals_of_common():
    samples = {
        "DIGIT HEXDIGIT INT SIGNED_INT DECIMAL FLOAT SIGNED_FLOAT NUMBER SIGNED_NUMBER": (
            "1.e-",
            5,
        ),
        "LCASE_LETTER UCASE_LETTER LETTER WORD CNAME": ("aZ_1", 2),
        "WS_INLINE WS CR LF NEWLINE": (" \t\r\n\f", 3),
        "ESCAPED_STRING": ('"\\a\n', 5),
        "SH_COMMENT CPP_COMMENT SQL_COMMENT": ("#/-\n", 3),
        "C_COMMENT": ("/*\n", 6),
    }
    cases = [
        (f"start: {name}\n%import common.{name}", all_texts(*letters))
        for names, letters in samples.items()
        for name in names.split()
    ]
    assert_agree(cases, lexer="dynamic")


def test_left_recursion():
    grammars = [
        'start: start "a" | start "b" "b" | "c"',
        'start: | start item\nitem: "ab" | item "c"',
        'start: [start "a"] "b"',
        'start: (start "a")~1..2 "b" | "c"',
        'start: sum | product | "c"\nsum: start "a" start\nproduct: start "b" start',
        'start: x "a" | "c"\nx: y "b" | x "c" | start\ny: start "b" | y "a" | x "a" | "b"',
    ]
    assert_agree([(grammar, all_texts("abc", 5)) for grammar in grammars])


def test_an_ambiguous_grammar_goes_on_for_long():
    grammar = 'e: e "+" e | e "*" e | "-" e | "(" e ")" | "1"'
    text = ("1+1*-" * 20 + "(") * 8 + "1" + ")" * 8
    assert match([({"grammar": grammar}, [text, text + ")"])])[0]["accepted"] == [True, False]


def random_grammar(draw):
    names = ["start", "x", "y"]

    def sequence():
        parts = draw.choices([*names, '"0"', '"1"', '("0" | y)+'], k=draw.randint(1, 3))
        return " ".join(parts) + draw.choice(["", "", ' "1"?'])

    return "\n".join(
        f'{name}: {sequence()} | {sequence()} | "{draw.choice("01")}"' for name in names
    )


TOO_AMBIGUOUS = 60  # the one seed below 300 whose grammar reaches the limit of a mask


@pytest.mark.full
def test_too_many_readings_give_an_error_and_no_wrong_verdict():
    grammar, texts = random_grammar(random.Random(TOO_AMBIGUOUS)), all_texts("01", 4)
    verdicts = match([({"grammar": grammar}, texts)], masks_may_fail=True)[0]["accepted"]
    limit = "it is too complex: it passes the limit of 8388608 steps"
    assert verdicts == [limit if len(text) == 4 else judge(grammar)(text) for text in texts]


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.full)])
def test_random_grammars(count):
    grammars = [
        random_grammar(random.Random(seed)) for seed in range(count) if seed != TOO_AMBIGUOUS
    ]
    assert_agree([(grammar, all_texts("01", 4)) for grammar in grammars])


def test_what_a_model_writes_parses():
    grammar = CALCULATOR.replace("%ignore SH_COMMENT", "")
    asked = [constrained({"grammar": grammar}, seed, max_tokens=30) for seed in range(40)]
    results = run(tiny_model(), asked)
    finished = [each.text for each in results if each.outputs[-1]["finish"] == STOP]
    assert len(finished) >= 10 and all(map(judge(grammar), finished))


def test_forms_beyond_lark_itself():
    """vLLM starts at the first rule, and takes single quotes. Editors add marks."""
    grammars = [
        "answer: 'a' other\nother: 'b'",
        'other: "b"\nstart: "a" other',
        'start: "a" (\n  "b"\n){1,1}',
        '\ufeffstart: "a" other // note\r\n\r\n  | "ab"\r\nother: "b"\r\n',
        '\ufeff# note\r\nroot ::= root "b" "c" | "ab"\r\n',
        'start: "ab" | "::="',
    ]
    for answer in match([({"grammar": each}, ["ab", "a", "b"]) for each in grammars]):
        assert answer.get("accepted") == [True, False, False], answer


BAD = [
    ("", "start is not defined"),
    ("start: missing", "missing is not defined"),
    ('start: "a"\nstart: "b"', "defined twice"),
    ('start: "a"\nother = "b"', "colon (Lark) or ::= (EBNF), at byte 6 of line 2"),
    ('start: "a\\', "not closed"),
    ("start: /a", "not closed"),
    ('start: ("a"', "not closed"),
    ('start: "a")', "line's end"),
    ('start: "b".."a"', "range"),
    ('start: "a"~', "count"),
    ('start: "a"~3..2', "ascend"),
    ("start: /a(?!b)/", "lookahead"),
    ("start: /a/x", "flags"),
    ('start: pair{"a"}', "templates"),
    ("%import common.NONE", "NONE"),
    ("%import python.NAME", "only the terminals of common"),
    ("%declare A", "directives"),
    ("start: " + "(" * 100_000, "limit"),
    ("start: A\nA: A /a*?b/ | /c/", "limit"),
]


def test_bad_grammars_are_refused_by_name():
    answers = match([({"grammar": grammar}, []) for grammar, _ in BAD])
    for (_, message), answer in zip(BAD, answers, strict=True):
        assert message in answer.get("error", ""), (message, answer)
