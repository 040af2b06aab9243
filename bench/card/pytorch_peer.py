"""Times a Llama with random weights in PyTorch, a copy, and cuBLAS. Takes and prints JSON.

Decode is one compiled layer after another, replayed as a graph. It stays at the middle position of
Dunlin's run, so that the fused attention needs no mask.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]


def _normalize(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-5)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def _layer(x: Tensor, w: Weights, angles: Tensor) -> Tensor:
    _, kv_heads, _, head = w["keys"].shape
    qkv = functional.linear(_normalize(x, w["norm"]), w["qkv"]).view(1, -1, 1, head)
    w["keys"][:, :, -1:] = _rotate(qkv[:, -2 * kv_heads : -kv_heads], angles)
    w["values"][:, :, -1:] = qkv[:, -kv_heads:]
    query = _rotate(qkv[:, : -2 * kv_heads], angles)
    mixed = functional.scaled_dot_product_attention(query, w["keys"], w["values"], enable_gqa=True)
    x = x + functional.linear(mixed.reshape(1, -1), w["output"])
    gate, up = functional.linear(_normalize(x, w["norm"]), w["gate_up"]).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, w["down"])


def _random(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16).normal_(std=0.02)


def _layer_weights(config: dict[str, Any], context: int) -> Weights:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    return {
        "norm": _random(width) + 1,
        "qkv": _random((heads + 2 * kv_heads) * head, width),
        "output": _random(width, heads * head),
        "gate_up": _random(2 * inner, width),
        "down": _random(width, inner),
        "keys": _random(1, kv_heads, context, head),
        "values": _random(1, kv_heads, context, head),
    }


def _seconds(work: Callable[[], object], times: int, on_card: bool) -> float:
    for count in (2, times):  # the first round warms up
        start_s = time.perf_counter()
        for _ in range(count):
            work()
        if on_card:
            torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / times


def _replayed(work: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def measure(config: dict[str, Any], prefill: int, decode: int, device: str) -> dict[str, float]:
    torch.set_default_device(device)
    on_card = device == "cuda"
    layers = [_layer_weights(config, decode // 2) for _ in range(config["num_hidden_layers"])]
    embedding, head = (_random(config["vocab_size"], config["hidden_size"]) for _ in range(2))
    angles, token = torch.rand(config["head_dim"] // 2), torch.zeros(1, dtype=torch.long)
    matrices = [w[name] for w in layers for name in ("qkv", "output", "gate_up", "down")]
    inputs = {matrix.shape[1]: _random(prefill, matrix.shape[1]) for matrix in matrices[:4]}
    # Only now, since the compiler traces badly under a default device.
    torch.set_default_device(None)
    layer = torch.compile(_layer, fullgraph=True, disable=not on_card)

    def step() -> None:
        x = embedding[token]
        for weights in layers:
            x = layer(x, weights, angles)
        token.copy_(functional.linear(_normalize(x, layers[0]["norm"]), head).argmax(-1))

    def products() -> None:
        for matrix in matrices:
            functional.linear(inputs[matrix.shape[1]], matrix)

    copy = torch.empty_like(head)
    return {
        "copy_bytes_per_s": 2 * head.nbytes / _seconds(lambda: copy.copy_(head), 50, on_card),
        "prefill": prefill / _seconds(products, 5, on_card),
        "decode": 1 / _seconds(_replayed(step) if on_card else step, decode, on_card),
    }


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(measure(**json.loads(sys.argv[1]))))
