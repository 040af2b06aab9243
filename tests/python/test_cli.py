"""The dunlin command as a user meets it: flags, messages, exit statuses, pipes and a terminal."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from cli_helpers import WIDTH, Terminal, dunlin, refusal, shown, write_reciter, write_scripted
from mock_hub import MockHub
from paths import ROOT, smol_folder

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
NEITHER_B_NOR_W = '{"65": -100, "86": -100}'  # leaves all other tokens equally likely


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


def report(*words, **env):
    return json.loads(dunlin(*words, "--json", **env).stdout)


def subcommands():
    return re.findall(r"^  ([a-z-]+)  +[A-Z]", dunlin("--help").stdout, re.M)


# Help and usage


def test_the_version_is_the_projects():
    version = re.search(r"project\(dunlin VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert dunlin("--version").stdout == f"dunlin {version}\n"


def test_every_subcommand_has_help_with_an_example():
    assert {"run", "pull", "inspect", "bench"} <= set(subcommands())
    for name in subcommands():
        result = dunlin(name, "--help")
        assert f"Examples:\n  dunlin {name} " in result.stdout and result.stderr == ""
        assert result.stdout == dunlin("help", name).stdout


def test_the_manual_has_every_flag():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name in subcommands():
        own_flags = dunlin(name, "-h").stdout.partition("Flags of vLLM")[0]
        for flag in re.findall(r"^  (?:-\w+, )?--([\w-]+)", own_flags, re.M):
            assert re.search(rf"`(--{flag}|{flag.replace('-', '_')})\b", manual), flag


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is missing"),
        ("inpsect m", "did you mean 'inspect'?"),
        ("--verison", "did you mean '--version'?"),
        ("run", "MODEL is missing"),
        ("run m why is it blue", "put the prompt in quotes"),
        ("run m hi --temprature 0", "did you mean --temperature?"),
        ("run m hi --temp 0", "did you mean --temperature?"),
        ("run m hi -system x", "did you mean --system?"),
        ("run m hi --no-enable-prefix-cache", "did you mean --no-enable-prefix-caching?"),
        ("run m hi --zebra", "unknown flag --zebra\n"),
        ("run m hi --" + "x" * 500, "unknown flag --xxx"),
        ("run m hi --no-seed", "unknown flag --no-seed"),
        ("run m hi --input-len 4", "--input-len; it belongs to another subcommand"),
        ("run m hi --max-tokens", "--max-tokens needs a value"),
        ("run m hi --system --raw", "--system needs a value"),
        ("run m hi --max-tokens 0", "--max-tokens must be at least 1, not 0"),
        ("run m hi --max-tokens 1e30k", "--max-tokens must be a count"),
        ("run m hi --top-p 1.5", "--top-p must be from 0 to 1, not 1.5"),
        ("run m hi --top-p 0", "--top-p cannot be 0"),
        ("run m hi --temperature nan", "--temperature must be a number"),
        ("run m hi --seed 99999999999999999999", "--seed must be a 64-bit integer"),
        ("run m hi --raw=false", "--raw takes no value"),
        ("run m hi --stop=", "--stop cannot be empty"),
        ("run m hi --stop-token-ids [1,null]", "--stop-token-ids cannot be empty"),
        ("run m hi --raw --system x", "--system needs the chat template"),
        ("run m", "the prompt is empty"),
        ("inspect m --dtype int3", "--dtype must be one of auto|bfloat16|float32"),
        ("inspect m --hf-overrides {", "--hf-overrides is not valid JSON"),
        ("inspect m --hf-overrides.a..b 1", "none of them empty"),
        ("inspect m --threads.a 1", "--threads takes no dotted keys"),
        ("inspect m --model n", "MODEL is given twice"),
        ("inspect m --scheduling-policy priority", "--scheduling-policy can only be fcfs"),
        ("inspect m --logits-processors a", "no Python classes"),
        ("bench m --input-len 0 --output-len 0", "nothing to measure"),
        ("bench m --depth 8 --no-enable-prefix-caching", "--depth needs the prefix cache"),
        ("bench m --batch-size 3 --max-num-seqs 2", "more than --max-num-seqs"),
    ],
    ids=lambda text: text[:40],
)
def test_a_usage_error_is_explained_before_any_model_is_sought(line, message):
    text = refusal(*line.split(), status=2)
    assert message in text and "--help" in text


# Flags and the environment


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("--max-model-len 1k", "max_model_len", 1000),
        ("--max_model_len=1K", "max_model_len", 1024),
        ("--max-model-len 2.5k", "max_model_len", 2500),
        ("--max-model-len 64 --max-model-len auto", "max_model_len", 65536),
        ("--max-model-len -1", "max_model_len", 65536),
        ("--hf-overrides.num_hidden_layers 3", "layers", 3),
        ('--hf-overrides {"vocab_size":300} --hf_overrides.head_dim=8', "vocab_size", 300),
        (
            "--hf-overrides.rope_scaling.rope_type linear --hf-overrides.rope_scaling.factor 2",
            "rope",
            "linear",
        ),
        ("--hf-overrides.rope_scaling.rope_type x --hf-overrides.rope_scaling null", "layers", 1),
        ("--dtype float", "kv_format", "f32"),
        ("--dtype bfloat16", "kv_format", "bf16"),
        ("--threads 3 -tp 1 --no-enable-lora", "threads", 3),
    ],
)
def test_flags_reach_the_library(model, line, key, value):
    assert report("inspect", model, *line.split())[key] == value


def test_flags_without_meaning_get_one_line_each(model):
    line = "--swap-space 4 --enforce-eager --trust-remote-code --dtype half"
    result = dunlin("run", "--model", model, *line.split(), "u")
    assert result.stdout == "vwxyz\n"
    assert [text.split()[1] for text in result.stderr.splitlines()] == [
        *re.findall(r"--\S+", line)[:-1],
        "dtype",
    ]


def test_vllms_variables_stand_in_for_flags(model):
    pool = {"VLLM_CPU_KVCACHE_SPACE": "0.5"}
    assert report("inspect", model, **pool)["kv_cache_bytes"] == pytest.approx(2**29, rel=0.01)
    flagged = report("inspect", model, "--kv-cache-memory-bytes", "64M", **pool)
    assert flagged["kv_cache_bytes"] == pytest.approx(2**26, rel=0.01)
    cpu = min(os.sched_getaffinity(0))
    assert report("inspect", model, VLLM_CPU_OMP_THREADS_BIND=f"{cpu}-{cpu},{cpu}")["threads"] == 1
    for name in ("VLLM_CPU_KVCACHE_SPACE", "VLLM_CPU_OMP_THREADS_BIND"):
        assert name in refusal("inspect", model, status=2, **{name: "0-"})


def test_verbose_logs_each_tensor(model):
    for result in (
        dunlin("run", model, "u", "--verbose"),
        dunlin("run", model, "u", VLLM_LOGGING_LEVEL="DEBUG"),
    ):
        assert result.stdout == "vwxyz\n"
        assert "model.layers.0.mlp.down_proj.weight" in result.stderr


# One answer


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["s"], "tuvwxyz"),
        (["show", "--raw"], "xyz"),
        (["7", "--max-tokens", "5"], "89012"),
        (["--stop", "fg", "--stop", "x", "a"], "bcde"),
        (["x", "--ignore-eos", "--max-tokens", "5"], "yzwx"),
        (["a", "--stop-token-ids", "1", "68", "--max-tokens=20"], "bcd"),
        (["a", "--logit-bias.88", "100", "--max-tokens=3"], "yyy"),
        (["- a list of t"], "uvwxyz"),
        (["--", "--v"], "wxyz"),
        (["a", "--chat-template", "{{ messages[0].content }}u"], "vwxyz"),
    ],
)
def test_only_the_answer_is_printed(model, words, answer):
    result = dunlin("run", model, *words)
    assert (result.stdout, result.stderr) == (answer + "\n", "")


def test_a_seed_repeats_an_answer(model):
    def draw(*seed):
        words = ["--logit-bias", NEITHER_B_NOR_W, "--max-tokens", "24", "--ignore-eos", *seed]
        return dunlin("run", model, "a", *words).stdout

    assert draw("--seed", "1") == draw("--seed", "1") != draw("--seed", "2")
    assert draw() != draw()


def test_piped_input_joins_the_prompt(model):
    words = ["show", "--system", "Sé breve", "--default-chat-template-kwargs.mood", "calm"]
    text = refusal("run", model, *words, piped="\ufeffone\r\nt\0wo é\r\n".encode(), status=1)
    assert shown(text) == ([("system", "Sé breve"), ("user", "show\n\none\nt\0wo é")], "calm")
    assert dunlin("run", model, piped=b"s\n").stdout == "tuvwxyz\n"
    assert dunlin("run", model, "--raw", piped=b"s\n").stdout == "wxyz\n"


def test_a_template_can_be_a_file(model, tmp_path):
    path = tmp_path / "template.jinja"
    assert "template.jinja" in refusal("run", model, "a", "--chat-template", path, status=1)
    path.write_bytes("\ufeff{% for m in messages %}\r\n{{ m.content }}s{% endfor %}\r\n".encode())
    assert dunlin("run", model, "a", "--chat-template", path).stdout == "tuvwxyz\n"


@pytest.mark.parametrize("flag", ["--chat-template", "--json-schema"])
def test_a_nul_does_not_cut_a_file(model, flag, tmp_path):
    path = tmp_path / "damaged.txt"
    path.write_bytes(b"{}\n\0{{ messages[0].content }}")
    text = refusal("run", model, "a", flag, path, status=1)
    assert "damaged.txt has a NUL byte in line 2" in text


@pytest.mark.parametrize("text", ["", "other.jinja"])
def test_a_template_file_without_jinja_is_named(model, tmp_path, text):
    path = tmp_path / "blank.jinja"
    path.write_text(text)
    message = refusal("run", model, "a", "--chat-template", path, status=1)
    assert "blank.jinja is not a chat template" in message


def test_a_model_without_a_template_points_to_raw(model, tmp_path):
    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jinja"))
    assert "--raw" in refusal("run", bare, "u", status=1)
    assert dunlin("run", bare, "u", "--raw").stdout == "vwxyz\n"


def test_input_that_is_not_utf8_is_refused(model):
    assert "not UTF-8 text (at byte 3)" in refusal("run", model, piped=b"caf\xe9!", status=1)
    assert "UTF-16" in refusal("run", model, piped="hi".encode("utf-16"), status=1)


def test_the_context_never_cuts_silently(model):
    text = refusal("run", model, "a" * 100, "--max-model-len", "64", status=1)
    assert "64" in text and "100" in text
    result = dunlin("run", model, "0" * 60, "--max-model-len", "64")
    assert result.stdout == "1234\n" and "the answer was cut" in result.stderr


@pytest.mark.parametrize("words", [["run", "1"], ["inspect"]])
def test_output_that_cannot_be_written_is_a_failure(model, words):
    with open("/dev/full", "w") as full:
        text = refusal(words[0], model, *words[1:], stdout=full, status=1)
    assert "standard output: No space left" in text


def test_a_missing_model_is_a_failure(tmp_path):
    for name in ("run", "pull", "inspect", "bench"):
        assert "absent" in refusal(name, tmp_path / "absent", piped=b"hi", status=1)


@pytest.mark.heavy
def test_a_published_model_answers_as_in_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, system, question = smol_folder(), "Answer briefly.", "Why is the sky blue?"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = reference.generate(**prompt, do_sample=False, max_new_tokens=12)
    answer = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)

    flags = ["--system", system, "--temperature=0", "--max-tokens=12", "--dtype=float32"]
    assert dunlin("run", folder, question, *flags).stdout == answer + "\n"


# Chat

MARKS_ON, MARKS_OFF = "\x1b[?2004h", "\x1b[?2004l"


def test_a_chat_remembers_edits_and_forgets(model):
    with Terminal("run", model, "--system", "S") as terminal:
        terminal.read_until(">>> ")
        assert terminal.say(f"éu{LEFT}t").startswith("vwxyz\r\n")
        assert terminal.say(f"{UP}x").startswith("yz\r\n")
        terminal.press("one\\\r")
        terminal.read_until("... ")
        terminal.say("y")
        turns = [("system", "S"), ("user", "étu"), ("assistant", "vwxyz"), ("user", "étux")]
        turns += [("assistant", "yz"), ("user", "one\ny"), ("assistant", "z")]
        for _ in range(2):  # a message that fails is not kept
            assert shown(terminal.say("show"))[0] == [*turns, ("user", "show")]
        terminal.say("/clear")
        assert shown(terminal.say("show"))[0] == [("system", "S"), ("user", "show")]
        terminal.press("/exit\r")
        terminal.finish()


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_a_pasted_block_is_one_message(model):
    with Terminal("run", model, "--max-tokens", "2") as terminal:
        assert MARKS_ON in terminal.read_until(">>> ")
        block = pasted("\té\\\r/bye\r\n\r\n\x1b[D\x1b\nx\r")
        terminal.press(f"<u{LEFT}{pasted('')}{block}\r")
        terminal.read_until("vw\r\n")
        terminal.read_until(">>> ")
        assert shown(terminal.say("show"))[0][0] == ("user", "<\té\\\n/bye\n\n\x1b[D\x1b\nx\nu")

        terminal.say("/clear")
        terminal.press(pasted("a long line\r" * 2000) + "\r")
        terminal.read_until("read 24000 tokens")
        terminal.read_until(">>> ")
        terminal.press(CTRL_D)
        assert MARKS_OFF in terminal.finish()


def test_a_paste_that_never_ends_and_a_signal_leave_the_terminal_usable(model):
    with Terminal("run", model) as terminal:
        terminal.read_until(">>> ")
        terminal.press("typed\x1b[200~cut\roff")
        terminal.read_until("typed")
        terminal.wait_until_idle()
        terminal.press(CTRL_C)
        terminal.read_until(">>> ")
        assert "read 1 tokens" in terminal.say("u")
        terminal.process.terminate()
        terminal.read_until(MARKS_OFF)
        assert terminal.process.wait() == -signal.SIGTERM


def test_the_chats_commands(model):
    with Terminal("run", model) as terminal:
        terminal.read_until(">>> ")
        assert re.findall(r"(?m)^/\w+", terminal.say("/help")) == [
            "/system",
            "/clear",
            "/bye",
            "/help",
        ]
        assert "no system message" in terminal.say("/system")
        terminal.say("/systemx")
        turns = [("user", "/systemx"), ("assistant", "yz"), ("user", "show")]
        for text in ("Be brief.", "Be kind."):
            terminal.say(f"/system  {text}")
            assert text in terminal.say("/System ")
            assert shown(terminal.say("show"))[0] == [("system", text), *turns]
        terminal.say("/system -")
        assert shown(terminal.say("show"))[0] == turns
        terminal.say("/system S")
        terminal.say("/clear")
        assert shown(terminal.say("show"))[0] == [("system", "S"), ("user", "show")]
        terminal.press("/bye \r")
        terminal.finish()


def test_earlier_turns_are_not_recomputed(model):
    with Terminal("run", model, "--max-tokens", "300") as terminal:
        terminal.read_until(">>> ")
        assert "read 1 tokens (0 cached)" in terminal.say("0")
        cached = re.search(r"read 302 tokens \((\d+) cached\)", terminal.say("u"))[1]
        assert 256 <= int(cached) <= 301
        terminal.press(CTRL_D)
        terminal.finish()


def test_ctrl_c_stops_the_answer_or_clears_the_line_and_the_chat_goes_on(model):
    with Terminal("run", model) as terminal:
        terminal.read_until(">>> ")
        terminal.press("0\r")
        terminal.read_until("1234567890")
        terminal.press(CTRL_C)
        stopped = terminal.read_until(">>> ")
        written = int(re.search(r"wrote (\d+)", stopped)[1])
        assert "the answer was cut" not in stopped

        terminal.press("dropped")
        terminal.read_until("dropped")
        terminal.wait_until_idle()
        terminal.press(CTRL_C)
        terminal.read_until(">>> ")
        assert f"read {1 + written + 1} tokens" in terminal.say("u")
        terminal.press(CTRL_D)
        terminal.finish()


def test_a_full_context_does_not_end_the_chat(model):
    with Terminal("run", model, "--max-model-len", "32") as terminal:
        terminal.read_until(">>> ")
        assert "the answer was cut" in terminal.say("0")
        assert "/clear" in terminal.say("u")
        terminal.say("/clear")
        assert terminal.say("u").startswith("vwxyz")


# pull and inspect


@pytest.fixture
def online(model, tmp_path):
    hub = MockHub("owner/reciter")
    hub.publish({path.name: path.read_bytes() for path in model.iterdir()}, ref="v2")
    yield hub, {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    hub.stop()


def test_a_pulled_model_runs_without_the_hub(model, online, tmp_path):
    hub, env = online
    words = [hub.repo, "--revision", "v2", "--download-dir", tmp_path / "elsewhere"]
    result = dunlin("pull", *words, **env)
    folder = Path(result.stdout.removesuffix("\n"))
    assert folder.is_relative_to(tmp_path / "elsewhere")
    assert (folder / "model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()
    assert "model.safetensors 100%" in result.stderr and "\r" not in result.stderr
    assert dunlin("run", *words, "u").stdout == "vwxyz\n"


@pytest.mark.parametrize("columns", [100, 40])
def test_the_progress_bar_fits_the_terminal(online, columns):
    hub, env = online
    with Terminal("pull", hub.repo, "--revision", "v2", columns=columns, **env) as terminal:
        drawn = re.findall(r"\r([^\r\n]*)\x1b\[K", terminal.finish())
    assert "100%" in drawn[-1] and max(map(len, drawn)) < columns
    assert ("[####" in drawn[-1]) == (columns == 100)


def test_inspect_needs_no_weights(online, tmp_path):
    hub, env = online
    parameters = write_reciter(tmp_path)
    words = ["inspect", hub.repo, "--revision", "v2", "--dtype", "float32"]
    assert report(*words, **env)["parameters"] == parameters
    text = dunlin(*words, **env).stdout
    assert f"llama: 1 layers, width {WIDTH}" in text and f"{parameters / 1000:.0f} k" in text
    assert f"{2 * 16 * 4} bytes per token" in text and re.search("Fits here +yes", text)
    assert hub.storage_reads() == []


def test_a_model_too_large_is_described_but_not_loaded(model):
    huge = ["--hf-overrides.intermediate_size", "10000000", "--hf-overrides.hidden_size", "1000000"]
    assert re.search(r"Fits here +no: needs \S+ TB", dunlin("inspect", model, *huge).stdout)
    assert "memory" in refusal("bench", model, *huge, "--load-format", "dummy", status=1)


# bench


def test_bench_reports_consistent_figures(model):
    line = "--input-len 40 --output-len 6 --batch-size 3 --depth 300 --repetitions 2"
    figures, facts = report("bench", model, *line.split()), report("inspect", model)
    for flag, value in re.findall(r"--(\S+) (\d+)", line):
        assert figures[flag.replace("-", "_")] == int(value)
    for key in ("load_s", "machine_bytes_per_s", "machine_flops_per_s"):
        assert figures[key] > 0
    flops = figures["prefill_tokens_per_s"] * facts["flops_per_prompt_token"]
    read = figures["decode_tokens_per_s"] / 3 * facts["bytes_read_per_token"]
    assert figures["prefill_flops_per_s"] == pytest.approx(flops, rel=1e-4) and flops > 0
    assert figures["decode_bytes_per_s"] == pytest.approx(read, rel=1e-4) and read > 0
    assert figures["kv_bytes_in_use"] == 3 * 340 * facts["kv_bytes_per_token"]
    assert facts["weight_bytes"] == figures["weight_bytes"] < figures["peak_rss_bytes"]


def test_the_profile_accounts_for_the_products(model):
    line = ["--input-len=40", "--output-len=6", "--repetitions=1", "--profile"]
    profile, facts = report("bench", model, *line)["prefill_profile"], report("inspect", model)
    queries = facts["attention_heads"] * facts["head_dim"]
    keys = facts["kv_heads"] * facts["head_dim"]
    per_token = 2 * facts["layers"] * facts["hidden_size"] * (queries + 2 * keys)
    assert profile["qkv"]["flops"] == 40 * per_token
    assert all(profile[name]["nanoseconds"] > 0 for name in ("qkv", "attention", "head"))
    assert re.search(r"Decode +ms +share +GB/s +GFLOP/s", dunlin("bench", model, *line).stdout)


def test_bench_counts_the_tokens_that_were_computed(model):
    line = "--input-len 40 --output-len 6 --batch-size 3 --depth 512 --repetitions 2 --verbose"
    log = dunlin("bench", model, *line.split()).stderr
    assert re.findall(r"prefilled (\d+) tokens", log) == ["120", "120"]
    # This model is so quick that a sequence may end before the next is submitted; bench must tell.
    decoded = [int(count) for count in re.findall(r"decoded (\d+) tokens", log)]
    assert len(decoded) == 2 and min(decoded) >= 6
    assert log.count("sequences decoded at once") == sum(count < 3 * (6 - 1) for count in decoded)
    alone = dunlin("bench", model, *line.split(), "--batch-size=1", "--input-len=0").stderr
    assert re.findall(r"decoded (\d+) tokens", alone) == ["6", "6"]


def test_bench_skips_a_phase_and_fits_its_defaults_to_the_context(model):
    figures = report("bench", model, "--output-len=0", "--max-model-len=64", "--load-format=dummy")
    assert figures["decode_tokens_per_s"] is None and figures["input_len"] == 63
    text = dunlin("bench", model, "--input-len=0", "--max-model-len=64").stdout
    assert re.search(r"Decode +62 tokens .* GB/s", text) and "Prefill" not in text


def test_bench_refuses_what_it_cannot_measure(model):
    text = refusal("bench", model, "--input-len=64", "--max-model-len=64", status=1)
    assert "65 tokens" in text and "is 64" in text
    line = "--depth 900 --batch-size 4 --max-model-len 1K --input-len 8 --dtype float32"
    text = refusal("bench", model, *line.split(), "--kv-cache-memory-bytes=320K", status=1)
    assert "the prefix cache kept only" in text


def test_a_terminal_gets_no_control_characters_from_the_model(tmp_path):
    write_scripted(tmp_path, ["<think>a\x1b]0;", "b</think>c\x07", "\x9bd\r\t", "é"])
    assert dunlin("run", tmp_path, "Hi").stdout == "c\x07\x9bd\r\té\n"
    with Terminal("run", tmp_path, "Hi") as terminal:
        shown = terminal.finish()
    assert "a]0;" in shown and "cd\té" in shown


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "chat_template.jinja"])
def test_a_pipe_among_a_models_files_is_not_waited_for(tmp_path, name):
    write_reciter(tmp_path)
    (tmp_path / name).unlink()
    os.mkfifo(tmp_path / name)
    assert re.search("config|tokenizer|template", refusal("run", tmp_path, "a", status=1))


def test_a_pipe_among_the_additional_templates_is_passed_over(tmp_path):
    write_reciter(tmp_path)
    (tmp_path / "additional_chat_templates").mkdir()
    os.mkfifo(tmp_path / "additional_chat_templates/tool_use.jinja")
    assert dunlin("run", tmp_path, "u").stdout == "vwxyz\n"


def test_end_tokens_have_a_limit(model):
    ends = ["--override-generation-config", json.dumps({"eos_token_id": [1] * 1025})]
    assert "the limit is 1024" in refusal("run", model, "a", *ends, status=1)
