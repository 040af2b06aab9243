"""Turns what callers give as a prompt into what is submitted."""

import itertools
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dunlin.inputs import Prompt, as_plain

FORMS = {"prompt", "prompt_token_ids", "prompt_embeds"}


@dataclass
class ReadPrompt:
    """What runs is `chat`, as JSON, or else `embeddings`, or else `token_ids`."""

    text: str | None = None
    token_ids: list[int] = field(default_factory=list)
    chat: bytes | None = None
    embeddings: "array[float] | None" = None
    width: int = 0  # of their rows
    options: dict[str, Any] = field(default_factory=dict)  # beside the SamplingParams


def tokenization_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The library's options for vLLM's tokenization_kwargs, which may be in transformers' words."""
    options = dict(given or {})
    length = options.pop("max_length", -1)
    if options.pop("truncation", length != -1):
        options.setdefault("truncate_prompt_tokens", length)
    return options


def _read_embeddings(given: Any, prompt: ReadPrompt) -> None:
    rows = as_plain(given)
    if len(rows) == 1 and getattr(given, "ndim", 2) == 3:  # a batch of one
        rows = rows[0]
    widths = {len(row) if isinstance(row, list) else 0 for row in rows}
    if len(widths) != 1 or 0 in widths:
        raise ValueError("prompt_embeds must have a row for each token, all of one length")
    prompt.embeddings = array("f", itertools.chain.from_iterable(rows))
    prompt.width = len(rows[0])


def read_prompt(
    given: Prompt, encode: Callable[[str, bool], list[int]], options: dict[str, Any]
) -> ReadPrompt:
    fields: Any = as_plain(given)
    if isinstance(fields, str | list | tuple):
        fields = {"prompt" if isinstance(fields, str) else "prompt_token_ids": fields}
    if not isinstance(fields, Mapping) or not fields.keys() & FORMS:
        raise TypeError(f"{given!r:.80} is neither text nor token ids")
    for name in sorted(fields.keys() - FORMS - {"cache_salt"}):
        if fields[name] is not None and not (isinstance(fields[name], dict) and not fields[name]):
            advice = "; give images in a chat" if name == "multi_modal_data" else ""
            raise ValueError(f"{name} is not supported{advice}")
    prompt = ReadPrompt(fields.get("prompt"), options=dict(options))
    add_special_tokens = prompt.options.pop("add_special_tokens", True)
    if "cache_salt" in fields:
        prompt.options["cache_salt"] = fields["cache_salt"]
    if "prompt_embeds" in fields:
        if "prompt_token_ids" in fields:
            raise ValueError("give either prompt_embeds or prompt_token_ids")
        _read_embeddings(fields["prompt_embeds"], prompt)
    elif "prompt_token_ids" in fields:
        prompt.token_ids = list(as_plain(fields["prompt_token_ids"]))
    elif isinstance(prompt.text, str):
        prompt.token_ids = encode(prompt.text, add_special_tokens)
    else:
        raise TypeError(f"{prompt.text!r:.80} is not text")
    return prompt
