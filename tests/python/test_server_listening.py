"""The server over TLS, on a Unix socket, and behind a proxy's prefix."""

import contextlib
import json
import re
import socket
import ssl
import stat
import subprocess
import time
from http.client import HTTPException, HTTPResponse
from urllib.parse import urljoin

import pytest
from cli_helpers import write_reciter
from serving import (
    COMPLETIONS,
    ENDLESS_CONTEXT,
    PATIENCE_S,
    Server,
    failure_of,
    parse_events,
    read_reply,
    request_bytes,
    wait_for,
)

LETTERS = {"prompt": "u", "temperature": 0}
DIGITS = {"prompt": "0", "temperature": 0, "max_tokens": 490_000, "stream": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """NAME.crt and NAME.key. Only the client's is signed by the authority."""
    folder = tmp_path_factory.mktemp("pems")
    signed = "-CA authority.crt -CAkey authority.key"
    for name, more in [("authority", ""), ("server", ""), ("stranger", ""), ("client", signed)]:
        line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        line += f" -subj /CN={name} -addext subjectAltName=DNS:localhost"
        line += f" -keyout {name}.key -out {name}.crt {more}"
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    return folder


class Listener(Server):
    """A server on a Unix socket if there is a path, and with TLS if there are certificates."""

    def __init__(self, model, *flags, path=None, pems=None, **popen):
        self.path, self.pems = path, pems
        flags += ("--uds", path) if path else ()
        if pems:
            flags += ("--ssl-certfile", pems / "server.crt", "--ssl-keyfile", pems / "server.key")
        super().__init__(model, *flags, **popen)

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"Serving .* at https?(?:\+unix:.*|://.*:(\d+))\n", self.log)

        self.port = int(wait_for(address)[1] or 0)
        self.client = contextlib.ExitStack()
        return self

    def connect_plainly(self):
        if not self.path:
            return super().connect()
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE_S)
        connection.connect(str(self.path))
        return connection

    def connect(self, identity=None, version=ssl.TLSVersion.TLSv1_3):
        if not self.pems:
            return self.connect_plainly()
        context = ssl.create_default_context(cafile=self.pems / "server.crt")
        context.maximum_version = version
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if identity:
            context.load_cert_chain(self.pems / f"{identity}.crt", self.pems / f"{identity}.key")
        return context.wrap_socket(self.connect_plainly(), server_hostname="localhost")

    def ask(self, path, body, headers="", **how):
        with self.connect(**how) as connection:
            connection.sendall(request_bytes(path, body, headers=headers))
            return read_reply(connection)


@pytest.fixture(scope="module", params=["tls", "unix", "both"])
def server(request, model, pems, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s" if request.param != "tls" else None
    flags = [*ENDLESS_CONTEXT, "--idle-timeout", 1, "--root-path", "/a/b/", "--threads", 1]
    flags += ["--allowed-origins", "http://page", "--allow-credentials"]
    with Listener(model, *flags, path=path, pems=None if request.param == "unix" else pems) as up:
        yield up


def test_replies_come_whole_and_streamed(server):
    reply = server.ask(COMPLETIONS, LETTERS | {"user": "a" * 3_000_000}, "Origin: http://page\r\n")
    assert json.loads(reply.body)["choices"][0]["text"] == "vwxyz"
    assert reply.headers["Access-Control-Allow-Credentials"] == "true"
    events = parse_events(server.ask(COMPLETIONS, LETTERS | {"stream": True}).body)
    assert "".join(event["choices"][0]["text"] for event in events) == "vwxyz"


def test_routes_answer_with_and_without_the_prefix(server):
    starts = ["/a/b", "", "/a", "/a/bc", "/a/b/a/b"]
    statuses = [server.ask(start + COMPLETIONS, LETTERS).status for start in starts]
    assert statuses == [200, 200, 404, 404, 404]


def test_the_bare_prefix_leads_to_the_page_without_a_key(model):
    with Server(model, "--root-path", "/a/b", "--api-key", "k") as server:
        reply = server.request("GET", "/a/b")
        assert reply.status == 307
        place = urljoin("/a/b", reply.headers["Location"])
        assert place == "/a/b/" and b"chat.js" in server.request("GET", place).body
        assert [server.request("GET", path).status for path in ("/a", "/a/bc")] == [401, 401]
        assert server.request("POST", "/a/b", {}).status == 405


def test_a_client_that_leaves_ends_its_request(server):
    for body in (DIGITS, DIGITS | {"stream": False}):
        before = server.log.count(" 499 ")
        with server.begin(COMPLETIONS, body) as connection:
            assert not body["stream"] or connection.recv(1)
            server.ask(COMPLETIONS, LETTERS)
        wait_for(lambda before=before: server.log.count(" 499 ") > before)


def test_the_sender_of_a_refused_body_gets_the_refusal(server):
    assert server.ask("/absent", b"a" * 8_000_000).status == 404


@pytest.mark.heavy
def test_only_a_silent_client_is_dropped(server):
    with server.connect_plainly() as silent, server.connect() as slow:
        request = request_bytes(COMPLETIONS, LETTERS)
        for at in range(0, len(request), 2):
            slow.sendall(request[at : at + 2])
            time.sleep(0.04)
        assert read_reply(slow).status == 200
        while silent.recv(100):
            pass


@pytest.mark.parametrize(("demand", "admitted"), [(1, [None, "client"]), (2, ["client"])])
def test_clients_certificates_are_checked(model, pems, demand, admitted):
    flags = ["--ssl-ca-certs", pems / "authority.crt", "--ssl-cert-reqs", demand]
    with Listener(model, *flags, pems=pems) as server:
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            served = []
            for identity in (None, "stranger", "client"):
                with contextlib.suppress(OSError):
                    server.ask(COMPLETIONS, LETTERS, identity=identity, version=version)
                    served.append(identity)
            assert served == admitted
        with server.connect_plainly() as plain, pytest.raises((OSError, HTTPException)):
            plain.sendall(request_bytes(COMPLETIONS, LETTERS))
            read_reply(plain)


def test_bad_certificates_are_refused_before_the_model_loads(pems, tmp_path):
    certificate, key = pems / "server.crt", pems / "server.key"
    joined = tmp_path / "joined"
    joined.write_text(key.read_text() + certificate.read_text(), "utf-8-sig", newline="\r\n")
    for flags, message in [
        (["--ssl-certfile", joined, "--port", 0], "/absent/model"),
        (["--ssl-keyfile", key], "need --ssl-certfile"),
        (["--ssl-certfile", certificate], "no private key"),
        (["--ssl-certfile", "/dev/null"], "not in PEM format"),
        (["--ssl-certfile", tmp_path / "absent"], "--ssl-certfile: "),
        (["--ssl-certfile", certificate, "--ssl-keyfile", pems / "client.key"], "do not match"),
        (["--ssl-certfile", joined, "--ssl-cert-reqs", 2], "needs --ssl-ca-certs"),
        (["--ssl-certfile", joined, "--ssl-ca-certs", key], "no usable certificate"),
    ]:
        assert message in failure_of(*flags)[1]


def test_only_an_abandoned_socket_is_replaced(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    path, file, link = folder / "s", folder / "file", folder / "link"
    file.write_text("kept")
    link.symlink_to(path)
    with socket.socket(socket.AF_UNIX) as loading:
        loading.bind(str(path))
        assert "in use" in failure_of("--uds", path)[1]
    for other in (file, link, folder):
        assert "is no socket" in failure_of("--uds", other)[1]
    assert "1 to 107 bytes" in failure_of("--uds", folder / ("a" * 108))[1]
    with Listener(model, path=path, umask=0o077) as server:
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
        assert "in use" in failure_of("--uds", path)[1]
        assert server.ask(COMPLETIONS, LETTERS).status == 200
    assert "/absent/model" in failure_of("--uds", folder / "unused")[1]
    assert sorted(folder.iterdir()) == [file, link] and file.read_text() == "kept"
    with Listener(model, path=path):
        file.replace(path)
    assert path.read_text() == "kept"


@pytest.mark.heavy
def test_a_slow_reader_of_a_unix_socket_is_not_idle(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with (
        Listener(model, "--idle-timeout", 1, path=path) as server,
        server.begin("/tokenize", {"prompt": "a" * 600_000}) as connection,
    ):
        reply = HTTPResponse(connection)
        reply.begin()
        body = b""
        while piece := reply.read(50_000):
            body += piece
            time.sleep(0.08)
        assert json.loads(body)["count"] == 600_000
