"""A model's tokenizer and chat template, with the names that transformers gives them."""

import ctypes
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, overload

from dunlin._images import with_data_urls
from dunlin._model import Model
from dunlin._native import ChatPrompt, call, library, text_at, to_json
from dunlin.inputs import Conversation


def _take_text(function: Any, *arguments: Any) -> str:
    text, length = ctypes.c_void_p(), ctypes.c_size_t()
    try:
        call(function, *arguments, ctypes.byref(text), ctypes.byref(length))
        return text_at(text, length.value)
    finally:
        library.dunlin_free(text)


def describe_chat(
    conversation: Conversation,
    *,
    tools: list[dict[str, Any]] | None = None,
    documents: list[dict[str, str]] | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    add_generation_prompt: bool | None = False,
    continue_final_message: bool = False,
    literal: bool = False,
    **variables: Any,
) -> dict[str, Any]:
    """The library's chat, from the arguments of transformers' apply_chat_template."""
    return {
        "messages": with_data_urls(conversation),
        "tools": tools,
        "documents": documents,
        "chat_template": chat_template,
        "allow_template_file": True,
        "add_generation_prompt": add_generation_prompt,
        "continue_final_message": continue_final_message,
        "literal": literal,
        "chat_template_kwargs": variables,
    }


def render_chat(model: Model, chat: bytes) -> str:
    return _take_text(library.dunlin_render_chat, model.handle, chat)


@dataclass
class EncodedChat:
    text: str
    token_ids: list[int]
    message_spans: list[tuple[int, int]]  # the slice of token_ids that holds each message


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

    def encode_chat(self, conversation: Conversation, **settings: Any) -> EncodedChat:
        """The whole prompt. `settings` are those of `apply_chat_template`."""
        chat = to_json(describe_chat(conversation, **settings))
        result = ctypes.POINTER(ChatPrompt)()
        try:
            call(library.dunlin_encode_chat, self._model.handle, chat, ctypes.byref(result))
            prompt = result.contents
            return EncodedChat(
                text_at(prompt.text, prompt.text_length),
                prompt.tokens[: prompt.token_count],
                [(start, end) for start, end in prompt.messages[: prompt.message_count]],
            )
        finally:
            library.dunlin_free(result)

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[False], **settings: Any
    ) -> str: ...

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[True] = True, **settings: Any
    ) -> list[int]: ...

    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: bool = True, **settings: Any
    ) -> str | list[int]:
        """Takes `tools`, `documents`, `chat_template`, `add_generation_prompt`,
        `continue_final_message` and `literal`. Other settings are the template's variables."""
        if tokenize:
            return self.encode_chat(conversation, **settings).token_ids
        return render_chat(self._model, to_json(describe_chat(conversation, **settings)))
