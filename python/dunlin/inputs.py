"""The forms that a prompt may take."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, cast


class _Salted(TypedDict, total=False):
    cache_salt: str


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Salted):
    prompt_token_ids: list[int]


Prompt = str | list[int] | TextPrompt | TokensPrompt
# One or several. With list[int] as a member of its own, mypy would refuse a list of dicts.
Prompts = str | TextPrompt | TokensPrompt | Iterable[Prompt | int]
Conversation = list[dict[str, Any]]


def as_list(prompts: Prompts) -> list[Prompt]:
    if isinstance(prompts, str | Mapping):
        return [cast(Prompt, prompts)]
    items = list(prompts)
    return cast(list[Prompt], [items] if items and isinstance(items[0], int) else items)
