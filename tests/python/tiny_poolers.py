"""Tiny random models that embed or classify, and what sentence-transformers makes of some texts."""

import json
from dataclasses import dataclass, field

import numpy as np
from checkpoint_files import ABSENT, edit_json
from paths import ROOT
from tiny import VOCAB, cached, write_tokenizer

LENGTH = 96
LICENSE = " ".join((ROOT / "LICENSE").read_text().split())
# One is cut, and several cross a page. RoBERTa gives its padding token no position of its own.
TEXTS = ["You", "The Work, and <pad> WORKS.", *(LICENSE[n : 2 * n] for n in (60, 130, 170, 900))]
QUERY = "Who may grant a license?"
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": LENGTH,
}
OF_FAMILY = {
    "bert": {},
    "roberta": {"max_position_embeddings": LENGTH + 2, "type_vocab_size": 1},
    "xlm-roberta": {"max_position_embeddings": LENGTH + 2, "type_vocab_size": 1},
    "camembert": {"max_position_embeddings": LENGTH + 2, "type_vocab_size": 1},
    "granite": {"pad_token_id": 0, "logits_scaling": 3.0, "tie_word_embeddings": False},
    "qwen3": {
        "tie_word_embeddings": True,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "pad_token_id": 0,
    },
    "llama": {"pad_token_id": 0},
}
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"prompts": {"query": "Find: ", "document": "A text: "}, "default_prompt_name": "query"}

# Shaped like Qwen3-Reranker's, which reads its instruction from a variable or a message.
PAIR_TEMPLATE = """\
{%- macro of(role) %}{{ messages | selectattr("role", "eq", role) | map(attribute="content") \
| first | default("Rank") }}{% endmacro -%}
<|im_start|>{{ instruction | default(of("system")) }}
Q:{{ "\\n" + of("query") }}
D:{{ "\\n" + of("document") }}<|im_end|>
<|im_start|>A"""
ANSWERS = ["n", "y"]
INSTRUCTION = "Find the terms"


@dataclass
class Variant:
    family: str
    modes: list = field(default_factory=list)
    stages: list = field(default_factory=list)
    labels: int = 0
    settings: dict = field(default_factory=dict)
    is_old: bool = False  # saved as by version 2 of the library
    chats: bool = False
    answers: int = 0  # how many of ANSWERS its score comes from


VARIANTS = {
    "bert": Variant("bert", ["mean"], ["Normalize"]),
    "bert-old": Variant("bert", MODES, ["Dense"], is_old=True),
    "bert-prompted": Variant("bert", MODES[::-1], settings=PROMPTS),
    "roberta": Variant("roberta", ["cls"], ["Dense", "Normalize", "Residual", "LayerNorm"]),
    "xlm-roberta": Variant("xlm-roberta", ["max"], ["Normalize"], settings={"truncate_dim": 20}),
    "qwen3": Variant("qwen3", ["lasttoken"], ["Normalize"], settings=PROMPTS),
    "qwen3-chat": Variant("qwen3", ["lasttoken"], chats=True),
    "llama": Variant("llama", ["weightedmean", "mean"]),
    "granite": Variant("granite", ["mean"]),  # whose logits are scaled, and its states not
    "camembert": Variant("camembert", ["mean"]),
    "bert-reranker": Variant("bert", labels=1),
    "xlm-roberta-reranker": Variant("xlm-roberta", labels=1),
    "qwen3-reranker": Variant("qwen3", labels=1),
    "qwen3-answerer": Variant("qwen3", labels=1, chats=True, answers=2),
    "granite-answerer": Variant("granite", labels=1, answers=1),
    "camembert-reranker": Variant("camembert", labels=1),
    "bert-classifier": Variant("bert", labels=3),
    "roberta-classifier": Variant("roberta", labels=3),
}


def write_encoder_tokenizer(folder, is_bert):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = trainers.WordPieceTrainer(
        vocab_size=VOCAB, special_tokens=specials, show_progress=False
    )
    tokenizer.train_from_iterator([LICENSE], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>",
        "<s> $A </s> $B:1 </s>:1" if is_bert else "<s> $A </s> </s> $B </s>",
        [("<s>", 0), ("</s>", 2)],
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    names = ["input_ids", *["token_type_ids"] * is_bert, "attention_mask"]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": names}
    config |= {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_backbone(variant, folder, kind=None):
    import torch
    from transformers import (
        AutoConfig,
        AutoModel,
        AutoModelForCausalLM,
        AutoModelForSequenceClassification,
    )

    config = AutoConfig.for_model(variant.family, **SIZES | OF_FAMILY[variant.family])
    config.num_labels = variant.labels or 2
    kind = AutoModelForCausalLM if variant.answers else kind
    kind = kind or (AutoModelForSequenceClassification if variant.labels else AutoModel)
    model = kind.from_config(config)
    for name, parameter in model.named_parameters():
        is_gain = "norm.weight" in name.lower()
        torch.nn.init.normal_(parameter, is_gain, 0.15)
    model.save_pretrained(folder)
    if "bert" in variant.family:
        write_encoder_tokenizer(folder, variant.family == "bert")
    else:
        write_tokenizer(folder)
        edit_json(folder, "tokenizer_config.json", pad_token="<|endoftext|>")
        if not variant.chats:
            edit_json(folder, "tokenizer_config.json", chat_template=ABSENT)
        elif variant.answers:
            edit_json(folder, "tokenizer_config.json", chat_template=PAIR_TEMPLATE)


def make_stages(variant, width):
    import torch
    from sentence_transformers.sentence_transformer import modules

    for name in variant.stages:
        if name == "Dense":
            yield modules.Dense(width, width := 40)
        elif name == "Residual":
            yield modules.Dense(width, width := 24, False, torch.nn.GELU(), use_residual=True)
        elif name == "LayerNorm":
            yield (norm := modules.LayerNorm(width))
            for parameter in norm.parameters():
                torch.nn.init.normal_(parameter)
        else:
            yield modules.Normalize()


def make_old(folder):
    import torch
    from safetensors.torch import load_file, save_file

    stages = json.loads((folder / "modules.json").read_text())
    for stage in stages:
        stage["type"] = "sentence_transformers.models." + stage["type"].split(".")[-1]
    (folder / "modules.json").write_text(json.dumps(stages))
    flags = ["cls_token", "max_tokens", "mean_tokens", MODES[3], "weightedmean_tokens", MODES[5]]
    pooling = {"word_embedding_dimension": 48} | {f"pooling_mode_{f}": True for f in flags}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    text = {"max_seq_length": 70, "do_lower_case": True}
    (folder / "sentence_bert_config.json").write_text(json.dumps(text))
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    dense = folder / "2_Dense/model.safetensors"
    torch.save(load_file(dense), dense.with_name("pytorch_model.bin"))
    dense.unlink()


def write_embedder(variant, backbone, folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    pooling = Pooling(48, variant.modes, include_prompt=variant.family != "bert")
    stages = make_stages(variant, 48 * len(variant.modes))
    modules = [Transformer(str(backbone), max_seq_length=LENGTH - 6), pooling, *stages]
    SentenceTransformer(modules=modules, **variant.settings).save(
        str(folder), create_model_card=False, safe_serialization=True
    )
    if variant.is_old:
        make_old(folder)
    return SentenceTransformer(str(folder)).encode(TEXTS, batch_size=1)


def write_classifier(variant, backbone, folder):
    import torch
    from sentence_transformers import CrossEncoder
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    if variant.labels == 1:
        activation = torch.nn.Tanh() if variant.family == "bert" else None
        model = CrossEncoder(str(backbone), max_length=LENGTH, activation_fn=activation)
        model.save(str(folder), create_model_card=False)
        return CrossEncoder(str(folder)).predict([(QUERY, text) for text in TEXTS], batch_size=1)
    backbone.rename(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    each = [tokenizer(t, truncation=True, max_length=LENGTH, return_tensors="pt") for t in TEXTS]
    return torch.cat([model(**one).logits for one in each]).softmax(-1).detach().numpy()


def write_answerer(variant, backbone, folder):
    from sentence_transformers import CrossEncoder
    from sentence_transformers.cross_encoder.modules import LogitScore, Transformer

    decoder = Transformer(str(backbone), transformer_task="text-generation", max_seq_length=LENGTH)
    ids = decoder.tokenizer.convert_tokens_to_ids(ANSWERS[::-1])[: variant.answers]
    CrossEncoder(modules=[decoder, LogitScore(*ids)]).save(str(folder), create_model_card=False)
    model, pairs = CrossEncoder(str(folder)), [(QUERY, text) for text in TEXTS]
    np.save(f"{folder}-instructed", model.predict(pairs[:3], prompt=INSTRUCTION, batch_size=1))
    return model.predict(pairs, batch_size=1)


def write_tagger(folder):
    """It labels each token."""
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    write_backbone(VARIANTS["roberta-classifier"], folder, AutoModelForTokenClassification)
    inputs = AutoTokenizer.from_pretrained(folder)(TEXTS[2], return_tensors="pt")
    logits = AutoModelForTokenClassification.from_pretrained(folder)(**inputs).logits
    return logits[0].softmax(-1).detach().numpy()


def write_all(root):
    import torch

    for name, variant in VARIANTS.items():
        torch.manual_seed(0)
        write_backbone(variant, root / f"{name}-backbone")
        write = write_classifier if variant.labels else write_embedder
        write = write_answerer if variant.answers else write
        np.save(root / name, write(variant, root / f"{name}-backbone", root / name))
    np.save(root / "tagger", write_tagger(root / "tagger"))


def pooler(name):
    return cached("poolers", write_all, __file__) / name


def expected(name):
    """For TEXTS: their vectors, their scores beside QUERY, or their labels' probabilities."""
    return np.load(f"{pooler(name)}.npy")
