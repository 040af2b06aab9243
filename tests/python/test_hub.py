"""Finding and downloading a model's files, with huggingface_hub as the judge of the cache."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import time

import huggingface_hub
import pytest
from certificates import private_tls
from hub_client import (
    BLOB,
    BLOB_ETAG,
    CONFIG,
    DRAFT_WEIGHTS,
    INVALID,
    IO,
    NEEDED,
    NETWORK,
    NOT_FOUND,
    REPO,
    SMALL,
    TEXT,
    TOKEN,
    UNNEEDED,
    UNSUPPORTED,
    WEIGHTS,
    Client,
    contents,
    index_of,
)
from huggingface_hub.utils import WeakFileLock
from mock_hub import Handler, MockHub, etag_of


@pytest.fixture
def hub():
    hub = MockHub(REPO)
    hub.publish(NEEDED | UNNEEDED)
    yield hub
    hub.stop()


@pytest.fixture
def client(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return Client(hub, tmp_path, os.environ)


def answering(status, body=b"", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.reply(status, body, named)


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"it ended without saying {text}"


# Names


def test_a_folder_is_passed_through_and_beats_an_id(client, hub):
    (client.home / REPO).mkdir(parents=True)
    assert str(client.fetch()) == REPO
    assert hub.seen == [] and not client.cache.exists()


@pytest.mark.parametrize("name", ["", "./tiny", "/no/tiny", "a/b/c", "a/", "../b", "a--b", "a b"])
def test_a_name_that_cannot_be_an_id_is_not_sent(client, hub, name):
    assert "neither a folder nor a hub id" in client.refusal(NOT_FOUND, name=name)
    assert hub.seen == []


def test_a_file_in_place_of_a_folder(client):
    (client.home / "a.safetensors").touch()
    assert "cannot open a.gguf" in client.refusal(NOT_FOUND, name="a.gguf")
    assert "name the folder" in client.refusal(INVALID, name="a.safetensors")


def test_a_misspelt_id_or_revision(client):
    message = client.refusal(NOT_FOUND, name="owner/tinny")
    assert "owner/tinny is neither a folder nor a model" in message and "spelling" in message
    assert "has no revision mian" in client.refusal(NOT_FOUND, "revision=mian")
    assert "revision must be" in client.refusal(INVALID, "revision=../../x")
    assert not client.cache.exists()


def test_revisions(client, hub):
    files = NEEDED | {"config.json": b"{}"}
    commit = hub.publish(files, ref="refs/pr/1")
    assert contents(client.fetch()) == NEEDED
    folder = client.fetch("revision=refs/pr/1")
    assert contents(folder) == files
    assert hub.storage_reads() == [None], "the commits share their weights"
    found = client.python("snapshot_download", revision="refs/pr/1", local_files_only=True)
    assert found == folder
    hub.seen.clear()
    assert client.fetch(f"revision={commit}") == folder
    assert hub.seen == [], "a commit cannot change"


# Which files


def test_only_the_sets_asked_for_are_fetched(client, hub):
    templates = {"chat_template.jinja": b"", "additional_chat_templates/a b#.jinja": b"{{ 1 }}"}
    hub.publish(NEEDED | UNNEEDED | templates)
    assert contents(client.fetch(sets=[CONFIG])).keys() == {"config.json", "generation_config.json"}
    assert contents(client.fetch(sets=[TEXT])) == SMALL | templates
    assert contents(client.fetch(sets=[WEIGHTS])) == NEEDED | templates


def test_the_shards_that_the_index_names(client, hub):
    files = SMALL | {"a.safetensors": BLOB, "deep/er/b.safetensors": b"b"}
    files |= index_of("a.safetensors", "deep/er/b.safetensors", "a.safetensors")
    hub.publish(files | {"consolidated.safetensors": b"the same again"})
    folder = client.fetch()
    assert contents(folder) == files
    assert client.fetch(HF_HUB_OFFLINE=1) == folder
    (folder / "a.safetensors").resolve().unlink()
    client.finish(client.start(HF_HUB_OFFLINE=1), NOT_FOUND)
    assert "lacks a.safetensors" in client.log
    assert contents(client.fetch()) == files


@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        (SMALL | {"pytorch_model.bin": b"p"}, UNSUPPORTED, "only pickle"),
        ({"adapter_config.json": b"", "adapter_model.safetensors": b""}, UNSUPPORTED, "adapter"),
        ({"README.md": b""}, NOT_FOUND, "has no config.json"),
        (SMALL, NOT_FOUND, "has no model.safetensors"),
        (SMALL | index_of("a.safetensors"), INVALID, "names a.safetensors, which"),
        (SMALL | index_of(), INVALID, "weight_map must name"),
        (SMALL | {"model.safetensors.index.json": b"{"}, INVALID, "not valid JSON"),
    ],
)
def test_a_repository_that_cannot_run(client, hub, files, status, words):
    hub.publish(files)
    assert words in client.refusal(status)
    assert hub.storage_reads() == []


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_drafts_weights_and_their_update(client, hub, name):
    sets = (CONFIG, DRAFT_WEIGHTS)
    for weights in (b"old", b"new"):
        wanted = {"config.json": b"{}", name: weights}
        hub.publish(UNNEEDED | wanted)
        assert contents(client.fetch(sets=sets)) == wanted
        assert contents(client.fetch(sets=sets, HF_HUB_OFFLINE=1)) == wanted
    client.check_cache()


@pytest.mark.parametrize("shard", ["../../../out", "a/../../out", "{home}/out", "a\0b", "a\nb", 7])
def test_an_index_cannot_leave_the_folder(client, hub, shard):
    shard = shard.format(home=client.home) if isinstance(shard, str) else shard
    hub.publish(SMALL | index_of(shard) | {str(shard): b"x", "a": b"x"})
    assert "inside the model's folder" in client.refusal(INVALID)
    assert list(client.home.rglob("out")) == []


def test_a_listing_cannot_leave_the_folder(client, hub):
    hub.publish(NEEDED | {"additional_chat_templates/../../../out.jinja": b"x"})
    hub.fail("GET", "/revision/", answering(200, b'{"sha": "../../out", "siblings": []}'), times=1)
    assert "did not answer with the files" in client.refusal(NETWORK)
    hub.fail("HEAD", "/config.json", answering(200, b"x", ETag='"../../out"'), times=1)
    assert "no usable ETag" in client.refusal(NETWORK)
    assert contents(client.fetch()) == NEEDED
    assert list(client.home.rglob("out*")) == []


# The shared cache


def test_python_finds_what_dunlin_fetched(client, hub):
    folder = client.fetch()
    client.check_cache()
    assert client.python("snapshot_download", local_files_only=True) == folder
    absent = huggingface_hub.try_to_load_from_cache(REPO, "chat_template.jinja", client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    hub.seen.clear()
    assert client.python("snapshot_download", allow_patterns=list(NEEDED)) == folder
    assert all(seen.path.startswith("/api/") for seen in hub.seen if seen.method == "GET")
    assert hub.storage_reads() == []


def test_dunlin_finds_what_python_fetched_and_lays_it_out_alike(client, hub):
    folder = client.python("snapshot_download", allow_patterns=list(NEEDED))
    hub.seen.clear()
    assert client.fetch(HF_HUB_OFFLINE="true") == folder
    assert hub.seen == [] and client.log == ""
    assert client.fetch() == folder
    assert [seen.path for seen in hub.seen] == [f"/api/models/{REPO}/revision/main"]
    ours = client.fetch("download_dir=ours")
    for name in NEEDED:
        assert (client.home / ours / name).readlink() == (folder / name).readlink()
    assert contents(client.home / ours / "../../refs") == contents(client.repo / "refs")


def test_what_python_left_out_is_added_or_warned_of(client):
    client.python("snapshot_download", ignore_patterns=["generation_config.json", *UNNEEDED])
    client.fetch(HF_HUB_OFFLINE=1)
    assert "warning going on without generation_config.json" in client.log
    assert contents(client.fetch()) == NEEDED


def test_it_waits_for_pythons_lock_and_uses_the_result(client, hub):
    client.fetch(sets=[CONFIG])
    with WeakFileLock(client.cache / ".locks" / client.repo.name / f"{BLOB_ETAG}.lock"):
        process = client.start()
        read_until(process, "waiting for another download of model.safetensors")
        (client.repo / "blobs" / BLOB_ETAG).write_bytes(BLOB)
    assert contents(client.finish(process)) == NEEDED
    assert hub.storage_reads() == []


def test_several_at_once_download_once(client, hub):
    for process in [client.start() for _ in range(4)]:
        assert contents(client.finish(process)) == NEEDED
        assert "warning" not in client.log
    assert hub.storage_reads() == [None]
    client.check_cache()


def test_where_the_cache_is(client):
    choices = [
        ("XDG_CACHE_HOME", "x", "x/huggingface/hub"),
        ("HF_HOME", "~/h", "h/hub"),
        ("HF_HUB_CACHE", "c", "c"),
    ]
    env = {}
    for variable, value, root in choices:
        env[variable] = value
        assert (client.home / client.fetch(sets=[CONFIG], **env)).parents[2] == client.home / root
    assert client.fetch("download_dir=~/d", sets=[CONFIG], **env).parents[2] == client.home / "d"


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"])
def test_variables_in_the_cache_path_are_expanded(client, variable):
    script = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE)"
    user = pwd.getpwuid(os.getuid())
    from_user = f"~{user.pw_name}/{os.path.relpath(client.home, user.pw_dir)}/d"
    for value in ["$HOME/a", "~/${BIRD}s/$BIRD-$NONE/${NONE}/${BIRD/$/$EMPTY/c", from_user]:
        env = {variable: value, "BIRD": "knot", "EMPTY": ""}
        root = subprocess.check_output([sys.executable, "-c", script], env=client.env | env)
        assert client.fetch(sets=[CONFIG], **env).parents[2].samefile(root.decode().strip())


def test_variables_in_the_token_path_are_expanded(client, hub):
    hub.gate = TOKEN
    (client.home / "key").write_text(TOKEN)
    assert contents(client.fetch(HF_TOKEN_PATH="${HOME}/key")) == NEEDED


# The network


@pytest.mark.parametrize(
    "fault",
    [Handler.hang, answering(503), answering(401), answering(200, b"<html>Log in</html>")],
    ids=["hang", "down", "refused", "portal"],
)
def test_a_cached_model_gives_the_hub_one_short_chance(client, hub, fault):
    folder = client.fetch()
    hub.seen.clear()
    hub.fail("GET", "/", fault)
    assert client.fetch(sets=[CONFIG, TEXT, WEIGHTS], HF_HUB_ETAG_TIMEOUT=1e9) == folder
    assert len(hub.seen) == 1 and "using the cached copy" in client.log


@pytest.mark.parametrize("obstacle", ["gate", "rate limit", "unwritable cache"])
def test_a_cached_model_starts_without_an_optional_file_that_cannot_be_added(client, hub, obstacle):
    """As in a cache from when fewer files were fetched."""
    hub.publish(NEEDED | {"quantize_config.json": b"{}"})
    folder = client.python("snapshot_download", allow_patterns=list(NEEDED))
    if obstacle == "gate":
        hub.gate = TOKEN
    elif obstacle == "rate limit":
        hub.fail("HEAD", "/resolve/", answering(429, Retry_After=7200))
    else:
        shutil.rmtree(client.cache / ".locks")
        (client.cache / ".locks").touch()
        (client.repo / f"blobs/{etag_of('', b'{}')}.incomplete").mkdir()
    assert client.fetch(sets=[CONFIG, TEXT, WEIGHTS]) == folder
    assert contents(folder) == NEEDED and "using the cached copy" in client.log


def test_without_a_network(client, hub):
    folder = client.fetch(sets=[CONFIG])
    hub.stop()
    assert client.fetch(sets=[CONFIG]) == folder
    assert "lacks tokenizer.json: cannot reach" in client.refusal(NETWORK)
    message = client.refusal(NETWORK, name="owner/other")
    assert "not cached" in message and f"cannot reach {hub.url}" in message
    assert "trying again" not in client.log
    assert "HF_HUB_OFFLINE is set" in client.refusal(NOT_FOUND, name="a/b", HF_HUB_OFFLINE=1)


def test_a_hub_that_hangs_is_given_up_on(client, hub):
    hub.fail("GET", "/", Handler.hang)
    assert "cannot reach" in client.refusal(NETWORK, HF_HUB_ETAG_TIMEOUT=0.1)


def test_an_unfinished_update_leaves_the_old_model_running(client, hub):
    old = client.fetch()
    files = NEEDED | {"config.json": b"{}", "model.safetensors": b"new"}
    hub.publish(files)
    hub.gate = TOKEN
    assert client.fetch() == old and "is gated" in client.log
    hub.gate = None
    hub.fail("GET", "/blob/", answering(404), times=1)
    client.refusal(NOT_FOUND, sets=[CONFIG, TEXT, WEIGHTS])
    assert client.fetch(HF_HUB_OFFLINE=1) == old
    client.fetch(sets=[CONFIG, TEXT, WEIGHTS])
    assert contents(client.fetch(HF_HUB_OFFLINE=1)) == files


def test_a_killed_download_resumes(client, hub):
    def start_then_hang(request):
        request.send_file(BLOB, cut_at=1000)
        request.hang()

    hub.fail("GET", "/blob/", start_then_hang, times=1)
    process = client.start()
    while not client.partial.exists() or client.partial.stat().st_size < 1000:
        assert process.poll() is None
        hub.stopping.wait(0.01)
    process.kill()
    client.finish(process, -9)
    client.check_cache()
    assert contents(client.fetch()) == NEEDED
    assert hub.storage_reads() == [None, "bytes=1000-"]
    assert not client.partial.exists()
    reports = [line.split() for line in client.log.splitlines() if line.startswith("progress")]
    done = [int(report[1]) for report in reports]
    assert {(*report[2:],) for report in reports} == {(str(len(BLOB)), "model.safetensors")}
    assert done == sorted(done) and done[0] == 1000 and done.index(len(BLOB)) == len(done) - 1


def test_breaks_are_retried_for_as_long_as_bytes_arrive(client, hub):
    now = {"Retry-After": 0}
    hub.fail("GET", "/revision/", answering(429, b"slow down", Retry_After=0), times=2)
    hub.fail("GET", "/blob/", lambda request: request.send_file(BLOB, now, cut_at=10), times=8)
    hub.fail("GET", "/blob/", answering(503, b"down", Retry_After=0), times=1)
    unsized = {"Content-Length": None}
    hub.fail("GET", "/blob/", lambda request: request.send_file(BLOB, unsized, cut_at=10), times=1)
    assert contents(client.fetch()) == NEEDED
    assert hub.storage_reads()[1:] == [f"bytes={n}-" for n in (*range(10, 90, 10), 80, 90)]


@pytest.mark.parametrize(
    ("method", "part", "header"),
    [
        ("GET", "/revision/", '"day";r=7;t=9000, "api"; r=0; t=1'),
        ("HEAD", "/resolve/", '"resolvers";r=3;t=1'),
        ("GET", "/blob/", '"a";t=1;r=0, "b";r=0;t=0, "day";r=7;t=9000'),
    ],
)
def test_a_rate_limit_is_waited_out(client, hub, method, part, header):
    hub.fail(method, part, answering(429, RateLimit=header), times=1)
    started = time.monotonic()
    assert contents(client.fetch()) == NEEDED
    assert time.monotonic() - started >= 2 and "waiting 2 s" in client.log


def test_a_long_wait_is_announced_and_a_download_can_stop_it(client, hub):
    hub.fail("GET", "/blob/", answering(429, RateLimit='"resolvers";r=0;t=299'))
    process = client.start()
    read_until(process, "waiting 300 s")
    read_until(process, f"progress 0 {len(BLOB)}")
    process.terminate()
    client.finish(process, -signal.SIGTERM)


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"api";r=0;t=7200'},
        {"Retry_After": 7200},
        {"Retry_After": "Fri, 01 Jan 2100 00:00:00 GMT"},
    ],
)
def test_too_long_a_wait_is_refused_at_once(client, hub, headers):
    hub.fail("GET", "/revision/", answering(429, **headers))
    assert re.search(r"limits the rate .* again in \d{4,} s", client.refusal(NETWORK))
    assert len(hub.seen) == 1


def test_a_stalled_download_is_retried(client, hub):
    hub.fail("GET", "/blob/", Handler.hang, times=1)
    assert contents(client.fetch(HF_HUB_DOWNLOAD_TIMEOUT=1)) == NEEDED


@pytest.mark.parametrize(
    ("start", "reads"),
    [(BLOB, []), (b"wrong", ["bytes=5-", None]), (BLOB + b"more", [None])],
    ids=["whole", "wrong", "long"],
)
def test_what_was_left_behind_is_checked(client, hub, start, reads):
    client.fetch(sets=[CONFIG])
    client.partial.write_bytes(start)
    assert contents(client.fetch()) == NEEDED
    assert hub.storage_reads() == reads


def test_a_server_that_will_not_resume(client, hub):
    client.fetch(sets=[CONFIG])
    client.partial.write_bytes(BLOB[:5])
    hub.fail("GET", "/blob/", answering(200, BLOB))
    assert contents(client.fetch()) == NEEDED
    assert len(hub.storage_reads()) == 1


@pytest.mark.parametrize(
    ("part", "fault", "words"),
    [
        ("/blob/", answering(200, BLOB[::-1]), "wrong checksum"),
        ("/config.json", answering(200, SMALL["config.json"].upper()), "wrong checksum"),
        ("/blob/", answering(200, BLOB + b"!"), "more of model.safetensors"),
        ("/blob/", answering(206, BLOB[1:], Content_Range="bytes 1-2/3"), "another part"),
        ("/blob/", answering(500, Retry_After=0), "HTTP 500 for model.safetensors"),
        ("/blob/", answering(302, Location="/blob/again"), "redirects more than"),
        ("/blob/", answering(302, Location="file:///nothing"), "not an http or https URL"),
    ],
)
def test_a_bad_download_never_enters_the_cache(client, hub, part, fault, words):
    hub.fail("GET", part, fault)
    assert words in client.refusal(NETWORK)
    assert list(client.repo.glob("snapshots/*/model.safetensors")) == []
    hub.faults.clear()
    assert contents(client.fetch()) == NEEDED


def test_a_proxy(client, hub):
    proxy = MockHub(REPO)
    try:
        proxy.publish(NEEDED | UNNEEDED)
        assert contents(client.fetch(http_proxy=proxy.url)) == NEEDED
        assert hub.seen == [] and proxy.seen[0].path.startswith(hub.url)
    finally:
        proxy.stop()


def test_a_private_certificate(client):
    tls, certificate = private_tls(client.home)
    secure = MockHub(REPO, tls)
    try:
        secure.publish(NEEDED)
        assert "set SSL_CERT_FILE" in client.refusal(NETWORK, HF_ENDPOINT=secure.url)
        folder = client.fetch(HF_ENDPOINT=secure.url + "/", SSL_CERT_FILE=certificate)
        assert contents(folder) == NEEDED
    finally:
        secure.stop()


# The disk


def test_a_model_too_large_for_the_disk_is_refused_before_any_download(client, hub):
    huge = answering(302, X_Linked_Etag=BLOB_ETAG, X_Linked_Size=9 * 10**17, Location="/blob/")
    hub.fail("HEAD", "/model.safetensors", huge)
    message = client.refusal(IO)
    assert "needs 900000000.0 GB" in message and "GB free" in message
    assert contents(client.repo) == {}


def test_a_write_that_fails_midway_resumes(client, hub):
    limited = ["/bin/bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-"]
    message = client.refusal(IO, wrapper=limited)
    assert f"cannot write {client.partial}" in message and "--download-dir" in message
    assert contents(client.fetch()) == NEEDED
    assert hub.storage_reads() == [None, "bytes=102400-"]


def test_a_cache_that_cannot_be_made(client):
    (client.home / "file").touch()
    assert "cannot create file/" in client.refusal(IO, "download_dir=file/cache")


# Tokens


def test_a_gated_model(client, hub):
    hub.gate = "another"
    message = client.refusal(NOT_FOUND)
    assert f"is gated; ask for access at {hub.url}/{REPO}, then set HF_TOKEN" in message
    assert "the token from HF_TOKEN has no access" in client.refusal(NOT_FOUND, HF_TOKEN=TOKEN)


@pytest.mark.parametrize("origin", ["option", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file"])
def test_the_token_goes_to_the_hub_alone(client, hub, origin):
    hub.gate = TOKEN
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text(f"{TOKEN}\r\n" if origin == "file" else "stale")
    options = [f"token={TOKEN}"] if origin == "option" else []
    env = {"option": {"HF_TOKEN": "stale"}, "file": {}}.get(origin, {origin: TOKEN})
    assert contents(client.fetch(*options, **env)) == NEEDED
    sent = {(seen.server, seen.headers["Authorization"]) for seen in hub.seen}
    assert sent == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


def test_secrets_stay_out_of_messages(client, hub):
    assert "one word" in client.refusal(INVALID, HF_TOKEN=f"{TOKEN}\r\nHost: other")
    assert hub.seen == []
    hub.fail("GET", "/", answering(401, TOKEN.encode(), X_Error_Message=TOKEN))
    assert "the token from HF_TOKEN" in client.refusal(NOT_FOUND, HF_TOKEN=TOKEN)
    with_password = hub.url.replace("//", f"//user:{TOKEN}@")
    assert hub.url in client.refusal(NOT_FOUND, HF_ENDPOINT=with_password)
