"""Turns that the published templates render parse back, however they are cut into pieces."""

import json
import subprocess
import tempfile

import jinja2
import pytest
from paths import PUBLISHED, driver, needs_published
from replies import FORMATS as OWN_FORMATS
from replies import template_of

PROPERTIES = {"text": {"type": "string"}, "count": {"type": "integer"}, "more": {"type": "object"}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does it.",
            "parameters": {
                "type": "object",
                "properties": {k: v | {"description": "It."} for k, v in PROPERTIES.items()},
            },
        },
    }
    for name in ("tide", "get_time-2")
]
MARKERS = "</tool_call> <｜tool▁call▁end｜> <|tool_call_end|> <|end|> </think> </parameter> ``` }]"
MARKERS += " <tool_call> </arg_value> [TOOL_CALLS] [ARGS] [/THINK] </function> <think>"
ARGUMENTS = [
    {},
    {"text": "12", "count": 12},
    {"text": 'Dünlin "鳥" 🐦\n\\', "more": {"a": [1.5, None, {"b": True}]}},
    {"text": MARKERS},
]
THOUGHT = "Let me think.\n\nYes."
# The template, its end token, and whether it shows several calls and reasoning.
FORMATS = [
    ("Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", True, False),
    ("Qwen-Qwen3-0.6B", "<|im_end|>", True, True),
    ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "<|im_end|>", True, False),
    ("Qwen3-Coder", "<|im_end|>", True, False),
    ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", False, False),
    ("mistralai-Mistral-Nemo-Instruct-2407", "</s>", True, False),
    ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "<｜end▁of▁sentence｜>", True, False),
    ("deepseek-ai-DeepSeek-V3.1", "<｜end▁of▁sentence｜>", True, False),
    ("Kimi-K2-Instruct", "<|im_end|>", True, False),
    ("GLM-4.6", "<|observation|>", True, True),
    ("mistralai-Ministral-3-14B-Reasoning-2512", "</s>", True, False),
    ("openai-gpt-oss-120b", "<|call|>", False, True),
]


def ask(template, texts, prompt="", tools=TOOLS, **more):
    asked = [{"template": template, "prompt": prompt, "tools": tools, "text": t} for t in texts]
    lines = "\n".join(json.dumps(each | more) for each in asked).encode()
    with tempfile.TemporaryDirectory() as empty:
        output = subprocess.check_output([driver("parse_reply"), empty], input=lines, timeout=300)
    return [json.loads(line) for line in output.splitlines()]


def parse(*given, **more):
    return [{k: v for k, v in each.items() if k != "format"} for each in ask(*given, **more)]


def parts(content="", calls=(), reasoning=""):
    return {"reasoning": reasoning, "content": content, "calls": list(calls)}


def turn(calls):
    written = [
        {
            "id": f"abcdefgh{index}",
            "type": "function",
            "function": {"name": name, "arguments": values},
        }
        for index, (name, values) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": written}


@needs_published
@pytest.mark.parametrize(("name", "end", "several", "reasons"), FORMATS)
def test_published_templates(name, end, several, reasons):
    template = (PUBLISHED / "templates" / f"{name}.jinja").read_text()
    # Not transformers' sandbox, which refuses the lists that Kimi's template builds.
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = lambda value, **more: json.dumps(
        value, **{"ensure_ascii": False} | more
    )
    compiled = jinja.from_string(template, {"strftime_now": str, "bos_token": "", "eos_token": end})

    def render(*turns):
        messages = [{"role": "user", "content": "When?"}, *turns]
        return compiled.render(messages=messages, tools=TOOLS, add_generation_prompt=not turns)

    prompt = render()
    if "R1" in name:  # its history has no reasoning, although its prompt opens some
        prompt = prompt[: prompt.rindex("<think>")]
    cases = [[["tide", values]] for values in ARGUMENTS]
    cases += [[["get_time-2", {}], ["tide", ARGUMENTS[2]]]] * several
    thought = {"reasoning_content": THOUGHT, "thinking": THOUGHT} if reasons else {}
    texts = []
    for calls in cases:
        whole = render(turn(calls) | thought)
        assert whole.startswith(prompt)
        texts.append(whole[len(prompt) :].partition(end)[0])
    expected = [{"reasoning": THOUGHT * reasons, "content": "", "calls": calls} for calls in cases]
    assert parse(template, texts, prompt) == expected


def format_of(template):
    return ask(template, [""])[0]["format"]


@needs_published
def test_published_templates_without_calls_have_no_format():
    names = {path.stem for path in (PUBLISHED / "templates").iterdir()} - {f[0] for f in FORMATS}
    assert names
    for name in names:
        assert format_of((PUBLISHED / "templates" / f"{name}.jinja").read_text()) == ""


def writing(call, instructions=""):
    """A template that shows `instructions`, and writes a call, whose function is `f`, as `call`."""
    return (
        instructions + "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + call + "{% endfor %}<eos>"
        "{% endfor %}"
    )


AS_JSON = '{"name": "{{ f.name }}", "arguments": {{ f.arguments }}}'
UNQUOTED = "[{{ f.name }}({% for k, v in f.arguments.items() %}{{ k }}={{ v }}{% endfor %})]"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        *[(template_of(name), name) for name in OWN_FORMATS],
        ("{# <function= [TOOL_CALLS] #}" + template_of("hermes"), "hermes"),
        (writing(UNQUOTED, "Environment: ipython"), "pythonic"),
        # It only describes its format, or cannot write a call, or writes another than it asks for.
        (writing("", "Use <tool_call>."), "hermes"),
        (writing("{{ raise_exception('no') }}", "{# [TOOL_CALLS] #}"), "mistral"),
        (writing("I called {{ f.name }}.", "Use <tool_call>."), "hermes"),
        (writing(AS_JSON, "Use functools[...]."), "phi4_mini_json"),
        # Formats that only look like ours.
        (writing("<tool_call>{{ f.name }} <- {{ f.arguments }}</tool_call>", "<tool_call>"), ""),
        (writing("<|action|>" + AS_JSON, "{# ipython #}"), ""),
        (writing(""), ""),
    ],
)
def test_a_template_proves_its_format(template, expected):
    assert format_of(template) == expected


TIDE, TIME = ["tide", {"text": "Mull", "count": 2}], ["get_time-2", {}]
MARKED = [name for name in OWN_FORMATS if name not in ("llama3_json", "pythonic", "openai")]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_calls_parse_back(name):
    cases = [[["tide", values]] for values in ARGUMENTS] + [[TIME, TIDE, TIDE]]
    texts = [OWN_FORMATS[name](calls) for calls in cases]
    assert parse(template_of(name), texts) == [parts(calls=calls) for calls in cases]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_a_cut_call_is_content(name):
    text = OWN_FORMATS[name]([["tide", {"count": 2, "text": "Mull and Iona"}]])
    cuts = [text[:length] for length in range(text.index("Mull") + 4, len(text) + 1)]
    found = parse(template_of(name), cuts, cut=True)
    whole = parts(calls=[["tide", {"count": 2, "text": "Mull and Iona"}]])
    assert not found[0]["calls"] and found[-1] == whole
    assert all(each == whole or (not each["calls"] and "Mull" in each["content"]) for each in found)


@pytest.mark.parametrize("name", MARKED)
def test_text_around_calls_stays(name):
    write = OWN_FORMATS[name]
    tide, time, unknown = write([TIDE]), write([TIME]), ["other", {"a": "b"}]
    code = f"Like this:\n```\n{tide}\n```\nor `{time}`."
    cases = {
        f"First.\n{tide}\nThen.\n{time}\nDone.": parts("First.\nThen.\nDone.", [TIDE, TIME]),
        f"First.{tide} Done.": parts("First. Done.", [TIDE]),
        write([unknown]): parts("", [unknown]),
        code: parts(code),
        f"```\nx = 1\n{tide}": parts("```\nx = 1", [TIDE]),
    }
    assert parse(template_of(name), cases) == list(cases.values())


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_calls_beyond_the_one_allowed_are_content(name):
    (found,) = parse(template_of(name), [OWN_FORMATS[name]([TIME, TIDE])], one_call=True)
    assert found["calls"] == [TIME]
    assert json.loads(found["content"]) == {"name": TIDE[0], "arguments": TIDE[1]}


@pytest.mark.parametrize("name", [name for name in OWN_FORMATS if name != "openai"])
def test_calls_in_thoughts(name):
    begin, end = ("[THINK]", "[/THINK]") if "mistral" in name else ("<think>", "</think>")
    tide, both = OWN_FORMATS[name]([TIDE]), OWN_FORMATS[name]([TIME, ["tide", {"text": end}]])
    marked = {"llama3_json": "<|python_tag|>", "pythonic": "<|python_start|>"}.get(name, "") + tide
    draft = f"Perhaps\n{tide}\nor not."
    cases = {
        f"{begin}Hm.\n{both}": parts("", [TIME, ["tide", {"text": end}]], "Hm."),
        f"{begin}Hm.\n{tide}\nAnd:\n{marked}": parts("And:", [TIDE, TIDE], "Hm."),
        f"{begin}{draft}{end}Six.": parts("Six.", [], draft),
        f"{begin}{tide}{end}": parts("", [], tide),
        f"{begin}{draft}{end}{tide}": parts("", [TIDE], draft),
    }
    template = f"{{# {begin} #}}" + template_of(name)
    assert parse(template, cases) == list(cases.values())
    assert parse(template, [begin + draft], cut=True) == [parts("", [], draft)]


JSON = '{"text": "Mull", "count": 2}'
OBJECT = f'{{"name": "tide", "arguments": {JSON}}}'
FUNCTION = (
    "<function=tide>\n<parameter=text>\nMull\n</parameter>\n<parameter=count>\n2\n</parameter>"
)
SLIPS = {
    "hermes": [
        f"<tool_call>{OBJECT[:-1]}</tool_call>",
        f"<tool_call>{OBJECT}}}</tool_call>",
        f"<tool_call>\n<tool_call>{OBJECT}</tool_call></tool_call>",
        f"<tool_call>{OBJECT.replace('tide', 'functions.tide')}</tool_call>",
        "<tool_call>{'name': 'tide', 'arguments': {'text': 'Mull', 'count': 2,},}</tool_call>",
        '<tool_call>{"name": "tide", "text": "Mull", "count": 2}</tool_call>',
        f'<tool_call>{{"name": "tide", "arguments": {json.dumps(JSON)}}}</tool_call>',
        f"<tool_call>\n```json\n{OBJECT}\n```\n</tool_call>",
        f'<tool_call>{{"type": "function", "function": {OBJECT}}}</tool_call>',
        f"<tool_call>{OBJECT.replace('arguments', 'args')}</tool_call>",
        OBJECT,
    ],
    "qwen3_coder": [
        f"{FUNCTION}\n</function>",
        f"<tool_call>\n{FUNCTION}",
        f"<tool_call>{OBJECT}</tool_call>",
        f"<tool_call>\n{FUNCTION.replace('function=', '')}\n</function>\n</tool_call>",
        f"<tool_call>\n{FUNCTION[1:]}\n</function>\n</tool_call>",
    ],
    "glm45": [f"<tool_call>tide\n{JSON}\n</tool_call>", f"<tool_call>{OBJECT}</tool_call>"],
    "mistral": [f"[TOOL_CALLS] [{OBJECT}", f"[TOOL_CALLS]{OBJECT}", f"[TOOL_CALLS]tide{JSON}"],
    "deepseek_v3": [f"<｜tool▁call▁begin｜>tide<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜>"],
    "phi4_mini_json": [f"functools {OBJECT}"],
    "pythonic": [
        "<|python_start|>[tide(text='Mull', count=2,)]<|python_end|>",
        '[tide(text = """Mull""", count=2)',
        "tide(text='Mull', count=2)]",
    ],
    "openai": [
        f" to=tide<|channel|>commentary json<|message|>{JSON}<|call|>",
        f"<|channel|>analysis to=functions.tide code<|message|>{JSON}",
        f"<|channel|>commentary to=functions.tide arguments<|message|>{JSON}",
        f"<|channel|>commentary? to=functions.tide<|message|>{JSON}",
        f"<|channel|>commentary functions.tide <|constrain|>json<|message|>{JSON}",
        f"<|channel|>functions.tide<|message|>{JSON}",
    ],
}
# Each of these may be missing from a call.
OMISSIONS = {
    "hermes": ["<tool_call>", "</tool_call>"],
    "qwen3_coder": ["<tool_call>", "</tool_call>", "</function>", "</parameter>\n"],
    "glm45": ["<tool_call>", "</tool_call>", "</arg_value>", "<arg_value>", "</arg_key>"],
    "kimi_k2": [
        "functions.",
        ":0",
        *(f"<|tool_call{x}|>" for x in ["s_section_begin", "_begin", "_argument_begin", "_end"]),
        "<|tool_calls_section_end|>",
        "<|tool_calls_section_begin|><|tool_call_begin|>",
    ],
    "deepseek_v3": ["function", "```json", "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"],
    "deepseek_v31": ["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>", "<｜tool▁sep｜>"],
    "mistral": ["[TOOL_CALLS]"],
    "mistral args": ["[TOOL_CALLS]", "[ARGS]"],
    "mistral call_id": ["[TOOL_CALLS]", "[ARGS]"],
    "phi4_mini_json": ["functools"],
    "openai": ["functions.", "<|message|>", "<|channel|>", "<|constrain|>"],
}


@pytest.mark.parametrize("name", SLIPS)
def test_slips(name):
    assert parse(template_of(name), SLIPS[name]) == [parts("", [TIDE])] * len(SLIPS[name])


@pytest.mark.parametrize("name", OMISSIONS)
def test_omissions(name):
    for calls in ([TIDE], [TIDE, TIDE]):
        texts = [OWN_FORMATS[name](calls).replace(omitted, "") for omitted in OMISSIONS[name]]
        assert parse(template_of(name), texts) == [parts("", calls)] * len(texts)


def test_a_name_without_its_prefix():
    names = ["mcp__sea__tide", "a.time", "b.time"]
    tools = [{"function": {"name": name}} for name in names]
    text = OWN_FORMATS["hermes"]([["tide", {}], ["time", {}], ["functions.tide", {}]])
    expected = parts("", [[names[0], {}], ["time", {}], [names[0], {}]])
    assert parse(template_of("hermes"), [text], tools=tools) == [expected]


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "glm45"])
def test_a_strict_tools_call_without_its_opening_must_fit_its_schema(name):
    schema = {"properties": PROPERTIES | {"count": {"maximum": 2}}}
    tools = [
        {"function": {"name": "tide", "strict": True, "parameters": schema}},
        {"function": {"name": TIME[0], "strict": True}},
    ]
    calls = [TIDE, TIME, ["tide", {"count": 3}], [TIME[0], {"count": 1}]]
    texts = [OWN_FORMATS[name]([call]).removeprefix("<tool_call>").lstrip() for call in calls]
    expected = [parts("", [TIDE]), parts("", [TIME]), *map(parts, texts[2:])]
    assert parse(template_of(name), texts, tools=tools) == expected
    thought = "<think>Hm.\n" + OWN_FORMATS[name](calls)
    (found,) = parse("{# <think> #}" + template_of(name), [thought], tools=tools)
    assert found["calls"] == calls[:2] and "3" in found["content"]


@pytest.mark.parametrize("name", MARKED)
def test_an_answer_under_a_schema_may_name_a_tool(name):
    texts = ['{"name": "tide"}', OBJECT, f"[{OBJECT}]"]
    assert parse(template_of(name), texts, constrained=True) == [parts(text) for text in texts]


PROSE = [
    'Strip "<think>" tags, and </think> too; also [THINK] and [/THINK].',
    "Wrap it in <tool_call> and </tool_call>, or <tool_call>name</tool_call>.",
    "<tool_call> is a tag",
    "<tool_call>: opens a call",
    "The tag\n<tool_call>\nopens one, and\n</tool_call>\ncloses it.",
    f"{OBJECT} is what I would send.",
    "Six.</tool_call>",
    "1 < 2 <tool",
    "Mistral has [TOOL_CALLS] and [ARGS], and Llama has <|python_tag|> too.",
    "Kimi has <|tool_call_begin|> and <|tool_call_end|>; DeepSeek has <｜tool▁sep｜> as well.",
    "import functools\nfunctools.partial(tide, count=1)\nfunctools[0]",
    '{"name": "Ada"}',
    '{"name": "tide", "height": 3}',
    f"I would send\n{OBJECT}",
    "tide(count=1)",
    "[tide()](http://example.org) and [1, 2]",
    "[print(end='')]",
    "tide\nis high. The tide {turns}.\n",
    f"```xml\n{FUNCTION}\n</function>\n```",
    "Write <function=tide></function> to call it.",
    'Messages end with <|end|> or "<|call|>", after <|channel|>final<|message|> and a text.',
]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_prose_and_code_are_left_alone(name):
    template = "{# <think> #}" + template_of(name)
    texts = [text for text in PROSE if name != "llama3_json" or not text.startswith(OBJECT)]
    assert parse(template, texts) == [parts(text) for text in texts]


CALL = OWN_FORMATS["hermes"]([TIDE])
NEXT = "<|end|><|start|>assistant<|channel|>"


@pytest.mark.parametrize(
    ("name", "prompt", "text", "expected"),
    [
        ("hermes", "", f"<think>\nHm.\n</think>\n\nWait.\n{CALL}", parts("Wait.", [TIDE], "Hm.")),
        ("hermes", "<think>", "Never ends", parts(reasoning="Never ends")),
        ("hermes", "<think>", "<think>A <think></think><think>", parts("<think>", [], "A <think>")),
        ("hermes", "<think>", "No `</think>`.</think>Six.", parts("Six.", [], "No `</think>`.")),
        ("hermes", "", "</think>Six.", parts("Six.")),
        ("hermes", "", '<tool_call>{"name": tide}</tool_call>', parts('{"name": tide}')),
        ("hermes", "", '<tool_call>{"name": "tide", "argu', parts('{"name": "tide", "argu')),
        ("hermes", "", f'<tool_call>{{"a": "}}</tool_call>\n{CALL}', parts('{"a": "}', [TIDE])),
        ("hermes", "", f"<tool_call>{OBJECT}\nDone.", parts("Done.", [TIDE])),
        ("hermes", "", f"Wait. <tool_call>{OBJECT} Done.", parts("Wait. Done.", [TIDE])),
        ("qwen3_coder", "", f"So.\n{FUNCTION}\n</function>\nDone.", parts("So.\nDone.", [TIDE])),
        ("openai", "", "<|channel|>commentary?<|message|>Six.", parts("Six.")),
        ("openai", "", "<|channel|>final Six.", parts("Six.")),
        ("hermes", "", f"Wait. {OBJECT}\n</tool_call>", parts("Wait.", [TIDE])),
        ("hermes", "", f'<tool_call>{OBJECT[:-1]}, "why": 1}}', parts('{"why": 1}', [TIDE])),
        (
            "hermes",
            "",
            '<tool_call>{"name": "tide", "arguments": {"text": "a\n\\d", "more": True}}',
            parts("", [["tide", {"text": "a\n\\d", "more": True}]]),
        ),
        (
            "pythonic",
            "",
            r"[tide(text='\x41\'\U0001F426', more={'a': (1, None)})] Done.",
            parts("Done.", [["tide", {"text": "A'🐦", "more": {"a": [1, None]}}]]),
        ),
        ("pythonic", "", "[tide('Mull')]", parts("[tide('Mull')]")),
        ("llama3_json", "", f"<|python_tag|>{OBJECT}; {OBJECT};", parts("", [TIDE, TIDE])),
        (
            "openai",
            "",
            f"<|channel|>analysis<|message|>Hm.{NEXT}final<|message|>Six.<|return|>",
            parts("Six.", [], "Hm."),
        ),
        ("openai", "", "<|channel|>analysis<|message|>Hm.<|end|>Six.", parts("Six.", [], "Hm.")),
        ("openai", "", f"<|channel|>commentary<|message|>So.{NEXT}final Six.", parts("So.\nSix.")),
    ],
)
def test_odd_and_malformed_replies(name, prompt, text, expected):
    assert parse("{# <think> #}" + template_of(name), [text], prompt) == [expected]


@pytest.mark.parametrize("name", ["qwen3_coder", "glm45", "minimax_m2", "deepseek_v32"])
def test_unquoted_values_may_hold_the_formats_tags(name):
    write = OWN_FORMATS[name]
    inner = write([["other", {"a": "b", "c": "d"}]])
    values = [
        f"A call:\n{inner}\nis written so.",
        "x\n</function>\n</tool_call>\ny",
        "a</parameter></function></tool_call> b</arg_value></tool_call> c",
        "</tool_call><tool_call>",
        "\n  indented\n\n",
        "",
    ]
    cases = [[["tide", {"text": value, "count": 1}], ["tide", {"text": value}]] for value in values]
    assert parse(template_of(name), map(write, cases)) == [parts("", calls) for calls in cases]
    quoting = {"count": 1, "text": "<parameter=count>\n<arg_key>count</arg_key>\n<parameter=count>"}
    assert parse(template_of(name), [write([["tide", quoting]])]) == [
        parts("", [["tide", quoting]])
    ]
    cut = write(cases[0]).partition("is written")[0]
    assert not parse(template_of(name), [cut], cut=True)[0]["calls"]


STRING, NUMBER = {"type": "string"}, {"type": "number"}
DEFINITIONS = {
    "Price": STRING,
    "Alias": {"$ref": "#/$defs/Price"},
    "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, STRING]},
    "Self": {"$ref": "#/$defs/Self"},
    "Base": {"properties": {"inherited": STRING}},
    "Wide40": STRING,
} | {f"Wide{i}": {"allOf": [{"$ref": f"#/$defs/Wide{i + 1}"}] * 2} for i in range(20, 40)}
TYPED = [
    *[
        ({"$ref": f"#/$defs/{name}"}, "2.50", "2.50")
        for name in ("Price", "Alias", "Loop", "Wide20")
    ],
    ({"$ref": "#/$defs/Self"}, "2.50", 2.5),
    ({"allOf": [{"description": "A"}, {"$ref": "#/$defs/Price"}]}, "true", "true"),
    ({"anyOf": [{"$ref": "#/$defs/Price"}, {"type": "null"}]}, "7", "7"),
    ({"oneOf": [STRING, {"type": "null"}]}, "None", None),
    ({"enum": ["1", "2"]}, "1", "1"),
    ({"enum": ["1", 2]}, "1", "1"),
    ({"enum": ["1", 2]}, "2", 2),
    ({"const": "null"}, "null", "null"),
    ({"type": ["string", "integer"]}, "2.50", "2.50"),
    ({"type": ["string", "integer"]}, "2", 2),
    ({"type": ["string", "number"], "allOf": [STRING]}, "2", "2"),
    (STRING, '{"a": 1}', '{"a": 1}'),
    (NUMBER, " 2.50 ", 2.5),
    (NUMBER, "many", "many"),
    ({"type": "boolean"}, "False", False),
    ({"type": "array"}, "['a', None]", ["a", None]),
    ({}, "007", "007"),
]


@pytest.mark.parametrize("name", ["qwen3_coder", "glm45", "minimax_m2"])
def test_types_come_from_the_resolved_schema(name):
    properties = {f"p{i}": schema for i, (schema, _, _) in enumerate(TYPED)}
    schema = {"$defs": DEFINITIONS, "allOf": [{"$ref": "#/$defs/Base"}], "properties": properties}
    written = {f"p{i}": text for i, (_, text, _) in enumerate(TYPED)} | {"inherited": "1"}
    expected = {f"p{i}": value for i, (_, _, value) in enumerate(TYPED)} | {"inherited": "1"}
    tools = [{"function": {"name": "tide", "parameters": schema}}]
    texts = [OWN_FORMATS[name]([["tide", {key: text}]]) for key, text in written.items()]
    found = parse(template_of(name), texts, tools=tools)
    assert found == [parts("", [["tide", {key: value}]]) for key, value in expected.items()]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_long_replies(name):
    """The driver would not end if the time grew as the square of the length."""
    write, size = OWN_FORMATS[name], 200_000
    call = ["tide", {"text": "<a> [b] {c}\n" * (size // 12)}]
    opening = write([TIDE]).partition("Mull")[0]
    texts = [write([call]), opening * (size // len(opening)), "<think>" + " " * size + "[" * size]
    drafts = (write([TIDE]) + "\nor\n") * (size // 100)
    texts += [f"<think>{drafts}", f"<think>{drafts}</think>"]
    found = parse("{# <think> #}" + template_of(name), texts)
    assert found[0] == parts("", [call]) and len(found) == len(texts)


def test_tags_that_tell_strings_decide_the_type():
    call = ["tide", {"count": "12", "text": 12, "other": "null", "more": None}]
    text = OWN_FORMATS["deepseek_v32"]([call])
    untold = OWN_FORMATS["deepseek_v32"]([TIDE]).replace(' string="false"', "")
    assert parse(template_of("deepseek_v32"), [text, untold]) == [
        parts("", [call]),
        parts("", [TIDE]),
    ]


def test_gemmas_bare_keys_may_hold_colons():
    more = {"http://x": 1, "09:30": "a:b", "og:title": {"a:b": [True]}, "ids[]": [], "n:t": None}
    call = ["tide", {"more": more}]
    assert parse(template_of("gemma4"), [OWN_FORMATS["gemma4"]([call])]) == [parts("", [call])]


def test_gemmas_thoughts_and_slips():
    call = OWN_FORMATS["gemma4"]([TIDE])
    slips = [
        call.removeprefix("<|tool_call>"),
        call.removesuffix("<tool_call|>"),
        call.replace("call:", ""),
        call.replace('<|"|>', '"'),
        call.replace("text:", '<|"|>text<|"|>: ').replace("count:", " count : "),
    ]
    template = "{# <channel|> #}" + template_of("gemma4")
    assert parse(template, slips) == [parts("", [TIDE])] * len(slips)
    thought = f"<|channel>thought\nHm.\n<channel|>{call}"
    assert parse(template, [thought]) == [parts("", [TIDE], "Hm.")]
    assert parse(template, ["Six."], "<|channel>thought\n<channel|>") == [parts("Six.")]
