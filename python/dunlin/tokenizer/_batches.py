"""What calling a tokenizer gives: rows of ids, perhaps padded and as arrays."""

import importlib
from typing import Any


class BatchEncoding(dict[str, Any]):
    """Its keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to(self, device: Any) -> "BatchEncoding":
        return BatchEncoding({name: tensor.to(device) for name, tensor in self.items()})


def pad(rows: list[list[int]], width: int, filler: int, side: str) -> list[list[int]]:
    if side == "left":
        return [[filler] * (width - len(row)) + row for row in rows]
    return [row + [filler] * (width - len(row)) for row in rows]


def as_tensor(rows: list[list[int]], kind: str) -> Any:
    """NumPy and torch are imported only for those who ask for them."""
    if kind not in ("np", "pt"):
        raise ValueError(f"return_tensors must be 'np' or 'pt', not {kind!r}")
    if len(set(map(len, rows))) > 1:
        raise ValueError("return_tensors needs rows of one length; set padding=True")
    if kind == "np":
        return importlib.import_module("numpy").array(rows, dtype="int64")
    torch = importlib.import_module("torch")
    return torch.tensor(rows, dtype=torch.int64)


def finish(batch: BatchEncoding, kind: str | None, is_one: bool) -> None:
    """Turns the rows into tensors of that kind, or else a single text's into its row."""
    for name, rows in batch.items():
        if kind or is_one:
            batch[name] = as_tensor(rows, kind) if kind else rows[0]
