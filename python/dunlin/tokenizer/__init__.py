"""A model's tokenizer and chat template, with the names that transformers gives them."""

import ctypes
import os
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, overload

from dunlin._native import ChatPrompt, Input, call, library, take_text, text_at, to_json
from dunlin.inputs import Array, Conversation, as_plain
from dunlin.tokenizer._batches import BatchEncoding, as_tensor, finish, pad
from dunlin.tokenizer._images import with_data_urls
from dunlin.tokenizer._source import Source
from dunlin.tokenizer._vocabulary import Vocabulary

__all__ = ["BatchEncoding", "EncodedChat", "Tokenizer", "describe_chat", "get_tokenizer"]

NO_LIMIT = int(1e30)  # transformers' model_max_length where the files have none
Texts = str | Sequence[str] | Sequence[tuple[str, str]] | Array
Side = Literal["left", "right"]
_Paddings = Literal["longest", "max_length", "do_not_pad"]
_Truncations = Literal["longest_first", "do_not_truncate"]
Padding = bool | _Paddings
Truncation = bool | _Truncations | None


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _pairs(text: Any, text_pair: Any) -> list[tuple[Any, Any]]:
    if isinstance(text, str):
        return [(text, text_pair)]
    texts = list(as_plain(text))
    if text_pair is None:
        return [
            tuple(t) if isinstance(t, tuple | list) and len(t) == 2 else (t, None) for t in texts
        ]
    if isinstance(text_pair, str) or len(text_pair) != len(texts):
        raise ValueError(f"{len(texts)} texts need a list of as many in text_pair")
    return list(zip(texts, as_plain(text_pair), strict=True))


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


@dataclass
class EncodedChat:
    text: str
    token_ids: list[int]
    message_spans: list[tuple[int, int]]  # the slice of token_ids that holds each message


class Tokenizer(Vocabulary):
    """From `LLM.get_tokenizer` or `get_tokenizer`. It can be pickled, and survives a fork."""

    def __init__(self, name: str, source: Source) -> None:
        super().__init__(source)
        config = source.report["tokenizer_config"]
        self.name_or_path = name
        self.model_max_length: int = config.get("model_max_length") or NO_LIMIT
        self.padding_side: Side = config.get("padding_side", "right")
        self.truncation_side: Side = config.get("truncation_side", "right")
        kind = config.get("tokenizer_class") or ("Bert" if self.cls_token == "[CLS]" else "")
        types = ["token_type_ids"] * kind.startswith(("Bert", "Electra"))
        self.model_input_names: list[str] = config.get("model_input_names") or [
            "input_ids",
            *types,
            "attention_mask",
        ]
        self._own_template: str | None = None

    @property
    def chat_template(self) -> str | dict[str, str] | None:
        """The template's text, or by name those of a checkpoint that has several."""
        texts: dict[str, str] = self._source.report["chat_templates"]
        return self._own_template or (texts.get("default") if len(texts) < 2 else dict(texts))

    @chat_template.setter
    def chat_template(self, text: str | None) -> None:
        self._own_template = text

    def _encode(
        self, text: Any, pair: Any, add_special_tokens: bool, most: int
    ) -> tuple[list[int], int]:
        """Gives the ids, and where those of type 1 start."""
        if not isinstance(text, str) or not isinstance(pair, str | None):
            raise TypeError(f"{pair if isinstance(text, str) else text!r:.80} is not text")
        first, second = text.encode(), None if pair is None else pair.encode()
        texts = Input(first, len(first), second, len(second or b""))
        tokens = ctypes.POINTER(ctypes.c_int32)()
        count, start = ctypes.c_size_t(), ctypes.c_size_t()
        settings = add_special_tokens, most, self.truncation_side == "left"
        results = map(ctypes.byref, (tokens, count, start))
        try:
            handle = self._source.handle
            call(library.dunlin_tokenize_pair, handle, ctypes.byref(texts), *settings, *results)
            return tokens[: count.value], start.value
        finally:
            library.dunlin_free(tokens)

    def _limit(self, max_length: int | None) -> int:
        """0 is none."""
        if max_length is not None and max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}")
        length = max_length or self.model_max_length
        return int(length) if length < 2**62 else 0

    def _cut_at(self, truncation: Truncation, max_length: int | None) -> int:
        _check_choice("truncation", truncation, (None, False, True, *get_args(_Truncations)))
        return self._limit(max_length) if truncation in (True, "longest_first") else 0

    def _pad(
        self,
        batch: BatchEncoding,
        padding: Padding,
        max_length: int | None,
        multiple: int | None = None,
        side: Side | None = None,
    ) -> None:
        _check_choice("padding", padding, (False, True, *get_args(_Paddings)))
        longest = max(map(len, batch.input_ids), default=0)
        width = self._limit(max_length) if padding == "max_length" else longest
        if padding in (False, "do_not_pad") or not width:
            return
        width, side = width + -width % (multiple or 1), side or self.padding_side
        _check_choice("padding_side", side, get_args(Side))
        if self.pad_token_id is None:
            raise ValueError("padding needs a pad_token; set one, such as the eos_token")
        for name, rows in batch.items():
            batch[name] = pad(rows, width, self.pad_token_id if name == "input_ids" else 0, side)

    def __call__(
        self,
        text: Texts,
        text_pair: Texts | None = None,
        *,
        add_special_tokens: bool = True,
        padding: Padding = False,
        truncation: Truncation = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        return_tensors: Literal["np", "pt"] | None = None,
        return_attention_mask: bool | None = None,
        return_token_type_ids: bool | None = None,
        return_length: bool = False,
        verbose: bool = True,
        **switches: Literal[False],
    ) -> BatchEncoding:
        """Encodes a text or a list of them, as transformers does. Its other switches, such as
        `return_offsets_mapping`, must be off."""
        for name, value in switches.items():
            _check_choice(name, value, (False, None))
        if truncation is None:
            truncation = max_length is not None and padding is False
        most = self._cut_at(truncation, max_length)
        encoded = [
            self._encode(*pair, add_special_tokens, most) for pair in _pairs(text, text_pair)
        ]
        batch = BatchEncoding(input_ids=[ids for ids, _ in encoded])
        if self._wants("token_type_ids", return_token_type_ids):
            batch["token_type_ids"] = [[0] * at + [1] * (len(ids) - at) for ids, at in encoded]
        if self._wants("attention_mask", return_attention_mask):
            batch["attention_mask"] = [[1] * len(ids) for ids, _ in encoded]
        self._pad(batch, padding, max_length, pad_to_multiple_of, padding_side)
        lengths = [len(ids) for ids in batch.input_ids]
        finish(batch, return_tensors, is_one=isinstance(text, str))
        if return_length:
            batch["length"] = as_tensor([lengths], return_tensors)[0] if return_tensors else lengths
        return batch

    def _wants(self, name: str, asked: bool | None) -> bool:
        return name in self.model_input_names if asked is None else asked

    def encode(
        self,
        text: str,
        text_pair: str | bool | None = None,
        add_special_tokens: bool = True,
        **settings: Any,
    ) -> list[int]:
        """`settings` are those of a call, such as `truncation` and `max_length`. A switch in
        second place is `add_special_tokens`."""
        if isinstance(text_pair, bool):
            return self.encode(text, None, text_pair, **settings)
        if not settings or not isinstance(text, str):
            return self._encode(text, text_pair, add_special_tokens, 0)[0]
        encoded = self(text, text_pair, add_special_tokens=add_special_tokens, **settings)
        ids: list[int] = encoded.input_ids
        return ids

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        second = "a" if pair else None  # an empty one is none
        return len(self.encode("a", second)) - len(self.encode("a", second, False))

    def tokenize(self, text: str, *, add_special_tokens: bool = False) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, None, add_special_tokens))

    @overload
    def decode(self, token_ids: int | Iterable[int] | Array, *flags: Any, **named: Any) -> str: ...

    @overload
    def decode(
        self, token_ids: Iterable[Iterable[int]], *flags: Any, **named: Any
    ) -> list[str]: ...

    def decode(self, token_ids: Any, *flags: Any, **named: Any) -> Any:
        """Rows of ids give a text for each. It takes `skip_special_tokens`."""
        plain = as_plain(token_ids)
        items: list[Any] = [plain] if isinstance(plain, int) else [as_plain(item) for item in plain]
        if items and isinstance(items[0], list | tuple):
            return [self._decode(row, *flags, **named) for row in items]
        return self._decode(items, *flags, **named)

    def _decode(
        self,
        token_ids: Iterable[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: Literal[False] | None = None,
        spaces_between_special_tokens: bool = True,  # which transformers passes over too
    ) -> str:
        _check_choice("clean_up_tokenization_spaces", clean_up_tokenization_spaces, (None, False))
        ids, handle = array("i", token_ids), self._source.handle
        return take_text(library.dunlin_detokenize, handle, *ids.buffer_info(), skip_special_tokens)

    def batch_decode(self, sequences: Iterable[Any], *flags: Any, **named: Any) -> list[str]:
        rows = list(as_plain(sequences))
        texts: str | list[str] = self.decode(rows, *flags, **named) if rows else []
        return [texts] if isinstance(texts, str) else texts

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        return self.decode(self._source.ids[name] for name in tokens)

    def _describe(self, conversation: Conversation, settings: dict[str, Any]) -> bytes:
        settings = settings | {"chat_template": settings.get("chat_template") or self._own_template}
        return to_json(describe_chat(conversation, **settings))

    def encode_chat(self, conversation: Conversation, **settings: Any) -> EncodedChat:
        """The whole prompt. `settings` are those of `apply_chat_template`."""
        chat = self._describe(conversation, settings)
        result = ctypes.POINTER(ChatPrompt)()
        try:
            call(library.dunlin_encode_chat, self._source.handle, chat, ctypes.byref(result))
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
        self, conversation: list[Conversation], *, tokenize: Literal[False], **settings: Any
    ) -> list[str]: ...

    @overload
    def apply_chat_template(
        self,
        conversation: Conversation | list[Conversation],
        *,
        tokenize: Literal[True] = True,
        **settings: Any,
    ) -> Any: ...

    def apply_chat_template(
        self,
        conversation: Any,
        *,
        tokenize: bool = True,
        return_dict: bool = False,
        padding: Padding = False,
        truncation: Truncation = False,
        max_length: int | None = None,
        return_tensors: Literal["np", "pt"] | None = None,
        **settings: Any,
    ) -> Any:
        """Takes a conversation or a list of them, and `tools`, `documents`, `chat_template`,
        `add_generation_prompt`, `continue_final_message` and `literal`. Other settings are the
        template's variables."""
        for name in ("return_assistant_tokens_mask", "tokenizer_kwargs"):
            _check_choice(name, settings.pop(name, None) or None, (None,))
        is_batch = bool(conversation) and isinstance(next(iter(conversation)), list | tuple)
        chats = conversation if is_batch else [conversation]
        if not tokenize:
            described = (self._describe(chat, settings) for chat in chats)
            texts = [
                take_text(library.dunlin_render_chat, self._source.handle, d) for d in described
            ]
            return texts if is_batch else texts[0]
        ids = [self.encode_chat(chat, **settings).token_ids for chat in chats]
        if most := self._cut_at(truncation, max_length):
            ids = [row[-most:] if self.truncation_side == "left" else row[:most] for row in ids]
        batch = BatchEncoding(input_ids=ids, attention_mask=[[1] * len(row) for row in ids])
        self._pad(batch, padding, max_length)
        finish(batch, return_tensors, is_one=not is_batch)
        return batch if return_dict else batch.input_ids


def get_tokenizer(name: str | os.PathLike[str], **options: Any) -> Tokenizer:
    """A model's tokenizer, without its weights. `options` are LLM's, such as `revision`."""
    return Tokenizer(os.fspath(name), Source(os.fspath(name), options))
