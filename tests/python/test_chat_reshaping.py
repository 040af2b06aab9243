"""All that a chat says reaches the prompt, reshaped if need be, or the chat is refused."""

import json

import pytest
from chat_rendering import (
    HELLO,
    INVALID,
    call,
    each_template,
    encode,
    encode_all,
    load_reference,
    reference,
    result,
    say,
    tool,
    write_tokenizer,
)
from paths import PUBLISHED, needs_published


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokens"), bos_token="<s>", eos_token="</s>")


def each_message(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def text(words):
    return {"type": "text", "text": words}


def calling(content, *cities, first=0, **more):
    calls = [call("f", json.dumps({"city": c}), first + i) for i, c in enumerate(cities)]
    return say("assistant", content, tool_calls=calls, **more)


SAID = "[{{ m.role }}:{{ m.content }}]"
CALLS = (
    "{% for c in m.tool_calls %}({{ c.function.name }} {{ c.function.arguments.city }}){% endfor %}"
)
PLAIN = each_message(SAID)
WITH_CALLS = each_message(SAID + CALLS)
ONLY_CALLS = each_message("{% if m.tool_calls %}" + CALLS + "{% else %}" + SAID + "{% endif %}")
FIRST_CALL = WITH_CALLS.replace("m.tool_calls", "(m.tool_calls or [])[:1]")
ONE_CALL = WITH_CALLS + each_message("{{ raise_exception('one') if m.tool_calls|length > 1 }}")
TAKES_TURNS = ONLY_CALLS + (
    "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
    "{{ raise_exception('alternate') if (m.role == 'user') != loop.index is odd }}{% endfor %}"
)
FIRST_SYSTEM = each_message("{% if loop.first or m.role != 'system' %}" + SAID + "{% endif %}")
ONLY_PARTS = each_message("{% for p in m.content %}[{{ p.text }}]{% endfor %}")
USERS_PARTS = each_message(
    "{% if m.role == 'user' %}{% for p in m.content %}[{{ p.text }}]{% endfor %}"
    "{% else %}{{ m.content }}{% endif %}"
)
THOUGHT_PARTS = each_message(
    "{% for p in m.content %}{{ '(' + p.thinking + ')' if p.type == 'thinking' else p.text }}"
    "{% endfor %}"
)
NO_CALLS = each_message("{% if m.role != 'tool' %}" + SAID + "{% endif %}")
ALTERNATES = PLAIN + each_message(
    "{{ raise_exception('alternate') if (m.role == 'user') != loop.index is odd }}"
)
CALLS_IF_NULL = each_message(
    "{% if m.content is none %}" + CALLS + "{% else %}" + SAID + "{% endif %}"
)
NINE_LETTERS = each_message(
    "{% for id in m.tool_calls|map(attribute='id')|list or [m.tool_call_id] %}"
    "{{ id if id|length == 9 else raise_exception('nine') }}{% endfor %}" + SAID + CALLS
)
CUTS_THOUGHTS = each_message("[{{ m.content.split('</think>')[-1] }}]")
CALL_X, CALL_Y = (
    f'<tool_call>\n{{"name": "f", "arguments": {{"city":"{city}"}}}}\n</tool_call>' for city in "xy"
)
RESULT = "<tool_response>\nr\n</tool_response>"
THOUGHT = [{"type": "thinking", "thinking": "hm"}, text("a")]
USER, TWO_RESULTS = say("user", "u"), [result("second", 1), result("first", 0)]
SPLIT = "[assistant:](f x)[tool:first][assistant:](f y)[tool:second]"

RESHAPED = {
    "developer": (PLAIN, [say("developer", "d")], "[system:d]"),
    "named developer": (PLAIN + "{# 'developer' #}", [say("developer", "d")], "[developer:d]"),
    "later system": (
        FIRST_SYSTEM,
        [say("system", "s"), USER, say("developer", [text("d"), text("e")])],
        "[system:s\n\nd\ne][user:u]",
    ),
    "later system, refused": (
        PLAIN + each_message("{{ raise_exception('no') if m.role == 'system' and loop.index0 }}"),
        [USER, say("system", "s")],
        "[system:s][user:u]",
    ),
    "no system": (
        each_message("{% if m.role == 'user' %}" + SAID + "{% endif %}"),
        [say("system", "s"), USER, USER],
        "[user:s\n\nu][user:u]",
    ),
    "preamble": (ONLY_CALLS, [calling("p", "x")], "[assistant:p](f x)"),
    "preambles, answered": (
        TAKES_TURNS,
        [USER, calling("p", "x"), result("r"), calling("q", "y"), say("assistant", "a"), USER],
        "[user:u](f x)[tool:r](f y)[assistant:p\n\nq\n\na][user:u]",
    ),
    "preambles, unanswered": (
        TAKES_TURNS,
        [USER, calling("p", "x"), result("r"), calling("q", "y")],
        "[user:u][assistant:p\n\nq](f x)[tool:r](f y)",
    ),
    "second call": (FIRST_CALL, [calling("", "x", "y"), *TWO_RESULTS], SPLIT),
    "second call, refused": (ONE_CALL, [calling(None, "x", "y"), *TWO_RESULTS], SPLIT),
    "only what is needed": (
        ONE_CALL,
        [calling("", "x", "y"), *TWO_RESULTS, say("system", "s")],
        SPLIT + "[system:s]",
    ),
    "reasoning and preamble": (
        WITH_CALLS + each_message("{{ raise_exception('both') if m.thinking and m.content }}"),
        [calling("p", "x", reasoning="hm")],
        "[assistant:hm\n\np](f x)",
    ),
    "reasoning and a blank": (
        WITH_CALLS + each_message("{{ raise_exception('both') if m.thinking and m.content }}"),
        [calling("\n", "x", reasoning="hm")],
        "[assistant:](f x)",
    ),
    "no calls": (
        each_message("{{ m.content if m.tool_calls is undefined }}"),
        [calling("a")],
        "a",
    ),
    "cut-off call": (
        each_message("{{ m.tool_calls[0].function|tojson }}"),
        [say("assistant", None, tool_calls=[call("f", '{"city": "Ob')])],
        '{"name": "f", "arguments": {}}',
    ),
    "parts printed": (
        USERS_PARTS,
        [say("system", [text("s")]), say("user", [text("a"), "b"]), result([text("c"), text("d")])],
        "s[a][b]c\nd",
    ),
    "parts wanted": (ONLY_PARTS, [USER, result([text("r")])], "[u][r]"),
    "parts wanted, but not of all": (
        USERS_PARTS.replace("p.text", "p.text + ''"),
        [say("system", "s"), USER, result("r")],
        "s[u]r",
    ),
    "parts wanted of merged messages": (
        ONLY_PARTS,
        [say("system", [text("s")]), say("user", [text("u")]), say("system", "t")],
        "[s\n\nt][u]",
    ),
    "refusal part": (PLAIN, [say("assistant", [{"type": "refusal", "refusal": "no"}])], None),
    "refusal": (PLAIN, [say("assistant", None, refusal="no")], None),
    "thought as text": (PLAIN, [say("assistant", THOUGHT)], "[assistant:hm\na]"),
    "thought as reasoning": (
        each_message("({{ m.reasoning_content }}){{ m.content }}"),
        [say("assistant", THOUGHT)],
        "(hm)a",
    ),
    "thought as part": (THOUGHT_PARTS, [say("assistant", THOUGHT)], "(hm)a"),
    "reasoning as part": (THOUGHT_PARTS, [say("assistant", "a", reasoning="hm")], "(hm)a"),
    "names of reasoning": (
        each_message("{{ m.reasoning }}{{ m.thinking }}{{ m.reasoning_content }}"),
        [say("assistant", "", reasoning_content="", thinking="t")],
        "ttt",
    ),
    "earlier reasoning": (
        CUTS_THOUGHTS,
        [say("assistant", "<think>hm</think>\n"), say("assistant", "a", reasoning="hm")],
        "[\n][a]",
    ),
    "quoted ends of thoughts": (
        CUTS_THOUGHTS,
        [
            say("assistant", 'Strip "</think>" and `</think>`.'),
            say("assistant", "Strip </think> tags"),
            say("assistant", [text("See:\n<think>a\n</think>\n"), text("b</think>")]),
            say("assistant", "a\n</think>\nb", reasoning="hm"),
        ],
        '[Strip "</think>" and `</think>`.][Strip </think> tags]'
        "[See:\n<think>a\n</think>\n\nb</think>][a\n</think>\nb]",
    ),
    "a thought and then a quoted end": (
        CUTS_THOUGHTS,
        [say("assistant", start + "a\n</think>b") for start in ("hm.</think>", "<think> </think>")],
        "[a\n</think>b]" * 2,
    ),
    "calls as text": (
        PLAIN,
        [calling("p", "x", "y"), result("r")],
        f"[assistant:p\n{CALL_X}\n{CALL_Y}][tool:r]",
    ),
    "results as the user's": (
        NO_CALLS,
        [calling(None, "x"), result([text("r")])],
        f"[assistant:{CALL_X}][user:{RESULT}]",
    ),
    "results where roles alternate": (
        ALTERNATES,
        [USER, calling(None, "x", "y"), result("r"), result("r", 1), USER],
        f"[user:u][assistant:{CALL_X}\n{CALL_Y}][user:{RESULT}\n{RESULT}\n\nu]",
    ),
    "users in a row": (ALTERNATES, [USER, say("user", [text("v")])], "[user:u\n\nv]"),
    "the user breaks in": (
        TAKES_TURNS,
        [USER, calling("", "x"), result("r"), USER, USER],
        "[user:u](f x)[tool:r][assistant:][user:u\n\nu]",
    ),
    "the user breaks in on a preamble": (
        TAKES_TURNS,
        [USER, calling("p", "x"), result("r"), USER],
        "[user:u][assistant:p](f x)[tool:r][user:u]",
    ),
    "calls known by a null": (
        CALLS_IF_NULL,
        [calling(None, "x"), calling("", "y"), calling("p", "z")],
        "(f x)(f y)[assistant:p](f z)",
    ),
    "another server's ids": (
        NINE_LETTERS,
        [
            say("assistant", "", tool_calls=[call("f", {"city": "x"}) | {"id": "call_é1"}]),
            say("tool", "r", tool_call_id="call_é1"),
            say("tool", "r", tool_call_id="chatcmpl-tool-abcdefghijk"),
        ],
        "0000call1[assistant:](f x)0000call1[tool:r]cdefghijk[tool:r]",
    ),
    "a queue in a namespace": (
        "{% set ns = namespace(ids=[1]) %}{% set old = ns.ids %}"
        "{% for i in range(2, 7) %}{% set _ = ns.ids.append(i) %}{% endfor %}"
        "{{ [ns.ids.pop(0), ns.ids.pop(), ns.ids.pop(-2), ns.ids.append(7), ns.ids, old] }}"
        + PLAIN,
        [USER],
        "[1, 6, 4, None, [2, 3, 5, 7], [1]][user:u]",
    ),
    "an empty message's labels": (PLAIN, [say("tool", "", tool_name="f")], "[tool:]"),
    "switch": (
        each_message("[{{ m.content.replace('/no_think', '') }}]"),
        [say("system", "/no_think"), USER],
        "[][u]",
    ),
    "a member that is read": (each_message("{{ m.value }}"), [{"role": "user", "value": "v"}], "v"),
    "a client's own members": (PLAIN, [say("user", "u", sent_at="noon")], "[user:u]"),
    "empty result": (PLAIN, [result(None)], "[tool:]"),
}


@pytest.mark.parametrize("name", RESHAPED)
def test_reshaped(folder, name):
    template, messages, expected = RESHAPED[name]
    reply = encode(folder, messages, template)
    assert reply.get("text", reply) == (expected or "[assistant:no]")


USERS_ONLY = each_message("{{ m.content if m.role == 'user' }}")


@pytest.mark.parametrize(
    ("template", "messages", "words"),
    [
        (PLAIN, [USER, {"role": "user", "value": "Hi"}], "messages[1].value"),
        (PLAIN, [{"role": "user", "content": None, "parts": ["Hi"]}], "messages[0].parts"),
        (PLAIN, [{"role": "user", "content": "", "text": "Hi"}], "messages[0].text"),
        (PLAIN, [say("user", "See", images=["AAAA"])], "messages[0].images"),
        (PLAIN, [say("assistant", "a", function_call={"name": "f"})], "[0].function_call"),
        (PLAIN + "{# tool_calls #}", [USER, calling("a", "x")], "messages[1].tool_calls[0] out"),
        (
            each_message("{{ m.tool_calls[0].function.name }}"),
            [calling("", "x")],
            "tool_calls[0]'s arguments",
        ),
        (USERS_ONLY, [USER, say("assistant", "u")], "messages[1] out of the prompt"),
        ("{% set ns = namespace(a=[]) %}{{ ns.a.pop() }}", [USER], "outside the list"),
        (USERS_ONLY, [USER, say("User", "u")], 'the role is "User"'),
        (USERS_ONLY, [say("system", "s")], "messages[0]"),
        ("{{ messages[-1].content }}", [USER, USER], "messages[0]"),
        (TAKES_TURNS, [calling("p", "x")], "messages[0] out"),
    ],
)
def test_refused(folder, template, messages, words):
    reply = encode(folder, messages, template)
    assert (reply.get("status"), reply.get("field")) == (INVALID, "messages"), reply
    assert words in reply["message"]


def test_literal_chats_are_not_checked(folder):
    assert encode(folder, [result("r"), USER], USERS_ONLY, literal=True)["text"] == "u"


BARE_TOOL = {"type": "function", "function": {"name": "ping"}}


def test_tools_must_show_where_the_model_chooses(folder):
    tools = [tool("f", {}), BARE_TOOL]
    for template, first in ((PLAIN + "{{ tools|length }}", 0), (PLAIN + "{{ tools[0] }}", 1)):
        reply = encode(folder, HELLO, template, tools=tools)
        assert reply["field"] == "tools" and f"tools[{first}]" in reply["message"]
    for choice in ("none", "required", BARE_TOOL):
        assert "text" in encode(folder, HELLO, PLAIN, tools=tools, tool_choice=choice)


def test_gaps_in_tools(folder):
    strict = "{% for t in tools %}{{ t.function.name + t.function.description }}"
    strict += "{{ t.function.parameters.properties }}{% endfor %}" + PLAIN
    assert encode(folder, [USER], strict, tools=[BARE_TOOL])["text"] == "ping{}[user:u]"
    assert encode(folder, [USER], strict)["text"] == "[user:u]"
    assert encode(folder, [USER], "{{ tools }}" + PLAIN, tools=[])["text"] == "None[user:u]"


def test_a_template_is_a_file_only_where_that_is_allowed(folder, tmp_path):
    path = tmp_path / "mine.jinja"
    assert "mine.jinja" in encode(folder, [USER], str(path), allow_template_file=True)["message"]
    path.write_text("\ufeff" + PLAIN + "\r\n", newline="")
    assert encode(folder, [USER], str(path), allow_template_file=True)["text"] == "[user:u]"
    assert encode(folder, [USER], str(path))["field"] == "messages"


TOOLS = [tool("f", {"city": {"type": "string"}}), BARE_TOOL]


@needs_published
@each_template
def test_published_templates_take_a_developer_and_their_own_replies(folder, path):
    opening = [say("developer", "«rule»"), say("user", "«question»")]
    answer = say(
        "assistant", "«answer» `</think>`", reasoning="Hm.", reasoning_content="Hm.", refusal=None
    )
    step = [calling("«preamble»", "«Oban»", reasoning="Hm."), result([text("«dry»")])]
    both = [
        calling("«both»", "«Mull»", "«Iona»", first=1, reasoning="So."),
        result("«wet»", 1),
        result("«fog»", 2),
    ]
    later = [answer, say("developer", "«second rule»"), say("user", "«more»")]
    talks = [opening, [*opening, *later]]
    loops = [[*opening, *step], [*opening, *step, *both], [*opening, *step, *both, *later]]
    loops += [[*opening, *step, *later[1:]], [*opening, *later[1:], *step]]
    options = {"chat_template": path.read_text(), "tools": TOOLS, "tool_choice": "required"}
    replies = encode_all(folder, [{"messages": m, **options} for m in talks + loops])
    for messages, reply in zip(talks + loops, replies, strict=True):
        sent = json.dumps(messages, ensure_ascii=False).replace(r"\\u00ab", "«")
        marks = [piece.partition("»")[0].partition("\\")[0] for piece in sent.split("«")[1:]]
        assert [mark for mark in marks if f"«{mark}»" not in reply.get("text", "")] == [], reply
        assert "'text'" not in reply["text"]


@needs_published
def test_kimis_queue_of_calls_is_jinjas(folder):
    """Not transformers', whose sandbox refuses it."""
    import jinja2

    source = (PUBLISHED / "templates" / "Kimi-K2-Instruct.jinja").read_text()
    calls = [call("f", {"n": 1}), call("g", {"n": 2}, 1)]
    messages = [USER, *[say("assistant", "p", tool_calls=calls), result("a"), result("b", 1)] * 2]
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    expected = template.render(messages=messages, add_generation_prompt=True)
    assert encode(folder, messages, source)["text"] == expected


@needs_published
@each_template
def test_a_chat_that_shows_whole_is_left_as_it_is(folder, path):
    messages = [say("system", "Be brief."), USER, say("assistant", "No."), say("user", "Why?")]
    chat = {"messages": messages, "chat_template": path.read_text(), "tools": TOOLS[:1]}
    (reply,) = encode_all(folder, [{**chat, "tool_choice": "none"}])
    assert reply["text"] == reference(load_reference(folder), chat)
