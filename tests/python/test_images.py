"""Images in chats from end to end, with tiny towers: the interfaces, bad input, and the caches."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from agent_apis import anthropic_client
from checkpoint_files import edit_json
from cli_helpers import dunlin
from library import request, run, run_batches
from paths import BINDING_VARIABLES
from pictures import data_url, image_part, picture, png, saved
from PIL import Image
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    ENDLESS_CONTEXT,
    HELLO,
    PATIENCE_S,
    Server,
    read_reply,
)
from tiny import tiny_model
from tiny_towers import DECODED, IMAGES, chat, expected, part_of, text_part, tower_model
from tokenizers import Tokenizer

NAME = "qwen3_vl_moe"  # whose greedy text depends on the images
DEBUG = {"VLLM_LOGGING_LEVEL": "DEBUG"}
GREEDY = {"temperature": 0, "max_tokens": DECODED}
FILE = saved(IMAGES[0])


@pytest.fixture(scope="module")
def server():
    flags = ["--dtype=float32", "--limit-mm-per-prompt.image=3", "--enable-prompt-tokens-details"]
    flags += ["--trust-request-mm-kwargs"]
    with Server(tower_model(NAME), *flags, *ENDLESS_CONTEXT, environment=DEBUG) as started:
        yield started


def reference_text():
    tokens = expected(NAME)["logprobs"][-DECODED:].argmax(-1).tolist()
    return Tokenizer.from_file(str(tower_model(NAME) / "tokenizer.json")).decode(tokens)


def asking(*parts):
    return [{"role": "user", "content": [*parts, text_part("What is it?")]}]


def ask(server, messages, **more):
    return server.post(CHAT, {"messages": messages, "logprobs": True} | GREEDY | more)


def logprobs(reply):
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]


def cached_tokens(reply):
    return (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)


def tower_runs(server):
    """For each image that the tower has made, the decoder's steps meanwhile."""
    return [int(steps) for steps in re.findall(r"the tower made .* beside (\d+) steps", server.log)]


# Interfaces.


def test_three_routes_give_the_answer_of_transformers(server):
    text, length = reference_text(), len(expected(NAME)["prompt"])
    reply = server.client.chat.completions.create(model="m", messages=chat(), **GREEDY)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (text, length)
    assert ask(server, chat(IMAGES[::-1]))["choices"][0]["message"]["content"] != text
    tokens = server.post("/tokenize", {"messages": chat()})["tokens"]
    assert tokens == expected(NAME)["prompt"].tolist()

    items = chat(part=lambda image: {"type": "input_image", "image_url": data_url(saved(image))})
    for item in items:
        for part in (part for part in item["content"] if "text" in part):
            part["type"] = "input_text" if item["role"] == "user" else "output_text"
    reply = server.client.responses.create(
        model="m", input=items, temperature=0, max_output_tokens=DECODED
    )
    assert (reply.output_text, reply.usage.input_tokens) == (text, length)

    def block(image):
        data = base64.b64encode(saved(image)).decode()
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return {"type": "image", "source": source}

    with anthropic_client(server) as client:
        reply = client.messages.create(
            model="m", messages=chat(part=block), max_tokens=DECODED, extra_body=GREEDY
        )
    assert reply.content[0].text == text


def test_the_command_takes_files(server, tmp_path):
    images = {tmp_path / f"{index}.png": image for index, image in enumerate(IMAGES)}
    for path, image in images.items():
        image.save(path)
    replies = set()
    for paths in (list(images), list(images)[::-1]):
        words = [f"--image={path}" for path in paths]
        words += ["--dtype=float32", "--temperature=1", "--seed=1", "--max-tokens=40"]
        messages = asking(*(part_of(images[path]) for path in paths))
        reply = ask(server, messages, temperature=1, seed=1, max_tokens=40)
        text = reply["choices"][0]["message"]["content"].strip()
        assert dunlin("run", tower_model(NAME), *words, "What is it?").stdout.strip() == text
        replies.add(text)
    assert len(replies) == 2


@pytest.mark.heavy
def test_python_takes_pillows_images():
    script = f"""
import json, dunlin, tiny_towers
llm = dunlin.LLM({str(tower_model(NAME))!r}, dtype="float32")
for kind in ("image_pil", "image"):
    messages = tiny_towers.chat(part=lambda image: {{"type": kind, kind: image}})
    [result] = llm.chat(messages, dunlin.SamplingParams(**{GREEDY}), use_tqdm=False)
    print(json.dumps(result.outputs[0].text))
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | BINDING_VARIABLES,
        cwd=os.path.dirname(__file__),
        capture_output=True,
        timeout=PATIENCE_S,
    )
    assert list(map(json.loads, done.stdout.splitlines())) == [reference_text()] * 2, done.stderr


# Bad input.


def claiming(width, height):
    return data_url(png(width, height, 8, 2, bytes(4)))


BAD_URLS = {
    "cut PNG": (lambda: data_url(FILE[:-200]), "damaged"),
    "cut JPEG": (lambda: data_url(saved(IMAGES[0], "JPEG")[:-900]), "damaged"),
    "cut WebP": (lambda: data_url(saved(IMAGES[0], "WEBP")[:-900]), "damaged"),
    "GIF": (lambda: data_url(saved(IMAGES[0], "GIF")), "GIF"),
    "not base64": (lambda: "data:image/png;base64,@@@@", "base64"),
    "pixels": (lambda: claiming(20000, 20000), "178.?956.?970"),
    "thin": (lambda: claiming(5000, 2), "200 times"),
    "bytes": (lambda: data_url(FILE + bytes(48 << 20)), "48 MiB"),
}


@pytest.mark.parametrize("case", BAD_URLS)
def test_a_bad_image_is_named_by_its_place(server, case):
    url, words = BAD_URLS[case]
    messages = chat()
    messages[2]["content"][0] = image_part(url())
    message = server.refusal(CHAT, {"messages": messages, "stream": True})["message"]
    assert re.match(rf"messages\[2\].content\[0\]: .*{words}", message), message


def test_other_routes_name_the_place_in_their_own_terms(server):
    cut = data_url(FILE[:-200])
    parts = [{"type": "input_text", "text": "a"}, {"type": "input_image", "image_url": cut}]
    body = {"instructions": "Be brief", "input": [{"role": "user", "content": parts}]}
    assert server.refusal("/v1/responses", body)["message"].startswith("input[0].content[1]: ")
    source = {"type": "base64", "media_type": "image/png", "data": cut.partition(",")[2]}
    body = {"system": "Be brief", "messages": asking({"type": "image", "source": source})}
    reply = server.request("POST", "/v1/messages", body | {"max_tokens": 1})
    assert reply.status == 400
    assert json.loads(reply.body)["error"]["message"].startswith("messages[0].content[0].source: ")


def test_the_count_of_images_is_limited(server):
    assert logprobs(ask(server, asking(*[part_of(IMAGES[1])] * 3)))
    messages = asking(*[image_part(data_url(FILE[:-200]))] * 4)
    message = server.refusal(CHAT, {"messages": messages})["message"]
    assert "messages[0].content[3]" in message and "limit" in message, message


@pytest.mark.parametrize(
    "more, words",
    [
        ({"mm_processor_kwargs": {"max_pixel": 9}}, "has no max_pixel"),
        ({"mm_processor_kwargs": {"max_pixels": -1}}, "max_pixels"),
        ({"mm_processor_kwargs": {"min_pixels": 10**7, "max_pixels": 10**8}}, "room for"),
        ({"media_io_kwargs": {"image": {"rgba_background_color": [0] * 3}}}, "media_io_kwargs"),
        ({"truncate_prompt_tokens": 60}, r"cut the image at messages\[2\].content\[0\]"),
    ],
)
def test_settings_that_cannot_hold_are_refused(server, more, words):
    assert re.search(words, server.refusal(CHAT, {"messages": chat()} | more)["message"])


def test_images_past_the_context_are_refused_with_both_counts():
    with Server(tower_model("idefics3"), "--max-model-len=256") as server:
        messages = asking(*[part_of(IMAGES[1])] * 50)
        count = server.post("/tokenize", {"messages": messages})["count"]
        message = server.refusal(CHAT, {"messages": messages})["message"]
    assert "256" in message and str(count) in message, message


@pytest.mark.heavy
def test_large_images_are_decoded_one_at_a_time():
    side, count = 5000, 4
    files = [saved(Image.new("1", (side, side - index))) for index in range(count)]
    with Server(tower_model("gemma3"), "--max-model-len=64") as server, ExitStack() as stack:
        before = server.peak_resident_bytes()
        bodies = [{"messages": asking(image_part(data_url(file)))} | GREEDY for file in files]
        for connection in [stack.enter_context(server.begin(CHAT, body)) for body in bodies]:
            assert read_reply(connection).status == 200
        # One is checked while the tower's is resized.
        assert server.peak_resident_bytes() - before < 2.7 * 3 * side**2


def test_an_images_token_in_a_message_stays_text(server):
    messages = asking(part_of(IMAGES[1]), text_part("<|image_pad|>"))
    tokens = ask(server, messages, return_token_ids=True)["prompt_token_ids"]
    plain = server.post("/tokenize", {"messages": asking(part_of(IMAGES[1]))})["tokens"]
    assert tokens.count(301) == plain.count(301) > 0


# Caches and scheduling.


def test_an_image_is_known_by_its_pixels(server):
    image, before = picture(131, 83, seed=7), len(tower_runs(server))
    first = ask(server, asking(part_of(image)))
    assert (len(tower_runs(server)), cached_tokens(first)) == (before + 1, 0)

    other_file = image_part(data_url(saved(image, "WEBP", lossless=True)))
    again = ask(server, asking(other_file))
    assert cached_tokens(again) >= 32 and logprobs(again) == logprobs(first)
    assert cached_tokens(ask(server, asking(part_of(image)) + HELLO)) >= 32
    assert cached_tokens(ask(server, HELLO + asking(part_of(image)))) == 0
    assert len(tower_runs(server)) == before + 1

    ask(server, asking(part_of(image)), cache_salt="another's")
    assert len(tower_runs(server)) == before + 2

    image.putpixel((130, 82), (255, 0, 255))
    changed = ask(server, asking(part_of(image)))
    assert changed["usage"]["prompt_tokens"] == first["usage"]["prompt_tokens"]
    assert (len(tower_runs(server)), cached_tokens(changed)) == (before + 3, 0)
    assert logprobs(changed) != logprobs(first)


@pytest.mark.parametrize(("flag", "kept"), [("--enable", [1, 2, 3]), ("--no-enable", [1, 1, 1])])
def test_a_towers_outputs_are_kept_only_if_they_can_be_found(flag, kept):
    with Server(tower_model(NAME), f"{flag}-prefix-caching", environment=DEBUG) as server:
        for seed in range(3):
            ask(server, asking(part_of(picture(64, 64, seed=seed))))
            server.wait_until_idle()
        sizes = [int(size) for size in re.findall(r"images' rows take (\d+)", server.log)]
    assert [size / sizes[0] for size in sizes] == kept


@pytest.mark.heavy
@pytest.mark.device("cpu")
def test_a_stream_goes_on_beside_a_tower_and_clients_may_leave():
    """The image is one tile of 16,384 patches."""
    sizes = json.dumps({"min_pixels": 512 * 512, "max_pixels": 512 * 512})
    flags = ["--mm-processor-kwargs", sizes, "--threads=1", *ENDLESS_CONTEXT]
    with Server(tower_model("qwen3_vl"), *flags, environment=DEBUG) as server:
        with server.begin(COMPLETIONS, ENDLESS | {"stream": True}):
            server.wait_for_metrics(num_requests_running=1)
            with server.begin(CHAT, {"messages": asking(part_of(picture(seed=1)))}):
                server.wait_for_metrics(num_requests_waiting=1)
            ask(server, asking(part_of(picture(64, 64))))
            assert tower_runs(server)[-1] >= 3
        server.wait_until_idle()


def seeded(messages, count, **more):
    sampling = {"seed": 3, "max_tokens": count, "ignore_eos": True, "logprobs": 4}
    return {"chat": {"messages": messages}, "sampling": sampling | more}


@pytest.mark.device("cpu", "cuda")
@pytest.mark.parametrize(
    "name",
    ["qwen3_vl", "gemma3"]
    + [
        pytest.param(name, marks=pytest.mark.full)
        for name in ("idefics3", "qwen2_5_vl", "qwen3_5", "gemma4", "gemma4-moe")
    ],
)
def test_the_same_bits_under_load_in_chunks_and_after_preemption(name):
    folder, tile = tower_model(name), {"gemma3": 9, "gemma4-moe": 70}.get(name, 5)
    requests = [seeded(chat(), 150, n=4), seeded(chat(IMAGES[::-1]), 9, prompt_logprobs=2)]
    options = {"max_model_len": 416, "max_num_seqs": 4, "threads": 1}
    alone = run_batches(folder, [[each] for each in requests], **options)
    wanted = [result.bits() for [result] in alone]

    text = [request(range(3, 90), max_tokens=40, seed=1)]
    chunks = options | {"max_num_batched_tokens": tile, "threads": 2}
    cold, warm = run_batches(folder, [requests + text] * 2, **chunks)
    assert [r.bits() for r in cold[:2]] == [r.bits() for r in warm[:2]] == wanted
    assert warm[0].stats["hits"] > 0

    if name != "qwen3_5":  # a draft cannot be recurrent
        draft = {"method": "draft_model", "model": str(folder), "num_speculative_tokens": 3}
        [guessed] = run(folder, requests[1:], speculative_config=draft, **options)
        assert guessed.stats["guesses"] > 0 and guessed.bits() == wanted[1]

    [probe] = run(folder, text, kv_cache_memory_bytes=1 << 20, max_num_batched_tokens=2048)
    model = probe.stats["model"]
    options["kv_cache_memory_bytes"] = 448 * model["kv_cache_bytes"] // model["max_model_len"]
    for caching in (True, False) if name != "qwen3_5" else ():  # whose pool also holds states
        tight = run(folder, requests, enable_prefix_caching=caching, **options)
        assert tight[0].stats["preemptions"] > 0
        assert [result.bits() for result in tight] == wanted


# Text alone.


def without_processor(folder):
    (folder / "processor_config.json").unlink()


def with_odd_tower(folder):
    config = json.loads((folder / "config.json").read_text())
    edit_json(folder, vision_config=config["vision_config"] | {"hidden_act": "odd"})


def with_broken_processor(folder):
    (folder / "processor_config.json").write_text("{")


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3"])
def test_a_model_that_cannot_see_serves_text_as_ever_and_says_why(name, tmp_path):
    requests = [seeded(HELLO, 20), seeded(chat(), 1)]
    wanted, seen = run(tower_model(name), requests)
    assert seen.error is None
    for index, (change, options, words) in enumerate(
        [
            (without_processor, {}, "preprocessor_config.json"),
            (with_broken_processor, {}, "processor_config.json"),
            (with_odd_tower, {}, "hidden_act"),
            (None, {"language_model_only": True}, "language_model_only"),
            (None, {"limit_mm_per_prompt": {"image": 0}}, "limit_mm_per_prompt"),
        ]
    ):
        folder = shutil.copytree(tower_model(name), tmp_path / str(index))
        if change:
            change(folder)
        text, image = run(folder, requests, **options)
        assert text.bits() == wanted.bits() and text.stats["model"]["max_images"] == 0
        assert "messages[0].content[1]" in image.error and words in image.error


@pytest.mark.parametrize("variant, words", [("llama", "vision_config"), ("mllama", "text model")])
def test_a_model_without_a_known_tower_refuses_images(variant, words):
    text, image = run(tiny_model(variant), [seeded(HELLO, 2), seeded(chat(), 1)])
    assert np.isfinite([output["logprob"] for output in text.outputs]).all() and text.tokens
    assert words in image.error
