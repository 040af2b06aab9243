"""dunlin.h through ctypes, which releases the GIL for each call."""

import ctypes
import dataclasses
import json
import os
from collections.abc import Mapping
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any


class Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("field", c_char * 64), ("message", c_char * 1024)]


class Alternative(ctypes.Structure):
    _fields_ = [("token", c_int32), ("logprob", c_float)]


class Output(ctypes.Structure):
    _fields_ = [
        ("choice", c_size_t),
        ("is_prompt", c_bool),
        ("position", c_size_t),
        ("token", c_int32),
        ("text", c_void_p),
        ("text_length", c_size_t),
        ("logprob", c_float),
        ("rank", c_size_t),
        ("top", POINTER(Alternative)),
        ("top_count", c_size_t),
        ("finish", c_int),
        ("stop_string", c_void_p),
        ("stop_string_length", c_size_t),
        ("stop_token", c_int32),
        ("cached_tokens", c_size_t),
        ("queued_s", c_double),
        ("elapsed_s", c_double),
        ("values", POINTER(c_float)),
        ("value_count", c_size_t),
        ("value_width", c_size_t),
    ]


class Input(ctypes.Structure):
    _fields_ = [
        ("text", c_char_p),
        ("text_length", c_size_t),
        ("pair", c_char_p),
        ("pair_length", c_size_t),
        ("tokens", c_char_p),
        ("token_count", c_size_t),
        ("chat_json", c_char_p),
    ]


class ChatPrompt(ctypes.Structure):
    _fields_ = [
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("text", c_void_p),
        ("text_length", c_size_t),
        ("messages", POINTER(c_size_t * 2)),
        ("message_count", c_size_t),
    ]


class Call(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("arguments", c_char_p), ("id", c_char_p)]


class Piece(ctypes.Structure):
    _fields_ = [
        ("reasoning", c_void_p),
        ("content", c_void_p),
        ("reasoning_length", c_size_t),
        ("content_length", c_size_t),
        ("calls", POINTER(Call)),
        ("call_count", c_size_t),
        ("is_reasoning", c_bool),
    ]


LogHandler = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
ProgressHandler = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_uint64, c_uint64)

FINISH_REASONS = (None, "stop", "length", "abort")
EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,
    2: ValueError,
    3: FileNotFoundError,
    4: OSError,
    5: ConnectionError,
    6: MemoryError,
}

# The result's type and then the arguments'. Handles and addresses of results are void pointers.
SIGNATURES: dict[str, list[Any]] = {
    "version": [c_char_p],
    "free": [None, c_void_p],
    "set_log_handler": [None, c_void_p, c_int, c_void_p],
    "set_progress_handler": [None, c_void_p, c_void_p],
    "open": [c_int, c_char_p, c_char_p, c_void_p, c_void_p],
    "close": [None, c_void_p],
    "describe": [c_char_p, c_void_p],
    "reset_prefix_cache": [c_int, c_void_p, c_bool, c_void_p, c_void_p],
    "sleep": [c_int, c_void_p, c_char_p, c_void_p],
    "wake_up": [c_int, c_void_p, c_char_p, c_void_p],
    "is_sleeping": [c_bool, c_void_p],
    "reload_weights": [c_int, c_void_p, c_char_p, c_char_p, c_void_p],
    "load_adapter": [c_int, c_void_p, c_char_p, c_char_p, c_char_p, c_void_p],
    "unload_adapter": [c_int, c_void_p, c_char_p, c_void_p],
    "open_tokenizer": [c_int, c_char_p, c_char_p, c_void_p, c_void_p],
    "close_tokenizer": [None, c_void_p],
    "describe_tokenizer": [c_int, c_void_p, c_bool, c_void_p, c_void_p],
    "tokenize_pair": [c_int, c_void_p, c_void_p, c_bool, c_size_t, c_bool, *[c_void_p] * 4],
    "detokenize": [c_int, c_void_p, c_void_p, c_size_t, c_bool, c_void_p, c_void_p, c_void_p],
    "token_bytes": [c_void_p, c_void_p, c_int32, c_void_p],
    "encode_chat": [c_int, c_void_p, c_char_p, c_void_p, c_void_p],
    "render_chat": [c_int, c_void_p, c_char_p, c_void_p, c_void_p, c_void_p],
    "submit": [c_int, c_void_p, c_void_p, c_size_t, c_char_p, c_void_p, c_void_p],
    "submit_embeddings": [c_int, c_void_p, c_void_p, c_size_t, c_size_t, c_char_p, *[c_void_p] * 2],
    "submit_chat": [c_int, c_void_p, c_char_p, c_char_p, c_void_p, c_void_p],
    "request_prompt": [POINTER(c_int32), c_void_p, c_void_p],
    "submit_pooling": [c_int, c_void_p, c_void_p, c_size_t, c_char_p, c_void_p, c_void_p],
    "request_input": [POINTER(c_int32), c_void_p, c_size_t, c_void_p],
    "next": [c_int, c_void_p, c_int, c_void_p, c_void_p],
    "request_fd": [c_int, c_void_p],
    "parser_new": [c_int, c_void_p, c_void_p, c_void_p],
    "parse": [c_int, c_void_p, c_char_p, c_size_t, c_int, c_void_p, c_void_p],
    "parser_free": [None, c_void_p],
    "cancel": [None, c_void_p],
    "release": [None, c_void_p],
}


def _load() -> ctypes.CDLL:
    path = os.environ.get("DUNLIN_LIBRARY") or str(Path(__file__).with_name("libdunlin.so"))
    try:
        loaded = ctypes.CDLL(path)
    except OSError as cause:
        raise ImportError(
            f"cannot load {path}: {cause}. It needs the system's json-c, PCRE2, utf8proc, libcurl, "
            "OpenSSL, hwloc and libzip, in the versions that it was built with."
        ) from cause
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"dunlin_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


library = _load()


def call(function: Any, *arguments: Any) -> None:
    """Calls a function that ends in a dunlin_error, and raises its failure."""
    error = Error()
    if status := function(*arguments, ctypes.byref(error)):
        raise EXCEPTIONS.get(status, RuntimeError)(error.message.decode(errors="replace"))


def version() -> str:
    return str(library.dunlin_version().decode())


def text_at(address: Any, length: int) -> str:
    return ctypes.string_at(address, length).decode(errors="replace")


def take_text(function: Any, *arguments: Any, sized: bool = True) -> str:
    """Calls a function that hands over a text and, if `sized`, its length."""
    text, length = c_void_p(), c_size_t()
    try:
        call(function, *arguments, ctypes.byref(text), *[ctypes.byref(length)] * sized)
        return text_at(text, length.value if sized else -1)
    finally:
        library.dunlin_free(text)


def _as_plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return {name: member for name, member in vars(value).items() if member is not None}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    if hasattr(value, "model_dump"):  # pydantic's, as the messages of OpenAI's client are
        return value.model_dump(exclude_none=True)
    if hasattr(value, "tolist"):  # numpy's and torch's numbers and arrays
        return value.tolist()
    raise TypeError(f"Dunlin cannot take a {type(value).__name__} in its options or messages")


def to_json(value: dict[str, Any]) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=_as_plain).encode()
