"""An EAGLE-3 draft in PyTorch, arranged to learn from little data.

Its inputs and its head are whitened and fixed, and `tensors` folds that into ordinary weights.
Axes: B sequences, T positions, D width, V the draft's vocabulary.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_WIDTH = 64
MLP_WIDTH = 768
ROPE_THETA = 10000.0
EPS = 1e-5
DROPOUT = 0.1


def rms(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=EPS)


def whitener(rows: Tensor) -> Tensor:
    """A matrix that evens out the large directions of `rows`, and leaves the faint ones faint."""
    scale = rows.square().mean(0).rsqrt()
    scaled = rows * scale
    values, vectors = torch.linalg.eigh(scaled.T @ scaled / len(rows))
    gains = (values + values.mean()).rsqrt()
    gains *= (values * gains.square()).mean().rsqrt()
    matrix: Tensor = (vectors * gains) @ vectors.T * scale
    return matrix


def _rotate(x: Tensor, first_position: int) -> Tensor:
    frequencies = ROPE_THETA ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    angles = torch.outer(first_position + torch.arange(x.shape[-2]), frequencies)
    low, high = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Draft(nn.Module):
    def __init__(self, embedding: Tensor, head_VD: Tensor, taps_sample: Tensor) -> None:
        super().__init__()
        D = embedding.shape[1]
        self.taps_whitener = whitener(taps_sample)
        self.embedding_whitener = whitener(rms(head_VD))
        self.embedding = rms(embedding) @ self.embedding_whitener.T
        centred = head_VD - head_VD.mean(0)  # which changes no softmax
        self.head_VD = centred @ whitener(centred).T * 2 / D**0.5

        self.fc = nn.Linear(3 * D, D, bias=False)
        self.q, self.k, self.v = (nn.Linear(2 * D, D, bias=False) for _ in range(3))
        self.o = nn.Linear(D, D, bias=False)
        self.gate, self.up = (nn.Linear(D, MLP_WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(MLP_WIDTH, D, bias=False)
        self.hidden_norm = nn.Parameter(torch.full((D,), 0.5))
        self.norm = nn.Parameter(torch.ones(D))
        # The newest token reaches the output only through attention, so start with each position
        # attending to itself and passing its embedding on.
        with torch.no_grad():
            self.k.weight.copy_(self.q.weight.mul_(2))
            self.v.weight.copy_(torch.eye(D, 2 * D))
            nn.init.orthogonal_(self.o.weight)

    def forward(self, taps: Tensor, tokens_BT: Tensor, depth: int) -> list[Tensor]:
        """The normed states of each drafting step. In step s, slot t reads token t + s + 1 and
        sees the first step's slots up to t, and its own slot of every later step."""
        B, T = taps.shape[:2]
        y_BTD = self.fc(self._drop(taps))
        keys, values, states = [], [], []
        visible = torch.ones(T, T, dtype=torch.bool).tril()
        for step in range(depth):
            hidden = rms(y_BTD) * self.hidden_norm
            embedded = self.embedding[tokens_BT.roll(-step - 1, 1)]
            joined = self._drop(torch.cat([embedded, hidden], -1))
            q, k, v = (
                project(joined).view(B, T, -1, HEAD_WIDTH).transpose(1, 2)
                for project in (self.q, self.k, self.v)
            )
            keys.append(_rotate(k, step))
            values.append(v)
            attended = functional.scaled_dot_product_attention(
                _rotate(q, step), torch.cat(keys, 2), torch.cat(values, 2), visible
            )
            visible = torch.cat([visible, torch.eye(T, dtype=torch.bool)], 1)
            y_BTD = hidden + self.o(attended.transpose(1, 2).flatten(2))
            x = rms(y_BTD)
            y_BTD = y_BTD + self.down(self._drop(functional.silu(self.gate(x)) * self.up(x)))
            states.append(rms(y_BTD) * self.norm)
        return states

    def _drop(self, x: Tensor) -> Tensor:
        """Dropout, with one mask for a whole batch's positions, since random bits are slow."""
        if not self.training:
            return x
        return x * functional.dropout(torch.ones(x.shape[1:]), DROPOUT)

    def tensors(self) -> dict[str, Tensor]:
        """The weights under their names in the speculators layout."""
        ones = torch.ones_like(self.norm)
        unwhiten = torch.block_diag(self.embedding_whitener, ones.diag())  # type: ignore[no-untyped-call]
        layer = {
            "input_layernorm": ones,
            "hidden_norm": self.hidden_norm,
            "post_attention_layernorm": ones,
            **{f"self_attn.{x}_proj": getattr(self, x).weight @ unwhiten for x in "qkv"},
            "self_attn.o_proj": self.o.weight,
            **{f"mlp.{x}_proj": getattr(self, x).weight for x in ("gate", "up", "down")},
        }
        weights = {
            "fc": self.fc.weight @ self.taps_whitener,
            "norm": self.norm,
            "lm_head": self.head_VD,
            **{f"layers.0.{name}": weight for name, weight in layer.items()},
        }
        return {f"{name}.weight": w.detach().bfloat16().contiguous() for name, w in weights.items()}
