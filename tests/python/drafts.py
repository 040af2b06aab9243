"""Random EAGLE-3 and MTP drafts, and their logits from transformers' own layers.

The oracles keep no cache, and use the published numbering: slot i pairs the target's state at
position i with token i + 1.
"""

import json
import shutil

import tiny
from checkpoint_files import edit_json, read_json

TAPS = "eagle_aux_hidden_state_layer_ids"
LAYER = {
    "model_type": "llama",
    "vocab_size": tiny.VOCAB,
    "intermediate_size": 131,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 26,
    "rms_norm_eps": 1e-5,
}
SPECULATORS = {"speculators_model_type": "eagle3", "norm_before_residual": True}
# The target, the config's own keys, those of its layer, and the taps that this comes to.
EAGLES = {
    "original": ("qwen2", {"draft_vocab_size": 150}, {}, [2, 2, 2]),
    "archive": ("gpt_oss", {"draft_vocab_size": 200}, {"rope_theta": 300.0}, [2, 1, 0]),
    "speculators": ("qwen3_moe", {**SPECULATORS, "draft_vocab_size": 170}, {}, [2, 2, 1]),
    "narrow": (
        "deepseek_v3",
        {**SPECULATORS, "target_hidden_size": 90, TAPS: [0, 3, 1]},
        {"model_type": "qwen3", "hidden_size": 70},
        [0, 3, 1],
    ),
    "outputs": ("qwen2", {"eagle_config": {TAPS: [1, 2, 4]}}, {}, [2, 3, 5]),
    "normed": (
        "llama",
        {**SPECULATORS, TAPS: [1, 2], "norm_before_fc": True, "fc_norm": True, "norm_output": True},
        {"num_hidden_layers": 2},
        [1, 2],
    ),
}


def randomize(module, seed):
    import torch

    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            noise = torch.randn(tensor.shape, generator=random)
            values = 1 + 0.3 * noise if "norm" in name else noise / tensor.shape[-1] ** 0.5
            # Sharp attention, so that a wrong key shows.
            tensor.copy_((values * (3 if "q_" in name and tensor.dim() == 2 else 1)).bfloat16())
    return module.eval()


def streams(target, tokens):
    """The residual stream entering each layer, and after the last."""
    import torch

    seen = []
    hooks = [
        module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        for module in [*target.model.layers, target.model.norm]
    ]
    target.model(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return seen


def attention_arguments(rotary, x):
    import torch

    count = x.shape[1]
    return {
        "position_embeddings": rotary(x, torch.arange(count)[None]),
        "attention_mask": torch.full((count, count), -torch.inf).triu(1)[None, None],
    }


class Oracle:
    def logits(self, tokens, guesses):
        """For each guess in turn, given the known tokens and the guesses before it."""
        import torch

        with torch.no_grad():
            states = self.states(tokens[:-1])
            for depth in range(len(guesses)):
                logits, fed_back = self.run(states, torch.tensor([tokens[1:] + guesses[:depth]]))
                states = torch.cat([states, fed_back[:, -1:]], 1)
                yield logits[0, -1].numpy()


class Eagle(Oracle):
    def __init__(self, name):
        import torch
        from torch import nn
        from transformers import AutoConfig, AutoModel

        variant, self.own, layer, self.taps = EAGLES[name]
        self.target = tiny.build_model(variant)
        width = self.target.config.hidden_size
        self.layer = {**LAYER, "hidden_size": width, **layer}
        settings = dict(self.layer)
        config = AutoConfig.for_model(settings.pop("model_type"), **settings)
        self.net = net = AutoModel.from_config(config, attn_implementation="eager")
        D, first, norm = config.hidden_size, net.layers[0], type(net.norm)
        for letter in "qkv":
            rows = getattr(first.self_attn, f"{letter}_proj").out_features
            setattr(first.self_attn, f"{letter}_proj", nn.Linear(2 * D, rows, bias=False))
        first.hidden_norm = norm(D, config.rms_norm_eps)
        net.fc = nn.Linear(len(self.taps) * width, D, bias=False)
        vocab = self.own.get("draft_vocab_size", tiny.VOCAB)
        net.lm_head = nn.Linear(D, vocab, bias=False)
        if self.own.get("norm_before_fc"):
            net.input_norm = norm(net.fc.in_features, config.rms_norm_eps)
        if self.own.get("fc_norm"):
            net.fc_norm = nn.ModuleList(norm(width, config.rms_norm_eps) for _ in self.taps)
        if name in ("original", "outputs"):
            del net.embed_tokens
        randomize(net, len(name))
        random = torch.Generator().manual_seed(0)
        self.tokens = torch.randperm(tiny.VOCAB, generator=random)[:vocab].sort().values.numpy()

    def states(self, tokens):
        import torch

        seen = streams(self.target, tokens)
        taps = torch.cat([seen[layer] for layer in self.taps], -1)
        if self.own.get("norm_before_fc"):
            taps = self.net.input_norm(taps)
        if self.own.get("fc_norm"):
            parts = zip(self.net.fc_norm, taps.chunk(len(self.taps), -1), strict=True)
            taps = torch.cat([norm(part) for norm, part in parts], -1)
        return self.net.fc(taps)

    def run(self, states, tokens):
        import torch

        net, first = self.net, self.net.layers[0]
        embedded = getattr(net, "embed_tokens", self.target.model.embed_tokens)(tokens)
        normed = first.hidden_norm(states)
        arguments = attention_arguments(net.rotary_emb, states)
        pairs = torch.cat([first.input_layernorm(embedded), normed], -1)
        x = normed if self.own.get("norm_before_residual") else states
        x = x + first.self_attn(pairs, **arguments)[0]
        x = x + first.mlp(first.post_attention_layernorm(x))
        for layer in net.layers[1:]:
            x = layer(x, **arguments)
        return net.lm_head(net.norm(x)), net.norm(x) if self.own.get("norm_output") else x

    def save(self, folder, as_archive):
        import torch
        from safetensors.torch import save_file

        tensors = {name: tensor.bfloat16() for name, tensor in self.net.state_dict().items()}
        if "draft_vocab_size" in self.own:
            tokens = torch.tensor(self.tokens)
            tensors["d2t"] = tokens - torch.arange(len(tokens))
            tensors["t2d"] = torch.isin(torch.arange(tiny.VOCAB), tokens)
        if "speculators_model_type" in self.own:
            config = {**self.own, "transformer_layer_config": self.layer}
        else:
            config = {**self.own, **self.layer, "architectures": ["LlamaForCausalLM"]}
            tensors = {k.replace("layers.0.", "midlayer."): v for k, v in tensors.items()}
        (folder / "config.json").write_text(json.dumps(config))
        if as_archive:
            torch.save(tensors, folder / "pytorch_model.bin")
        else:
            save_file(tensors, folder / "model.safetensors")


class Predictor(Oracle):
    """DeepSeek-V3's multi-token-prediction layer."""

    tokens = range(tiny.VOCAB)

    def __init__(self):
        from torch import nn

        self.target = tiny.build_model("deepseek_v3")
        config, model = self.target.config, self.target.model
        D, norm = config.hidden_size, type(model.norm)
        self.net = net = type(model.layers[0])(config, config.num_hidden_layers)
        net.enorm, net.hnorm = (norm(D, config.rms_norm_eps) for _ in range(2))
        net.eh_proj = nn.Linear(2 * D, D, bias=False)
        net.shared_head = nn.ModuleDict({"norm": norm(D, config.rms_norm_eps)})
        randomize(net, 1)

    def states(self, tokens):
        return self.target.model.norm(streams(self.target, tokens)[-1])

    def run(self, states, tokens):
        import torch

        net, model = self.net, self.target.model
        x = net.eh_proj(torch.cat([net.enorm(model.embed_tokens(tokens)), net.hnorm(states)], -1))
        x = net.shared_head.norm(net(x, **attention_arguments(model.rotary_emb, x)))
        return self.target.lm_head(x), x

    def save(self, folder):
        from safetensors.torch import load_file, save_file

        shutil.copytree(tiny.tiny_model("deepseek_v3"), folder, dirs_exist_ok=True)
        own = self.net.state_dict()
        own["embed_tokens.weight"] = self.target.model.embed_tokens.weight.detach()
        own["shared_head.head.weight"] = self.target.lm_head.weight.detach()
        prefix = f"model.layers.{read_json(folder)['num_hidden_layers']}."
        tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
        tensors |= {prefix + name: tensor.bfloat16() for name, tensor in own.items()}
        save_file(tensors, folder / "model.safetensors")
        edit_json(folder, num_nextn_predict_layers=1)


class PlainDraft:
    tokens = range(tiny.VOCAB)

    def __init__(self, variant):
        self.net = tiny.build_model(variant)

    def logits(self, tokens, guesses):
        import torch

        with torch.no_grad():
            logits = self.net(torch.tensor([tokens + guesses[:-1]])).logits
        return logits[0, len(tokens) - 1 :].numpy()


def eagle_folder(name):
    return tiny.cached(
        f"eagle-{name}", lambda to: Eagle(name).save(to, name == "archive"), __file__
    )


def predicting_model():
    return tiny.cached("mtp", lambda to: Predictor().save(to), __file__)
