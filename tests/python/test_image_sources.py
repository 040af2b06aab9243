"""Where the server may get images from. Every host and file here is the test's own."""

import json
import os
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from certificates import private_tls
from cli_helpers import dunlin
from pictures import data_url, image_part, picture, saved
from serving import CHAT, ENDLESS_CONTEXT, HELLO, Server, read_reply, wait_for
from tiny_towers import tower_model

FILE = saved(picture())
MIB = 1 << 20
DIRECT = {"no_proxy": "*", "NO_PROXY": "*"}
pytestmark = pytest.mark.device("cpu")


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        kind, _, rest = self.path[1:].partition("/")
        if kind == "slow":
            self.server.released.wait()
        self.send_response({"to": 302, "loop": 307, "absent": 404}.get(kind, 200))
        self.send_header("Location", unquote(rest) if kind == "to" else self.path)
        if kind == "cut":
            self.send_header("Content-Length", str(len(FILE) + 1))
        if kind == "announced":
            self.send_header("Content-Length", str(49 * MIB))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"<html>" if kind == "page" else FILE)
            for _ in range(int(rest) if kind == "padded" else 0):
                self.wfile.write(bytes(MIB))
            while kind == "drip" and not self.server.released.wait(1):
                self.wfile.write(bytes(10))

    def log_message(self, *_):
        pass


@contextmanager
def hosting(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as host:
        host.asked, host.released = [], threading.Event()
        host.name = f"127.0.0.1:{host.server_port}"
        host.url = f"{'https' if tls else 'http'}://{host.name}"
        if tls:
            host.socket = tls.wrap_socket(host.socket, server_side=True)
        threading.Thread(target=host.serve_forever, args=[0.02]).start()
        try:
            yield host
        finally:
            host.released.set()
            host.shutdown()


@pytest.fixture(scope="module")
def allowed():
    with hosting() as host:
        yield host


@pytest.fixture(scope="module")
def unlisted():
    with hosting() as host:
        yield host


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Of which only `open` is allowed."""
    root = tmp_path_factory.mktemp("files")
    for name in ("open/a b.png", "open/deep/c.png", "opener/a.png", "private.png"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(FILE)
    (root / "open/within.png").symlink_to("deep/c.png")
    (root / "open/out.png").symlink_to("../private.png")
    (root / "open/up").symlink_to(root)
    os.mkfifo(root / "open/pipe.png")
    for name, size in (("large", 49), ("bulky", 47)):
        with open(root / f"open/{name}.png", "wb") as padded:
            padded.write(FILE)
            padded.truncate(size * MIB)
    return root


@pytest.fixture(scope="module")
def server(allowed, files):
    flags = ["--allowed-media-domains", allowed.name, "--allowed-local-media-path", files / "open"]
    with Server(tower_model("qwen2_5_vl"), *flags, environment=DIRECT) as started:
        yield started


def body(*urls):
    messages = [*HELLO, {"role": "user", "content": list(map(image_part, urls))}]
    return {"messages": messages, "temperature": 0, "max_tokens": 2, "logprobs": True}


def answer(server, url):
    return server.post(CHAT, body(url))["choices"][0]["logprobs"]


def refusal(server, *urls):
    """Of the last."""
    place, _, why = server.refusal(CHAT, body(*urls))["message"].partition(": ")
    assert place == f"messages[1].content[{len(urls) - 1}]"
    return why


def test_nothing_is_fetched_or_read_by_default(unlisted, files):
    with Server(tower_model("qwen2_5_vl"), environment=DIRECT) as plain:
        assert "--allowed-media-domains" in refusal(plain, f"{unlisted.url}/a")
        assert "--allowed-local-media-path" in refusal(plain, (files / "private.png").as_uri())
    assert unlisted.asked == []


def test_an_allowed_host_is_asked_for_just_the_url(server, allowed):
    wanted = answer(server, data_url(FILE))
    for path in ("a", "to//a", f"to/{allowed.url}/to//a"):
        assert answer(server, f"{allowed.url}/{path}") == wanted
    secrets = {"Authorization": "Bearer secret", "Cookie": "secret"}
    assert server.request("POST", CHAT, body(f"{allowed.url}/a"), secrets).status == 200
    assert "secret" not in str(allowed.asked[-1][1])


def test_a_signed_url_arrives_as_it_was_written(server, allowed):
    path = "/a%2Fb%20c?signature=a%2Bb%3D&x=1+2"
    for start in ("", "/to/", f"/to/{allowed.url}"):
        answer(server, allowed.url + start + (quote(path) if start else path))
        assert allowed.asked[-1][0] == path


def test_https_needs_a_certificate_that_is_trusted_and_names_the_host(allowed, unlisted, tmp_path):
    (tmp_path / "other").mkdir()
    (tls, certificate), (unknown, _) = private_tls(tmp_path), private_tls(tmp_path / "other")
    with hosting(tls) as secure, hosting(unknown) as stranger:
        misnamed = f"localhost:{secure.server_port}"
        flags = ["--allowed-media-domains", allowed.name, secure.name, stranger.name, misnamed]
        variables = DIRECT | {"SSL_CERT_FILE": str(certificate)}
        with Server(tower_model("qwen2_5_vl"), *flags, environment=variables) as server:
            assert "certificate" in refusal(server, f"{stranger.url}/a")
            assert "certificate" in refusal(server, f"https://{misnamed}/a")
            assert secure.asked == stranger.asked == []
            wanted = answer(server, data_url(FILE))
            for start in (secure.url, f"{secure.url}/to/", f"{allowed.url}/to/{secure.url}"):
                assert answer(server, f"{start}/a") == wanted
            away = f"{secure.url}/to/{unlisted.url}/a"
            assert "--allowed-media-domains" in refusal(server, away) and unlisted.asked == []


def test_the_other_routes_fetch_too(server, allowed):
    url, before = f"{allowed.url}/a", len(allowed.asked)
    item = {"role": "user", "content": [{"type": "input_image", "image_url": url}]}
    server.post("/v1/responses", {"input": [item], "max_output_tokens": 1})
    item["content"] = [{"type": "image", "source": {"type": "url", "url": url}}]
    server.post("/v1/messages", {"messages": [item], "max_tokens": 1})
    assert len(allowed.asked) == before + 2


def test_no_other_host_is_reached(server, allowed, unlisted, files):
    for url in (
        f"{unlisted.url}/a",
        f"http://{allowed.name}@{unlisted.name}/a",
        f"{allowed.url}/to/{unlisted.url}/a",
        f"{allowed.url}/to///{unlisted.name}/a",
    ):
        assert "--allowed-media-domains" in refusal(server, data_url(FILE), url)
    assert "valid" in refusal(server, f"ftp://{unlisted.name}/a")
    assert "file" in refusal(server, f"{allowed.url}/to/{(files / 'open/deep/c.png').as_uri()}")
    assert unlisted.asked == []


@pytest.mark.parametrize(
    "path, words",
    [
        ("absent", "status 404"),
        ("loop", "10 redirects"),
        ("page", "PNG"),
        ("cut", "partial file"),
        ("announced", "48 MiB"),
        ("padded/49", "48 MiB"),
    ],
)
def test_a_bad_reply_is_refused(server, allowed, path, words):
    assert words in refusal(server, f"{allowed.url}/{path}")


@pytest.mark.heavy
def test_a_request_has_a_budget_of_bytes(server, allowed):
    assert "192 MiB" in refusal(server, *[f"{allowed.url}/padded/40"] * 5)


@pytest.mark.heavy
@pytest.mark.full
def test_unfinished_requests_share_a_budget_which_comes_back(files):
    bulky = (files / "open/bulky.png").as_uri()
    flags = ["--allowed-local-media-path", files / "open", "--threads=1", *ENDLESS_CONTEXT]
    endless = body(bulky) | {"stream": True, "max_tokens": 400_000, "ignore_eos": True}
    with hosting() as host:
        flags += ["--allowed-media-domains", host.name]
        with Server(tower_model("qwen2_5_vl"), *flags, environment=DIRECT) as server:
            with ExitStack() as connections:
                for count in [4] * 10 + [2]:
                    waiting = body(*[bulky] * count, f"{host.url}/drip")
                    connections.enter_context(server.begin(CHAT, waiting))
                wait_for(lambda: len(host.asked) == 11)
                connections.enter_context(server.begin(CHAT, endless))  # 2,021 MiB with this
                server.wait_for_metrics(num_requests_running=1)
                for url in (bulky, data_url(FILE + bytes(30 * MIB))):
                    assert "2048 MiB" in server.refusal(CHAT, body(url), 429)["message"]
            server.wait_until_idle()
            assert answer(server, bulky)


@pytest.mark.parametrize(
    "name, count",
    [("deep/c.png", 2), pytest.param("bulky.png", 12, marks=[pytest.mark.heavy, pytest.mark.full])],
)
def test_a_batch_reads_files_and_waits_for_room(files, tmp_path, name, count):
    line = {"url": CHAT, "body": body(*[(files / "open" / name).as_uri()] * 4)}
    lines, results = tmp_path / "lines", tmp_path / "results"
    lines.write_text("".join(json.dumps(line | {"custom_id": str(i)}) + "\n" for i in range(count)))
    words = ["-i", lines, "-o", results, "--allowed-local-media-path", files / "open"]
    dunlin("run-batch", tower_model("qwen2_5_vl"), *words, patience_s=400)
    replies = [json.loads(line)["response"] for line in results.read_text().splitlines()]
    assert [reply["status_code"] for reply in replies] == [200] * count


def test_a_slow_host_holds_up_only_its_request(server, allowed):
    with server.begin(CHAT, body(f"{allowed.url}/slow")) as waiting:
        wait_for(lambda: allowed.asked and allowed.asked[-1][0] == "/slow")
        assert answer(server, f"{allowed.url}/a")
        allowed.released.set()
        assert read_reply(waiting).status == 200


def test_files_are_read_only_within_the_folder(server, files):
    wanted, root = answer(server, data_url(FILE)), files.as_uri()
    for name in ("a%20b.png", "deep/c.png", "within.png"):
        assert answer(server, f"{root}/open/{name}") == wanted
    outside = ["private.png", "opener/a.png", "open/../private.png", "open/%2e%2e/private.png"]
    outside += ["open/..%2fprivate.png", "open/out.png", "open/up/private.png"]
    no_files = ["open/absent.png", "open/deep", "open/pipe.png"]
    [why] = {refusal(server, f"{root}/{name}") for name in outside + no_files}
    assert "--allowed-local-media-path" in why
    assert "48 MiB" in refusal(server, f"{root}/open/large.png")
