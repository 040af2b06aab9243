"""The forms that a prompt may take."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypedDict, cast


class Array(Protocol):
    """NumPy's or torch's."""

    def tolist(self) -> Any: ...


class _Salted(TypedDict, total=False):
    cache_salt: str


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Salted):
    prompt_token_ids: list[int] | Array


class EmbedsPrompt(_Salted):
    prompt_embeds: list[list[float]] | Array


Prompt = str | list[int] | Array | TextPrompt | TokensPrompt | EmbedsPrompt
# One or several. With list[int] as a member of its own, mypy would refuse a list of dicts.
Prompts = str | Array | TextPrompt | TokensPrompt | EmbedsPrompt | Iterable[Prompt | int]
Conversation = list[dict[str, Any]]


def as_plain(value: Any) -> Any:
    """An array, or one of its elements, as lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(prompts: Prompts) -> list[Prompt]:
    prompts = as_plain(prompts)
    if isinstance(prompts, str | Mapping):
        return [cast(Prompt, prompts)]
    items = [as_plain(item) for item in cast(Iterable[Any], prompts)]
    return cast(list[Prompt], [items] if items and isinstance(items[0], int) else items)
