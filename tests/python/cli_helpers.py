"""Runs the command through pipes or on a terminal, with a model whose answers are known."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import string
import subprocess
import termios
import time
from pathlib import Path

import devices
import numpy as np
from paths import DUNLIN
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH, END = 257, 256
PATIENCE_S = 60
# The prompt is the messages' text, end to end. A last message that starts with "show" makes the
# template fail with all that it was given.
TEMPLATE = (
    "{% if messages[-1].content.startswith('show') %}"
    "{{ raise_exception('<' ~ [messages, mood | default(none)] | tojson ~ '>') }}"
    "{% endif %}{% for message in messages %}{{ message.content }}{% endfor %}"
)
SHOW_ALL = (
    "{{ tools | join(attribute='function.name') if tools }}"
    "{{ messages | join(attribute='content') }}?"
)


def write_reciter(folder):
    """A Llama that goes on from the prompt's last character: through the small letters to its end
    token, or round the digits for ever. After anything else it starts at "w"."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    ids = {character: index for index, character in enumerate(alphabet)}
    tokenizer = Tokenizer(models.BPE(ids, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    successor = np.full(WIDTH, ids["w"])
    for run in (string.ascii_lowercase, string.digits + "0"):
        successor[[ids[c] for c in run[:-1]]] = [ids[c] for c in run[1:]]
    successor[ids["z"]] = END
    one_hot = np.eye(WIDTH, dtype=np.float32)
    tensors = {
        "model.embed_tokens": one_hot,
        "lm_head": np.ascontiguousarray(4 * one_hot[successor].T),
    }
    layer = "model.layers.0"
    for name in ("model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"):
        tensors[name] = np.ones(WIDTH, np.float32)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
        tensors[f"{layer}.{name}_proj"] = np.zeros((16, WIDTH), np.float32)
    for name in ("self_attn.o", "mlp.down"):
        tensors[f"{layer}.{name}_proj"] = np.zeros((WIDTH, 16), np.float32)
    save_file({f"{name}.weight": t for name, t in tensors.items()}, folder / "model.safetensors")

    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "eos_token_id": END}
    config |= {"vocab_size": WIDTH, "hidden_size": WIDTH, "intermediate_size": 16, "head_dim": 16}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"max_position_embeddings": 65536, "tie_word_embeddings": False, "dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return sum(tensor.size for tensor in tensors.values())


def write_scripted(folder, script):
    """A reciter that answers any chat with the script's four pieces, a token each. Its template has
    reasoning and Hermes's tool calls."""
    write_reciter(folder)
    description = json.loads((folder / "tokenizer.json").read_text())
    vocab = description["model"]["vocab"]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    for letter, piece in zip("wxyz", script, strict=True):
        vocab[as_bytes.pre_tokenize_str(piece)[0][0]] = vocab.pop(letter)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "chat_template.jinja").write_text("{# <think> <tool_call> #}" + SHOW_ALL)


def shown(text):
    """The (role, content) pairs and the `mood` that TEMPLATE failed with."""
    messages, mood = json.loads(re.search(r"<(\[\[.*\])>", text)[1])
    return [(message["role"], message["content"]) for message in messages], mood


def heed_ctrl_c():
    """A shell's background jobs, which the tests may be, hand on an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def environment(extra):
    """Inherits only the device, the tier, and sanitizers' and hwloc's options. No hub is near."""
    inherited = re.compile("SAN_|^HWLOC_|^DUNLIN_ISA$")
    kept = {name: value for name, value in os.environ.items() if inherited.search(name)}
    kept |= devices.inherited()
    return {**kept, "HF_HUB_OFFLINE": "1", "HOME": "/nonexistent", "TERM": "xterm", **extra}


def dunlin(
    *words,
    status=0,
    piped=b"",
    stdout=subprocess.PIPE,
    command=DUNLIN,
    patience_s=PATIENCE_S,
    **env,
):
    result = subprocess.run(
        [command, *words],
        input=piped,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=environment(env),
        timeout=patience_s,
    )
    result.stdout, result.stderr = (result.stdout or b"").decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    # A sanitizer's report also gives status 1.
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
    return result


def refusal(*words, status, **keywords):
    result = dunlin(*words, status=status, **keywords)
    assert result.stdout == ""
    return result.stderr


class Terminal:
    """The command on a pseudo-terminal that controls it, so that Ctrl-C is a real signal."""

    def __init__(self, *words, columns=80, **env):
        self.keyboard, screen = pty.openpty()
        termios.tcsetwinsize(screen, (24, columns))
        self.process = subprocess.Popen(
            [DUNLIN, *words],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env=environment(env),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def _read_more(self):
        assert select.select([self.keyboard], [], [], PATIENCE_S)[0], self.unread[-500:]
        try:
            self.unread += os.read(self.keyboard, 65536)
        except OSError:
            return False
        return True

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert self._read_more(), self.unread[-500:]
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def wait_until_idle(self):
        """Until the main thread sleeps, which at the prompt means that it waits for a key."""
        status = Path(f"/proc/{self.process.pid}/status")
        while "State:\tS" not in status.read_text():
            assert self.process.poll() is None
            time.sleep(0.01)

    def press(self, keys):
        os.write(self.keyboard, keys.encode())

    def say(self, keys):
        """Types a line at the prompt, and gives all that is shown before the next prompt."""
        self.press(keys + "\r")
        self.read_until("\n")
        return self.read_until(">>> ")

    def finish(self):
        while self._read_more():
            pass
        assert self.process.wait(PATIENCE_S) == 0, self.unread
        return self.unread.decode()
