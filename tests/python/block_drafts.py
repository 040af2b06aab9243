"""Random DFlash drafts, and their logits from transformers' Qwen3 layers.

The oracle keeps no cache, and uses the published positions. Each layer's own attention runs over
the context and the block together, and only the block's rows go on.
"""

import json

import tiny
from drafts import LAYER, randomize, streams

MASK = 7
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 9}
ORIGINAL = {"architectures": ["DFlashDraftModel"], "dflash_config": {"mask_token_id": MASK}}
# The target, the config's own keys, those of its layers, and the taps that this comes to.
DFLASHES = {
    "dflash": ("qwen2", {**ORIGINAL, "block_size": 8, "num_target_layers": 5}, {}, [2, 3]),
    "dflash_sliding": (
        "gpt_oss",
        {"dflash_config": {"mask_token_id": MASK, "block_size": 4, "target_layer_ids": [0, 2, 1]}},
        {**SLIDING, "use_sliding_window": True, "attention_bias": True},
        [1, 3, 2],
    ),
    "dflash_speculators": (
        "llama",
        {
            "speculators_model_type": "dflash",
            "aux_hidden_state_layer_ids": [0, 2],
            "mask_token_id": MASK,
            "block_size": 6,
            "draft_vocab_size": 170,
        },
        {},
        [0, 2],
    ),
}


class DFlash:
    def __init__(self, name):
        import torch
        from torch import nn
        from transformers import AutoConfig, AutoModel

        variant, self.own, layer, self.taps = DFLASHES[name]
        self.block_size = self.own.get("block_size") or self.own["dflash_config"]["block_size"]
        self.target = tiny.build_model(variant)
        D = self.target.config.hidden_size
        self.layer = {**LAYER, "model_type": "qwen3", "hidden_size": D, "num_hidden_layers": 2}
        self.layer |= layer
        config = AutoConfig.for_model(**self.layer)
        self.net = net = AutoModel.from_config(config, attn_implementation="eager")
        net.fc = nn.Linear(len(self.taps) * D, D, bias=False)
        net.hidden_norm = type(net.norm)(D, config.rms_norm_eps)
        vocab = self.own.get("draft_vocab_size", tiny.VOCAB)
        if "draft_vocab_size" in self.own:
            net.lm_head = nn.Linear(D, vocab, bias=False)
        else:
            del net.embed_tokens
        randomize(net, len(name))
        random = torch.Generator().manual_seed(0)
        self.tokens = torch.randperm(tiny.VOCAB, generator=random)[:vocab].sort().values.numpy()

    def logits(self, tokens, guesses):
        import torch

        net, B = self.net, self.block_size
        with torch.no_grad():
            seen = streams(self.target, tokens[:-1])
            context = net.hidden_norm(net.fc(torch.cat([seen[layer] for layer in self.taps], -1)))
            embed = getattr(net, "embed_tokens", self.target.model.embed_tokens)
            x = embed(torch.tensor([tokens[-1:] + [MASK] * (B - 1)]))
            positions = torch.arange(len(tokens) - 1 + B)
            behind = positions[:, None] - positions
            for layer in net.layers:
                window = layer.self_attn.sliding_window
                hidden = (behind < 0) | (behind >= window) if window else behind != behind
                mixed, _ = layer.self_attn(
                    torch.cat([context, layer.input_layernorm(x)], 1),
                    position_embeddings=net.rotary_emb(x, positions[None]),
                    attention_mask=torch.where(hidden, -torch.inf, 0.0)[None, None],
                )
                x = x + mixed[:, -B:]
                x = x + layer.mlp(layer.post_attention_layernorm(x))
            logits = getattr(net, "lm_head", self.target.lm_head)(net.norm(x))
        return logits[0, 1 : 1 + len(guesses)].numpy()

    def save(self, folder):
        import torch
        from safetensors.torch import save_file

        tensors = {name: tensor.bfloat16() for name, tensor in self.net.state_dict().items()}
        config = {**self.own, **self.layer}
        if "speculators_model_type" in self.own:
            config = {**self.own, "transformer_layer_config": self.layer}
            tensors["d2t"] = torch.tensor(self.tokens) - torch.arange(len(self.tokens))
        (folder / "config.json").write_text(json.dumps(config))
        save_file(tensors, folder / "model.safetensors")


def dflash_folder(name):
    return tiny.cached(name, lambda to: DFlash(name).save(to), __file__)
