"""Each format of tool calls, as text and as a small chat template, and a model that says a given
text. A call is [name, arguments]."""

import json
import re

import numpy as np
from cli_helpers import END, WIDTH, write_reciter
from safetensors.numpy import load_file, save_file
from tokenizers import pre_tokenizers


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def unquoted(value):
    return value if isinstance(value, str) else as_json(value)


def as_object(name, arguments, key="arguments"):
    return as_json({"name": name, key: arguments})


def qwen3_coder(name, arguments):
    pairs = "".join(f"<parameter={k}>\n{unquoted(v)}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>"


def glm45(name, arguments):
    pairs = "".join(
        f"<arg_key>{k}</arg_key>\n<arg_value>{unquoted(v)}</arg_value>\n"
        for k, v in arguments.items()
    )
    return f"<tool_call>{name}\n{pairs}</tool_call>"


def minimax_m2(name, arguments):
    pairs = (f'<parameter name="{k}">{unquoted(v)}</parameter>\n' for k, v in arguments.items())
    return f'<invoke name="{name}">\n{"".join(pairs)}</invoke>'


def deepseek_v32(name, arguments):
    pairs = "".join(
        f'<｜DSML｜parameter name="{k}" string="{as_json(isinstance(v, str))}">{unquoted(v)}'
        "</｜DSML｜parameter>\n"
        for k, v in arguments.items()
    )
    return f'<｜DSML｜invoke name="{name}">\n{pairs}</｜DSML｜invoke>'


def as_fields(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{as_fields(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_fields, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else as_json(value)


def pythonic(name, arguments):
    keywords = (f"{k}={as_json(v) if isinstance(v, str) else v}" for k, v in arguments.items())
    return f"{name}({', '.join(keywords)})"


def joined(write, between="", before="", after=""):
    """`write` is a function of a call, or a text with its fields."""

    def one(call):
        if callable(write):
            return write(*call)
        return write.format(name=call[0], arguments=as_json(call[1]), object=as_object(*call))

    return lambda calls: before + between.join(map(one, calls)) + after


DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
FORMATS = {
    "hermes": joined("<tool_call>\n{object}\n</tool_call>", "\n"),
    "qwen3_coder": joined(qwen3_coder, "\n"),
    "glm45": joined(glm45, "\n"),
    "kimi_k2": joined(
        "<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{arguments}"
        "<|tool_call_end|>",
        "",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "deepseek_v3": joined(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```"
        "<｜tool▁call▁end｜>",
        "\n",
        *DEEPSEEK,
    ),
    "deepseek_v31": joined(
        "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>", "", *DEEPSEEK
    ),
    "deepseek_v32": joined(
        deepseek_v32, "\n", "<｜DSML｜function_calls>\n", "\n</｜DSML｜function_calls>"
    ),
    "minimax_m2": joined(minimax_m2, "\n", "<minimax:tool_call>\n", "\n</minimax:tool_call>"),
    "gemma4": joined(lambda name, given: f"<|tool_call>call:{name}{as_fields(given)}<tool_call|>"),
    "granite": joined(as_object, ", ", "<|tool_call|>[", "]"),
    "mistral": joined(as_object, ", ", "[TOOL_CALLS][", "]"),
    "mistral call_id": joined("[TOOL_CALLS]{name}[CALL_ID]abcdefgh0[ARGS]{arguments}"),
    "mistral args": joined("[TOOL_CALLS]{name}[ARGS]{arguments}"),
    "phi4_mini_json": joined(as_object, ", ", "functools[", "]"),
    "llama3_json": joined(lambda *call: as_object(*call, "parameters"), "; "),
    "pythonic": joined(pythonic, ", ", "[", "]"),
    "openai": joined(
        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}",
        "<|call|><|start|>assistant",
    ),
}


def template_of(format_name):
    """It writes calls of one string argument in that format. Its prompt ends in "?"."""
    call = FORMATS[format_name]([["NAME", {"KEY": "VALUE"}]])
    call = re.sub("NAME|KEY|VALUE", lambda found: f"{{{{ {found[0].lower()} }}}}", call)
    call = call.replace("{{{", "{{ '{' }}{{")
    return (
        "{{ tools | tojson if tools }}{% for message in messages %}"
        "<{{ message.role }}>{{ message.content or '' }}{% for call in message.tool_calls or [] %}"
        "{% set name = call.function.name %}"
        "{% for key, value in call.function.arguments.items() %}" + call + "{% endfor %}"
        "{% endfor %}<eos>{% endfor %}{{ '?' if add_generation_prompt }}"
    )


MARKER = re.compile(
    r"(<[|｜](?!DSML｜[ip])[^<>]*>|<\w+\|>|</?(?:think|tool_call|arg_\w+)>|\[/?[A-Z_]+\])"
)


def write_speaker(folder, text, template):
    """A one-layer model that answers any chat with `text`. Its markers are special tokens, and what
    stands between two is a token."""
    pieces = []
    for piece in filter(None, MARKER.split(text)):
        # Each token has one successor, and single bytes are the prompt's.
        if pieces and (piece in pieces or len(piece) == 1):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    write_reciter(folder)
    description = json.loads((folder / "tokenizer.json").read_text())
    vocab, added = description["model"]["vocab"], description["added_tokens"]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def spell(piece):
        return as_bytes.pre_tokenize_str(piece)[0][0]

    # They take the places of control characters.
    ids = [vocab.pop(spell(chr(byte))) for byte in [*range(1, 9), *range(14, 32)][: len(pieces)]]
    for token, piece in zip(ids, pieces, strict=True):
        is_marker = MARKER.fullmatch(piece)
        vocab[piece if is_marker else spell(piece)] = token
        added += [added[0] | {"id": token, "content": piece}] if is_marker else []
    (folder / "tokenizer.json").write_text(json.dumps(description))
    successor = np.full(WIDTH, ids[0])
    successor[ids] = [*ids[1:], END]
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = np.ascontiguousarray(4 * np.eye(WIDTH, dtype="f4")[successor].T)
    save_file(tensors, folder / "model.safetensors")
    (folder / "chat_template.jinja").write_text(template)
