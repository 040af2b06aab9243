"""The forms that a prompt may take."""

from typing import Any, TypedDict


class _Salted(TypedDict, total=False):
    cache_salt: str


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Salted):
    prompt_token_ids: list[int]


Prompt = str | list[int] | TextPrompt | TokensPrompt
Conversation = list[dict[str, Any]]
