"""LoRA adapters against PEFT on every executor, and the files that are read or refused."""

import numpy as np
import pytest
import tiny_towers
from block_drafts import DFLASHES, dflash_folder
from hub_client import REPO
from library import refusal, request, run, run_batches
from mock_hub import MockHub
from peft_adapters import NAMES, PROMPT, adapters_of, base_folder, edited, modules_of, reference
from quantized import heavy_but, mean_kl
from quantized_cases import CLASSES
from test_parity import on_accelerators, on_every_tier
from test_speculation import bits, seeded, setup_of, unguessed
from tiny import VARIANTS, tiny_model

BATCH = [None, *NAMES]
DECODED = 6
# Between them: fused and interleaved cuts, latents, delta nets, shared experts, a wrapper, codes.
QUICK = ["phi3", "qwen3_next", "deepseek_v3", "qwen3_5", "gptq4-ordered"]
ALL = [*VARIANTS, *CLASSES, "awq", "awq-deepseek", "ct-mixed"]
LAYOUTS = [
    "llama t2+p2",
    "llama t2+d2+s",
    "qwen3_next t4+e",
    "gptq4-ordered t4",
    "deepseek_v3 d4+e",
]


def scoring(adapter, prompt=PROMPT):
    everything = {"prompt_logprobs": -1, "logprobs": -1, "temperature": 0}
    return request(prompt, max_tokens=1, lora_name=adapter, **everything)


def decoding(adapter, length=40, tokens=DECODED):
    greedy = {"logprobs": 3, "temperature": 0, "ignore_eos": True}
    return request(PROMPT[:length], max_tokens=tokens, lora_name=adapter, **greedy)


def together_and_alone(name, **options):
    """Checks that they are the same bits, and gives each adapter's scores of the prompt."""
    jobs = [*map(scoring, BATCH), *map(decoding, BATCH)]
    together, *alone = run_batches(
        base_folder(name),
        [jobs, *([job] for job in jobs)],
        lora_modules=modules_of(name),
        max_loras=3,
        max_lora_rank=37,
        **options,
    )
    # XLA orders an F32 product's sums by the size of the step.
    if options["device"] != "pjrt" or options.get("dtype") != "float32":
        assert [each.bits() for each in together] == [each.bits() for (each,) in alone]
    return {n or "base": found.distributions() for n, found in zip(BATCH, together, strict=False)}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier(["llama"]),
        *on_accelerators([*ALL, *LAYOUTS], [*QUICK, LAYOUTS[0]], devices=["cpu"]),
        *on_accelerators([*QUICK, "llama", "mxfp4", *LAYOUTS], ["qwen3_next"]),
    ],
)
def test_three_adapters_and_the_base_equal_peft_in_float32(name, options):
    expected = reference(name)
    for adapter, found in together_and_alone(name, dtype="float32", **options).items():
        assert np.abs(found - expected[adapter]).max() < 1e-3
        assert adapter == "base" or np.abs(found - expected["base"]).max() > 0.1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier(["llama"]),
        *on_accelerators(["llama t4"], ["gptq4-ordered"], devices=["cpu"]),
        *on_accelerators(["llama"], devices=["cpu"], dtype="bfloat16"),
        *on_accelerators(["gptq4-ordered", "llama t4"], ["llama"]),
    ],
)
def test_rounded_adapters_stay_close_to_peft(name, options):
    expected = reference(name)
    for adapter, found in together_and_alone(name, **options).items():
        assert mean_kl(expected[adapter], found) < 0.002


@pytest.mark.device("cpu")
@pytest.mark.parametrize("name", ["llama", "qwen3_next"])
def test_slots_cache_guesses_and_preemption_change_no_bit(name):
    jobs = [decoding(BATCH[i % 4], 66 + i % 3, 70) for i in range(12)]
    options = {"lora_modules": modules_of(name), "max_model_len": 160}
    plain = {"speculative_config": "off", "enable_prefix_caching": False}
    expected = [each.bits() for each in run(base_folder(name), jobs, **options, **plain)]
    guesses = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    scarce = {"max_loras": 2, "max_cpu_loras": 1, "speculative_config": guesses}
    if name == "llama":
        scarce |= {"kv_cache_memory_bytes": 200_000}
    cold, warm = run_batches(base_folder(name), [jobs, jobs], **options, **scarce)
    assert [each.bits() for each in cold] == [each.bits() for each in warm] == expected
    stats = warm[0].stats
    assert stats["hits"] and stats["guesses"] and (name != "llama" or stats["preemptions"])


@pytest.mark.device("cpu")
@pytest.mark.parametrize("method", heavy_but(["draft_model", "eagle3", "mtp", "dflash"], "eagle3"))
def test_drafts_change_no_bit_of_an_adapter(method, tmp_path):
    name = {"mtp": "deepseek_v3", "dflash": DFLASHES["dflash_sliding"][0]}.get(method, "mistral")
    if method == "dflash":
        target, config = tiny_model(name), {"model": str(dflash_folder("dflash_sliding"))}
    else:
        target, config = setup_of(f"{method}:{'none' if method == 'mtp' else name}", tmp_path)
    jobs = [seeded(PROMPT[:40], 30, temperature=2, lora_name=adapter) for adapter in BATCH]
    options = {"lora_modules": modules_of(name), "max_loras": 2, "threads": 1}
    guessed = run(
        target, jobs, speculative_config=config | {"num_speculative_tokens": 3}, **options
    )
    assert bits(guessed) == bits(unguessed(target, jobs, **options))
    assert len(set(map(str, bits(guessed)))) == len(BATCH) and guessed[0].stats["accepted"]


def scores_with(folders, name="llama"):
    modules = [{"name": str(i), "path": str(folder)} for i, folder in enumerate(folders)]
    jobs = [scoring(module["name"], PROMPT[:9]) for module in modules]
    return [each.bits() for each in run(tiny_model(name), jobs, lora_modules=modules)]


def renaming(old, new):
    def edit(tensors, _):
        for name in list(tensors):
            assert old in name
            tensors[name.replace(old, new)] = tensors.pop(name)

    return edit


def adding(module, rows, columns, up=1.0):
    def edit(tensors, _):
        tensors[f"base_model.model.{module}.lora_A.weight"] = np.ones((16, columns), np.float32)
        tensors[f"base_model.model.{module}.lora_B.weight"] = np.full((rows, 16), up, np.float32)

    return edit


def setting(**members):
    return lambda _, config: config.update(members)


def test_every_class_that_was_trained_gives_the_same_adapter(tmp_path):
    inside = "base_model.model.model.language_model."
    starts = ["model.", "language_model.model.", "model.text_model.", ""]
    edits = [
        *(renaming(inside, f"base_model.model.{start}") for start in starts),
        renaming(inside, "model."),
        renaming(".weight", ".default.weight"),
        adding("model.visual.blocks.0.mlp.linear_fc1", 16, 16, up=0),
        replacing(f"{inside}layers.0.mlp.up_proj.lora_velora_embed", lambda _: np.ones(3)),
        setting(init_lora_weights="gaussian", fan_in_fan_out=True, unknown=3, use_dora=False),
    ]
    folders = [edited(tmp_path / str(i), edit, "qwen3_5") for i, edit in enumerate(edits)]
    first, *others = scores_with([adapters_of("qwen3_5") / "all", *folders], "qwen3_5")
    assert others == [first] * len(edits)


@pytest.mark.device("cpu")
@pytest.mark.parametrize("name", heavy_but(["idefics3", "gemma3", "qwen3_vl"], "idefics3"))
def test_an_adapter_of_the_text_part_answers_about_images(name, tmp_path):
    import torch
    from peft import LoraConfig, get_peft_model

    # These names are also the tower's, whose pairs stay as they began.
    config = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj", "qkv"])
    torch.manual_seed(0)
    model = get_peft_model(tiny_towers.build_model(name), config).eval()
    for key, tensor in model.state_dict().items():
        if "lora_B" in key and "vis" not in key:
            tensor.normal_(std=0.2)
    model.save_pretrained(tmp_path, save_embedding_layers=False)
    messages = tiny_towers.chat(part=lambda image: {"type": "image", "image": image})
    inputs = tiny_towers.inputs_for(tiny_towers.build_processor(name, tmp_path), messages)
    expected = tiny_towers.answer(model, inputs, 1)["logprobs"]

    sampling = {"max_tokens": 1, "prompt_logprobs": -1, "logprobs": -1, "lora_name": "a"}
    job = {"chat": {"messages": tiny_towers.chat()}, "sampling": sampling}
    options = {"lora_modules": [f"a={tmp_path}"], "dtype": "float32", "max_model_len": 512}
    [result] = run(tiny_towers.tower_model(name), [job], **options)
    assert np.abs(result.distributions() - expected).max() < 1e-3
    assert np.abs(tiny_towers.expected(name)["logprobs"][: len(expected)] - expected).max() > 0.1


def test_halves_are_read_as_their_floats(tmp_path):
    def rounding(held):
        return lambda tensors, _: tensors.update(
            {name: x.astype(np.float16).astype(held) for name, x in tensors.items()}
        )

    halves, floats = scores_with(
        [edited(tmp_path / held, rounding(held)) for held in ("float16", "float32")]
    )
    assert halves == floats


@pytest.mark.parametrize("adapter", ["all", "some"])
def test_an_adapter_comes_from_the_hub_and_then_from_its_cache(adapter, tmp_path, monkeypatch):
    folder, hub = adapters_of("llama") / adapter, MockHub(REPO)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    for name, value in {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    try:
        hub.publish({"adapter_config.json": files["adapter_config.json"]})
        assert "has no adapter_model.safetensors" in refusal(
            tiny_model(), lora_modules=[f"a={REPO}"]
        )
        newer = edited(tmp_path / "newer", setting(lora_alpha=1))
        hub.publish({path.name: path.read_bytes() for path in newer.iterdir()})
        assert len(set(map(str, scores_with([REPO, newer])))) == 1
        hub.publish(files)
        fetched, local = scores_with([REPO, folder])
    finally:
        hub.stop()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert [fetched] == [local] == scores_with([REPO])


Q = "base_model.model.model.layers.0.self_attn.q_proj"


def replacing(name, change):
    return lambda tensors, _: tensors.update({name: change(tensors.get(name))})


def for_one_layer(**members):
    def edit(tensors, config):
        config.update(members)
        for name in [name for name in tensors if ".layers.1." in name]:
            del tensors[name]

    return edit


REFUSED = {
    "peft_type is IA3": setting(peft_type="IA3"),
    "use_dora is not supported": setting(use_dora=True),
    "use_what_comes_next is not": setting(use_what_comes_next=True),
    "arrow_config is not": setting(arrow_config={"top_k": 2}),
    "alora_invocation_tokens is not": setting(alora_invocation_tokens=[5]),
    "layer_replication is not": setting(layer_replication=[[0, 2]]),
    "init_lora_weights is pissa_niter_4": setting(init_lora_weights="pissa_niter_4"),
    "lora_alpha is missing": lambda _, config: config.pop("lora_alpha"),
    'rank_pattern: "(" is no regular': setting(rank_pattern={"(": 16}),
    "takes too long": setting(alpha_pattern={r"(.*)*(.*)*\d{9}": 16}),
    "call for [8, 173]": setting(r=8),
    "has shape [16, 91]": replacing(f"{Q}.lora_A.weight", lambda _: np.ones((16, 91), np.float32)),
    "has a NaN": replacing(f"{Q}.lora_B.weight", lambda x: x * np.nan),
    "is I32": replacing(f"{Q}.lora_B.weight", lambda x: x.astype(np.int32)),
    "has no lora_B beside it": lambda tensors, _: tensors.pop(f"{Q}.lora_B.weight"),
    "modules_to_save": replacing("base_model.model.lm_head.weight", lambda _: np.ones(3)),
    "lm_head.lora_A.weight is not supported": adding("lm_head", 301, 90),
    "this llama model lacks; is the adapter for another base": adding("model.layers.2.x", 90, 90),
    "has nothing for model.layers.1.mlp.down_proj": for_one_layer(target_modules=["down_proj"]),
    "which target_modules includes": for_one_layer(target_modules=r"model\.layers\.\d+\..*_proj"),
    "down_proj.weight, which": for_one_layer(target_modules=["down_proj"], exclude_modules=["w1"]),
    "is for the same module as": adding("layers.0.self_attn.q_proj", 132, 90),
    "has no tensors": lambda tensors, _: tensors.clear(),
}


@pytest.mark.device("cpu")
@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_adapter_is_refused_by_name(words, tmp_path):
    message = refusal(tiny_model(), lora_modules=[f"mine={edited(tmp_path, REFUSED[words])}"])
    assert words in message and "`mine`" in message


@pytest.mark.device("cpu")
def test_an_adapter_may_leave_out_the_last_layers(tmp_path):
    settings = [
        {"target_modules": ["layers.0.mlp.down_proj", "own_proj"]},
        {"target_modules": r".*\.0\..*_proj|layers.*"},
        {"target_modules": ["down_proj"], "layers_to_transform": 0},
        {"target_modules": ["down_proj"], "exclude_modules": ["1.mlp.down_proj"]},
        {"target_modules": ".*_proj", "exclude_modules": r".*\.1\..*"},
    ]
    folders = [edited(tmp_path / str(i), for_one_layer(**each)) for i, each in enumerate(settings)]
    whole, first, *others = scores_with([adapters_of("llama") / "all", *folders])
    assert whole != first and others == [first] * len(others)


@pytest.mark.device("cpu")
def test_a_path_may_start_with_a_tilde_but_variables_stay_secret(monkeypatch):
    folder = adapters_of("llama") / "all"
    monkeypatch.setenv("HOME", str(folder.parent))
    short, whole = scores_with(["~/all", folder])
    assert short == whole
    assert '"/$HOME/all" is neither' in refusal(tiny_model(), lora_modules=["a=/$HOME/all"])


@pytest.mark.device("cpu")
@pytest.mark.parametrize(
    ("name", "module", "words"),
    [
        ("deepseek_v3", "model.layers.0.self_attn.kv_b_proj", "is not supported"),
        ("deepseek_v3", "model.layers.1.mlp.gate", "is not supported"),
        ("deepseek_v3", "model.layers.1.mlp.experts.0.up_proj", "is not supported"),
        ("qwen3_5", "model.visual.blocks.0.mlp.linear_fc1", "adapts a tower"),
    ],
)
def test_other_modules_are_refused_by_name(name, module, words, tmp_path):
    folder = edited(tmp_path, adding(module, 4, 4), name)
    message = refusal(tiny_model(name), lora_modules=[f"mine={folder}"])
    assert module in message and words in message


@pytest.mark.device("cpu")
def test_bad_options_are_refused_by_name():
    good = modules_of("llama")[0]
    for words, options in {
        "has rank 16, but max_lora_rank is 8": {"lora_modules": [good], "max_lora_rank": 8},
        "names `all` twice": {"lora_modules": [good, good]},
        "needs enable_lora": {"lora_modules": [good], "enable_lora": False},
        "must be NAME=PATH": {"lora_modules": ["folder"]},
        "path is missing": {"lora_modules": ['{"name": "a"}']},
        "has no adapter_config.json": {"lora_modules": [f"a={tiny_model()}"]},
        "max_loras must be": {"max_loras": 0},
    }.items():
        assert words in refusal(tiny_model(), **options)
    assert "is an adapter, not a whole model" in refusal(adapters_of("llama") / "all")
    (unknown,) = run(tiny_model(), [decoding("all")])
    assert (unknown.field, "no adapter is loaded as `all`" in unknown.error) == ("lora_name", True)
