"""What an operator sees of a server: its log, requests' ids and the counts of statuses."""

import copy
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from cli_helpers import dunlin
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    Server,
    failure_of,
    parse_events,
    read_reply,
    wait_for,
)
from tiny import tiny_model

SHORT = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}
JSON = ["--logging-config.formatter", "json"]
LINE = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (DEBUG|INFO|WARNING|ERROR|CRITICAL) \S.*"
)
HOSTILE = 'x\\\n2027-01-01T00:00:00.000Z ERROR\r\x1b[2J\x7f\x85\x9b\u2028\u202eé"'


@pytest.fixture(scope="module")
def server():
    with Server(tiny_model(), "--enforce-eager", environment={"TZ": "XXX-5"}) as started:
        yield started


@pytest.fixture(scope="module")
def json_server():
    with Server(tiny_model(), "--enforce-eager", *JSON, "-tp", 2) as started:
        yield started


def line_of(server, reply):
    name = f'"{reply.headers["X-Request-Id"]}"'
    [line] = wait_for(lambda: [line for line in server.log.split("\n")[:-1] if name in line])
    return line


def logged(server, *request):
    return line_of(server, server.request(*request))


def test_the_start_says_what_runs(server):
    report = json.loads(dunlin("inspect", tiny_model(), "--json").stdout)
    lines = server.log.splitlines()
    assert all(LINE.fullmatch(line) for line in lines)
    assert "INFO --enforce-eager has no effect" in lines[0]
    age = datetime.now(UTC) - datetime.fromisoformat(lines[0].split()[0])
    assert abs(age) < timedelta(hours=4)  # so the time is not the zone's
    for fact in [
        f"Dunlin {dunlin('--version').stdout.split()[1]} ",
        f"Device: {report['device']} (",
        f"Context: {report['max_model_len']} tokens",
        f"B for {report['kv_cache_tokens']} tokens",
        "Tool call parser: none; reasoning parser: none",
    ]:
        assert fact in server.log


def test_a_line_says_why_a_request_was_refused(server):
    assert f" INFO 127.0.0.1 POST {COMPLETIONS} 200 prompt=" in logged(
        server, "POST", COMPLETIONS, SHORT
    )
    for request, status, reason in [
        (("POST", COMPLETIONS, SHORT | {"n": "two"}), 400, "n must be an integer"),
        (("POST", COMPLETIONS, {"prompt": [1] * 9000}), 400, "maximum context length"),
        (("POST", COMPLETIONS, SHORT | {"model": "gpt"}), 404, "`gpt` does not exist"),
        (("POST", CHAT, b"{"), 400, "the request"),
        (("GET", CHAT), 405, "takes POST"),
        (("GET", "/health", None, {"Origin": "http://a.example"}), 403, "--allowed-origins"),
    ]:
        assert re.search(f' WARNING .* {status} .* reason=".*{reason}', logged(server, *request))
    assert " prompt=" not in logged(server, "POST", COMPLETIONS, {"prompt": [1] * 9000})


def test_json_has_the_same_as_members(json_server):
    reply = json_server.request("POST", COMPLETIONS, SHORT, {"X-Request-Id": "one"})
    served = json.loads(line_of(json_server, reply))
    expected = {"levelname": "INFO", "request_id": "one", "path": COMPLETIONS, "status": 200}
    expected |= {
        "prompt_tokens": json.loads(reply.body)["usage"]["prompt_tokens"],
        "output_tokens": 3,
    }
    assert expected.items() <= served.items()
    refused = json.loads(logged(json_server, "GET", CHAT))
    assert (refused["levelname"], refused["reason"]) == ("WARNING", "this route takes POST")
    records = [json.loads(line) for line in json_server.log.splitlines()]
    assert all(r.keys() >= {"asctime", "levelname", "name", "process", "message"} for r in records)
    assert "--enforce-eager" in records[0]["message"]


def test_a_failed_start_is_a_line_of_the_log():
    status, log = failure_of("--port", 0, *JSON, "--log-level", "CRITICAL")
    assert (status, json.loads(log)["levelname"]) == (1, "CRITICAL")
    for flags in [("--logging-config.formatter", "xml"), ("--logging-config", '{"level": 1}')]:
        status, message = failure_of(*flags, "--headless")
        assert status == 2 and "--logging-config" in message and "--headless" in message


def test_a_clients_text_stays_text(server, json_server):
    for each in (server, json_server):
        lines = [
            logged(each, "POST", COMPLETIONS, SHORT | {"model": HOSTILE}),
            logged(each, "GET", "/v1/models/a%0A%1B%FF%C2%9B%20200"),
        ]
        assert all(line.isprintable() for line in lines)
        assert "/v1/models/a??????200 404 " in lines[1]
    assert HOSTILE in json.loads(lines[0])["reason"]
    assert all(LINE.fullmatch(line) for line in server.log.splitlines())
    assert " ERROR " not in server.log


def variants(value, secrets):
    """The value with each of its parts in turn replaced."""
    yield from secrets
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in variants(value[key], secrets):
                changed = copy.copy(value)
                changed[key] = part
                yield changed


def test_no_field_brings_its_text_into_the_log(server):
    schema = {"type": "object", "properties": {"a": {"enum": ["b"]}, "c": {"$ref": "#"}}}
    function = {"name": "f", "description": "d", "parameters": schema}
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    parts = [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
    bodies = [
        (
            COMPLETIONS,
            SHORT | {"stop": ["a"], "logit_bias": {"1": 1}, "bad_words": ["a"], "suffix": None},
        ),
        (COMPLETIONS, SHORT | {"prompt": [[1]], "cache_salt": "a", "seed": 1}),
        (COMPLETIONS, SHORT | {"structured_outputs": {"json": schema}}),
        *[(COMPLETIONS, SHORT | {"structured_outputs": {k: "a"}}) for k in ("regex", "grammar")],
        (CHAT, {"messages": parts, "max_tokens": 1, "chat_template_kwargs": {"a": 1}}),
        (CHAT, {"messages": [{"role": "user", "content": [image]}], "max_tokens": 1}),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [call]}], "max_tokens": 1}),
        (
            CHAT,
            {
                "messages": HELLO,
                "tools": [{"type": "function", "function": function}],
                "tool_choice": "required",
                "max_tokens": 1,
            },
        ),
        ("/v1/messages", {"messages": parts, "system": "a", "max_tokens": 1}),
        ("/v1/responses", {"input": HELLO, "instructions": "a", "max_output_tokens": 1}),
    ]
    secrets = ["hush", '(a" hush', ["hush"], {"a": "hush"}]
    quoted = 0
    for path, body in bodies:
        for changed in variants(body, secrets):
            if isinstance(changed, dict):
                reply = server.request("POST", path, {"max_tokens": 1} | changed)
                quoted += reply.status == 400 and b"hush" in reply.body
    logged(server, "GET", "/v1/models?key=hush", None, {"Authorization": "Bearer hush"})
    assert quoted > 50
    assert [line for line in server.log.splitlines() if "hush" in line] == []


def test_unfinished_requests_are_logged_by_their_ids():
    flags = ["--shutdown-timeout", 0, "--disable-access-log-for-endpoints", "/metrics"]
    with Server(tiny_model(), *ENDLESS_CONTEXT, *flags) as server:
        with server.begin(COMPLETIONS, ENDLESS | {"request_id": "left"}):
            server.wait_for_metrics(num_requests_running=1)
        server.wait_until_idle()
        with server.begin(COMPLETIONS, ENDLESS | {"request_id": "cut"}) as connection:
            server.wait_for_metrics(num_requests_running=1)
            server.process.terminate()
            assert read_reply(connection).headers["X-Request-Id"] == "cut"
        server.process.wait()
        assert re.search(r' INFO .* 499 .*request_id="left"', server.log)
        assert re.search(r' ERROR .* 503 .*request_id="cut" reason="the server shut', server.log)


def test_debugging_shows_the_whole_reason():
    with Server(tiny_model(), "--log-level", "DEBUG") as server:
        assert "hush" in logged(server, "POST", COMPLETIONS, {"n": "hush"})


@pytest.mark.parametrize(
    "flags, shown",
    [
        (["--disable-access-log-for-endpoints", "/health, /metrics"], ["/ping", "/absent"]),
        (["--uvicorn-log-level", "warning"], ["/absent"]),
        (["--disable-uvicorn-access-log"], []),
    ],
)
def test_requests_can_be_silenced(flags, shown):
    with Server(tiny_model(), *flags) as server:
        for path in ["/health", "/metrics?a=1", "/ping", "/absent"]:
            server.request("GET", path)
        server.process.terminate()
        server.process.wait()
        assert re.findall(r" GET (\S+)", server.log) == shown


def test_every_reply_has_the_id(server):
    given = 'trace "7"\\a'
    for request in [
        ("POST", COMPLETIONS, SHORT),
        ("POST", COMPLETIONS, SHORT | {"stream": True}),
        ("POST", COMPLETIONS, b"{"),
        ("POST", "/v1/messages", {}),
        ("GET", "/absent", None),
        ("OPTIONS", CHAT, None),
        ("GET", "/", None),
    ]:
        echoed = server.request(*request, {"x-request-id": given})
        assert echoed.headers.get_all("X-Request-Id") == [given]
        assert re.fullmatch("[0-9a-f]{32}", server.request(*request).headers["X-Request-Id"])
    with server.connect() as connection:
        head = f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nX-Request-Id: 7\r\nContent-Length: {1 << 40}"
        connection.sendall(head.encode() + b"\r\n\r\n")
        reply = read_reply(connection)
        assert (reply.status, reply.headers["X-Request-Id"]) == (413, "7")


def test_the_id_names_the_reply(server):
    def ids(header=None, **body):
        headers = {"X-Request-Id": header} if header else {}
        reply = server.request("POST", CHAT, {"messages": HELLO, "max_tokens": 2} | body, headers)
        events = parse_events(reply.body) if "stream" in body else [json.loads(reply.body)]
        assert {event["id"] for event in events} == {"chatcmpl-" + reply.headers["X-Request-Id"]}
        return reply.headers["X-Request-Id"]

    assert ids('a"b') == ids(request_id='a"b', stream=True) == ids('a"b', request_id="c") == 'a"b'
    assert ids("a" * 256) == "a" * 256
    drawn = [ids(), ids("a" * 257), ids("é"), *(ids(request_id=x) for x in ["a\r\nb: c", "a\0", 7])]
    assert len(set(drawn)) == len(drawn) and {len(each) for each in drawn} == {32}
    # Whoever knows a stored response's id can read it, so no client chooses that.
    body = {"input": "a", "max_output_tokens": 1, "request_id": "chosen"}
    assert "chosen" not in server.post("/v1/responses", body)["id"]


def test_metrics_count_statuses_under_bounded_labels():
    with Server(tiny_model(), "--no-enable-request-id-headers") as server:
        for i in range(3):
            server.post(COMPLETIONS, SHORT | {"stream": i == 0})
            server.request("GET", f"/absent{i}")
            server.request(f"METHOD{i}", CHAT)
            server.request("GET", f"/v1/responses/{i}")
        server.refusal(COMPLETIONS, {})
        for probe in ["/health", "/ping", "/version", "/metrics"]:
            assert "X-Request-Id" not in server.request("GET", probe).headers
        samples = [sample for family in server.metric_families() for sample in family.samples]

    def values(name, *labels):
        return {tuple(map(s.labels.get, labels)): s.value for s in samples if s.name == name}

    assert values("http_requests_total", "handler", "method", "status") == {
        (COMPLETIONS, "POST", "2xx"): 3,
        (COMPLETIONS, "POST", "4xx"): 1,
        ("none", "GET", "4xx"): 3,
        (CHAT, "other", "4xx"): 3,
        ("/v1/responses/{response_id}", "GET", "4xx"): 3,
    }
    assert values("http_request_duration_seconds_bucket", "handler", "le")[COMPLETIONS, "+Inf"] == 4
    assert values("http_request_duration_highr_seconds_count") == {(): 13}
