"""The Python package's tokenizer, beside transformers'."""

import os
import pickle

import numpy as np
import pytest
import test_binding
from serving import HELLO, PATIENCE_S
from test_binding import start_script
from test_encoder_tokenizers import fetch
from tiny import tiny_model

pytestmark = pytest.mark.heavy
dunlin = test_binding.dunlin
TEXTS = ["Grüße, 鳥!", "A dunlin probes the mud at the tide's edge.", ""]
ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
ATTRIBUTES = [*ROLES, *(f"{role}_id" for role in ROLES), "vocab_size", "model_max_length"]
ATTRIBUTES += ["special_tokens_map", "padding_side", "truncation_side", "chat_template"]
ATTRIBUTES += ["all_special_tokens", "all_special_ids", "name_or_path", "vocab"]
CALLS = [
    {},
    {"add_special_tokens": False, "return_attention_mask": False, "return_length": True},
    {"max_length": 6, "return_offsets_mapping": False, "verbose": False},
    {"truncation": True, "max_length": 7, "padding": "max_length", "return_tensors": "np"},
    {"padding": True, "pad_to_multiple_of": 8, "return_tensors": "pt"},
    {"padding": True, "max_length": 6, "padding_side": "left", "return_token_type_ids": True},
]


@pytest.fixture(
    params=[
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("ibm-granite/granite-4.0-350m", marks=pytest.mark.full),
        pytest.param(
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", marks=pytest.mark.full
        ),
    ]
)
def both(dunlin, request):
    from transformers import AutoTokenizer

    folder = str(fetch(request.param))
    return dunlin.get_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def as_lists(value):
    return value.tolist() if hasattr(value, "tolist") else value


def plain(encoding):
    return {
        name: (type(value), getattr(value, "dtype", None), as_lists(value))
        for name, value in encoding.items()
    }


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
def test_it_answers_as_transformers(both):
    ours, theirs = both
    for name in ATTRIBUTES:
        assert getattr(ours, name) == getattr(theirs, name), name
    assert len(ours) == len(theirs) and ours.get_vocab() == theirs.get_vocab()
    assert ours.get_added_vocab() == theirs.get_added_vocab()
    ids, names = theirs.encode(TEXTS[1]), theirs.tokenize(TEXTS[0])
    for method, *arguments in [
        ("tokenize", TEXTS[0]),
        ("convert_tokens_to_ids", [*names, "no such token"]),
        ("convert_tokens_to_string", names),
        ("convert_ids_to_tokens", ids, True),
        ("convert_ids_to_tokens", 300),
        ("encode", *TEXTS[:2]),
        ("encode", *TEXTS[:2], False),
        ("num_special_tokens_to_add",),
        ("num_special_tokens_to_add", True),
        ("decode", 300),
        ("decode", [ids[:2], ids[1:5]]),
        ("batch_decode", ids[:4]),
        ("batch_decode", []),
        ("decode", np.array(ids[:5])),
        ("batch_decode", np.array([ids[:4], ids[1:5]]), True),
    ]:
        assert getattr(ours, method)(*arguments) == getattr(theirs, method)(*arguments), method
    for side in ("right", "left"):
        ours.truncation_side = theirs.truncation_side = side
        for settings in CALLS:
            for texts in ([TEXTS[1]], [TEXTS], TEXTS[:2], [TEXTS[:2], TEXTS[1::-1]]):
                assert plain(ours(*texts, **settings)) == plain(theirs(*texts, **settings))


def test_chats_and_settings_as_transformers(dunlin):
    from transformers import AutoTokenizer

    ours = dunlin.LLM(tiny_model()).get_tokenizer()
    theirs = AutoTokenizer.from_pretrained(tiny_model())
    with pytest.raises(ValueError, match="needs a pad_token"):
        ours(TEXTS, padding=True)
    with pytest.raises(ValueError, match="set padding=True"):
        ours(TEXTS, return_tensors="np")
    with pytest.raises(ValueError, match="not in the vocabulary"):
        ours.pad_token = "<new>"
    for each in (ours, theirs):
        each.pad_token, each.padding_side = each.eos_token, "left"
    assert ours(TEXTS, padding=True) == dict(theirs(TEXTS, padding=True))
    for template in (ours.chat_template, "{{ messages[0].content }}!"):
        ours.chat_template = theirs.chat_template = template
        for chats in (HELLO, [HELLO, HELLO]):
            for settings in ({"tokenize": False}, {"return_dict": False}, {"return_dict": True}):
                expected = theirs.apply_chat_template(chats, **settings)
                assert ours.apply_chat_template(chats, **settings) == expected
    for side in ("left", "right"):
        ours.truncation_side = theirs.truncation_side = side
        chats = [HELLO, [{"role": "user", "content": TEXTS[1]}]]
        settings = {"return_dict": True, "padding": True, "truncation": True, "max_length": 9}
        expected = theirs.apply_chat_template(chats, **settings)
        assert ours.apply_chat_template(chats, **settings) == expected
    assert ours.encode("a", False) == theirs.encode("a", add_special_tokens=False)
    with pytest.raises(ValueError, match="return_offsets_mapping"):
        ours("a", return_offsets_mapping=True)
    settings = {"return_dict": True, "return_tensors": "pt"}
    found, expected = (each.apply_chat_template(HELLO, **settings) for each in (ours, theirs))
    assert plain(found.to("cpu")) == plain(expected)


def test_a_pickle_keeps_the_settings_and_no_secret(dunlin, tmp_path, monkeypatch):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}?")
    monkeypatch.chdir(tmp_path)
    llm = dunlin.LLM(os.path.relpath(tiny_model()), chat_template="t.jinja", hf_token="hf_secret")
    monkeypatch.chdir("/")
    tokenizer = llm.get_tokenizer()
    tokenizer.pad_token_id = 1
    saved = pickle.dumps(tokenizer)
    copy = pickle.loads(saved)
    assert copy.apply_chat_template(HELLO, tokenize=False) == "Hello?"
    assert copy(TEXTS, padding=True) == tokenizer(TEXTS, padding=True)
    assert copy.get_vocab() == tokenizer.get_vocab()
    assert pickle.dumps(tokenizer) == saved and b"hf_secret" not in saved


def test_datasets_maps_it_in_several_processes():
    script = """
import os, sys, datasets, dunlin
tokenizer = dunlin.LLM(sys.argv[1]).get_tokenizer()
texts = [f"tide {number}" for number in range(8)]
table = datasets.Dataset.from_dict({"text": texts})
mapped = table.map(lambda rows: tokenizer(rows["text"]), batched=True, num_proc=2)
expected = tokenizer(texts).input_ids
print(list(mapped["input_ids"]) == expected, flush=True)
if os.fork() == 0:
    print(tokenizer(texts).input_ids == expected, flush=True)
    os._exit(0)
os.wait()
"""
    output, errors = start_script(script, tiny_model()).communicate(timeout=PATIENCE_S)
    assert output == "True\nTrue\n", errors
