"""Turns that the published templates render parse back, however they are cut into pieces."""

import json
import subprocess

import jinja2
import pytest
from paths import PUBLISHED, driver, needs_published

PROPERTIES = {"text": {"type": "string"}, "count": {"type": "integer"}, "more": {"type": "object"}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does it.",
            "parameters": {
                "type": "object",
                "properties": {k: v | {"description": "It."} for k, v in PROPERTIES.items()},
            },
        },
    }
    for name in ("tide", "get_time-2")
]
MARKERS = "</tool_call> <｜tool▁call▁end｜> <|tool_call_end|> <|end|> </think> </parameter> ``` }]"
ARGUMENTS = [
    {},
    {"text": "12", "count": 12},
    {"text": 'Dünlin "鳥" 🐦\n\\', "more": {"a": [1.5, None, {"b": True}]}},
    {"text": MARKERS},
]
THOUGHT = "Let me think.\n\nYes."
# The template, its end token, and whether it shows several calls and reasoning.
FORMATS = [
    ("Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", True, False),
    ("Qwen-Qwen3-0.6B", "<|im_end|>", True, True),
    ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "<|im_end|>", True, False),
    ("Qwen3-Coder", "<|im_end|>", True, False),
    ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", False, False),
    ("mistralai-Mistral-Nemo-Instruct-2407", "</s>", True, False),
    ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "<｜end▁of▁sentence｜>", True, False),
    ("deepseek-ai-DeepSeek-V3.1", "<｜end▁of▁sentence｜>", True, False),
    ("Kimi-K2-Instruct", "<|im_end|>", True, False),
    ("openai-gpt-oss-120b", "<|call|>", False, True),
]


def parse(template, texts, prompt=""):
    asked = [{"template": template, "prompt": prompt, "tools": TOOLS, "text": t} for t in texts]
    lines = "\n".join(map(json.dumps, asked)).encode()
    output = subprocess.check_output([driver("parse_reply")], input=lines)
    return [json.loads(line) for line in output.splitlines()]


def turn(calls):
    written = [
        {
            "id": f"abcdefgh{index}",
            "type": "function",
            "function": {"name": name, "arguments": values},
        }
        for index, (name, values) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": written}


@needs_published
@pytest.mark.parametrize(("name", "end", "several", "reasons"), FORMATS)
def test_published_templates(name, end, several, reasons):
    template = (PUBLISHED / "templates" / f"{name}.jinja").read_text()
    # Not transformers' sandbox, which refuses the lists that Kimi's template builds.
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = lambda value, **more: json.dumps(value, ensure_ascii=False, **more)
    compiled = jinja.from_string(template, {"strftime_now": str, "bos_token": "", "eos_token": end})

    def render(*turns):
        messages = [{"role": "user", "content": "When?"}, *turns]
        return compiled.render(messages=messages, tools=TOOLS, add_generation_prompt=not turns)

    prompt = render()
    if "R1" in name:  # its history has no reasoning, although its prompt opens some
        prompt = prompt[: prompt.rindex("<think>")]
    cases = [[["tide", values]] for values in ARGUMENTS]
    cases += [[["get_time-2", {}], ["tide", ARGUMENTS[2]]]] * several
    thought = {"reasoning_content": THOUGHT, "thinking": THOUGHT} if reasons else {}
    texts = []
    for calls in cases:
        whole = render(turn(calls) | thought)
        assert whole.startswith(prompt)
        texts.append(whole[len(prompt) : whole.index(end, len(prompt))])
    expected = [{"reasoning": THOUGHT * reasons, "content": "", "calls": calls} for calls in cases]
    assert parse(template, texts, prompt) == expected


HERMES = "<think> <tool_call>"
CALL = '<tool_call>\n{"name": "tide", "arguments": {}}\n</tool_call>'
HARMONY_ANSWER = (
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Six."
)


@pytest.mark.parametrize(
    ("template", "prompt", "text", "reasoning", "content", "calls"),
    [
        (HERMES, "", f"<think>\nHm.\n</think>\n\nWait.\n{CALL}", "Hm.", "Wait.", 1),
        (HERMES, "<think>\n", f"Not {CALL}</think>Six.", f"Not {CALL}", "Six.", 0),
        (HERMES, "<think>", "Never ends", "Never ends", "", 0),
        (HERMES, "", "1 < 2 <tool", "", "1 < 2 <tool", 0),
        (HERMES, "", '<tool_call>{"name": tide}</tool_call>', "", '{"name": tide}', 0),
        (HERMES, "", '<tool_call>{"name": "tide", "argu', "", '{"name": "tide", "argu', 0),
        (HERMES, "", CALL.removesuffix("</tool_call>"), "", "", 1),
        (HERMES, "", "Six.</tool_call>", "", "Six.", 0),
        ("ipython", "", '{"name": "Ada"}', "", '{"name": "Ada"}', 0),
        ("ipython", "", '<|python_tag|>{"name": "tide"}; {"name": "tide"}', "", "", 2),
        ("<|channel|>", "<|start|>assistant", HARMONY_ANSWER, "Hm.", "Six.", 0),
    ],
)
def test_odd_and_malformed_replies(template, prompt, text, reasoning, content, calls):
    expected = {"reasoning": reasoning, "content": content, "calls": [["tide", {}]] * calls}
    assert parse(template, [text], prompt) == [expected]
