"""Renders chats with Dunlin and with transformers."""

import json
import subprocess
import time

import pytest
from paths import PUBLISHED, driver

INVALID, UNSUPPORTED = 1, 2
HELLO = [{"role": "user", "content": "Hello"}]
TEMPLATES = sorted((PUBLISHED / "templates").glob("*.jinja"))
each_template = pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, number=0):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(content, number=0):
    return say("tool", content, tool_call_id=f"call{number:05}", name="forecast")


def tool(name, properties, **more):
    parameters = {"type": "object", "properties": properties, **more}
    function = {"name": name, "description": f" Runs <{name}> é ", "parameters": parameters}
    return {"type": "function", "function": function}


def render_lines(folder, lines, override=None):
    command = [driver("render_chat"), folder] + ([] if override is None else [override])
    done = subprocess.run(command, input=b"\n".join(lines), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return [json.loads(line) for line in done.stdout.split(b"\n")[:-1]]


def render_all(folder, chats, override=None):
    """For each chat, a dict with the text, or with the error's status, field and message."""
    return render_lines(folder, [json.dumps(chat).encode() for chat in chats], override)


def render(folder, chat, override=None):
    (reply,) = render_all(folder, [chat], override)
    return reply


def encode_all(folder, chats):
    """As dunlin_encode_chat: the text, tokens and messages' spans, or the error."""
    return render_all(folder, [{**chat, "encode": True} for chat in chats])


def encode(folder, messages, template=None, **options):
    (reply,) = encode_all(folder, [{"messages": messages, "chat_template": template, **options}])
    return reply


def write_tokenizer(folder, **config):
    """The least that transformers loads as a tokenizer, with these settings."""
    from tokenizers import Tokenizer, models

    Tokenizer(models.BPE({"a": 0}, [])).save(str(folder / "tokenizer.json"))
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def load_reference(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def reference(tokenizer, chat):
    """transformers' text, or the exception that it raises."""
    options = {key: value for key, value in chat.items() if key != "messages"}
    options.update(options.pop("chat_template_kwargs", {}))
    options.setdefault("add_generation_prompt", not chat.get("continue_final_message"))
    try:
        return tokenizer.apply_chat_template(chat["messages"], tokenize=False, **options)
    except Exception as error:
        return error


def render_both(folder, tokenizer, chats):
    """Pairs of Dunlin's reply and transformers', made on one day: some templates print the date."""
    day = time.localtime().tm_yday
    expected = [reference(tokenizer, chat) for chat in chats]
    pairs = list(zip(render_all(folder, chats), expected, strict=True))
    return pairs if time.localtime().tm_yday == day else render_both(folder, tokenizer, chats)
