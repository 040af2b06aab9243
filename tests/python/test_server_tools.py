"""Tool calls, reasoning and schemas through the openai client and the command."""

import json
from typing import Literal

import jsonschema
import pytest
from cli_helpers import SHOW_ALL, dunlin, refusal, write_scripted
from paths import PUBLISHED, needs_published, smol_folder
from pydantic import BaseModel, Field
from replies import FORMATS, template_of, write_speaker
from serving import CHAT, HELLO, Server
from tiny import tiny_model

PARAMETERS = {
    "type": "object",
    "properties": {"harbour": {"enum": ["Leith", "Oban"]}},
    "required": ["harbour"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}}
    for name in ("high_tide", "low_tide")
]
SCRIPT = [
    "<think>\nHm",
    ".\n</think>\n\nOne moment.\n<tool_",
    'call>\n{"name": "high_tide", "argum',
    'ents": {"harbour": "Oban"}}\n</tool_call>',
]


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    """Its answer's four tokens are SCRIPT's pieces."""
    folder = tmp_path_factory.mktemp("reciter")
    write_scripted(folder, SCRIPT)
    return folder


def test_streamed_and_whole_replies_agree(reciter):
    asked = {"model": "m", "messages": HELLO, "tools": TOOLS, "temperature": 0}
    with Server(reciter) as server:
        whole = server.client.chat.completions.create(**asked)
        stream = server.client.chat.completions.create(**asked, stream=True)
        pieces = [chunk.choices[0] for chunk in stream]
        cut = server.client.chat.completions.create(**asked, max_tokens=3).choices[0]
    message, deltas = whole.choices[0].message, [piece.delta for piece in pieces]
    assert message.reasoning == message.reasoning_content == "Hm."
    assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == "Hm."
    assert "".join(delta.content or "" for delta in deltas) == message.content == "One moment."
    for (call,) in (message.tool_calls, [c for delta in deltas for c in delta.tool_calls or []]):
        assert call.id and call.function.name == "high_tide"
        assert json.loads(call.function.arguments) == {"harbour": "Oban"}
    assert whole.choices[0].finish_reason == pieces[-1].finish_reason == "tool_calls"
    assert whole.usage.completion_tokens_details.reasoning_tokens == 2
    assert cut.finish_reason == "length" and not cut.message.tool_calls
    assert "tool_call" not in cut.message.content


def said(server, **asked):
    """The reasoning, content and calls of a reply, which must be the same in a stream."""
    asked = {"model": "m", "messages": HELLO, "temperature": 0, "max_tokens": 200} | asked
    whole = server.post(CHAT, asked)["choices"][0]["message"]
    deltas = [e["choices"][0]["delta"] for e in server.post(CHAT, asked | {"stream": True})]

    def gather(messages):
        texts = ["".join(m.get(key) or "" for m in messages) for key in ("reasoning", "content")]
        calls = [call["function"] for m in messages for call in m.get("tool_calls", [])]
        return *texts, [[call["name"], json.loads(call["arguments"])] for call in calls]

    assert gather(deltas) == gather([whole])
    return gather([whole])


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


FERRY = ["ferry", {"to": "Mull"}]
FERRY_SCHEMA = {"type": "object", "properties": {"to": {"type": "string", "description": "Where."}}}
FERRIES = [tool("ferry", FERRY_SCHEMA, description="Books one.")]
CHOICES = ["auto", "required", {"type": "function", "function": {"name": "ferry"}}]


@pytest.mark.parametrize("name", FORMATS)
def test_a_models_own_call_passes_under_every_choice(tmp_path, name):
    write_speaker(tmp_path, FORMATS[name]([FERRY]), template_of(name))
    strict = [*FERRIES, tool("other", PARAMETERS, strict=True)]
    with Server(tmp_path) as server:
        for choice in CHOICES:
            assert said(server, tools=FERRIES, tool_choice=choice) == ("", "", [FERRY])
        assert said(server, tools=strict) == ("", "", [FERRY])


@needs_published
@pytest.mark.parametrize(
    ("template", "thought", "name"),
    [
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Hm.[/THINK]", "mistral args"),
        ("GLM-4.6", "\n<think>Hm.</think>\n", "glm45"),
        ("Qwen3-Coder", "", "qwen3_coder"),
        ("Kimi-K2-Instruct", "", "kimi_k2"),
    ],
)
def test_published_templates_end_to_end(tmp_path, template, thought, name):
    source = (PUBLISHED / "templates" / f"{template}.jinja").read_text()
    write_speaker(tmp_path, thought + FORMATS[name]([FERRY]), source)
    with Server(tmp_path) as server:
        for choice in CHOICES:
            expected = ("Hm." if thought else "", "", [FERRY])
            assert said(server, tools=FERRIES, tool_choice=choice) == expected


def test_a_strict_tools_call_may_lack_its_tags_if_it_fits(tmp_path):
    text = json.dumps({"name": "ferry", "arguments": FERRY[1]})
    write_speaker(tmp_path, text, template_of("hermes"))
    with Server(tmp_path) as server:
        assert said(server, tools=[tool("ferry", FERRY_SCHEMA, strict=True)]) == ("", "", [FERRY])
        assert said(server, tools=[tool("ferry", PARAMETERS, strict=True)]) == ("", text, [])


@pytest.mark.parametrize(("begin", "name"), [("<think>", "hermes"), ("[THINK]", "mistral args")])
def test_a_strict_tools_call_may_end_a_thought(tmp_path, begin, name):
    text = f"{begin}Hm.{FORMATS[name]([FERRY])}"
    write_speaker(tmp_path, text, f"{{# {begin} #}}" + template_of(name))
    with Server(tmp_path) as server:
        tools = [tool("ferry", FERRY_SCHEMA, strict=True)]
        assert said(server, tools=tools) == ("Hm.", "", [FERRY])


def test_a_requests_template_and_named_ones_prove_their_formats(tmp_path):
    write_speaker(tmp_path, FORMATS["glm45"]([FERRY]), "{# <function= #}" + SHOW_ALL)
    (tmp_path / "additional_chat_templates").mkdir()
    for name, format_name in [("tool_use", "glm45"), ("other", "hermes")]:
        path = tmp_path / "additional_chat_templates" / f"{name}.jinja"
        path.write_text(template_of(format_name))
    unknown = template_of("hermes").replace('"name"', "name")
    with Server(tmp_path, "--trust-request-chat-template") as server:
        assert said(server, tools=FERRIES)[2] == [FERRY]
        assert said(server, tools=FERRIES, chat_template=template_of("glm45"))[2] == [FERRY]
        assert said(server, tools=FERRIES, chat_template="other")[2] == []
        asked = {"messages": HELLO, "tools": TOOLS, "chat_template": unknown}
        assert "not recognised" in server.refusal(CHAT, asked)["message"]
        assert said(server, **asked, tool_choice="none")[2] == []
        assert said(server, **asked, tool_choice="required", parallel_tool_calls=False)[2]
        assert said(server, tools=[], tool_choice="auto") == said(server)


@pytest.mark.parametrize(
    ("parser", "text", "expected"),
    [
        ("mistral", "[THINK]Hm.[/THINK]Six.", ("Hm.", "Six.", [])),
        ("kimi_k2", "Hm.</think>Six.", ("Hm.", "Six.", [])),
        ("kimi_k2", "Hm." + FORMATS["kimi_k2"]([FERRY]), ("Hm.", "", [FERRY])),
        ("qwen3", 'Strip "<think>" tags', ("", 'Strip "<think>" tags', [])),
    ],
)
def test_reasoning_parsers(tmp_path, parser, text, expected):
    write_speaker(tmp_path, text, template_of("kimi_k2"))
    with Server(tmp_path, "--reasoning-parser", parser) as server:
        assert said(server, tools=FERRIES) == expected


def test_a_harmony_call_does_not_count_as_reasoning(tmp_path):
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    write_speaker(tmp_path, thought + FORMATS["openai"]([FERRY]), template_of("openai"))
    with Server(tmp_path, "--reasoning-parser", "openai_gptoss") as server:
        assert said(server, tools=FERRIES) == ("Hm.", "", [FERRY])
        usage = server.post(CHAT, {"messages": HELLO, "tools": FERRIES, "temperature": 0})["usage"]
    # From <|message|> to <|end|>.
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 3


def test_a_continued_message_goes_on_in_its_own_part(tmp_path):
    write_speaker(tmp_path, "so.</think>Six.", "{# <think> #}" + SHOW_ALL)

    def after(begun):
        messages = [*HELLO, {"role": "assistant", "content": begun}]
        return said(server, messages=messages, continue_final_message=True)

    with Server(tmp_path) as server:
        assert after("<think>Hm, ") == ("so.", "Six.", [])
        assert after("It ends ") == ("", "so.</think>Six.", [])


def test_a_schemas_refusal_names_its_tool(reciter):
    bad = {"properties": {"a": {"$ref": "#/nowhere"}}}
    with Server(reciter) as server:
        for asked in (
            {"tools": [*TOOLS, tool("odd", bad)], "tool_choice": "required"},
            {"tools": [tool("a", bad), TOOLS[0], tool("odd", bad, strict=True)]},
        ):
            error = server.refusal(CHAT, {"messages": HELLO} | asked)
            assert error["param"] == "tools"
            assert "tools[2] (odd)" in error["message"] and "$ref" in error["message"]
        answer = {"type": "json_schema", "json_schema": {"schema": bad}}
        asked = {"messages": HELLO, "tools": TOOLS, "response_format": answer}
        assert server.refusal(CHAT, asked)["param"] == "response_format"


class Berth(BaseModel, extra="forbid"):
    deck: Literal["upper", "lower"]


class Booking(BaseModel, extra="forbid"):
    late: bool = False
    to: Literal["1", "Mull"] | None = None
    seats: int = Field(ge=1, le=9)
    berth: Berth


class Coded(Booking):
    code: str = Field(pattern="^[0-9]{2}$")


@pytest.mark.parametrize(
    "name", ["qwen3_coder", "glm45", "pythonic", "minimax_m2", "deepseek_v32", "gemma4"]
)
def test_unquoted_arguments_are_held_to_their_schema(name):
    flags = ["--tool-call-parser", name]
    with Server(tiny_model(), *flags) as server:
        for model in (Booking, Coded):
            tools = [tool("book", model.model_json_schema())]
            for seed in range(4):
                asked = {"tool_choice": "required", "parallel_tool_calls": False, "seed": seed}
                _, content, calls = said(
                    server, tools=tools, **asked, temperature=1, max_tokens=2000
                )
                assert content == "" and len(calls) == 1
                jsonschema.validate(calls[0][1], model.model_json_schema())


def test_run_shows_reasoning_on_stderr(reciter):
    result = dunlin("run", reciter, "Hi", "--temperature=0")
    assert result.stdout.startswith("One moment.") and "Hm." in result.stderr


PARSERS = "hermes qwen3_coder llama3_json mistral deepseek_v3 deepseek_v31 kimi_k2 openai"
PARSERS += " glm45 pythonic phi4_mini_json minimax_m2 deepseek_v32 gemma4 granite"


@pytest.mark.parametrize("parser", PARSERS.split())
def test_a_random_model_makes_the_calls_that_are_demanded(parser):
    flags = ["--tool-call-parser", parser, "--enable-auto-tool-choice"]
    named = {"type": "function", "function": {"name": "low_tide"}}
    asked = {"messages": HELLO, "tools": TOOLS, "max_tokens": 220, "parallel_tool_calls": False}
    with Server(tiny_model(), *flags) as server:
        # Without an "a" there is no analysis channel, in which a random model would stay.
        letter_a = server.post("/tokenize", {"prompt": "a", "add_special_tokens": False})["tokens"]
        asked |= {"temperature": 0, "logit_bias": {letter_a[-1]: -100}}
        replies = [server.post(CHAT, asked | {"tool_choice": c}) for c in ("required", named)]
    for reply, finish in zip(replies, ("tool_calls", "stop"), strict=True):
        choice = reply["choices"][0]
        (call,) = choice["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), PARAMETERS)
        assert choice["finish_reason"] == finish and choice["message"]["content"] is None
    assert call["function"]["name"] == "low_tide"


@pytest.mark.heavy
@needs_published
def test_a_tool_loop():
    template = PUBLISHED / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja"
    messages = [{"role": "user", "content": "When is high tide in Oban?"}]
    asked = {"model": "m", "messages": messages, "tools": TOOLS, "temperature": 0}
    with Server(smol_folder(), "--chat-template", template) as server:
        create = server.client.chat.completions.create
        message = create(**asked, tool_choice="required", max_tokens=200).choices[0].message
        messages.append(message)
        for call in message.tool_calls:
            jsonschema.validate(json.loads(call.function.arguments), PARAMETERS)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "At 14:05."})
        answer = create(**asked, max_tokens=20, extra_body={"return_token_ids": True})
        prompt = server.post("/detokenize", {"tokens": answer.prompt_token_ids})["prompt"]
    assert answer.choices[0].message.content
    assert '"arguments": {"harbour": "' in prompt and "<tool_response>\nAt 14:05." in prompt


class Place(BaseModel):
    name: str = Field(max_length=30)
    habitat: Literal["coast", "forest"] | None


class Sighting(BaseModel):
    count: int = Field(ge=1, le=500)
    places: list[Place] = Field(min_length=1, max_length=2)


@pytest.mark.heavy
def test_parse_with_pydantic():
    messages = [{"role": "user", "content": "As JSON: I saw 12 dunlins on the coast at Oban."}]
    with Server(smol_folder()) as server:
        reply = server.client.chat.completions.parse(
            model="m", messages=messages, response_format=Sighting, temperature=0
        )
        error = server.refusal(CHAT, {"messages": messages, "tools": TOOLS})
    assert isinstance(reply.choices[0].message.parsed, Sighting)
    assert "leaves the tools out" in error["message"]


def test_run_with_a_schema(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(PARAMETERS))
    answer = dunlin("run", tiny_model(), "Hi", "--json-schema", path, "--seed=1").stdout
    jsonschema.validate(json.loads(answer), PARAMETERS)
    for text, cause in [
        ('{"type": ', "it ends early"),
        ('{"type": "null",\n}', "a comma before the closing bracket at line 2"),
        ("```json\n{}\n```", "not a Markdown fence"),
        ("// mine\n{}", "not a comment"),
        ("\n", "it is empty"),
        ('{"type": "Null"}', "type at #"),
    ]:
        path.write_text(text)
        message = refusal("run", tiny_model(), "Hi", "--json-schema", path, status=1)
        assert "schema.json" in message and cause in message
