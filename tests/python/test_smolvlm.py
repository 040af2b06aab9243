"""A published model, SmolVLM-256M-Instruct, against transformers. `pytest -s` shows the figures."""

import io
from functools import cache

import numpy as np
import pytest
import tiny_towers
from library import run
from pictures import data_url, image_part, saved
from PIL import Image, ImageDraw
from serving import Server
from tiny import cached

pytestmark = [pytest.mark.heavy, pytest.mark.device("cpu")]

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DECODED = 24
# As published, the picture is 13 tiles.
SETTINGS = {"one tile": {"do_image_splitting": False}, "as published": {}}
every_size = pytest.mark.parametrize(
    "size", ["one tile", pytest.param("as published", marks=pytest.mark.full)]
)


@cache
def model_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


def drawing():
    image = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(image).ellipse((170, 90, 470, 390), fill="red")
    return saved(image, "JPEG")


def asking(part):
    question = tiny_towers.text_part("Can you describe this image?")
    return [{"role": "user", "content": [part, question]}]


def write_reference(size, folder):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(model_folder())
    model = AutoModelForImageTextToText.from_pretrained(model_folder(), dtype=torch.float32)
    messages = asking({"type": "image", "image": Image.open(io.BytesIO(drawing()))})
    inputs = tiny_towers.inputs_for(processor, messages, **SETTINGS[size])
    with torch.no_grad():
        decoded = model.generate(
            **inputs,
            max_new_tokens=DECODED,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    logprobs = torch.cat(decoded.logits).log_softmax(-1)
    text = processor.decode(logprobs.argmax(-1), skip_special_tokens=True)
    np.savez(folder / "reference", prompt=inputs["input_ids"][0], logprobs=logprobs, text=text)


def reference(size):
    name = f"smolvlm-{size.replace(' ', '-')}"
    return np.load(cached(name, lambda to: write_reference(size, to), __file__) / "reference.npz")


@pytest.mark.full
@every_size
def test_float32_matches_transformers(size):
    chat = {"messages": asking(image_part(data_url(drawing())))}
    sampling = {"temperature": 0, "max_tokens": DECODED, "logprobs": -1}
    options = {"dtype": "float32", "mm_processor_kwargs": SETTINGS[size]}
    [result] = run(model_folder(), [{"chat": chat, "sampling": sampling}], **options)
    expected = reference(size)
    assert result.text == expected["text"]
    difference = np.abs(result.distributions() - expected["logprobs"]).max()
    print(f"{size}: at most {difference:.1e} from transformers, in {result.text!r}")
    assert difference < 1e-3


def describe(size, flags=(), **more):
    with Server(model_folder(), "--trust-request-mm-kwargs", *flags) as server:
        return server.client.chat.completions.create(
            model="m",
            messages=asking(image_part(data_url(drawing(), "image/jpeg"))),
            temperature=0,
            max_tokens=DECODED,
            extra_body={"mm_processor_kwargs": SETTINGS[size], "return_token_ids": True},
            **more,
        )


@pytest.mark.full
@every_size
def test_the_openai_client_gets_the_log_probabilities_of_transformers(size):
    flags = ["--dtype=float32", "--return-tokens-as-token-ids"]
    [choice] = describe(size, flags, logprobs=True, top_logprobs=20).choices
    expected = reference(size)
    assert choice.message.content == expected["text"]
    difference = max(
        abs(top.logprob - row[int(top.token.removeprefix("token_id:"))])
        for entry, row in zip(choice.logprobs.content, expected["logprobs"], strict=True)
        for top in entry.top_logprobs
    )
    print(f"{size}: the top 20 are at most {difference:.1e} from transformers")
    assert difference < 1e-3


@every_size
def test_it_describes_a_picture_to_the_openai_client(size):
    reply = describe(size)
    text, expected = reply.choices[0].message.content, reference(size)
    assert "red" in text.lower() and "circle" in text.lower()
    assert reply.prompt_token_ids == expected["prompt"].tolist() and text == expected["text"]
