"""time_jax.py FOLDER DTYPE INPUT_LEN OUTPUT_LEN

Times a Llama checkpoint as one would write it in JAX: one jitted function with the layers unrolled,
a donated cache of just the length needed, and greedy tokens that stay on the device. It prints
tokens per second as JSON, with the tokens that follow 1, 2, 3 and so on.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from safetensors.flax import load_file

REPETITIONS = 3
Array = Any
Config = dict[str, Any]


def linear(x: Array, matrix: Array) -> Array:
    return jnp.einsum("tc,rc->tr", x.astype(matrix.dtype), matrix, preferred_element_type="float32")


def norm(x: Array, weight: Array, config: Config) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weight


def rotate(x_TNH: Array, positions: Array, config: Config) -> Array:
    half = x_TNH.shape[-1] // 2
    angles = positions[:, None, None] * config["rope_theta"] ** (-jnp.arange(half) / half)
    cos, sin, low, high = jnp.cos(angles), jnp.sin(angles), x_TNH[..., :half], x_TNH[..., half:]
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def attend(q_TNH: Array, k_KSH: Array, v_KSH: Array, positions: Array) -> Array:
    tokens, _, width = q_TNH.shape
    q_TKGH = q_TNH.reshape(tokens, len(k_KSH), -1, width) * width**-0.5
    scores = jnp.einsum("tkgh,ksh->ktgs", q_TKGH, k_KSH)
    is_seen = jnp.arange(k_KSH.shape[1]) <= positions[:, None, None]
    odds = jax.nn.softmax(jnp.where(is_seen, scores, -jnp.inf))
    return jnp.einsum("ktgs,ksh->tkgh", odds, v_KSH).reshape(tokens, -1)


def step(
    config: Config, weights: dict[str, Array], cache: list[Array], tokens: Array, first: Array
) -> tuple[list[Array], Array, Array]:
    positions = first + jnp.arange(len(tokens))
    embedding = weights["model.embed_tokens.weight"]
    x, updated = embedding[tokens].astype("float32"), []
    for layer, (keys, values) in enumerate(cache):
        prefix = f"model.layers.{layer}."
        own = {name.split(".")[-2]: w for name, w in weights.items() if name.startswith(prefix)}
        h = norm(x, own["input_layernorm"], config)
        q, k, v = (
            linear(h, own[f"{name}_proj"]).reshape(len(tokens), -1, keys.shape[-1])
            for name in "qkv"
        )
        k = rotate(k, positions, config)
        keys = jax.lax.dynamic_update_slice(keys, k.swapaxes(0, 1), (0, first, 0))
        values = jax.lax.dynamic_update_slice(values, v.swapaxes(0, 1), (0, first, 0))
        updated.append((keys, values))
        x += linear(attend(rotate(q, positions, config), keys, values, positions), own["o_proj"])
        h = norm(x, own["post_attention_layernorm"], config)
        h = jax.nn.silu(linear(h, own["gate_proj"])) * linear(h, own["up_proj"])
        x += linear(h, own["down_proj"])
    last = norm(x[-1:], weights["model.norm.weight"], config)
    logits = linear(last, weights.get("lm_head.weight", embedding))
    return updated, logits.argmax(-1), first + len(tokens)


def main(folder: Path, dtype: str, input_len: int, output_len: int) -> None:
    config = json.loads((folder / "config.json").read_text())
    weights = {name: w.astype(dtype) for name, w in load_file(folder / "model.safetensors").items()}
    run = jax.jit(partial(step, config), donate_argnums=1)

    def generate(prompt_len: int, steps: int) -> tuple[float, float, list[int]]:
        # The cache is float32, since XLA's CPU copies all of a bfloat16 array to update it.
        width = config["hidden_size"] // config["num_attention_heads"]
        shape = config["num_key_value_heads"], prompt_len + steps, width
        cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config["num_hidden_layers"])]
        prompt, first = jax.block_until_ready((jnp.arange(prompt_len) + 1, jnp.zeros((), "int32")))
        start = time.perf_counter()
        cache, token, first = jax.block_until_ready(run(weights, cache, prompt, first))
        middle, tokens = time.perf_counter(), [token]
        for _ in range(steps):
            cache, token, first = run(weights, cache, token, first)
            tokens.append(token)
        token.block_until_ready()
        return middle - start, time.perf_counter() - middle, [int(each[0]) for each in tokens]

    prefills = [generate(input_len, 0) for _ in range(1 + REPETITIONS)][1:]
    decodes = [generate(1, output_len) for _ in range(1 + REPETITIONS)][1:]
    report = {
        "prefill_tokens_per_s": input_len / median(turn[0] for turn in prefills),
        "decode_tokens_per_s": output_len / median(turn[1] for turn in decodes),
        "tokens": decodes[0][2],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
