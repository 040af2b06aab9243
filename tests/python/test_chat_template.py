"""Published chat templates against transformers, where templates come from, and bad chats."""

import copy
import json

import pytest
from chat_rendering import (
    HELLO,
    INVALID,
    call,
    each_template,
    load_reference,
    reference,
    render,
    render_both,
    render_lines,
    result,
    say,
    tool,
    write_tokenizer,
)
from paths import needs_published, smol_folder

TOOLS = [
    tool(
        "forecast",
        {
            "city": {"type": "string", "description": 'The city\'s "name"\n'},
            "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C"},
            "days": {"type": "integer", "minimum": -(10**30), "maximum": 2**64 - 1, "default": 3},
            "margin": {"type": "number", "default": 1e-7},
        },
        required=["city"],
    ),
    tool(
        "plan",
        {
            "stops": {"type": "array", "items": {"type": "string"}},
            "legs": {"type": "array", "items": {"type": "object", "properties": {"km": {}}}},
            "anything": {"type": "array"},
            "note": {"type": ["string", "number"], "nullable": True},
            "when": {"oneOf": [{"type": "string", "default": "now"}, {"type": "number"}]},
            "flags": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        additionalProperties=False,
    ),
    tool("ping", {}),
]
ARGUMENTS = {"city": "Zürich <&>", "days": 2, "margin": 0.5, "more": [True, None, {"a": 1.0}]}
SYSTEM = say("system", " Be brief. /no_think\n")
QUESTION = say("user", "  Rain in 東京?\0 🙂\r\n{{ x }}\u2003")
ANSWER = say("assistant", "<think>\nHmm.\n</think>\n\nNo. ")
ONE_CALL = say("assistant", "", tool_calls=[call("forecast", ARGUMENTS)])
TWO_CALLS = say("assistant", "Both.", tool_calls=[call("forecast", ARGUMENTS), call("ping", {}, 1)])
HISTORIES = [
    [QUESTION],
    [SYSTEM, QUESTION],
    [SYSTEM, QUESTION, ANSWER, say("user", "")],
    [QUESTION, say("assistant", "No.", reasoning_content="It is dry.")],
    [QUESTION, say("assistant", "No.", reasoning="Dry.", name=None, tool_calls=None)],
    [QUESTION, ONE_CALL, result('{"rain": false}')],
    [SYSTEM, QUESTION, ONE_CALL, result("dry"), ANSWER, QUESTION],
    [QUESTION, TWO_CALLS, result("dry"), result("pong", 1)],
    [QUESTION, QUESTION, SYSTEM],
]
OPTIONS = [
    {},
    {"tools": TOOLS},
    {"tools": [], "add_generation_prompt": False},
    {"continue_final_message": True},
    {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False, "eos_token": "<end>"}},
    {
        "tools": TOOLS,
        "chat_template_kwargs": {
            "enable_thinking": True,
            "reasoning_effort": "high",
            "builtin_tools": ["browser", "python", "code_interpreter"],
            "tools_in_user_message": False,
        },
    },
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokens"), bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_reference(folder)


def assert_same(reply, expected):
    if isinstance(expected, str):
        assert reply == {"text": expected}
    elif "attribute 'append'" in str(expected):  # Kimi's queue, which Dunlin allows
        assert "functions.forecast:0" in reply["text"]
    else:
        assert reply.get("status") == INVALID, expected
        assert reply["field"] in ("messages", "continue_final_message")


def check_every_chat(folder, tokenizer, **more):
    chats = [{"messages": m, **options, **more} for m in HISTORIES for options in OPTIONS]
    pairs = render_both(folder, tokenizer, chats)
    for reply, expected in pairs:
        assert_same(reply, expected)
    assert sum("text" in reply for reply, _ in pairs) >= len(chats) / 2


@needs_published
@each_template
def test_published_template(folder, tokenizer, path):
    check_every_chat(folder, tokenizer, chat_template=path.read_text())


def test_smollm2():
    check_every_chat(smol_folder(), load_reference(smol_folder()))


@needs_published
@each_template
def test_openai_style_history(folder, tokenizer, path):
    """Arguments come as a string, and content as null."""
    calling = say("assistant", None, tool_calls=[call("forecast", ARGUMENTS)])
    messages = [QUESTION, calling, result("dry")]
    chat = {"messages": messages, "tools": TOOLS, "chat_template": path.read_text()}
    sent = copy.deepcopy(chat)
    sent["messages"][1]["tool_calls"][0]["function"]["arguments"] = json.dumps(ARGUMENTS)
    if not isinstance(reference(tokenizer, chat), str):
        calling["content"] = ""
    assert_same(render(folder, sent), reference(tokenizer, chat))


@needs_published
@each_template
@pytest.mark.heavy
def test_ten_thousand_messages(folder, tokenizer, path):
    """Work that grew faster than the chat would run into the limits on steps or memory."""
    turn = [say("user", "Why? " * 40), say("assistant", "<think>So.</think>" + "Because. " * 40)]
    messages = turn * 4999 + [QUESTION, ANSWER]
    chat = {"messages": messages, "tools": TOOLS, "chat_template": path.read_text()}
    [(reply, expected)] = render_both(folder, tokenizer, [chat])
    assert reply == {"text": expected}


def shown(folder, messages, template="{{ messages|tojson }}"):
    return json.loads(render(folder, {"messages": messages, "chat_template": template})["text"])


@pytest.mark.parametrize("arguments", ["", " ", None, "null", "{}", {}, '{"city": "Ob', "{"])
def test_empty_arguments(folder, arguments):
    (message,) = shown(folder, [say("assistant", "", tool_calls=[call("ping", arguments)])])
    assert message["tool_calls"] == [call("ping", {})]


def test_gaps_are_filled_only_for_a_template_that_fails_on_them(folder):
    messages = [say("assistant", None, tool_calls=[])]
    assert shown(folder, messages) == [{"role": "assistant", "tool_calls": []}]
    strict = "{{ messages[0].content + messages|tojson }}"
    assert shown(folder, messages, strict) == [say("assistant", "")]


PARTS = [{"type": "text", "text": "one"}, {"type": "text", "text": "two "}]


def test_parts_are_joined(folder):
    assert shown(folder, [say("user", [*PARTS, "three"])]) == [say("user", "one\ntwo \nthree")]


@pytest.mark.parametrize("continues", [False, True])
@pytest.mark.parametrize(
    "loop",
    [
        "{% for part in m.content %}",
        "{% for part in m['content']|selectattr('type', 'eq', 'text') %}",
        "{% set c = m.get('content') %}{% set d = c or [] %}{% for part in d %}",
    ],
)
def test_parts_are_kept_for_a_template_that_loops_over_them(folder, tokenizer, loop, continues):
    template = "{% for m in messages %}" + loop + "[{{ part.text }}]{% endfor %}{% endfor %}"
    chat = {"messages": [say("user", PARTS)], "chat_template": template}
    [(reply, expected)] = render_both(
        folder, tokenizer, [{**chat, "continue_final_message": continues}]
    )
    assert reply == {"text": expected}


SHOW_TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ documents }}"
NAMED = [{"name": name, "template": f"{name}!"} for name in ("default", "tool_use", "rag")]
ADDED = {"__type": "AddedToken", "content": "<b>"}
TOKEN_MAP = json.dumps({"bos_token": {"content": "<map>"}, "pad_token": "<pad>"})
LAYOUTS = {
    "config": ({"chat_template": SHOW_TOKENS, "bos_token": ADDED, "image_token": "<i>"}, {}),
    "extra": ({"chat_template": SHOW_TOKENS, "extra_special_tokens": {"image_token": "<i>"}}, {}),
    "named": ({"chat_template": NAMED}, {}),
    "file": ({"chat_template": NAMED}, {"chat_template.jinja": "from\r\nthe file\n"}),
    "folder": (
        {"chat_template": "config"},
        {
            "chat_template.jinja": "file",
            "additional_chat_templates/tool_use.jinja": "tools",
            "additional_chat_templates/rag.jinja": "documents",
            "additional_chat_templates/notes.txt": "{{",
        },
    ),
    "token map": (
        {"chat_template": SHOW_TOKENS, "bos_token": "<b>", "eos_token": "<e>"},
        {"special_tokens_map.json": TOKEN_MAP},
    ),
    "stale token map": (
        {"chat_template": SHOW_TOKENS, "bos_token": "<b>", "added_tokens_decoder": {}},
        {"special_tokens_map.json": TOKEN_MAP},
    ),
}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sources(tmp_path, layout):
    config, files = LAYOUTS[layout]
    write_files(write_tokenizer(tmp_path, **config), files)
    tokenizer = load_reference(tmp_path)
    for options in ({}, {"tools": TOOLS}, {"chat_template": "rag"}, {"documents": [{"a": "b"}]}):
        [(reply, expected)] = render_both(tmp_path, tokenizer, [{"messages": HELLO, **options}])
        assert reply == {"text": expected}


def test_override(tmp_path):
    write_tokenizer(tmp_path, chat_template=NAMED, bos_token="<s>")
    chat = {"messages": HELLO, "tools": TOOLS}
    assert render(tmp_path, chat, "{{ bos_token }}mine") == {"text": "<s>mine"}
    reply = render(tmp_path, {**chat, "chat_template": "sound"}, "\n{% if %}")
    assert reply["field"] == "chat_template"
    assert "line 2" in reply["message"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "no chat template"),
        ({"chat_template.jinja": "{% for %}"}, "chat_template.jinja: chat template, line 1"),
        ({"chat_template.jinja": "x" * (2**20 + 1)}, "chat_template.jinja is larger"),
        ({"chat_template.jinja": "a\0b"}, "chat_template.jinja has a NUL byte in line 1"),
        ({"additional_chat_templates/rag.jinja": "x"}, 'such as "rag"'),
        ({"tokenizer_config.json": "{"}, "tokenizer_config.json is not valid JSON"),
        ({"tokenizer_config.json": '{"chat_template": [5]}'}, "chat_template must be a string"),
    ],
)
def test_checkpoint_without_a_usable_template_still_loads(tmp_path, files, words):
    write_files(tmp_path, files)
    assert words in render(tmp_path, {"messages": HELLO})["message"]
    assert render(tmp_path, {"messages": HELLO, "chat_template": "mine"}) == {"text": "mine"}


def calling(*calls):
    return [say("assistant", "", tool_calls=list(calls))]


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("messages", None, "messages is missing"),
        ("messages", "hi", "messages must be a list"),
        ("messages", [], "at least one message"),
        ("messages", [*HELLO, "hi"], "messages[1] must be an object"),
        ("messages", [{"content": "hi"}], "messages[0].role must be a string"),
        ("messages", [say("user", 5)], "messages[0].content must be a string or a list"),
        ("messages", [say("user", [5])], "messages[0].content[0] must be an object"),
        ("messages", [say("user", [{"text": "a"}])], "content[0].type must be a string"),
        ("messages", [say("user", [{"type": "text"}])], "content[0].text must be a string"),
        (
            "messages",
            [say("user", [*PARTS, {"type": "video_url"}])],
            '[2] has the type "video_url"',
        ),
        ("messages", [say("assistant", "", tool_calls={})], "tool_calls must be a list"),
        ("messages", calling(None), "tool_calls[0] must be an object"),
        ("messages", calling({"function": {}}), "tool_calls[0].function.name must be a string"),
        ("messages", calling(call("f", "[1]")), "function.arguments must be an object"),
        ("messages", [say("assistant", "", reasoning=[])], "[0].reasoning must be a string"),
        ("messages", [say("assistant", [{"type": "refusal"}])], "[0].refusal must be a string"),
        ("tool_choice", "any", "must be auto, none, required"),
        ("messages", calling(call("f", 5)), "function.arguments must be an object"),
        ("tools", {}, "tools must be a list"),
        ("tools", [{}, "f"], "tools[1] must be an object"),
        ("documents", [None], "documents[0] must be an object"),
        ("add_generation_prompt", "yes", "must be true or false"),
        ("chat_template", 5, "must be a string"),
        ("chat_template_kwargs", [], "must be an object"),
        ("chat_template_kwargs", {"messages": []}, "messages is a field of the request"),
        ("continue_final_message", True, "leaves out or changes the final message"),
    ],
)
def test_bad_chat(folder, field, value, words):
    reply = render(folder, {"messages": HELLO, field: value}, "{{ 'text' }}")
    assert (reply["status"], reply["field"]) == (INVALID, field)
    assert words in reply["message"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"messages": HELLO, "add_generation_prompt": True}, "cannot both be true"),
        ({"messages": [say("assistant", None)]}, "has no content"),
    ],
)
def test_bad_continuation(folder, more, words):
    reply = render(folder, {"continue_final_message": True, **more}, "{{ messages[0].content }}")
    assert reply["field"] == "continue_final_message"
    assert words in reply["message"]


def test_a_message_that_starts_inside_a_character(folder):
    line = json.dumps({"messages": [*HELLO, say("user", "@")]}).encode().replace(b"@", b"\x80")
    (reply,) = render_lines(folder, [line], "{{ 'text' }}")
    assert "messages[1] holds text that is not valid UTF-8" in reply["message"]


def test_invalid_utf8(folder):
    line = json.dumps({"messages": HELLO, "tools": [{"name": "@"}]}).encode().replace(b"@", b"\xff")
    (reply,) = render_lines(folder, [line], "{{ 'text' }}")
    assert reply["field"] == "tools"
    assert "UTF-8" in reply["message"]
