"""Random EAGLE-3 and MTP drafts, and their logits from transformers' own layers.

The oracles keep no cache, and use the published numbering: slot i pairs the target's state at
position i with token i + 1.
"""

import copy
import json
import shutil

import tiny
from checkpoint_files import edit_json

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


# The names of the embedding's norm, the state's, their projection and the final norm.
AFTER_THE_LAYERS = ["enorm", "hnorm", "eh_proj", "shared_head.norm"]
BESIDE_THE_MODEL = ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"]
# What makes a model's only layer like its prediction layer.
ONE_LAYER = {
    "num_hidden_layers": 1,
    "first_k_dense_replace": 0,
    "mlp_layer_types": ["sparse"],
    "indexer_types": ["full"],
    "mlp_only_layers": [],
}


class Predictor(Oracle):
    """A multi-token-prediction layer, as a decoder of one layer behind two norms and a matrix."""

    tokens = range(tiny.VOCAB)

    def __init__(self, variant="deepseek_v3"):
        from torch import nn

        self.variant, self.target = variant, tiny.build_model(variant)
        self.decoder = self.target.get_decoder()
        config = copy.deepcopy(self.decoder.config)
        for key in ONE_LAYER.keys() & vars(config).keys():
            setattr(config, key, ONE_LAYER[key])
        if getattr(config, "layer_types", None):
            config.layer_types = [max(config.layer_types, key=lambda kind: "linear" not in kind)]
        D, norm = config.hidden_size, type(self.decoder.norm)
        self.join = nn.ModuleList(
            [*(norm(D, config.rms_norm_eps) for _ in range(2)), nn.Linear(2 * D, D, bias=False)]
        )
        self.net = type(self.decoder)(config)
        randomize(nn.ModuleDict({"norms": self.join[:2], "mix": self.join[2], "net": self.net}), 1)

    def states(self, tokens):
        import torch

        return self.decoder(torch.tensor([tokens]), use_cache=False).last_hidden_state

    def run(self, states, tokens):
        import torch

        embedding_norm, state_norm, projection = self.join
        pairs = [embedding_norm(self.decoder.embed_tokens(tokens)), state_norm(states)]
        x = projection(torch.cat(pairs, -1))
        x = self.net(inputs_embeds=x, use_cache=False).last_hidden_state
        return self.target.lm_head(x), x

    def save(self, folder):
        from safetensors.torch import load_file, save_file

        shutil.copytree(tiny.tiny_model(self.variant), folder, dirs_exist_ok=True)
        beside = self.variant.startswith("qwen")
        start = "mtp." if beside else f"model.layers.{len(self.decoder.layers)}."
        names = BESIDE_THE_MODEL if beside else AFTER_THE_LAYERS
        modules = dict(zip(names, [*self.join, self.net.norm], strict=True))
        if not beside:
            modules["embed_tokens"] = self.decoder.embed_tokens
            modules["shared_head.head"] = self.target.lm_head
        own = {f"{name}.weight": module.weight.detach() for name, module in modules.items()}
        own |= self.net.layers[0].state_dict(prefix="layers.0." if beside else "")
        tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
        tensors |= {start + name: tensor.bfloat16() for name, tensor in own.items()}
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


def predicting_model(variant="deepseek_v3"):
    name = f"mtp-{variant}"
    return tiny.cached_for(variant, name, lambda to: Predictor(variant).save(to), __file__)
