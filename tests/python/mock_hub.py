"""A Hugging Face hub on loopback. Like the real one, it sends small files through a relative
redirect and large ones to storage on another origin, and it can be told to misbehave."""

import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

Seen = namedtuple("Seen", "server method path headers")
LARGE = (".safetensors", ".bin", ".gguf")


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def etag_of(name, data):
    return hashlib.sha256(data).hexdigest() if name.endswith(LARGE) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server.hub
        hub.seen.append(Seen(self.server.role, self.command, self.path, self.headers))
        for fault in hub.faults:
            if fault["times"] and fault["method"] == self.command and fault["part"] in self.path:
                fault["times"] -= 1
                return fault["action"](self)
        return hub.answer(self, urlsplit(self.path).path)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def send_file(self, data, headers=None, cut_at=None):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        part = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.reply(206 if start else 200, data[start:], {**part, **(headers or {})}, cut_at)

    def hang(self):
        self.server.hub.stopping.wait()
        self.close_connection = True


class Server(ThreadingHTTPServer):
    def __init__(self, hub, role, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class MockHub:
    """Holds one repository."""

    def __init__(self, repo, tls=None):
        self.repo = repo
        self.commits, self.refs, self.blobs = {}, {}, {}
        self.gate = None  # the token that opens a gated repository
        self.seen, self.faults = [], []
        self.stopping = threading.Event()
        self.front, self.storage = Server(self, "hub", tls), Server(self, "storage", tls)
        self.url = self.front.url

    def stop(self):
        self.stopping.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = git_hash(repr(files).encode())
        self.commits[commit], self.refs[ref] = files, commit
        self.blobs |= {etag_of(name, data): data for name, data in files.items()}
        return commit

    def fail(self, method, part, action, times=-1):
        """Lets `action(handler)` answer the next requests whose path has `part`."""
        self.faults.append({"method": method, "part": part, "action": action, "times": times})

    def storage_reads(self):
        """The Range header, or None, of each download of a large file."""
        reads = [seen for seen in self.seen if seen.server == "storage" and seen.method == "GET"]
        return [seen.headers["Range"] for seen in reads]

    def answer(self, request, path):
        if path.startswith("/blob/"):
            return request.send_file(self.blobs[path[6:]], {"ETag": '"of-the-storage"'})
        for prefix in ("/api/models/", "/api/resolve-cache/", "/"):
            if path.startswith(f"{prefix}{self.repo}/"):
                route, revision, *name = path[len(prefix + self.repo) + 1 :].split("/")
                break
        else:
            return request.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(unquote(revision), revision)
        if commit not in self.commits:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if route == "resolve":
            return self.resolve(request, commit, unquote("/".join(name)), prefix != "/")
        return request.reply(200, json.dumps(self.listing(route, commit)).encode())

    def listing(self, route, commit):
        files = self.commits[commit]
        if route == "revision":
            return {"id": self.repo, "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        tree = []
        for name, data in files.items():
            tree.append({"type": "file", "path": name, "size": len(data), "oid": git_hash(data)})
            if name.endswith(LARGE):
                tree[-1]["lfs"] = {"oid": etag_of(name, data), "size": len(data), "pointerSize": 1}
        return tree

    def resolve(self, request, commit, name, redirected):
        if self.gate and request.headers["Authorization"] != f"Bearer {self.gate}":
            status = 403 if request.headers["Authorization"] else 401
            return request.reply(status, headers={"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": commit}
        data = self.commits[commit].get(name)
        if data is None:
            return request.reply(404, headers={**headers, "X-Error-Code": "EntryNotFound"})
        etag = etag_of(name, data)
        if redirected:
            return request.send_file(data, {**headers, "ETag": f'W/"{etag}"'})
        headers["X-Linked-Etag"] = f'"{etag}"'
        if name.endswith(LARGE):
            headers["X-Linked-Size"] = len(data)
            headers["Location"] = f"{self.storage.url}/blob/{etag}?signature=signed-secret"
            return request.reply(302, b"Found", headers)
        headers["Location"] = f"/api/resolve-cache/{self.repo}/resolve/{commit}/{quote(name)}"
        return request.reply(307, b"Moved", headers)
