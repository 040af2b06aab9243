"""/v1/responses and /v1/messages on models that say a given text."""

import json
import signal
import socket

import anthropic
import openai
import pytest
from agent_apis import (
    EVENT,
    MESSAGES,
    RESPONSES,
    anthropic_client,
    anthropic_error,
    ask,
    named_events,
)
from cli_helpers import dunlin
from openai.types.responses import ResponseItemList
from replies import FORMATS, template_of, write_speaker
from serving import (
    CHAT,
    ENDLESS_CONTEXT,
    HELLO,
    PATIENCE_S,
    Server,
    error_of,
    long_context,
    read_reply,
)
from tiny import tiny_model

SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}}
FERRY = {"name": "port__ferry", "description": "Books one."}
CHAT_TOOL = {"type": "function", "function": FERRY | {"parameters": SCHEMA}}
RESPONSE_TOOL = {"type": "function", **FERRY, "parameters": SCHEMA}
MESSAGE_TOOL = FERRY | {"input_schema": SCHEMA}
ARGUMENTS = {"input": 'Mull\n"é"'}
SAID = "<think>Hm.</think>One moment." + FORMATS["hermes"]([[FERRY["name"], ARGUMENTS]])
# Fails with all that it was given, which is the strictest view of a prompt.
SHOW = "{{ raise_exception([messages, tools, enable_thinking | default('')] | tojson) }}"
KEY = {"Authorization": "Bearer one"}


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speaker")
    thought = "{{ message.reasoning_content or '' }}{{ message.content or '' }}"
    template = template_of("hermes").replace("{{ message.content or '' }}", thought)
    write_speaker(folder, SAID, "{# <think> #}{{ '!' if enable_thinking is false }}" + template)
    (folder / "generation_config.json").write_text('{"temperature": 0}')
    return folder


@pytest.fixture(scope="module")
def server(speaker):
    with Server(speaker, *long_context(2048), "--trust-request-chat-template") as started:
        yield started


def without_ids(items):
    changing = {"id", "call_id", "signature"}
    return [{key: item[key] for key in item.keys() - changing} for item in items]


def test_a_response_has_its_items_whole_and_streamed(server):
    body = {"input": "Hi", "tools": [RESPONSE_TOOL], "metadata": {"a": "b"}}
    whole = ask(server, RESPONSES, body)
    thought, message, call = whole["output"]
    assert (thought["content"][0]["text"], message["content"][0]["text"]) == ("Hm.", "One moment.")
    assert (call["name"], json.loads(call["arguments"])) == (FERRY["name"], ARGUMENTS)
    assert (whole["status"], whole["metadata"]) == ("completed", {"a": "b"})
    assert whole["usage"]["output_tokens_details"]["reasoning_tokens"] == 3

    events = ask(server, RESPONSES, body | {"stream": True})
    text = "output_item.added content_part.added {0}.delta {0}.done content_part.done"
    assert " ".join(event["type"].removeprefix("response.") for event in events) == (
        f"created in_progress {text.format('reasoning_text')} output_item.done "
        f"{text.format('output_text')} output_item.done output_item.added "
        "function_call_arguments.delta function_call_arguments.done output_item.done completed"
    )
    streamed = events[-1]["response"]
    assert without_ids(streamed["output"]) == without_ids(whole["output"])
    assert [e["item"] for e in events if e["type"].endswith("item.done")] == streamed["output"]
    assert [e["delta"] for e in events if "delta" in e] == ["Hm.", "One moment.", call["arguments"]]
    assert streamed["usage"]["input_tokens_details"]["cached_tokens"] > 0
    with server.client.responses.stream(model="m", **body) as stream:
        assert stream.get_final_response().output_text == "One moment."


def test_a_message_has_its_blocks_whole_and_streamed(server):
    body = {"model": "m", "messages": HELLO, "tools": [MESSAGE_TOOL], "max_tokens": 32000}
    whole = ask(server, MESSAGES, body)
    assert without_ids(whole["content"]) == [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "text", "text": "One moment."},
        {"type": "tool_use", "name": FERRY["name"], "input": ARGUMENTS},
    ]
    assert whole["stop_reason"] == "tool_use"
    events = ask(server, MESSAGES, body | {"stream": True})
    assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")
    with anthropic_client(server) as client:
        with client.beta.messages.stream(**body) as stream:  # adds ?beta=true
            streamed = stream.get_final_message()
        del body["max_tokens"]
        count = client.messages.count_tokens(**body).input_tokens
    blocks = [block.model_dump(exclude_none=True) for block in streamed.content]
    assert without_ids(blocks) == without_ids(whole["content"]) and blocks[0]["signature"]
    usage = streamed.usage
    assert usage.cache_read_input_tokens > 0
    assert usage.input_tokens + usage.cache_read_input_tokens == count
    assert usage.output_tokens == whole["usage"]["output_tokens"]


def test_why_a_reply_ended(server):
    cut = ask(server, RESPONSES, {"input": "Hi", "max_output_tokens": 4, "stream": True})[-1]
    assert cut["type"] == "response.incomplete"
    assert cut["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in cut["response"]["output"]] == ["completed", "incomplete"]
    for more, reason, sequence in [
        ({"max_tokens": 2}, "max_tokens", None),
        ({"stop_sequences": ["moment"]}, "stop_sequence", "moment"),
        ({}, "end_turn", None),
    ]:
        reply = ask(server, MESSAGES, {"messages": HELLO, "max_tokens": 99} | more)
        assert (reply["stop_reason"], reply["stop_sequence"]) == (reason, sequence)


def test_custom_tools_and_namespaces_come_back_as_they_were_declared(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    custom = {"type": "custom", "name": "ferry", "format": grammar}
    function = RESPONSE_TOOL | {"name": "ferry"}
    for tool, expected in [
        (custom, {"type": "custom_tool_call", "input": ARGUMENTS["input"]}),
        (function, {"type": "function_call"}),
    ]:
        space = {"type": "namespace", "name": "port", "description": "Boats.", "tools": [tool]}
        events = ask(server, RESPONSES, {"input": "Hi", "tools": [space], "stream": True})
        call = events[-1]["response"]["output"][-1]
        assert call.items() >= (expected | {"name": "ferry", "namespace": "port"}).items()
        assert [e["delta"] for e in events if "delta" in e][-1] == call.get(
            "input", call.get("arguments")
        )
        result = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Done."}
        messages, tools, _ = seen(server, RESPONSES, {"input": [call, result], "tools": [space]})
        called = messages[0]["tool_calls"][0]["function"]
        assert called == {"name": FERRY["name"], "arguments": ARGUMENTS}
        assert "Boats." in tools[0]["function"]["description"]
        assert ("start: /.+/" in json.dumps(tools)) == (tool is custom)


def seen(server, path, body):
    """What the template is given."""
    reply = server.request("POST", path, body | {"chat_template": SHOW})
    message = json.loads(reply.body)["error"]["message"]
    assert "[[" in message, message
    return json.JSONDecoder().raw_decode(message, message.index("[["))[0]


def test_the_three_routes_give_the_same_prompt(server):
    ids, texts = ["a1b2c3d4e", "f5g6h7i8j"], [{"type": "text", "text": t} for t in "AB"]
    inputs = [part | {"type": "input_text"} for part in texts]
    function = {"name": FERRY["name"], "arguments": '{"input": "Mull"}'}
    calls = [{"id": i, "type": "function", "function": function} for i in ids]
    chat = {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": texts},
            {"role": "assistant", "content": "So.", "reasoning": "Hm.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": ids[0], "content": "Full."},
            {"role": "tool", "tool_call_id": ids[1], "content": texts},
            {"role": "user", "content": "And?"},
        ],
        "tools": [CHAT_TOOL],
        "reasoning_effort": "none",
    }
    thought = [{"type": "reasoning_text", "text": "Hm."}]
    responses = {
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "user", "content": inputs},
            {"type": "reasoning", "summary": [], "content": thought, "encrypted_content": None},
            {"role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
            *[{"type": "function_call", "call_id": i, **function} for i in ids],
            {"type": "function_call_output", "call_id": ids[0], "output": "Full."},
            {"type": "function_call_output", "call_id": ids[1], "output": inputs},
            {"role": "user", "content": "And?"},
        ],
        "tools": [RESPONSE_TOOL],
        "reasoning": {"effort": "none", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "store": False,
    }
    use = {"type": "tool_use", "name": FERRY["name"], "input": {"input": "Mull"}}
    answer = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "So."},
        *[use | {"id": i} for i in ids],
    ]
    results = [
        {"type": "tool_result", "tool_use_id": ids[0], "content": "Full.", "is_error": True},
        {"type": "tool_result", "tool_use_id": ids[1], "content": texts},
        {"type": "text", "text": "And?"},
    ]
    cached = {"cache_control": {"type": "ephemeral"}}
    messages = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1f3a;"},
            {"type": "text", "text": "Be brief."} | cached,
        ],
        "messages": [
            {"role": "user", "content": texts},
            {"role": "assistant", "content": answer},
            {"role": "user", "content": results},
        ],
        "tools": [MESSAGE_TOOL | cached],
        "thinking": {"type": "disabled"},
        "metadata": {"user_id": "u"},
        "context_management": {"edits": []},
    }
    count = server.post("/tokenize", chat)["count"]
    assert server.post(f"{RESPONSES}/input_tokens", responses)["input_tokens"] == count
    assert server.post(f"{MESSAGES}/count_tokens", messages)["input_tokens"] == count
    # The cache knows tokens, so it shows that they are the same but for the last, unfilled page.
    salt = {"cache_salt": "same prompt"}
    server.post(CHAT, chat | salt)
    usage = ask(server, RESPONSES, responses | salt)["usage"]
    cached_counts = {
        usage["input_tokens_details"]["cached_tokens"],
        ask(server, MESSAGES, messages | salt)["usage"]["cache_read_input_tokens"],
        server.post(CHAT, chat | salt)["usage"]["prompt_tokens_details"]["cached_tokens"],
    }
    assert len(cached_counts) == 1 and cached_counts.pop() > count - 64
    short = {"tools": []}  # so that the whole fits in an error's message
    expected = seen(server, CHAT, chat | short)
    assert seen(server, RESPONSES, responses | short) == expected
    assert seen(server, MESSAGES, messages | short) == expected


def test_an_unfinished_answer_is_continued(server):
    begun = [*HELLO, {"role": "assistant", "content": "It is"}]
    count = server.post("/tokenize", {"messages": begun, "continue_final_message": True})["count"]
    assert server.post(f"{MESSAGES}/count_tokens", {"messages": begun})["input_tokens"] == count
    path = f"{RESPONSES}/input_tokens"
    assert server.post(path, {"input": begun})["input_tokens"] > count
    begun[1]["status"] = "incomplete"
    assert server.post(path, {"input": begun})["input_tokens"] == count


def test_an_answer_and_how_it_went_on_are_one_message(server):
    begun = [*HELLO, {"role": "assistant", "content": "It is ", "status": "incomplete"}]
    first = ask(server, RESPONSES, {"input": begun})
    texts = [item["content"][0]["text"] for item in first["output"] if item["type"] == "message"]
    answer = {"role": "assistant", "content": "It is " + "".join(texts)}
    expected = seen(server, CHAT, {"messages": [*HELLO, answer, *HELLO]})
    later = [item for item in first["output"] if item["type"] == "message"]
    assert later and seen(server, RESPONSES, {"input": [*begun, *later, *HELLO]}) == expected

    with Server(tiny_model("llama"), "--trust-request-chat-template") as tiny:
        more = {
            "max_output_tokens": 2,
            "allowed_token_ids": tiny.post("/tokenize", {"prompt": "a"})["tokens"][-1:],
        }
        replies = [ask(tiny, RESPONSES, {"input": "Hello"} | more)]
        for _ in range(2):
            replies.append(ask(tiny, RESPONSES, {"previous_response_id": replies[-1]["id"]} | more))
        text = "".join(reply["output"][0]["content"][0]["text"] for reply in replies)
        messages, *_ = seen(
            tiny, RESPONSES, {"previous_response_id": replies[-1]["id"], "input": HELLO}
        )
    assert [message["content"] for message in messages] == ["Hello", text, "Hello"]


def test_a_turn_that_comes_block_by_block_is_one_message(server):
    use = {"type": "tool_use", "name": "f", "input": {}}
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "So."}]
    blocks += [use | {"id": i} for i in "ab"]
    results = user(*[{"type": "tool_result", "tool_use_id": i, "content": i} for i in "ab"])

    def shown(*groups):
        answers = [{"role": "assistant", "content": group} for group in groups]
        return seen(server, MESSAGES, {"messages": [*HELLO, *answers, *results]})

    assert shown(*[[block] for block in blocks]) == shown(blocks)


def test_truncation_drops_the_oldest_messages_and_keeps_the_instructions(server):
    def count(items, **more):
        body = {"input": items, "instructions": "Be brief.", "tools": [RESPONSE_TOOL]} | more
        return server.post(f"{RESPONSES}/input_tokens", body)["input_tokens"]

    def call(n):
        named = {"call_id": f"call{n:05}", "name": FERRY["name"]}
        result = {"type": "function_call_output", "output": "r" * (100 + n)}
        return [{"type": "function_call", "arguments": '{"a": "b"}'} | named, result | named]

    def turn(n):
        return [{"role": "user", "content": "q" * (100 + n)}, {"role": "assistant", "content": "a"}]

    rule = [{"role": "developer", "content": "No."}]
    for start, groups, end in [
        (rule, [turn(n) for n in range(30)], HELLO),
        (HELLO, [call(n) for n in range(30)], []),
    ]:
        tails = [start + sum(groups[n:], []) + end for n in range(30)]
        for more, room in [({}, 512), ({"max_output_tokens": 9}, 9)]:
            expected = next(n for n in map(count, tails) if n <= 2048 - room)
            assert count(tails[0], truncation="auto", **more) == expected < count(tails[0])
        assert count(tails[-1], truncation="auto") == count(tails[-1])

    body = {"input": tails[0], "tools": [RESPONSE_TOOL], "truncation": "auto"}
    reply = ask(server, RESPONSES, body)
    assert (reply["status"], reply["output"][-1]["name"]) == ("completed", FERRY["name"])
    error = server.refusal(
        RESPONSES, body | {"input": [*turn(0), *user({"type": "text", "text": "a" * 3000})]}
    )
    assert "maximum context length" in error["message"]


def test_schemas_and_choices_of_tools_are_enforced(server):
    schema = {"enum": ["Leith"]}
    text = {"format": {"type": "json_schema", "name": "n", "schema": schema, "strict": True}}
    assert server.client.responses.create(input="Hi", text=text).output_text == '"Leith"'
    config = {"format": {"type": "json_schema", "schema": schema}}
    reply = ask(server, MESSAGES, {"messages": HELLO, "output_config": config})
    assert reply["content"][-1]["text"] == '"Leith"'

    nothing = {"type": "object", "additionalProperties": False}
    tools = [RESPONSE_TOOL, {"type": "function", "name": "bus", "parameters": nothing}]
    bus = {"type": "function", "name": "bus"}
    asked = {"input": "Hi", "tools": tools, "parallel_tool_calls": False, "max_output_tokens": 200}
    for choice in [bus, {"type": "allowed_tools", "mode": "required", "tools": [bus]}]:
        reply = ask(server, RESPONSES, asked | {"tool_choice": choice})
        assert [item["name"] for item in reply["output"] if "name" in item] == ["bus"]
    functions = [{"type": "function", "function": {"name": "bus", "parameters": nothing}}]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": functions}}
    chat = {"messages": HELLO, "tools": [CHAT_TOOL, *functions], "parallel_tool_calls": False}
    [call] = server.post(CHAT, chat | {"tool_choice": allowed})["choices"][0]["message"][
        "tool_calls"
    ]
    assert call["function"]["name"] == "bus"
    whole = ask(server, RESPONSES, asked)
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [bus]}
    limited = ask(server, RESPONSES, asked | {"tool_choice": choice})
    assert whole["output"][-1]["name"] == FERRY["name"]
    assert FERRY["name"] not in [item.get("name") for item in limited["output"]]
    assert limited["usage"]["input_tokens"] == whole["usage"]["input_tokens"]
    tools = [MESSAGE_TOOL, {"name": "bus", "input_schema": nothing}]
    asked = {"messages": HELLO, "tools": tools, "tool_choice": {"type": "tool", "name": "bus"}}
    reply = ask(server, MESSAGES, asked)
    assert (reply["content"][-1]["name"], reply["stop_reason"]) == ("bus", "tool_use")


def test_a_structural_tag_keeps_its_special_tokens(server):
    tag = {"begin": "<tool_call>", "schema": {"const": 7}, "end": "</tool_call>"}
    format = {"type": "structural_tag", "structures": [tag], "triggers": ["<tool_call>"]}
    for asked in [
        {"response_format": format},
        {"structured_outputs": {"structural_tag": json.dumps(format)}},
    ]:
        reply = server.post(CHAT, {"messages": HELLO, "max_tokens": 40} | asked)
        content = reply["choices"][0]["message"]["content"]
        assert content.startswith("One moment.<tool_call>7</tool_call>")


def test_logprobs_belong_to_the_text(server):
    reply = ask(server, RESPONSES, {"input": "Hi", "top_logprobs": 2, "tools": [RESPONSE_TOOL]})
    [entry] = reply["output"][1]["content"][0]["logprobs"]
    assert (entry["token"], len(entry["top_logprobs"])) == ("One moment.", 2)


def test_a_stored_response_carries_the_conversation(server):
    client, tools = server.client.responses, [RESPONSE_TOOL]
    first = client.create(input="Hi", instructions="Not kept.", tools=tools)
    result = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "Ok."}
    items = [item.model_dump(exclude_none=True) for item in first.output]
    hi = {"role": "user", "content": "Hi"}
    expected = seen(server, RESPONSES, {"input": [hi, *items, result]})
    references = [{"type": "item_reference", "id": item["id"]} for item in items]
    assert seen(server, RESPONSES, {"input": [hi, *references, result]}) == expected
    asked = {"input": [result], "previous_response_id": first.id}
    assert seen(server, RESPONSES, asked) == expected

    second = ask(server, RESPONSES, asked | {"stream": True})[-1]["response"]
    assert json.loads(server.request("GET", f"{RESPONSES}/{second['id']}").body) == second
    assert client.retrieve(first.id) == first
    client.delete(first.id)
    listed = [item.type for item in client.input_items.list(second["id"], limit=2, order="asc")]
    assert listed == ["message", "reasoning", "message", "function_call", "function_call_output"]
    page = server.request("GET", f"{RESPONSES}/{second['id']}/input_items").body
    assert ResponseItemList.model_validate_json(page).data[0].output == "Ok."
    for gone in [first.id, client.create(input="Hi", store=False).id]:
        for use in [client.retrieve, client.delete, client.input_items.list]:
            with pytest.raises(openai.NotFoundError, match=gone):
                use(gone)
        error = server.refusal(RESPONSES, asked | {"previous_response_id": gone}, 404)
        assert error["param"] == "previous_response_id"


def test_a_thread_loses_no_turn(server):
    with anthropic_client(server) as client:
        thread = client.beta.messages.thread(model="m", max_tokens=99)
        for _ in range(3):
            usage = thread.send(*HELLO).usage
        whole = client.beta.messages.count_tokens(model="m", messages=thread.messages[:-1])
    assert len(thread.messages) == 6
    assert usage.input_tokens + usage.cache_read_input_tokens == whole.input_tokens
    asked = {"messages": HELLO, "thread": {"type": "continue", "previous_message_id": "msg_a"}}
    assert "thread" in anthropic_error(
        server.request("POST", MESSAGES, asked), 404, "not_found_error"
    )


def test_keys_in_either_header_and_responses_of_their_own(speaker):
    with Server(speaker, "--api-key", "one", "two") as server:
        with anthropic_client(server, "one") as client:
            assert client.messages.count_tokens(model="m", messages=HELLO).input_tokens
        refused = pytest.raises(anthropic.AuthenticationError, match="authentication_error")
        with anthropic_client(server, "three") as client, refused:
            client.messages.count_tokens(model="m", messages=HELLO)
        error_of(server.request("POST", RESPONSES, {}), 401)
        made = ask(server, RESPONSES, {"input": "Hi", "max_output_tokens": 2}, KEY)
        path, other = f"{RESPONSES}/{made['id']}", {"x-api-key": "two"}
        for body in [
            {"previous_response_id": made["id"]},
            {"input": [{"id": made["output"][0]["id"]}]},
        ]:
            error_of(server.request("POST", RESPONSES, body, other), 404)
        for method in ["GET", "DELETE"]:
            error_of(server.request(method, path, headers=other), 404)
            assert server.request(method, path, headers=KEY).status == 200


def user(*content):
    return [{"role": "user", "content": list(content)}]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": None}, "input must be"),
        ({"input": [3]}, "input[0] must be an object"),
        ({"input": [{"type": "web_search_call"}]}, "web_search_call"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        (
            {"input": user({"type": "input_file"})},
            'input[0].content[0] is a part of the type "input_file"',
        ),
        (
            {
                "input": user({"type": "input_image", "image_url": "data:image/png;base64,"}),
                "instructions": "a",
            },
            "input[0].content[0] is an image",
        ),
        ({"input": "a" * 3000}, "maximum context length"),
        ({"tools": [{"type": "web_search"}]}, 'tools[0] is a tool of the type "web_search"'),
        ({"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp"}]}]}, "mcp"),
        ({"tools": [RESPONSE_TOOL] * 2}, "tools[1] repeats"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "tools": [{"type": "function", "name": "bus"}],
                },
                "tools": [RESPONSE_TOOL],
            },
            "allows bus",
        ),
        (
            {
                "input": [
                    *HELLO,
                    {"role": "assistant", "content": "So."},
                    {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
                ]
            },
            "leaves input[2] out",  # this template writes a call for each argument
        ),
        ({"input": [{"type": "item_reference"}]}, "input[0].id must be"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema must be"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"background": True}, "background"),
        ({"conversation": "c"}, "conversation"),
        ({"messages": HELLO}, "use input"),
        ({"n": 2}, "n is not supported"),
        ({"temperature": "hot"}, "temperature"),
    ],
)
def test_a_bad_response_request_is_refused_by_name(server, body, words):
    error = server.refusal(RESPONSES, {"input": "Hi"} | body)
    assert error["param"] == next(iter(body)) and words in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": []}, "at least one"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        ({"messages": user({"type": "server_tool_use"})}, "server_tool_use"),
        ({"messages": user({"type": "tool_result"})}, "messages[0].content[0].tool_use_id"),
        (
            {"messages": user({"type": "document", "source": {"type": "base64"}})},
            "a document's source",
        ),
        (
            {
                "messages": user({"type": "image", "source": {"type": "base64", "data": ""}}),
                "system": "a",
            },
            "messages[0].content[0].source is an image",
        ),
        ({"messages": user({"type": "text", "text": "a" * 3000})}, "prompt is too long"),
        ({"system": 3}, "system must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "web_search_20250305"),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"compaction": {"type": "summarize"}}, "compaction"),
        ({"thread": {"type": "fork"}}, "thread.type"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"output_config": {"format": {"schema": {"not": {}}}}}, "output_config.format"),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_bad_message_request_is_refused_by_name(server, body, words):
    reply = server.request("POST", MESSAGES, {"messages": HELLO} | body)
    assert words in anthropic_error(reply, 400, "invalid_request_error")


def test_refusals_before_the_route_have_anthropics_shape(server):
    for method, path, body, headers, status, kind in [
        ("POST", MESSAGES, b"{", {}, 400, "invalid_request_error"),
        ("POST", MESSAGES, {}, {"Origin": "http://other.test"}, 403, "permission_error"),
        ("POST", MESSAGES, {"model": "x", "messages": HELLO}, {}, 404, "not_found_error"),
        ("GET", f"{MESSAGES}/batches", None, {}, 404, "not_found_error"),
        ("GET", MESSAGES, None, {}, 405, "invalid_request_error"),
        ("POST", MESSAGES, None, {"Content-Length": str(1 << 30)}, 413, "request_too_large"),
    ]:
        anthropic_error(server.request(method, path, body, headers), status, kind)


def test_the_routes_of_responses_that_are_not_built_say_so(server):
    with pytest.raises(openai.NotFoundError, match="compaction is not supported"):
        server.client.responses.compact(model="m", input="Hi")
    with pytest.raises(openai.BadRequestError, match="no response runs in the background"):
        server.client.responses.cancel("resp_a")
    assert "DELETE" in error_of(server.request("PUT", f"{RESPONSES}/resp_a"), 405)["message"]


def test_a_pause_or_a_full_context_is_not_the_token_limit(server):
    endless = {"max_tokens": 490_000, "ignore_eos": True}
    reply = ask(
        server, MESSAGES, endless | {"messages": user({"type": "text", "text": "a" * 1900})}
    )
    assert reply["stop_reason"] == "model_context_window_exceeded"
    with (
        Server(tiny_model("llama"), *ENDLESS_CONTEXT, "--server-dev-mode") as paused,
        paused.begin(MESSAGES, endless | {"messages": HELLO}) as message,
        paused.begin(RESPONSES, endless | {"input": "Hi", "stream": True}) as response,
    ):
        paused.wait_for_metrics(num_requests_running=2)
        paused.post("/pause?mode=abort", {})
        assert "a pause" in anthropic_error(read_reply(message), 503, "overloaded_error")
        failed = EVENT[RESPONSES].validate_python(named_events(read_reply(response).body)[-1])
        assert failed.type == "response.failed"
        error_of(paused.request("GET", f"{RESPONSES}/{failed.response.id}"), 404)


def test_a_full_queue_and_a_stream_that_fails_late():
    flags = [*ENDLESS_CONTEXT, "--shutdown-timeout", 0, "--max-num-queued-reqs", 2]
    endless = {"max_tokens": 490_000, "ignore_eos": True, "stream": True}
    with (
        Server(tiny_model("llama"), *flags) as server,
        server.begin(MESSAGES, endless | {"messages": HELLO}) as message,
        server.begin(RESPONSES, endless | {"input": "Hi"}) as response,
    ):
        for connection in (message, response):
            connection.recv(1, socket.MSG_PEEK)
        anthropic_error(server.request("POST", MESSAGES, {}), 429, "rate_limit_error")
        server.refusal(RESPONSES, {}, 429)
        server.process.send_signal(signal.SIGTERM)
        assert named_events(read_reply(message).body)[-1]["error"]["type"] == "overloaded_error"
        *earlier, error, failed = named_events(read_reply(response).body)
        assert EVENT[RESPONSES].validate_python(error).sequence_number == len(earlier)
        assert EVENT[RESPONSES].validate_python(failed).response.error.code == "server_error"
        assert server.process.wait(PATIENCE_S) == 0


def test_a_batch_takes_both_routes(speaker, tmp_path):
    bodies = {RESPONSES: {"input": "Hi"}, MESSAGES: {"messages": HELLO}}
    lines = [json.dumps({"custom_id": url, "url": url, "body": bodies[url]}) for url in bodies]
    (tmp_path / "in").write_text("\n".join(lines))
    done = dunlin("run-batch", speaker, "-i", tmp_path / "in", "-o", "-")
    results = {
        r["custom_id"]: r["response"]["body"] for r in map(json.loads, done.stdout.splitlines())
    }
    assert results[RESPONSES]["output"][0]["content"][0]["text"] == "Hm."
    assert results[MESSAGES]["content"][0]["thinking"] == "Hm."
