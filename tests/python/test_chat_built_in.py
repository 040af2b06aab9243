"""The template that Dunlin has for DeepSeek-V3.2, which is published without one."""

import itertools
import json
import shutil

import pytest
import test_binding
from chat_rendering import HELLO, call, result, say, tool, write_tokenizer
from cli_helpers import write_scripted
from serving import CHAT, Server
from tiny import tiny_model

pytestmark = pytest.mark.heavy  # Python cannot load a sanitized library
dunlin = test_binding.dunlin
START, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
GREETING = f"{START}<｜User｜>Hello<｜Assistant｜></think>"
TOOLS = [tool("forecast", {"place": {"type": "string"}, "days": {"type": "array"}})]
CALLS = [call("forecast", '{"place": "Tórshavn", "days": [1, "é"]}'), call("now", "{}", 1)]
CALLS_TEXT = """

<｜DSML｜function_calls>
<｜DSML｜invoke name="forecast">
<｜DSML｜parameter name="place" string="true">Tórshavn</｜DSML｜parameter>
<｜DSML｜parameter name="days" string="false">[1, "é"]</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="now">

</｜DSML｜invoke>
</｜DSML｜function_calls>"""
MESSAGES = [
    say("system", "Be brief."),
    say("user", "Hi"),
    say("assistant", "Yes?", reasoning="Earlier."),
    say("user", "Rain?"),
    say("assistant", "Wait.", reasoning="Look.", tool_calls=CALLS),
    result("Wet"),
    result("Noon", 1),
]


def checkpoint(folder, model_type="deepseek_v32", **config):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return write_tokenizer(folder, **config)


@pytest.fixture
def prompt(dunlin, tmp_path):
    tokenizer = dunlin.get_tokenizer(checkpoint(tmp_path))
    return lambda messages, **more: tokenizer.apply_chat_template(messages, tokenize=False, **more)


@pytest.mark.parametrize("switch", [None, "thinking", "enable_thinking"])
def test_only_the_last_turn_shows_its_reasoning(prompt, switch):
    reasoning, opening = ("<think>Look.", "<think>") if switch else ("", "</think>")
    assert prompt(MESSAGES, **({switch: True} if switch else {})) == (
        f"{START}Be brief.<｜User｜>Hi<｜Assistant｜></think>Yes?{END}"
        f"<｜User｜>Rain?<｜Assistant｜>{reasoning}</think>Wait.{CALLS_TEXT}{END}\n\n"
        "<function_results>\n<result>Wet</result>\n<result>Noon</result>\n</function_results>\n\n"
        + opening
    )


def test_tools_come_first(prompt):
    text = prompt(MESSAGES[:2], tools=TOOLS)
    schema = json.dumps(TOOLS[0]["function"], ensure_ascii=False)
    assert text.startswith(f"{START}\n\n## Tools\nYou have access to a set of tools")
    assert text.endswith(f"\n{schema}\n</functions>\nBe brief.<｜User｜>Hi<｜Assistant｜></think>")


def test_unfinished_and_faulty_chats(prompt):
    assert prompt([*HELLO, say("assistant", "Go")], continue_final_message=True) == GREETING + "Go"
    assert prompt(MESSAGES[:-1]).endswith("Wet</result>\n</function_results>\n\n</think>")
    with pytest.raises(ValueError, match="call00002 follows no unanswered call"):
        prompt([*MESSAGES, result("More", 2)])


@pytest.mark.parametrize(
    ("model_type", "own", "options", "expected"),
    [
        ("deepseek_v32", "own {{ messages[0].content }}", {}, "own Hello"),
        ("llama", "own {{ messages[0].content }}", {"tokenizer_mode": "deepseek_v32"}, GREETING),
        (
            "deepseek_v32",
            None,
            {"tokenizer_mode": "deepseek_v32", "chat_template": "{{ messages[0].content }}"},
            "Hello",
        ),
    ],
)
def test_which_template_counts(dunlin, tmp_path, model_type, own, options, expected):
    tokenizer = dunlin.get_tokenizer(checkpoint(tmp_path, model_type, chat_template=own), **options)
    assert tokenizer.apply_chat_template(HELLO, tokenize=False) == expected


def test_other_families_get_no_template(dunlin, tmp_path):
    tokenizer = dunlin.get_tokenizer(checkpoint(tmp_path, "deepseek_v3"))
    with pytest.raises(ValueError, match="no chat template"):
        tokenizer.apply_chat_template(HELLO, tokenize=False)


def test_prompts_equal_vllms(prompt):
    encoder = pytest.importorskip("vllm.tokenizers.deepseek_v32_encoding")
    for count, thinks, tools in itertools.product([2, 4, 5, 7], [False, True], [None, TOOLS]):
        messages = [{"role": "system", "tools": tools}, *MESSAGES[:count]]
        expected = encoder.encode_messages(messages, "thinking" if thinks else "chat")
        assert prompt(MESSAGES[:count], tools=tools, thinking=thinks) == expected


def test_a_model_of_the_family_chats_without_a_flag(dunlin, tmp_path):
    folder = shutil.copytree(tiny_model("deepseek_v32"), tmp_path / "model")
    for name in ("chat_template.jinja", "tokenizer_config.json"):
        (folder / name).unlink(missing_ok=True)
    tokenizer = dunlin.LLM(folder).get_tokenizer()
    assert tokenizer.apply_chat_template(HELLO, tokenize=False) == GREETING


def test_the_parsers_are_found_from_the_template(tmp_path):
    write_scripted(tmp_path, ["Look.", "</think>", "Wait.", CALLS_TEXT])
    asked = {"messages": HELLO, "tools": [*TOOLS, tool("now", {})], "temperature": 0}
    with Server(tmp_path, "--tokenizer-mode", "deepseek_v32") as server:
        reply = server.post(CHAT, asked | {"chat_template_kwargs": {"thinking": True}})
    message = reply["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == ("Look.", "Wait.")
    functions = [each["function"] for each in message["tool_calls"]]
    assert [(each["name"], json.loads(each["arguments"])) for each in functions] == [
        ("forecast", {"place": "Tórshavn", "days": [1, "é"]}),
        ("now", {}),
    ]
