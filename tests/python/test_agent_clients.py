"""Agents' SDKs, at their defaults, complete a tool loop on a real model."""

import asyncio
import json
import os
import socket
from functools import wraps

import anthropic
import openai
import pytest
from serving import Server, wait_for

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("stream", [False, True])]
QUESTION = "Use the high_tide tool to find the time of high tide in Oban."
CALLED = []


def high_tide(harbour: str) -> str:
    """Gives the time of today's high tide in a harbour."""
    CALLED.append(harbour)
    return json.dumps({"harbour": harbour, "high_tide": {"Oban": "14:05"}[harbour]})


def check(answer):
    assert CALLED == ["Oban"]
    assert "14:05" in answer or "2:05" in answer


@pytest.fixture(scope="module")
def granite():
    flags = ["--override-generation-config", '{"temperature": 0, "max_new_tokens": 60}']
    with (
        Server("ibm-granite/granite-4.0-350m", *flags) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [key for key in os.environ if key.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        for vendor, url in [("OPENAI", f"{server.url}/v1"), ("ANTHROPIC", server.url)]:
            patch.setenv(f"{vendor}_BASE_URL", url)
            patch.setenv(f"{vendor}_API_KEY", "none")
        yield server


@pytest.fixture(autouse=True)
def only_the_server(granite, monkeypatch):
    """Stops any other connection before it is tried, and fails even if the SDK hides that."""
    reached, server = set(), ("127.0.0.1", int(granite.url.rpartition(":")[2]))

    def guard(owner, name, address_of):
        original = getattr(owner, name)

        def guarded(*arguments, **keywords):
            address = address_of(arguments)
            reached.add(address)
            if address != server:
                raise PermissionError(address)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda arguments: (os.fsdecode(arguments[0]), arguments[1]))
    guard(socket.socket, "connect", lambda arguments: arguments[1])
    yield
    assert reached == {server}


@pytest.fixture(autouse=True)
def through_the_agents_route(granite, request):
    CALLED.clear()
    start = len(granite.log)
    yield
    path = "/v1/messages" if "anthropic" in request.node.name else "/v1/responses"
    wait_for(lambda: granite.log[start:].count(f" POST {path} ") >= 2)
    assert "/v1/chat/completions" not in granite.log


@pytest.fixture(autouse=True)
def validated(monkeypatch):
    """Left to themselves, the clients build their types from a reply without checking it."""

    def strict(initialise):
        @wraps(initialise)
        def strictly(client, **keywords):
            initialise(client, **keywords | {"_strict_response_validation": True})

        return strictly

    for kind in (openai.OpenAI, openai.AsyncOpenAI, anthropic.Anthropic, anthropic.AsyncAnthropic):
        monkeypatch.setattr(kind, "__init__", strict(kind.__init__))


def test_openai(granite, stream):
    schema = {"type": "object", "properties": {"harbour": {"type": "string"}}}
    tool = {"type": "function", "name": "high_tide", "description": high_tide.__doc__}
    asked = {"model": "m", "tools": [tool | {"parameters": schema}]}

    def respond(**more):
        if not stream:
            return client.responses.create(**asked, **more)
        with client.responses.stream(**asked, **more) as events:
            return events.get_final_response()

    with openai.OpenAI() as client:
        first = respond(input=QUESTION)
        [call] = first.output
        output = high_tide(**json.loads(call.arguments))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        second = respond(input=[result], previous_response_id=first.id)
    check(second.output_text)
    assert second.usage.input_tokens_details.cached_tokens > 0


def test_anthropic(granite, stream):
    asked = {"model": "m", "max_tokens": 1024, "messages": [{"role": "user", "content": QUESTION}]}
    with anthropic.Anthropic() as client:
        runner = client.beta.messages.tool_runner(
            **asked, tools=[anthropic.beta_tool(high_tide)], stream=stream
        )
        check(runner.until_done().content[0].text)


def test_openai_agents(granite, stream):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent(name="Pilot", model="m", tools=[function_tool(high_tide)])

    async def run():
        # The SDK's own client would outlive this event loop.
        async with openai.AsyncOpenAI() as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
            if not stream:
                return await Runner.run(agent, QUESTION, run_config=config)
            result = Runner.run_streamed(agent, QUESTION, run_config=config)
            assert [event async for event in result.stream_events()]
            return result

    check(asyncio.run(run()).final_output)


@pytest.mark.parametrize("model", ["openai:m", pytest.param("anthropic:m", marks=pytest.mark.full)])
def test_pydantic_ai(granite, stream, model):
    from pydantic_ai import Agent

    async def run():
        async with Agent(model, tools=[high_tide]) as agent:
            if not stream:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    check(asyncio.run(run()))
