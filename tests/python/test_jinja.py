"""The template language, case by case against transformers; its refusals and its limits."""

import random
import struct
from pathlib import Path

import pytest
from chat_rendering import (
    HELLO,
    INVALID,
    UNSUPPORTED,
    load_reference,
    render,
    render_both,
    write_tokenizer,
)

CASES = Path(__file__).with_name("jinja_cases")
VARIABLES = {
    "word": "héllo wörld",
    "odd": "a\0b'\"\\\t\n\x7f\x85\xa0\u200b\u2028é🙂\U000e0001",
    "numbers": [3, 1, 2],
    "nothing": None,
    "mixed": {"b": 1, "a": [1.0, None, True, {}], "items": "mine", "pop": 2, "é": []},
    "people": [
        {"name": "bo", "age": 30, "home": {"city": "Oslo"}},
        {"name": "Al", "age": 4},
        {"name": "Cy", "age": 30, "tags": ["x"]},
    ],
    "huge": 2**64 - 1,
    "many": {f"key{i}": i for i in range(100)},
}


def read_cases(name):
    """One template a line, with ⏎ for a line end. A line that starts with ## is a heading."""
    lines = (CASES / name).read_text(encoding="utf-8").split("\n")
    return [line.replace("⏎", "\n") for line in lines if line and not line.startswith("##")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("language"))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_reference(folder)


def chat_for(template, **variables):
    variables = variables or VARIABLES
    return {"messages": HELLO, "chat_template": template, "chat_template_kwargs": variables}


def check(folder, tokenizer, template, **variables):
    [(reply, expected)] = render_both(folder, tokenizer, [chat_for(template, **variables)])
    assert "text" in reply, reply
    assert reply["text"].split("\n") == expected.split("\n")


def check_all(folder, tokenizer, templates):
    pairs = render_both(folder, tokenizer, [chat_for(template) for template in templates])
    for template, (reply, expected) in zip(templates, pairs, strict=True):
        assert reply == {"text": expected}, template


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_valid(folder, tokenizer):
    check_all(folder, tokenizer, read_cases("valid.txt"))


def test_date(folder, tokenizer):
    template = "{{ strftime_now('%d %b %Y, %A %B %-d é %%f%z') }}{{ strftime_now('') }}"
    check(folder, tokenizer, template + "{{ strftime_now('%H:%M:%S.%f')|length }}")


def test_invalid(folder, tokenizer):
    chats = [chat_for(template) for template in read_cases("invalid.txt")]
    for chat, (reply, expected) in zip(chats, render_both(folder, tokenizer, chats), strict=True):
        assert isinstance(expected, Exception), chat["chat_template"]
        assert reply.get("status") == INVALID, chat["chat_template"]
        assert reply["message"].startswith("chat template, line ")


def test_whitespace_control(folder, tokenizer):
    generator = random.Random(1)
    spaces = ["", "", " ", "\n", "\t", "\r\n", "\r", "\n  ", "\u3000", "x", "\0"]
    tags = [
        "{%< set a = 1 >%}",
        "{#< note >#}",
        "{{< 1 }}",
        "{{ 2 -}}",
        "{%< raw %} {%< endraw >%}",
    ]

    def piece():
        text = "".join(generator.choices(spaces, k=2)) + generator.choice(tags)
        for place in "<<>":
            text = text.replace(place, generator.choice(["", "", "-", "+"]), 1)
        return text + generator.choice(spaces)

    check_all(folder, tokenizer, [piece() + piece() + piece() for _ in range(500)])


def test_floats(folder, tokenizer):
    generator = random.Random(2)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(2000)]
    floats += [2.0**power for power in range(-1074, 1024)]
    floats += [sign * 10.0**power for power in range(-30, 30) for sign in (1, -1.25)]
    floats += [0.0, -0.0, float("inf"), float("-inf"), float("nan")]
    check(folder, tokenizer, "{{ floats }} {{ floats|tojson }}", floats=floats)


def test_slices_and_arithmetic(folder, tokenizer):
    template = """
        {% for a in bounds %}{% for b in bounds %}{% for step in [none, 1, 2, -1, -3] %}
            {{ 'aé🙂de'[a:b:step] }} {{ [1, 2, 3, 4][a:b:step] }}
        {% endfor %}{% endfor %}{{ 'aé🙂'[a] }} {{ [1, 2][a] }}{% endfor %}
        {% for a in reals %}{% for b in reals if b %}
            {{ [a + b, a - b, a * b, a / b, a // b, a % b, a < b, a == b, a >= b] }}
        {% endfor %}{% endfor %}
    """
    bounds = [None, 0, 1, 3, 4, 5, 9, -1, -3, -4, -9, 2**63 - 1, -(2**63)]
    reals = [0, 1, 7, -7, 3, -2, True, 0.1, -2.5, 7.0, 1e20]
    check(folder, tokenizer, template, bounds=bounds, reals=reals)


def test_letters_of_many_scripts(folder, tokenizer):
    blocks = [(0, 0x250), (0x370, 0x590), (0x1E00, 0x1F80), (0x2000, 0x2070), (0xFB00, 0xFB07)]
    letters = [chr(code) for start, end in blocks for code in range(start, end)]
    template = """{% for c in letters %}
        {{ [c, c.upper(), c.lower(), c.capitalize(), c.isalpha(), c.isspace(), c.isdigit()] }}
        {{ [c.isalnum(), (c ~ 'a').splitlines(), c|tojson, c|tojson(true)] }}
    {% endfor %}"""
    check(folder, tokenizer, template, letters=letters)


@pytest.mark.parametrize(
    ("template", "status", "field", "words"),
    [
        ("{{ raise_exception('No ' ~ word) }}", INVALID, "messages", "refuses this chat: No héllo"),
        ("{{ raise_exception('é' * 2000) }}", INVALID, "messages", "éé"),
        ("{{ raise_exception('x' ~ 'é' * 2000) }}", INVALID, "messages", "éé"),
        ("\n\n{{ absent.name }}", INVALID, "messages", "line 3: 'absent' is undefined"),
        ("{{ 'a' + nothing }}", INVALID, "messages", "cannot apply + to a string and none"),
        ("{{ numbers.append(1) }}", INVALID, "messages", "'append' is not allowed"),
        ("{{ numbers.strip() }}", INVALID, "messages", "a list has no method 'strip'"),
        ("{#\n#}\n{{ 1 +\n}}", INVALID, "chat_template", "line 4: expected an expression"),
        ("{% if 1 %}", INVALID, "chat_template", "expected 'endif', found the end"),
        ("{{ 1|shout }}", INVALID, "chat_template", "no filter named 'shout'"),
        ("{% include 'a' %}", UNSUPPORTED, "chat_template", "the tag 'include'"),
        ("{{ word|urlize }}", UNSUPPORTED, "chat_template", "'urlize' is not supported"),
        ("{{ word.swapcase() }}", UNSUPPORTED, "chat_template", "'swapcase' is not supported"),
        ("{{ lipsum() }}", UNSUPPORTED, "chat_template", "'lipsum' is not supported"),
        ("{{ range(*numbers) }}", UNSUPPORTED, "chat_template", "unpacking arguments"),
        ("{{ numbers|select }}", UNSUPPORTED, "chat_template", "printing an iterator"),
        ("{{ '{:,}'.format(1) }}", UNSUPPORTED, "chat_template", "the format ','"),
        ("{{ 2 ** 63 }}", UNSUPPORTED, "chat_template", "beyond 64 bits"),
        ("{{ huge - 1 }}", UNSUPPORTED, "chat_template", "beyond 64 bits"),
    ],
)
def test_error(folder, template, status, field, words):
    reply = render(folder, chat_for(template))
    assert (reply["status"], reply["field"]) == (status, field)
    assert words in reply["message"]


def grow(step, times, end="", start="[1]"):
    loop = f"{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}" + loop + end


STEPS, DEPTH, SYNTAX = "steps", "2000 levels", "200 levels"
FOREVER = "{% for i in range(100000) %}{% for j in range(100000) %}@{% endfor %}{% endfor %}"
LIMITS = {
    "loops": (FOREVER.replace("@", ""), STEPS),
    "searches": ("{% set s = 'ab' * 500000 %}" + FOREVER.replace("@", "{{ 'c' in s }}"), STEPS),
    "shared items": (grow("[ns.x, ns.x]", 60, "{{ ns.x == ns.x }}"), STEPS),
    "macro": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", DEPTH),
    "default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", DEPTH),
    "recursive loop": ("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", DEPTH),
    "cycle": (grow("ns", 1, "{{ ns }}"), DEPTH),
    "deep JSON": (grow("[ns.x]", 5000, "{{ ns.x|tojson }}"), DEPTH),
    "long chain": ("{{ 1" + "|abs" * 50000 + " }}", DEPTH),
    "brackets": ("{{ " + "(" * 50000 + " }}", SYNTAX),
    "negations": ("{{ " + "not " * 50000 + " }}", SYNTAX),
    "signs": ("{{ " + "- " * 50000 + " }}", SYNTAX),
    "targets": ("{% set " + "(" * 50000 + " %}", SYNTAX),
    "blocks": ("{% if 1 %}" * 50000, SYNTAX),
    "range": ("{{ range(100001)|length }}", "100000 numbers"),
    "repeat": ("{{ 'ab' * 2 ** 62 }}", "512 MiB"),
    "doubling": (grow("ns.x ~ ns.x", 60, start="'ab'"), "512 MiB"),
    "padding": ("{{ 'a'.center(2 ** 62) }}", "128 MiB"),
    "output": ("{% set s = 'x' * 100000 %}" + FOREVER.replace("@", "{{ s }}"), "128 MiB"),
    "source": ("x" * (2**20 + 1), "1048576 bytes"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(folder, name):
    template, words = LIMITS[name]
    reply = render(folder, chat_for(template))
    assert reply["status"] == INVALID
    assert "limit of" in reply["message"]
    assert words in reply["message"]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (grow("ns.x + 'x' * 100", 100000, "{{ ns.x|length }}", "''"), "10000000"),
        (grow("ns.x + [i]", 100000, "{{ ns.x|length }}", "[]"), "100000"),
        (grow("ns.x[1:]", 100000, "{{ ns.x }}", "range(100000)|list"), "[]"),
        ("{{ range(100000)|map('string')|unique|sort|last }}", "99999"),
        ("{% if 0 %}" + "{% elif 0 %}" * 5000 + "{% else %}end{% endif %}", "end"),
    ],
    ids=["string", "list", "slices", "dict", "elif"],
)
def test_linear_work_stays_within_the_limits(folder, template, text):
    assert render(folder, chat_for(template)) == {"text": text}
