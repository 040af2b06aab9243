"""Tool calls, reasoning and schemas through the openai client and the command."""

import json
from typing import Literal

import jsonschema
import pytest
from cli_helpers import dunlin, refusal, write_scripted
from paths import PUBLISHED, needs_published, smol_folder
from pydantic import BaseModel, Field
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


def test_run_shows_reasoning_on_stderr(reciter):
    result = dunlin("run", reciter, "Hi", "--temperature=0")
    assert result.stdout.startswith("One moment.") and "Hm." in result.stderr


PARSERS = "hermes qwen3_coder llama3_json mistral deepseek_v3 deepseek_v31 kimi_k2 openai"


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
