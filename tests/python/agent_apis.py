"""Talks to /v1/responses and /v1/messages, and holds all that comes back to the SDKs' types."""

import json

import anthropic
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from serving import KEEP_ALIVE

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
WHOLE = {RESPONSES: Response, MESSAGES: Message}
EVENT = {RESPONSES: TypeAdapter(ResponseStreamEvent), MESSAGES: TypeAdapter(RawMessageStreamEvent)}


def anthropic_client(server, key="none"):
    http_client = anthropic.DefaultHttpxClient(trust_env=False)  # never through a proxy
    return anthropic.Anthropic(
        base_url=server.url, api_key=key, max_retries=0, http_client=http_client
    )


def named_events(body):
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        if block != KEEP_ALIVE:
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events


def ask(server, path, body, headers=None):
    """The reply, or the events of a stream."""
    reply = server.request("POST", path, body, headers)
    assert reply.status == 200, reply.body
    if not body.get("stream"):
        WHOLE[path].model_validate_json(reply.body, strict=True)
        return json.loads(reply.body)
    events = named_events(reply.body)
    for event in events:
        EVENT[path].validate_python(event)
    if path == RESPONSES:
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def anthropic_error(reply, status, kind):
    body = json.loads(reply.body)
    assert (reply.status, body["type"], body["error"]["type"]) == (status, "error", kind), body
    if status != 413:  # whose documented type the SDK does not list
        anthropic.types.ErrorResponse.model_validate(body)
    return body["error"]["message"]
