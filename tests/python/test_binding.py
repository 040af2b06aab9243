"""The Python package, on the build's shared library."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback

import numpy as np
import psutil
import pytest
from cli_helpers import heed_ctrl_c, write_reciter
from hub_client import BLOB, REPO
from mock_hub import MockHub
from paths import BINDING_VARIABLES, ROOT
from serving import COMPLETIONS, HELLO, PATIENCE_S, Server, wait_for
from tiny import tiny_model

# Python cannot load a sanitized library.
pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def dunlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
        import dunlin
    return dunlin


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("reciter")
    write_reciter(made)
    (made / "generation_config.json").write_text('{"temperature": 0.1, "top_k": 1}')
    return made


@pytest.fixture(scope="module")
def reciter(dunlin, folder):
    with dunlin.LLM(folder, max_num_seqs=8) as llm:
        yield llm


def texts(results):
    return [result.outputs[0].text for result in results]


def start_script(script, *arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | BINDING_VARIABLES | variables,
        preexec_fn=heed_ctrl_c,
    )


def test_the_structs_match_the_header(dunlin, tmp_path):
    structs = {"error": "Error", "logprob": "Alternative", "output": "Output"}
    structs |= {"input": "Input", "prompt": "ChatPrompt", "piece": "Piece", "tool_call": "Call"}
    checks = ["#include <dunlin.h>"]
    for name, struct in ((c, getattr(dunlin._native, py)) for c, py in structs.items()):
        for field, kind in struct._fields_:
            place = f"offsetof(dunlin_{name}, {field}) == {getattr(struct, field).offset}"
            size = f"sizeof ((dunlin_{name} *)0)->{field} == {ctypes.sizeof(kind)}"
            checks.append(f'_Static_assert({place} && {size}, "{field}");')
    (tmp_path / "a.c").write_text("\n".join(checks))
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", tmp_path / "a.c"], check=True)


def test_results_equal_the_servers(dunlin):
    sampling = {"n": 2, "seed": 3, "max_tokens": 6, "logprobs": 2, "prompt_logprobs": 1}
    extra = {"return_token_ids": True, "return_tokens_as_token_ids": True}
    with Server(tiny_model()) as server:
        served = server.post(COMPLETIONS, {"prompt": "Grüße, 鳥", **sampling, **extra})["choices"]
    [result] = dunlin.LLM(tiny_model()).generate("Grüße, 鳥", dunlin.SamplingParams(**sampling))

    assert (result.prompt, result.finished, result.request_id) == ("Grüße, 鳥", True, "0")
    assert result.prompt_token_ids == served[0]["prompt_token_ids"]
    assert result.prompt_logprobs[0] is None
    for found, expected in zip(
        result.prompt_logprobs[1:], served[0]["prompt_logprobs"][1:], strict=True
    ):
        assert {str(token): each.rank for token, each in found.items()} == {
            token: each["rank"] for token, each in expected.items()
        }
    for found, expected in zip(result.outputs, served, strict=True):
        for name in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
            assert getattr(found, name) == expected[name]
        scores = expected["logprobs"]
        assert found.cumulative_logprob == pytest.approx(sum(scores["token_logprobs"]))
        for place, top in zip(found.logprobs, scores["top_logprobs"], strict=True):
            named = {f"token_id:{token}": each.logprob for token, each in place.items()}
            assert named == pytest.approx(top)


def test_each_form_of_prompt(dunlin, reciter):
    ids = reciter.get_tokenizer().encode("u")
    forms = [
        "u",
        ids,
        {"prompt": "u", "cache_salt": "s"},
        dunlin.TokensPrompt(prompt_token_ids=ids),
    ]
    assert [texts(reciter.generate(form)) for form in forms] == [["vwxyz"]] * 4
    assert [result.prompt for result in reciter.generate(iter(forms))] == ["u", None, "u", None]
    assert texts(reciter.generate({"prompt_token_ids": np.array(ids)})) == ["vwxyz"]
    assert reciter.generate([]) == []


def test_defaults_and_reasons(dunlin, reciter):
    params = reciter.get_default_sampling_params()
    assert params == dunlin.SamplingParams(temperature=0.1, top_k=1)
    [x] = reciter.get_tokenizer().encode("x")
    changes = [{}, {"stop": "xy"}, {"stop_token_ids": [x]}, {"max_tokens": np.int64(2)}]
    changes += [
        {"detokenize": False},
        {"structured_outputs": dunlin.StructuredOutputsParams(regex="vw")},
    ]
    results = reciter.generate(["u"] * 6, [dunlin.SamplingParams(top_k=1, **c) for c in changes])
    assert [(o.text, o.finish_reason, o.stop_reason) for r in results for o in r.outputs] == [
        ("vwxyz", "stop", None),
        ("vw", "stop", "xy"),
        ("vw", "stop", x),
        ("vw", "length", None),
        ("", "stop", None),
        ("vw", "stop", None),
    ]
    assert results[0].outputs[0].logprobs is results[0].outputs[0].cumulative_logprob is None
    assert texts(reciter.generate("0")) == ["1234567890123456"]


def test_chats_go_through_the_template(dunlin):
    from transformers import AutoTokenizer

    oracle = AutoTokenizer.from_pretrained(tiny_model())
    llm = dunlin.LLM(tiny_model())
    longer = [{"role": "system", "content": "Be brief."}, *HELLO]
    for chat, result in zip(
        [HELLO, HELLO, longer], llm.chat(HELLO) + llm.chat([HELLO, longer]), strict=True
    ):
        assert result.prompt == oracle.apply_chat_template(
            chat, add_generation_prompt=True, tokenize=False
        )
        assert result.prompt_token_ids == oracle.encode(result.prompt, add_special_tokens=False)
        assert llm.get_tokenizer().decode(result.prompt_token_ids) == result.prompt
    template = "{{ mood }} {{ messages[0].content }}"
    [own] = llm.chat(HELLO, chat_template=template, chat_template_kwargs={"mood": "glad"})
    assert own.prompt == "glad Hello"


def test_more_prompts_than_are_submitted_at_once_keep_their_order(dunlin, reciter, capsys):
    prompts = [str(index % 10) for index in range(dunlin._request.MOST_SUBMITTED + 100)]
    results = reciter.generate(prompts, dunlin.SamplingParams(temperature=0, max_tokens=1))
    assert texts(results) == [str((int(prompt) + 1) % 10) for prompt in prompts]
    assert f"100% {len(prompts)} of {len(prompts)} prompts" in capsys.readouterr().err
    reciter.generate("a", use_tqdm=False)
    assert capsys.readouterr().err == ""


def test_vllms_options(dunlin, folder, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}0")
    options = {"dtype": "half", "enforce_eager": True, "hf_token": True, "tensor_parallel_size": 1}
    llm = dunlin.LLM(
        model=str(folder), max_model_len=9, chat_template=tmp_path / "t.jinja", **options
    )
    assert texts(llm.chat(HELLO, dunlin.SamplingParams(temperature=0, max_tokens=99))) == ["123"]

    def draws(**options):
        return texts(dunlin.LLM(tiny_model(), **options).generate(["a", "a"]))

    assert draws(seed=1) == draws(seed=1) != draws(seed=2) and len(set(draws(seed=1))) == 2


def test_mistakes_raise(dunlin, folder, reciter):
    cold = dunlin.SamplingParams(temperature=-1)
    for kind, words, mistake in [
        (FileNotFoundError, "neither a folder", lambda: dunlin.LLM("/no/such/model")),
        (ValueError, "unknown option .thread", lambda: dunlin.LLM(folder, thread=1)),
        (ValueError, "has a NUL", lambda: dunlin.LLM(folder, chat_template="{{ 1 }}\0b")),
        (ValueError, "rank", lambda: dunlin.LLM(folder, tensor_parallel_size=2)),
        (ValueError, "temperature", lambda: reciter.generate("a", cold)),
        (ValueError, r"prompts\[1\]: the prompt is empty", lambda: reciter.generate(["a", ""])),
        (ValueError, "token id 999", lambda: reciter.generate([999])),
        (ValueError, "2 prompts have 1", lambda: reciter.generate(["a", "b"], [cold])),
        (ValueError, "images", lambda: reciter.generate({"prompt": "a", "images": []})),
        (TypeError, r"prompts\[0\]", lambda: reciter.generate([None])),
        (TypeError, "must be a list", lambda: reciter.chat("Hi")),
        (ValueError, "role", lambda: reciter.chat([{"content": "Hi"}])),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    assert texts(reciter.generate("x")) == ["yz"]


def test_other_threads_run_meanwhile_and_closing_waits_for_them(dunlin, folder):
    def threads():
        return psutil.Process().num_threads()

    def is_reading(thread):
        frame = sys._current_frames().get(thread.ident)
        return frame and "read" in [each.name for each in traceback.extract_stack(frame)]

    gc.collect()
    before, results = threads(), []
    llm = dunlin.LLM(folder, threads=2)
    long = dunlin.SamplingParams(temperature=0, max_tokens=3000)
    worker = threading.Thread(target=lambda: results.extend(llm.generate("0", long)))
    worker.start()
    assert texts(llm.generate("x")) == ["yz"]
    wait_for(lambda: is_reading(worker) or not worker.is_alive())
    llm.close()
    worker.join()
    assert texts(results) == ["1234567890" * 300]
    wait_for(lambda: threads() <= before)
    with pytest.raises(ValueError, match="closed"):
        llm.generate("a")


def test_ctrl_c_stops_generating_and_the_model_goes_on(folder):
    script = """
import os, sys, threading, dunlin
assert not {"torch", "numpy"} & sys.modules.keys()
llm = dunlin.LLM(sys.argv[1], max_num_seqs=1)
threading.Timer(0.2, os.kill, (os.getpid(), 2)).start()
try:
    llm.generate(["0"] * 50, dunlin.SamplingParams(temperature=0, max_tokens=None))
except KeyboardInterrupt:
    print(llm.generate("x")[0].outputs[0].text, flush=True)
if os.fork() == 0:
    llm.generate("x")
os.wait()
"""
    output, errors = start_script(script, folder).communicate(timeout=PATIENCE_S)
    assert output == "yz\n" and "do not survive a fork" in errors


def test_all_prompts_are_checked_before_any_runs(dunlin, reciter, monkeypatch):
    def params(**options):
        return dunlin.SamplingParams(**options)

    good = params(structured_outputs={"regex": "a+"})
    monkeypatch.setattr(dunlin._request.Request, "submit", lambda _: pytest.fail("it ran"))
    for prompt, own, words in [
        ([999], good, "token id 999"),
        ([2**40], good, "maximum"),
        ("\ud800", good, "surrogates"),
        ("a" * 70_000, good, "maximum context length"),
        ("a", params(top_p=0), "top_p"),
        ("a", params(structured_outputs={"regex": "("}), "structured_outputs"),
        ("a", params(structured_outputs={"regex": "a+"}, ignore_eos=True), "ignore_eos"),
    ]:
        with pytest.raises(ValueError, match=rf"^prompts\[9\]: .*{words}") as caught:
            reciter.generate(["a"] * 9 + [prompt, "a"], [good] * 9 + [own, good])
        assert caught.value.results == [None] * 11
    with pytest.raises(ValueError, match=r"^conversations\[2\]: messages\[0\]"):
        reciter.chat([HELLO, HELLO, [{"content": "Hi"}]])


@pytest.mark.parametrize("kind", [KeyboardInterrupt, MemoryError])
def test_an_exception_carries_the_finished_answers(dunlin, reciter, monkeypatch, kind):
    take = dunlin._request.Request._take

    def fail_in_the_endless_one(request, output):
        if output.position == 3000:
            raise kind
        return take(request, output)

    monkeypatch.setattr(dunlin._request.Request, "_take", fail_in_the_endless_one)
    params = dunlin.SamplingParams(temperature=0, max_tokens=4000)
    with pytest.raises(kind) as caught:
        reciter.generate(["u", "0", "x", "1"], params)
    first, broken, later, _ = caught.value.results
    assert broken is None and texts([first, later]) == ["vwxyz", "yz"]


def test_ctrl_c_stops_a_download(folder, tmp_path):
    def trickle(request):
        request.reply(200, BLOB[:1], {"Content-Length": len(BLOB)}, cut_at=1)
        try:
            while not hub.stopping.wait(0.01):
                request.wfile.write(b"0")
        except OSError:
            hung_up.set()

    hub, hung_up = MockHub(REPO), threading.Event()
    hub.publish(
        {path.name: path.read_bytes() for path in folder.iterdir()} | {"model.safetensors": BLOB}
    )
    hub.fail("GET", "/blob/", trickle)
    script = f"""
import dunlin, time
try:
    dunlin.LLM({REPO!r})
except KeyboardInterrupt:
    print("out", flush=True)
    time.sleep(999)
"""
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "no_proxy": "*"}
    with start_script(script, **variables) as process:
        try:
            wait_for(hub.storage_reads)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "out\n" and hung_up.wait(PATIENCE_S)
            assert "config.json 100%" in process.stderr.readline()
        finally:
            process.kill()
            hub.stop()
