"""Images on their way through chat templates. The driver writes each one's URL in its place."""

import pytest
from chat_rendering import call, encode, result, say
from pictures import image_part
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PLACEHOLDER = "<image>"
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{% if p.type == 'image' %}IMAGE{% else %}{{ p.text }}{% endif %}{% endfor %}{% endif %}"
)
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function.name }}(){% endfor %}"
ASKS = [say("user", "Look"), say("assistant", "", tool_calls=[call("shoot", "{}")])]


def template(image="[<image>]", calls=CALLS, check=""):
    body = PARTS.replace("IMAGE", image)
    return "{% for m in messages %}" + check + "{{ m.role }}:" + body + calls + ";{% endfor %}"


def only_for(roles):
    return f"{{% if m.role in {roles} %}}[<image>]{{% endif %}}"


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([PLACEHOLDER, "<end>"])
    made = tmp_path_factory.mktemp("seeing")
    tokenizer.save(str(made / "tokenizer.json"))
    return made


def see(folder, messages, source=None, **options):
    reply = encode(folder, messages, source or template(), placeholder=PLACEHOLDER, **options)
    return reply if "text" in reply else {**reply, "text": reply["message"]}


def test_every_form_of_part(folder):
    forms = [
        {"type": "image_url", "image_url": {"url": "A", "detail": "low"}},
        {"type": "image_url", "image_url": "A"},
        {"type": "input_image", "image_url": "A"},
        {"type": "image", "url": "A"},
        {"type": "image", "image": "A"},
        {"image_url": {"url": "A"}},
    ]
    for form in forms:
        chat = [say("user", [text("a"), form, text("b"), image_part("B")])]
        assert see(folder, chat)["text"] == "user:a[A]b[B];"


def test_only_an_image_gives_special_tokens(folder):
    chat = [
        say("system", "<image><end>"),
        say("user", [text("<ima"), text("ge><end>"), image_part("<image><image>")]),
        say("user", [image_part("<image>")]),
    ]
    reply = see(folder, chat)
    assert reply["text"] == "system:<image><end>;user:<image><end>[<image><image>];user:[<image>];"
    assert (reply["tokens"].count(256), reply["tokens"].count(257)) == (3, 1)
    assert reply["tokens"][slice(*reply["messages"][2])] == [256]


SHOT = result([text("Done"), image_part("A")])
STRINGS_ONLY = "{% if m.role == 'tool' %}{% set x = m.content + '' %}{% endif %}"
SYSTEM_FIRST = (
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('no') }}{% endif %}"
)


@pytest.mark.parametrize(
    ("source", "rest", "expected"),
    [
        (template(), [SHOT], "tool:Done[A];"),
        (template(only_for(["user"])), [SHOT], "tool:Done;user:[A];"),
        (
            template(check=STRINGS_ONLY),
            [SHOT, say("assistant", "Hm")],
            "tool:Done;user:[A];assistant:Hm;",
        ),
        (
            template(only_for(["user"])),
            [SHOT, say("user", [image_part("B"), text("So?")])],
            "tool:Done;user:[A][B]So?;",
        ),
    ],
)
def test_images_in_results(folder, source, rest, expected):
    assert see(folder, ASKS + rest, source)["text"] == "user:Look;assistant:shoot();" + expected


def test_images_move_with_their_messages(folder):
    chat = [say("user", [image_part("A")]), say("system", [text("Like"), image_part("B")])]
    assert see(folder, chat, template(check=SYSTEM_FIRST))["text"] == "system:Like[B];user:[A];"
    assert see(folder, chat, template(only_for(["user"])))["text"] == "user:Like[B][A];"


def test_refusals_name_the_place(folder):
    def refusal(*parts, role="user", source=None):
        reply = see(folder, [say("user", "Hi"), say(role, [text("a"), *parts])], source)
        assert reply["field"] == "messages"
        return reply["message"]

    good = image_part("A")
    assert refusal(good, image_part("!")) == "messages[1].content[2]: a bad image"
    assert refusal({"type": "image"}) == "messages[1].content[1]: the image has no URL"
    assert "messages[1].content[1]'s URL must be a string" in refusal(image_part(3))
    assert "content[5] is image 5, but a prompt may have at most 4" in refusal(*[good] * 5)
    assert '"input_audio", but the model is loaded for text and' in refusal({"type": "input_audio"})
    lost = refusal(good, role="assistant", source=template(only_for(["user"])))
    assert "leaves messages[1].content[1] out" in lost
    assert "<image> 2 times, for 1 images" in refusal(good, source=template(PLACEHOLDER * 2))
    blind = encode(folder, [say("user", [good])], template())["message"]
    assert blind == "messages[0].content[0] is an image, but the model is loaded for text only"
