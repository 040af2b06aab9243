"""Tiny random checkpoints that see, with transformers' own processors, and what it answers."""

import json
from dataclasses import dataclass, field

import numpy as np
import tiny_newer
from pictures import data_url, image_part, picture, saved
from tiny import BASE, VARIANTS, VOCAB, cached, randomized, write_tokenizer

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% for part in message.content %}{{ 'IMAGE' if part.type == 'image' else part.text }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOWER_VOCAB = VOCAB + 24
DECODED = 6
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}


@dataclass
class Tower:
    decoder: str  # of tiny.VARIANTS
    config: dict
    processor: str
    image_processor: tuple
    tokens: dict  # the tokenizer's attributes; their ids follow VOCAB in this order
    placeholder: str
    settings: dict = field(default_factory=dict)  # of the processor
    text: dict = field(default_factory=dict)  # changes to the decoder


def ids(*keys):
    return {key: VOCAB + index for index, key in enumerate(keys)}


SIZES = {"hidden_size": 36, "intermediate_size": 53, "num_hidden_layers": 2}
SIGLIP = {**SIZES, "num_attention_heads": 3, "image_size": 30, "patch_size": 5}


def idefics(model_type, name):
    tiles = {f"tile_{r}_{c}": f"<row_{r}_col_{c}>" for r in (1, 2, 3) for c in (1, 2, 3)}
    tokens = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    tokens |= {"global_image_token": "<global-img>", "end_of_utterance_token": "<end_of_utterance>"}
    sizes = {"size": {"longest_edge": 76}, "max_image_size": {"longest_edge": 30}}
    config = {"model_type": model_type, "vision_config": SIGLIP, "scale_factor": 3}
    return Tower(
        "llama",
        config | ids("image_token_id") | {"pad_token_id": 0},
        f"{name}Processor",
        (f"{name}ImageProcessor", sizes | COLOURS),
        tokens | tiles,
        "<image>",
        {"image_seq_len": 4},
    )


def qwen(model_type, processor, vision, decoder=None, /, **text):
    names = ["image_token", "video_token", "vision_start_token", "vision_end_token"]
    spellings = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    vision = {"depth": 3, "num_heads": 3, "patch_size": 4, **vision}
    size = {"shortest_edge": 1500, "longest_edge": 3300}
    return Tower(
        decoder or model_type,
        {"model_type": model_type, "vision_config": vision} | ids(*(f"{n}_id" for n in names)),
        processor,
        ("Qwen2VLImageProcessor", {"patch_size": 4, "size": size} | COLOURS),
        dict(zip(names, spellings, strict=True)),
        "<|vision_start|><|image_pad|><|vision_end|>",
        text=text,
    )


QWEN2 = {"embed_dim": 36, "hidden_size": 84, "mlp_ratio": 2}
QWEN = {"hidden_size": 36, "intermediate_size": 53, "out_hidden_size": 90}
QWEN2_5 = QWEN | {"out_hidden_size": 84, "window_size": 24, "fullatt_block_indexes": [1]}
QWEN3_5 = QWEN | {"num_position_embeddings": 25}
QWEN3 = QWEN3_5 | {"deepstack_visual_indexes": [0, 1]}
GEMMA_TOKENS = {"image_token": "<soft>", "boi_token": "<boi>", "eoi_token": "<eoi>"}


def gemma3(**more):
    config = {"model_type": "gemma3", "vision_config": SIGLIP, "mm_tokens_per_image": 9}
    return Tower(
        "gemma3",
        config | ids("image_token_index", "boi_token_index", "eoi_token_index"),
        "Gemma3Processor",
        ("Gemma3ImageProcessor", {"size": {"height": 30, "width": 30}} | COLOURS | more),
        GEMMA_TOKENS,
        "<boi>",
        {"image_seq_length": 9},
    )


def gemma4(decoder, vision, **text):
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    vision = SIZES | patches | {"position_embedding_size": 160, "head_dim": 16} | vision
    vision |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    return Tower(
        decoder,
        {"model_type": "gemma4", "vision_config": vision}
        | ids("image_token_id", "boi_token_id", "eoi_token_id"),
        "Gemma4Processor",
        ("Gemma4ImageProcessor", patches | {"max_soft_tokens": 70}),
        GEMMA_TOKENS | {f"{name}_token": f"<{name}>" for name in ("audio", "boa", "eoa")},
        "<soft>",
        {"image_seq_length": 70},
        text,
    )


TOWERS = {
    "idefics3": idefics("idefics3", "Idefics3"),
    "smolvlm": idefics("smolvlm", "SmolVLM"),
    "qwen2_vl": qwen(
        "qwen2_vl", "Qwen2VLProcessor", QWEN2, "qwen2_5_vl", model_type="qwen2_vl_text"
    ),
    "qwen2_5_vl": qwen("qwen2_5_vl", "Qwen2_5_VLProcessor", QWEN2_5),
    "qwen3_vl": qwen("qwen3_vl", "Qwen3VLProcessor", QWEN3, num_hidden_layers=3),
    "qwen3_vl_moe": qwen("qwen3_vl_moe", "Qwen3VLProcessor", QWEN3, num_hidden_layers=3),
    "qwen3_5": qwen("qwen3_5", "Qwen3VLProcessor", QWEN3_5),
    "qwen3_5_moe": qwen("qwen3_5_moe", "Qwen3VLProcessor", QWEN3_5),
    "gemma3": gemma3(),
    "gemma4": gemma4(
        "gemma4", {"use_clipped_linears": True}, vocab_size_per_layer_input=TOWER_VOCAB
    ),
    "gemma4-moe": gemma4("gemma4-moe", {"standardize": True}, use_bidirectional_attention="vision"),
}
# The first is made smaller and the second larger.
IMAGES = [picture(131, 83), picture(19, 33, seed=1)]


def part_of(image):
    return image_part(data_url(saved(image)))


def text_part(text):
    return {"type": "text", "text": text}


def chat(images=IMAGES, part=part_of):
    """Two turns, with an image in each."""
    first, second = map(part, images)
    return [
        {"role": "user", "content": [text_part("Look"), first, text_part("What is it?")]},
        {"role": "assistant", "content": [text_part("A bird")]},
        {"role": "user", "content": [second, text_part("And this one, by the water's edge?")]},
    ]


def build_model(name):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    tower = TOWERS[name]
    settings = BASE | VARIANTS[tower.decoder] | {"vocab_size": TOWER_VOCAB} | tower.text
    text = {k: v for k, v in settings.items() if not k.startswith("_") and v is not None}
    public = json.loads(json.dumps(tower.config | {"text_config": text}))
    config = AutoConfig.for_model(public.pop("model_type"), **public)
    model = AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager", experts_implementation="eager", dtype=torch.float32
    )
    # Bounds that some values pass, and patches that are not drowned by their places.
    gains = settings.get("_gains", {}) | {"input_proj.weight": 2}
    randomized(model, name, settings | {"_gains": gains})
    for key, tensor in model.state_dict().items():
        if key.endswith(("_min", "_max")):
            tensor.copy_(((1.25 + tensor.abs()) * (1 if key.endswith("_max") else -1)).bfloat16())
    return model


def build_processor(name, folder):
    import transformers

    tower = TOWERS[name]
    write_tokenizer(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
    )
    tokenizer.add_tokens(list(tower.tokens.values()), special_tokens=True)
    tokenizer._set_model_specific_special_tokens(tower.tokens)
    kind, settings = tower.image_processor
    maker = getattr(transformers, tower.processor)
    parts = {"tokenizer": tokenizer, "image_processor": getattr(transformers, kind)(**settings)}
    if "video_processor" in maker.get_attributes():
        videos = tower.processor.replace("Processor", "VideoProcessor").replace("2_5_", "2")
        parts["video_processor"] = getattr(transformers, videos)()
    if "feature_extractor" in maker.get_attributes():
        parts["feature_extractor"] = transformers.Gemma4AudioFeatureExtractor()
    template = TEMPLATE.replace("IMAGE", tower.placeholder)
    return maker(**parts, chat_template=template, **tower.settings)


def inputs_for(processor, messages, **settings):
    return processor.apply_chat_template(
        messages,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=settings,
    )


def answer(model, inputs, count):
    """The prompt, the log-probabilities after each of its tokens but the last, and those of a
    greedy answer."""
    import torch

    with torch.no_grad():
        logits = model(**inputs).logits[0, :-1]
        decoded = model.generate(
            **inputs,
            max_new_tokens=count,
            do_sample=False,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
        )
    logprobs = torch.cat([logits, *decoded.logits]).float().log_softmax(-1)
    return {"prompt": inputs["input_ids"][0].numpy(), "logprobs": logprobs.numpy()}


# What a request's mm_processor_kwargs may say.
ADJUSTMENTS = {
    "idefics3": {"do_image_splitting": False},
    "qwen2_5_vl": {"min_pixels": 200, "max_pixels": 900},
    "gemma3": {
        "do_pan_and_scan": True,
        "pan_and_scan_min_crop_size": 16,
        "pan_and_scan_max_num_crops": 3,
        "pan_and_scan_min_ratio_to_activate": 1.2,
    },
    "gemma4-moe": {"max_soft_tokens": 140},
}


def write_tower(name, folder):
    import torch

    model, processor = build_model(name), build_processor(name, folder)
    processor.save_pretrained(folder)
    messages = chat(part=lambda image: {"type": "image", "image": image})
    np.savez(folder / "usual", **answer(model, inputs_for(processor, messages), DECODED))
    if name in ADJUSTMENTS:
        inputs = inputs_for(processor, messages, **ADJUSTMENTS[name])
        np.savez(folder / "adjusted", **answer(model, inputs, DECODED))
    model.to(torch.bfloat16).save_pretrained(folder)


def tower_model(name):
    return cached(f"tower-{name}", lambda to: write_tower(name, to), __file__, tiny_newer.__file__)


def expected(name, kind="usual"):
    return np.load(tower_model(name) / f"{kind}.npz")
