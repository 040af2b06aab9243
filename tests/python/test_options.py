"""One list of requests gives the same tokens, or the same refusal, through the command, the server,
C and Python."""

import dataclasses
import json
import re
import shutil

import library
import pytest
from chat_rendering import tool
from cli_helpers import dunlin as command
from paths import BINDING_VARIABLES, ROOT
from replies import FORMATS, template_of, write_speaker
from serving import CHAT, COMPLETIONS, HELLO, Server
from tiny import tiny_model
from tokenizers import Tokenizer, processors

TEXT = "The tide comes in over the mud, and the birds move up the shore."
THOUGHT = "<think>Let me see.</think>\n\n"
CALL = FORMATS["hermes"]([["ferry", {"to": "Mull"}]])
FERRY = tool("ferry", {"to": {"type": "string"}})
BUS = {"type": "function", "function": {"name": "bus", "parameters": {"const": {}}}}
TRUE = {"const": True}
THINKER = template_of("hermes") + "{# <think> #}"


@dataclasses.dataclass
class Case:
    """A chat, or with `prompt` a completion. `says` is a pattern for the whole text."""

    sampling: dict
    chat: dict = dataclasses.field(default_factory=dict)
    prompt: str | None = None
    says: str = ".+"
    refusal: str | None = None

    def __post_init__(self):
        self.sampling = {"temperature": 0.0, "max_tokens": 40} | self.sampling
        self.chat = {"messages": HELLO} | self.chat


def drawn(prompt=None, **options):
    return Case({"temperature": 1.0, "seed": 7, "max_tokens": 12} | options, prompt=prompt)


def refused(words, prompt=None, **options):
    return Case(options, prompt=prompt, refusal=words)


RANDOM = [
    drawn(),
    drawn(top_k=5, repetition_penalty=1.5, presence_penalty=0.5),
    drawn(TEXT, top_p=0.5, min_p=0.01, frequency_penalty=1.0, logit_bias={"40": 4}),
    drawn(TEXT, allowed_token_ids=[70, 71, 72], bad_words=["ee"], ignore_eos=True),
    drawn(TEXT, min_tokens=5, stop=["e"], include_stop_str_in_output=True),
    drawn(TEXT, truncate_prompt_tokens=5),
    drawn(TEXT, max_tokens=2**53 - 1, truncate_prompt_tokens=2**40, stop=["e"]),
    drawn(max_tokens=2**31, stop=["e"]),
    drawn(truncate_prompt_tokens=6, truncation_side="right"),
    Case({"structured_outputs": {"regex": r"\d{4}"}}, prompt=TEXT, says=r"\d{4}"),
    Case({"response_format": {"type": "json_object", "schema": TRUE}}, prompt=TEXT, says="true"),
    Case({"response_format": {"type": "text"}, "stop": []}),
    refused("temperature must be", temperature=3),
    refused("cannot be 0", truncate_prompt_tokens=0),
    refused("truncation_side", truncation_side="up"),
    refused("must be at most max_tokens", min_tokens=41),
    refused("token ids from 0", stop_token_ids=[10**6]),
    refused("maximum context length", "a b " * 3000),
    refused("response_format must have the type", response_format={"type": "xml"}),
    refused("response_format has shema", response_format={"type": "json_object", "shema": TRUE}),
    refused(
        "response_format: ", response_format={"type": "json_object", "schema": {"$ref": "#/no"}}
    ),
    refused(
        "give either", response_format={"type": "json_object"}, structured_outputs={"json": {}}
    ),
    refused("regexp is not supported", TEXT, structured_outputs={"json": TRUE, "regexp": "a"}),
    refused(
        "disable_any_whitespace is not supported",
        structured_outputs={"json": TRUE, "disable_any_whitespace": True},
    ),
    refused("does not go with ignore_eos", structured_outputs={"regex": "a"}, ignore_eos=True),
    refused("best_of is not supported", best_of=3),
    refused("n_predict is not supported; use max_tokens", TEXT, n_predict=3),
    Case({}, {"tools": [FERRY]}, refusal="leaves the tools out"),
]
AFTER_THOUGHT = re.escape(THOUGHT.strip()) + r"\s*"
IDLE_SETTINGS = {"disable_any_whitespace": False, "whitespace_pattern": None, "_backend": "a"}
THOUGHTFUL = [
    Case({}, says=re.escape(THOUGHT + CALL).replace("<tool_call>", "").replace("</tool_call>", "")),
    Case({"structured_outputs": {"choice": ["yes"]} | IDLE_SETTINGS}, says=AFTER_THOUGHT + "yes"),
    Case(
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": TRUE}}},
        says=AFTER_THOUGHT + "true",
    ),
    Case({}, {"tools": [FERRY]}, says=re.escape(THOUGHT + CALL)),
    Case(
        {"max_tokens": 200},
        {"tools": [FERRY, BUS], "tool_choice": {"type": "function", "function": {"name": "bus"}}},
        says=AFTER_THOUGHT + r'<tool_call>.*"bus".*</tool_call>',
    ),
    Case({}, {"tool_choice": "required"}, refusal="tool_choice needs tools"),
    Case({}, {"tools": [tool("a b", {})]}, refusal="tools[0].function.name"),
    Case(
        {},
        {"tools": [tool("odd", {"a": {"$ref": "#/no"}})], "tool_choice": "required"},
        refusal="odd",
    ),
]


@pytest.fixture(scope="module")
def random(tmp_path_factory):
    """The tiny model, with a tokenizer that starts each text with a BOS."""
    folder = shutil.copytree(tiny_model(), tmp_path_factory.mktemp("random") / "model")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    first = tokenizer.id_to_token(0)
    tokenizer.post_processor = processors.TemplateProcessing(f"{first} $A", None, [(first, 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def thoughtful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thoughtful")
    write_speaker(folder, THOUGHT + CALL, THINKER)
    return folder


@pytest.fixture(scope="module")
def server(random):
    with Server(random) as started:
        yield started


@pytest.fixture(scope="module")
def dunlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
        import dunlin
    return dunlin


def encode(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


@pytest.fixture(scope="module", params=["random", "thoughtful"])
def trial(request):
    """A model, and its cases with what C makes of each."""
    folder = request.getfixturevalue(request.param)
    cases = RANDOM if request.param == "random" else THOUGHTFUL
    requests = [
        {"sampling": case.sampling}
        | ({"prompt": encode(folder, case.prompt)} if case.prompt else {"chat": case.chat})
        for case in cases
    ]
    return folder, list(zip(cases, library.run(folder, requests), strict=True))


def test_c(trial):
    for case, result in trial[1]:
        if case.refusal:
            assert case.refusal in (result.error or ""), case
        else:
            assert not result.error and re.fullmatch(case.says, result.text, re.DOTALL), case


def test_the_server(trial):
    folder, cases = trial
    with Server(folder) as server:
        for case, expected in cases:
            path = COMPLETIONS if case.prompt else CHAT
            body = case.sampling | ({"prompt": case.prompt} if case.prompt else case.chat)
            if case.refusal:
                assert server.refusal(path, body)["message"] == expected.error
            else:
                [choice] = server.post(path, body | {"return_token_ids": True})["choices"]
                assert choice["token_ids"] == expected.tokens, case


def as_flags(sampling):
    for key, value in sampling.items():
        flag = "--" + key.replace("_", "-")
        if key == "stop":
            yield from (f"{flag}={text}" for text in value)
        elif value is True:
            yield flag
        else:
            yield f"{flag}={value if isinstance(value, str) else json.dumps(value)}"


def test_the_command(trial):
    """It has no tools. What needs no model it refuses as a usage error, under the flag's name."""
    folder, cases = trial
    for case, expected in cases:
        if case.chat.keys() != {"messages"}:
            continue
        words = ["run", folder, *([case.prompt, "--raw"] if case.prompt else [HELLO[0]["content"]])]
        words += as_flags(case.sampling)
        if expected.field in ("temperature", "truncate_prompt_tokens", "best_of", "n_predict"):
            assert expected.field.replace("_", "-") in command(*words, status=2).stderr
        elif case.refusal:
            assert expected.error in command(*words, status=1).stderr
        else:
            done = command(*words)
            thought, _, answer = expected.text.rpartition("</think>")
            assert done.stdout.strip() == answer.strip(), case
            assert done.stderr.strip() == thought.removeprefix("<think>")


@pytest.mark.heavy  # Python cannot load a sanitized library
def test_python(trial, dunlin):
    folder, cases = trial
    llm = dunlin.LLM(folder)

    def ask(case):
        params = dunlin.SamplingParams()
        vars(params).update(case.sampling)
        if case.prompt:
            return llm.generate(case.prompt, params)[0].outputs[0]
        return llm.chat(sampling_params=params, **case.chat)[0].outputs[0]

    for case, expected in cases:
        if case.refusal:
            with pytest.raises(ValueError, match=rf"^\w+\[0\]: {re.escape(expected.error)}$"):
                ask(case)
        else:
            answer = ask(case)
            assert (answer.token_ids, answer.text) == (expected.tokens, expected.text), case


@pytest.mark.heavy
def test_python_takes_the_formats_from_a_template_file_or_a_parser(dunlin, tmp_path):
    write_speaker(tmp_path, THOUGHT + "Six.", template_of("hermes"))
    (tmp_path / "mine.jinja").write_text(THINKER)
    params = dunlin.SamplingParams(temperature=0, structured_outputs={"choice": ["yes"]})

    def text(options, **chat):
        return dunlin.LLM(tmp_path, **options).chat(HELLO, params, **chat)[0].outputs[0].text

    assert text({}) == text({"structured_outputs_config": {"backend": "xgrammar"}}) == "yes"
    assert "</think>" in text({"structured_outputs_config": {"reasoning_parser": "qwen3"}})
    assert re.fullmatch(AFTER_THOUGHT + "yes", text({"reasoning_parser": "qwen3"}))
    assert re.fullmatch(AFTER_THOUGHT + "yes", text({}, chat_template=tmp_path / "mine.jinja"))
    with pytest.raises(ValueError, match="did you mean tool_choice"):
        text({}, tool_choise="none")


@pytest.mark.heavy
def test_python_and_the_manual_have_every_sampling_option(dunlin):
    table = (ROOT / "src/engine/options/table.c").read_text()
    keys = set(re.findall(r'\{"(\w+)", \w+, (?:DN_OF_)?SAMPLING', table))
    fields = vars(dunlin.SamplingParams()).keys() - dunlin.sampling_params._OF_THE_BINDING
    assert keys - fields == {"lora_name"}
    refused = set(re.findall(r"\w+", (ROOT / "src/engine/options/check.c").read_text()))
    assert fields - keys - refused == set()
    manual = (ROOT / "docs/library.md").read_text().partition("## Sampling options")[2]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_the_library_refuses_what_it_does_not_know(random):
    cases = [
        (library.request([5], temprature=0), "temprature", "did you mean temperature?"),
        (library.request([5], colour=None), "colour", "unknown option"),
        (library.request([5], tools=[FERRY]), "tools", "belongs to a chat"),
        (library.request([5], stream=True), "stream", "belongs to the server"),
        ({"chat": {"messages": HELLO, "tool": []}, "sampling": {}}, "tool", "did you mean tools?"),
        ({"chat": {"messages": HELLO, "top_k": 1}, "sampling": {}}, "top_k", "sampling options"),
    ]
    results = library.run(random, [request for request, _, _ in cases])
    for (_, field, words), result in zip(cases, results, strict=True):
        assert result.field == field and words in result.error
    assert "did you mean max_model_len?" in library.refusal(random, max_model_length=9)
    assert "did you mean method?" in library.refusal(random, speculative_config={"metod": "a"})
    assert "reasoning_parser" in library.refusal(random, reasoning_parser="qwen9")
    config = {"backend": "auto", "disable_any_whitespace": True}
    assert "whitespace is not" in library.refusal(random, structured_outputs_config=config)
    assert "tool_call_parser" in library.refusal(random, tool_call_parser="a")


BODIES = {COMPLETIONS: {"prompt": TEXT}, CHAT: {"messages": HELLO}}
# A value that would change the answer, and one that would not.
FOREIGN = {
    "best_of": (3, 1),
    "logits_processors": (["a.B"], []),
    "max_new_tokens": (9, 2),
    "extra_body": ({"top_k": 1}, {}),
    "options": ({"num_predict": 1}, None),
    "disable_any_whitespace": (True, False),
    "grammar": ('root ::= "a"', ""),
    "json_schema": ({}, None),
    "guided_json": (TRUE, ""),
    "guided_choice": (["text"], []),
    "watermarking": (True, False),
    "adaptive_target": (0.5, -1.0),
    "n_predict": (0, -1),
    "num_predict": (5, -1),
    "typical_p": (0.9, 1.0),
    "mirostat": (2, 0),
    "repeat_penalty": (1.1, 1),
    "stop_sequences": (["a"], []),
    "regex": ("a", None),
    "length_penalty": (2, 1.0),
    "num_beams": (4, 1),
    "suffix": ("a", ""),
    "modalities": (["text", "audio"], ["text"]),
    "enable_thinking": (False, None),
    "function_call": ({"name": "a"}, "auto"),
    "literal": (True, False),
}
MISPLACED = {
    COMPLETIONS: {
        "messages": (HELLO, []),
        "tools": ([FERRY], []),
        "tool_choice": ("required", "none"),
        "top_logprobs": (2, 0),
        "max_completion_tokens": (1, 2),
    },
    CHAT: {"prompt": ("a", ""), "prompt_embeds": ("AAAA", None)},
}


@pytest.mark.parametrize("path", BODIES)
def test_the_server_refuses_only_fields_that_would_change_the_answer(server, path):
    body = BODIES[path] | {"max_tokens": 2, "temperature": 1, "seed": 1}
    fields = FOREIGN | MISPLACED[path]
    for key, (changing, _) in fields.items():
        assert server.refusal(path, body | {key: changing})["param"] == key
    idle = {key: value for key, (_, value) in fields.items()} | {"user": "a", "mirostat_tau": 5}
    assert server.post(path, body | idle)["choices"] == server.post(path, body)["choices"]
    assert server.refusal(path, body | {"do_sample": False})["param"] == "do_sample"
    server.post(path, body | {"do_sample": False, "temperature": 0})


@pytest.mark.parametrize(
    ("ours", "key", "same", "other"),
    [
        ({"max_completion_tokens": 2}, "max_new_tokens", 2, 1),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "enable_thinking", False, True),
        ({"reasoning_effort": "low"}, "reasoning", {"effort": "low"}, {"effort": "high"}),
    ],
)
def test_a_chat_may_say_one_thing_in_two_servers_words(server, ours, key, same, other):
    body = {"messages": HELLO, "max_tokens": 1} | ours
    server.post(CHAT, body | {key: same})
    assert server.refusal(CHAT, body | {key: other})["param"] == key


def test_truncation_keeps_a_bos_that_only_the_template_writes(tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"bos_token": "<|im_start|>"}))
    with Server(folder) as server:
        body = {"messages": HELLO, "max_tokens": 1, "return_token_ids": True}
        whole = server.post(CHAT, body)["prompt_token_ids"]
        cut = server.post(CHAT, body | {"truncate_prompt_tokens": 4})["prompt_token_ids"]
        assert cut == encode(folder, "<|im_start|>") + whole[-3:]
        body = {"prompt": TEXT, "max_tokens": 1, "return_token_ids": True}
        [choice] = server.post(COMPLETIONS, body | {"truncate_prompt_tokens": 4})["choices"]
        assert choice["prompt_token_ids"] == encode(folder, TEXT)[-4:]


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncation_keeps_the_bos_as_the_tokenizer_does(random, server, side):
    tokenizer = Tokenizer.from_file(str(random / "tokenizer.json"))
    tokenizer.enable_truncation(5, direction=side)
    expected = tokenizer.encode(TEXT).ids
    options = {"truncate_prompt_tokens": 5, "truncation_side": side, "max_tokens": 1}
    body = {"prompt": TEXT, "echo": True, "return_token_ids": True} | options
    [choice] = server.post(COMPLETIONS, body)["choices"]
    assert choice["prompt_token_ids"] == expected and expected[0] == 0
    assert choice["text"].startswith(tokenizer.decode(expected, skip_special_tokens=False))
    [result] = library.run(
        random, [library.request(encode(random, TEXT), prompt_logprobs=0, **options)]
    )
    assert [output["token"] for output in result.outputs if output["is_prompt"]] == expected[1:]
