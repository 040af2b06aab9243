"""A tokenizer's names for its tokens, and the tokens with roles."""

import operator
from collections.abc import Iterable
from typing import Any, overload

from dunlin.inputs import as_plain
from dunlin.tokenizer._source import Source

ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


class _RoleId:
    """An attribute such as eos_token_id."""

    def __set_name__(self, _: type, name: str) -> None:
        self._role = name.partition("_")[0]

    def __get__(self, owner: "Vocabulary", _: type) -> int | None:
        return owner._roles[self._role]

    def __set__(self, owner: "Vocabulary", token: int | None) -> None:
        if token is not None and owner.convert_ids_to_tokens(token) is None:
            raise ValueError(f"{self._role}_token_id is {token}, which is no token's id")
        owner._roles[self._role] = None if token is None else operator.index(token)


class _RoleName:
    """An attribute such as eos_token."""

    def __set_name__(self, _: type, name: str) -> None:
        self._role = name.partition("_")[0]

    def __get__(self, owner: "Vocabulary", _: type) -> str | None:
        token = owner._roles[self._role]
        return None if token is None else owner.convert_ids_to_tokens(token)

    def __set__(self, owner: "Vocabulary", name: str | None) -> None:
        if name is not None and name not in owner._source.ids:
            raise ValueError(f"{self._role}_token is {name!r}, which is not in the vocabulary")
        owner._roles[self._role] = None if name is None else owner._source.ids[name]


def _extra_tokens(settings: dict[str, Any]) -> list[str]:
    """Those of a file's special tokens that have none of the usual roles."""
    found = [value for key, value in settings.items() if key.endswith("_token")]
    for key in ("extra_special_tokens", "additional_special_tokens"):
        listed = settings.get(key) or []
        found += listed.values() if isinstance(listed, dict) else listed
    contents = [each.get("content") if isinstance(each, dict) else each for each in found]
    return [content for content in contents if isinstance(content, str) and content]


class Vocabulary:
    bos_token, bos_token_id = _RoleName(), _RoleId()
    eos_token, eos_token_id = _RoleName(), _RoleId()
    unk_token, unk_token_id = _RoleName(), _RoleId()
    sep_token, sep_token_id = _RoleName(), _RoleId()
    pad_token, pad_token_id = _RoleName(), _RoleId()
    cls_token, cls_token_id = _RoleName(), _RoleId()
    mask_token, mask_token_id = _RoleName(), _RoleId()

    def __init__(self, source: Source) -> None:
        self._source = source
        self._roles: dict[str, int | None] = {r: source.report.get(f"{r}_token_id") for r in ROLES}
        self._added = {each["id"]: each["content"] for each in source.report["added_tokens"]}

    def __len__(self) -> int:
        return int(self._source.report["size"])

    @property
    def vocab_size(self) -> int:
        """Without the added tokens, which len() counts too."""
        return int(self._source.report["vocab_size"])

    @property
    def special_tokens_map(self) -> dict[str, str]:
        named = {f"{role}_token": getattr(self, f"{role}_token") for role in ROLES}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def all_special_tokens(self) -> list[str]:
        names = list(self.special_tokens_map.values())
        for file in ("tokenizer_config", "special_tokens_map"):
            names += _extra_tokens(self._source.report[file] or {})
        return list(dict.fromkeys(names))

    @property
    def all_special_ids(self) -> list[int]:
        added = self.get_added_vocab()
        return [added[n] if n in added else self._source.ids[n] for n in self.all_special_tokens]

    def get_vocab(self) -> dict[str, int]:
        return dict(self._source.ids)

    vocab = property(get_vocab)

    def get_added_vocab(self) -> dict[str, int]:
        return {name: token for token, name in self._added.items()}

    @overload
    def convert_ids_to_tokens(self, ids: int, skip_special_tokens: bool = False) -> str: ...

    @overload
    def convert_ids_to_tokens(
        self, ids: Iterable[int], skip_special_tokens: bool = False
    ) -> list[str]: ...

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        """An id without a token gives None."""
        ids = as_plain(ids)
        if not isinstance(ids, int):
            skipped = set(self.all_special_ids if skip_special_tokens else ())
            return [self.convert_ids_to_tokens(each) for each in ids if each not in skipped]
        if ids in self._added:
            return self._added[ids]
        return self._source.names[ids] if 0 <= ids < len(self) else None

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int: ...  # type: ignore[overload-overlap]

    @overload
    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]: ...

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        """A name that is no token gives unk_token_id."""
        if tokens is None or isinstance(tokens, str):
            return self._source.ids.get(tokens, self.unk_token_id) if tokens is not None else None
        return [self.convert_tokens_to_ids(each) for each in tokens]
