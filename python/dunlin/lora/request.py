"""vLLM's LoRARequest, and loading what such requests name."""

import itertools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from dunlin._model import Model
from dunlin._native import call, library, to_json

MOST_LOADED = 2048  # a training loop may name a new adapter in every round


@dataclass(frozen=True)
class LoRARequest:
    """`lora_path` is a PEFT folder or a hub id. It is read at the first use of this name, id and
    path, and with `load_inplace` at every call."""

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str] = ""
    base_model_name: str | None = None
    load_inplace: bool = False

    def __post_init__(self) -> None:
        if self.lora_int_id < 1:
            raise ValueError(f"lora_int_id must be above 0, not {self.lora_int_id}")
        if not self.lora_path:
            raise ValueError("lora_path cannot be empty")

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def path(self) -> str:
        return os.fspath(self.lora_path)


LoRARequests = LoRARequest | Sequence[LoRARequest | None] | None


def for_each_prompt(requests: LoRARequests, count: int) -> Sequence[LoRARequest | None]:
    each = requests if isinstance(requests, list | tuple) else [requests] * count
    if len(each) != count:
        raise ValueError(f"{count} prompts have {len(each)} lora_request")
    checked = [item for item in each if item is None or isinstance(item, LoRARequest)]
    if len(checked) != count:
        raise TypeError("lora_request must be a LoRARequest, or a list with one for each prompt")
    return checked


class Adapters:
    """Those of one model, under names of their own, since programs reuse theirs."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, int, str], str] = {}  # the least recently used first
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def load(self, model: Model, request: LoRARequest) -> str:
        """Gives the name for the library's `lora_name`."""
        key = request.name, request.adapter_id, request.path
        with self._lock:
            name = self._names.get(key) or f"{request.name} #{next(self._numbers)}"
            if key not in self._names or request.load_inplace:
                arguments = (
                    name.encode(),
                    os.fsencode(request.path),
                    to_json({"load_inplace": True}),
                )
                call(library.dunlin_load_adapter, model.handle, *arguments)
            self._names.pop(key, None)
            self._names[key] = name
            if len(self._names) > MOST_LOADED:
                oldest = self._names.pop(next(iter(self._names)))
                call(library.dunlin_unload_adapter, model.handle, oldest.encode())
            return name
