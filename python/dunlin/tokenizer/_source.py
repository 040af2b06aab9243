"""Where a tokenizer's work is done: in an open model, or in a tokenizer opened alone."""

import ctypes
import json
import os
import weakref
from functools import cached_property
from typing import Any

from dunlin._model import Model
from dunlin._native import call, library, take_text, to_json

TEXT_OPTIONS = ("chat_template", "chat_template_content_format", "tokenizer_mode")


class _Alone:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.handle = ctypes.c_void_p()
        weakref.finalize(self, library.dunlin_close_tokenizer, self.handle).atexit = False
        arguments = os.fsencode(name), to_json(options), ctypes.byref(self.handle)
        call(library.dunlin_open_tokenizer, *arguments)


class Source:
    """In another process it reads the same files again, at its first use."""

    def __init__(self, name: str, options: dict[str, Any], model: Model | None = None) -> None:
        self._owner: Model | _Alone | None = model or _Alone(name, options)
        self._process = os.getpid()
        self.report = self._describe(with_tokens=False)
        self._folder = os.path.abspath(self.report["folder"])
        self._options = {key: options[key] for key in TEXT_OPTIONS if options.get(key)}
        if "chat_template" in self._options:  # which may have been a file
            self._options["chat_template"] = self.report["chat_templates"]["default"]

    def __getstate__(self) -> dict[str, Any]:
        """The same before and after use, since `datasets` keys its cache by it."""
        kept = {name: vars(self)[name] for name in ("report", "_folder", "_options")}
        return kept | {"_owner": None, "_process": None}

    @property
    def handle(self) -> ctypes.c_void_p:
        if self._owner is None or self._process != os.getpid():
            opened = _Alone(self._folder, self._options)
            # Another thread may have got there first, and be using its own.
            vars(self).setdefault(f"_opened_in_{os.getpid()}", opened)
            self._owner = vars(self)[f"_opened_in_{os.getpid()}"]
            self._process = os.getpid()
        assert self._owner
        return self._owner.handle

    def _describe(self, with_tokens: bool) -> dict[str, Any]:
        text = take_text(library.dunlin_describe_tokenizer, self.handle, with_tokens, sized=False)
        return dict(json.loads(text))

    @cached_property
    def names(self) -> list[str | None]:
        return list(self._describe(with_tokens=True)["tokens"])

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: token for token, name in enumerate(self.names) if name is not None}
