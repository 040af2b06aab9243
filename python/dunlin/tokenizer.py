"""A model's tokenizer and chat template, with the names that transformers gives them."""

import ctypes
from array import array
from collections.abc import Iterable
from typing import Any, Literal, overload

from dunlin._model import Model
from dunlin._native import call, library, text_at, to_json
from dunlin.inputs import Conversation


def _take_text(function: Any, *arguments: Any) -> str:
    text, length = ctypes.c_void_p(), ctypes.c_size_t()
    try:
        call(function, *arguments, ctypes.byref(text), ctypes.byref(length))
        return text_at(text, length.value)
    finally:
        library.dunlin_free(text)


class Tokenizer:
    """From `LLM.get_tokenizer`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        data = text.encode()
        tokens, count = ctypes.POINTER(ctypes.c_int32)(), ctypes.c_size_t()
        results = ctypes.byref(tokens), ctypes.byref(count)
        handle = self._model.handle
        try:
            call(library.dunlin_tokenize, handle, data, len(data), add_special_tokens, *results)
            return tokens[: count.value]
        finally:
            library.dunlin_free(tokens)

    def decode(self, token_ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        ids = array("i", token_ids)
        handle = self._model.handle
        return _take_text(
            library.dunlin_detokenize, handle, *ids.buffer_info(), skip_special_tokens
        )

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[False], **settings: Any
    ) -> str: ...

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[True] = True, **settings: Any
    ) -> list[int]: ...

    def apply_chat_template(
        self,
        conversation: Conversation,
        *,
        tools: list[dict[str, Any]] | None = None,
        documents: list[dict[str, str]] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> str | list[int]:
        chat = {
            "messages": conversation,
            "tools": tools,
            "documents": documents,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": variables,
        }
        text = _take_text(library.dunlin_render_chat, self._model.handle, to_json(chat))
        return self.encode(text, add_special_tokens=False) if tokenize else text
