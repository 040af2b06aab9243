"""The routes, through the openai client, against transformers and tokenizers."""

import json
import re
import shutil
import subprocess

import openai
import pytest
from paths import DUNLIN
from serving import CHAT, COMPLETIONS, HELLO, Server, long_context, wait_for
from tiny import tiny_model
from tokenizers.pre_tokenizers import ByteLevel

PROMPT = "The tide comes in"
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
IDS = {"return_token_ids": True, "ignore_eos": True}


@pytest.fixture(scope="module")
def server():
    flags = ["--dtype", "float32", "--served-model-name", "alias", *long_context(1024)]
    with Server(tiny_model("llama"), *flags, "--trust-request-chat-template") as started:
        yield started


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_model("llama"))


@pytest.fixture(scope="module")
def reference():
    """transformers' log-probabilities of the token after each of some ids."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_model("llama"), dtype=torch.float32)
    return lambda ids: model(torch.tensor([ids])).logits[0].log_softmax(-1).detach()


def byte_ids(tokenizer, text):
    """The ids of the one-byte tokens that spell `text`."""
    [(spelt, _)] = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    return tokenizer.convert_tokens_to_ids(list(spelt))


def complete(server, prompt=PROMPT, stream=False, **fields):
    return server.client.completions.create(
        model="m", prompt=prompt, stream=stream, extra_body=fields
    )


def chat(server, messages=HELLO, stream=False, **fields):
    return server.client.chat.completions.create(
        model="m", messages=messages, stream=stream, extra_body={"max_tokens": 8} | fields
    )


def test_greedy_completion_is_that_of_transformers(server, tokenizer, reference):
    reply = complete(server, temperature=0, **IDS)
    [choice] = reply.choices
    prompt = tokenizer(PROMPT).input_ids
    assert choice.prompt_token_ids == prompt
    assert choice.token_ids == reference(prompt + choice.token_ids).argmax(-1)[-17:-1].tolist()
    assert choice.text == tokenizer.decode(choice.token_ids, skip_special_tokens=True)
    assert (choice.finish_reason, choice.stop_reason, choice.logprobs) == ("length", None, None)
    assert (reply.object, reply.model, reply.id[:5]) == ("text_completion", "m", "cmpl-")
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt), 16)
    assert usage.total_tokens == len(prompt) + 16


def test_chat_prompt_and_logprobs_are_those_of_transformers(server, tokenizer, reference):
    reply = chat(server, seed=1, logprobs=True, top_logprobs=3, prompt_logprobs=0, **IDS)
    [choice] = reply.choices
    prompt = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    assert reply.prompt_token_ids == prompt
    assert len(reply.prompt_logprobs) == len(prompt)
    assert (reply.object, choice.message.role) == ("chat.completion", "assistant")
    expected = reference(prompt + choice.token_ids)[len(prompt) - 1 : -1]
    for entry, token, row in zip(choice.logprobs.content, choice.token_ids, expected, strict=True):
        assert entry.logprob == pytest.approx(row[token].item(), abs=1e-3)
        best = [top.logprob for top in entry.top_logprobs]
        assert best == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)
    spelt = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
    assert spelt.decode(errors="replace") == tokenizer.decode(choice.token_ids)


def test_echo_scores_batches_of_id_lists_as_harnesses_need(server, tokenizer, reference):
    prompts = [tokenizer(text).input_ids for text in [PROMPT, "né à 東京", "b"]]
    reply = complete(server, prompts, echo=True, logprobs=1, max_tokens=1, temperature=0)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert reply.usage.prompt_tokens == sum(map(len, prompts))
    for ids, choice in zip(prompts, reply.choices, strict=True):
        scores, expected = choice.logprobs, reference(ids)
        assert choice.text.startswith(tokenizer.decode(ids))
        assert "".join(scores.tokens[:-1]) == tokenizer.decode(ids)
        assert scores.text_offset == [len("".join(scores.tokens[:i])) for i in range(len(ids) + 1)]
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        for i, token in enumerate([*ids[1:], expected[-1].argmax().item()]):
            value, top = scores.token_logprobs[i + 1], scores.top_logprobs[i + 1]
            assert value == pytest.approx(expected[i, token].item(), abs=1e-3)
            assert top[scores.tokens[i + 1]] == value
            assert (value == max(top.values())) == (expected[i].argmax() == token)


def test_echo_alone_generates_nothing(server):
    reply = complete(server, echo=True, max_tokens=0, logprobs=0)
    [choice] = reply.choices
    assert (choice.text, choice.finish_reason) == (PROMPT, "length")
    assert len(choice.logprobs.tokens) == reply.usage.prompt_tokens
    assert reply.usage.completion_tokens == 0


def test_prompt_logprobs_rank_each_token(server, tokenizer, reference):
    ids = tokenizer(PROMPT).input_ids
    first, *rest = complete(server, ids, prompt_logprobs=2).choices[0].prompt_logprobs
    assert first is None
    for token, entries, row in zip(ids[1:], rest, reference(ids)[:-1], strict=True):
        assert set(map(int, entries)) == {token, *row.topk(2).indices.tolist()}
        for id_text, entry in entries.items():
            assert entry["logprob"] == pytest.approx(row[int(id_text)].item(), abs=1e-3)
            assert entry["rank"] == (row >= row[int(id_text)]).sum()
        assert entries[str(token)]["decoded_token"] == tokenizer.decode(token)


def test_alternatives_with_one_name_are_all_kept(server):
    for top in complete(server, logprobs=20, seed=0).choices[0].logprobs.top_logprobs:
        assert len(top) in (20, 21)
    choice = complete(server, logprobs=0, return_tokens_as_token_ids=True, **IDS).choices[0]
    assert choice.logprobs.tokens == [f"token_id:{token}" for token in choice.token_ids]


def join_completion(chunks, index):
    pieces = [c for chunk in chunks for c in chunk.choices if c.index == index]
    assert all(piece.finish_reason is None for piece in pieces[:-1])
    joined = pieces[-1].model_dump(include={"finish_reason", "stop_reason"})
    joined["text"] = "".join(piece.text for piece in pieces)
    joined["token_ids"] = [token for piece in pieces for token in piece.token_ids]
    joined["logprobs"] = {
        key: [item for piece in pieces for item in getattr(piece.logprobs, key)]
        for key in ["tokens", "token_logprobs", "text_offset", "top_logprobs"]
    }
    return joined


def whole_and_streamed(server, prompt=PROMPT, **fields):
    """The choices of a request, having checked that its stream joins to the same."""
    fields = {"seed": 3, "n": 4, "logprobs": 2, "max_tokens": 200} | IDS | fields
    whole = complete(server, prompt, **fields)
    chunks = list(complete(server, prompt, stream=True, **fields))
    assert len({(chunk.id, chunk.created, chunk.object) for chunk in chunks}) == 1
    for choice in whole.choices:
        joined = join_completion(chunks, choice.index)
        assert joined == choice.model_dump(include=set(joined))
    return whole.choices


@pytest.mark.parametrize("include", [False, True])
def test_streams_join_across_stop_strings_that_span_tokens(server, tokenizer, include):
    stops = ["abca", "ccb"]
    allowed = byte_ids(tokenizer, "abc")
    for choice in whole_and_streamed(
        server, stop=stops, allowed_token_ids=allowed, include_stop_str_in_output=include
    ):
        generated = tokenizer.decode(choice.token_ids)
        match = re.search("|".join(stops), generated)
        assert (choice.finish_reason, choice.stop_reason) == ("stop", match[0])
        assert match.end() == len(generated)
        assert choice.text == generated[: match.end() if include else match.start()]


def test_streams_join_across_characters_that_span_tokens(server, tokenizer):
    allowed = [token for text in ["é", "\u2028", "\0"] for token in byte_ids(tokenizer, text)]
    choices = whole_and_streamed(server, allowed_token_ids=allowed, temperature=2)
    for choice in choices:
        assert choice.text == tokenizer.decode(choice.token_ids)
    assert {"é", "\u2028", "\0"} <= set("".join(choice.text for choice in choices))


def test_streams_join_with_echo_and_several_prompts(server):
    choices = whole_and_streamed(server, ["one", "two"], echo=True, n=2, max_tokens=5)
    assert [choice.text[:3] for choice in choices] == ["one", "one", "two", "two"]
    assert choices[0].token_ids != choices[1].token_ids


def test_chat_stream_joins_to_the_reply(server, tokenizer):
    allowed = byte_ids(tokenizer, "aé")
    fields = {"seed": 5, "n": 3, "logprobs": True, "top_logprobs": 1, "max_tokens": 300}
    fields |= {"allowed_token_ids": allowed, "stop": "éa", "temperature": 2, **IDS}
    whole = chat(server, **fields)
    *chunks, last = chat(server, stream=True, stream_options={"include_usage": True}, **fields)
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}
    assert chunks[0].prompt_token_ids == whole.prompt_token_ids
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        opening, *pieces = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        assert (opening.delta.role, opening.delta.content) == ("assistant", "")
        assert "".join(piece.delta.content for piece in pieces) == choice.message.content
        assert [entry for p in pieces for entry in p.logprobs.content] == choice.logprobs.content
        assert [p.finish_reason for p in pieces] == [None] * (len(pieces) - 1) + ["stop"]


def test_continuous_usage_counts_in_every_event(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = chat(server, stream=True, stream_options=options, max_tokens=3, ignore_eos=True)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [0, 1, 2, 3, 3]
    assert all(chunk.usage is None for chunk in chat(server, stream=True))


def test_end_tokens_stop_tokens_and_limits(server, tokenizer):
    eos = tokenizer.eos_token_id
    ending = {"logit_bias": {eos: 100}, "return_token_ids": True}
    choice = complete(server, **ending).choices[0]
    assert (choice.text, choice.token_ids, choice.finish_reason) == ("", [eos], "stop")
    assert len(complete(server, min_tokens=3, **ending).choices[0].token_ids) == 4
    kept = complete(server, ignore_eos=True, skip_special_tokens=False, **ending).choices[0]
    assert kept.text == tokenizer.eos_token * 16
    [a] = byte_ids(tokenizer, "a")
    assert complete(server, logit_bias={a: 100}, stop_token_ids=[a]).choices[0].stop_reason == a
    assert "a" not in complete(server, logit_bias={a: 100}, bad_words=["a"]).choices[0].text[:1]
    assert chat(server, max_completion_tokens=2, ignore_eos=True).usage.completion_tokens == 2
    assert chat(server, max_tokens=None, ignore_eos=True).usage.total_tokens == 1024


@pytest.mark.parametrize("field", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}], ids=str)
def test_sampling_fields_can_narrow_a_draw_to_the_best(server, field):
    greedy = complete(server, temperature=0, **IDS).choices[0].token_ids
    assert complete(server, seed=9, **IDS).choices[0].token_ids != greedy
    assert complete(server, seed=9, **field, **IDS).choices[0].token_ids == greedy


@pytest.mark.parametrize("key", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_change_the_output(server, key):
    plain = {"temperature": 0, "max_tokens": 100} | IDS
    assert complete(server, **plain).choices != complete(server, **plain, **{key: 2}).choices


def test_truncation_keeps_the_side_asked_for(server):
    ids = list(range(10, 110)) * 20

    def kept(**fields):
        return complete(server, ids, return_token_ids=True, **fields).choices[0].prompt_token_ids

    assert kept(truncate_prompt_tokens=5) == ids[-5:]
    assert kept(truncate_prompt_tokens=5, truncation_side="right") == ids[:5]
    assert kept(truncate_prompt_tokens=-1, max_tokens=4) == ids[-1020:]


def test_cached_tokens_follow_the_salt(server):
    def cached(salt):
        reply = complete(server, list(range(20, 220)), cache_salt=salt)
        return reply.usage.prompt_tokens_details.cached_tokens

    assert cached("ours") == 0
    assert 100 < cached("ours") < 200
    assert cached("ours\0too") == 0


def test_text_parts_and_continuing_a_message(server, tokenizer):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    begun = {"role": "assistant", "content": "It is"}
    fields = {"continue_final_message": True, "add_generation_prompt": False, "echo": True}
    reply = chat(server, [{"role": "user", "content": parts}, begun], **fields, **IDS)
    joined = [{"role": "user", "content": "one\ntwo"}, begun]
    expected = tokenizer.apply_chat_template(joined, continue_final_message=True)["input_ids"]
    assert reply.prompt_token_ids == expected
    assert reply.choices[0].message.content.startswith("It is")


def test_tokenize_takes_what_a_chat_takes(server, tokenizer):
    template = (
        "{{ tools | tojson }}{{ mood }}{{ reasoning_effort }}{{ enable_thinking }}"
        "{{ messages[0].content }}{{ messages[1].tool_calls[0].function.name }}"
        "{{ messages[1].tool_calls[0].function.arguments.port }}{{ add_generation_prompt }}"
    )
    call = {"id": "1", "type": "function", "function": {"name": "tide"}}
    call["function"]["arguments"] = '{"port": "Hull"}'
    body = {
        "messages": [*HELLO, {"role": "assistant", "content": None, "tool_calls": [call]}],
        "tools": TOOLS,
        "chat_template": template,
        "chat_template_kwargs": {"mood": "calm"},
        "reasoning_effort": "low",
    }
    text = json.dumps(TOOLS) + "calmlowTrueHellotideHullTrue"
    ids = tokenizer(text, add_special_tokens=False).input_ids
    reply = server.post("/tokenize", body)
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (ids, len(ids), 1024)
    body |= {"tool_choice": "none", "max_tokens": 1, "return_token_ids": True}
    assert server.post(CHAT, body)["prompt_token_ids"] == ids


def test_tokenize_and_detokenize_text(server, tokenizer):
    text = f"naïve 😀{tokenizer.eos_token}\n"
    ids = server.post("/tokenize", {"prompt": text})["tokens"]
    assert ids == tokenizer(text).input_ids
    assert server.post("/detokenize", {"tokens": ids}) == {"prompt": tokenizer.decode(ids)}
    body = {"prompt": PROMPT, "add_special_tokens": False, "return_token_strs": True}
    assert "".join(server.post("/tokenize", body)["token_strs"]) == PROMPT


def test_models_version_and_health(server):
    models = [(model.id, model.max_model_len) for model in server.client.models.list()]
    assert models == [("m", 1024), ("alias", 1024)]
    assert server.post(COMPLETIONS, {"model": "alias", "prompt": "a", "new": 1})["model"] == "m"
    with pytest.raises(openai.NotFoundError, match="`other` does not exist"):
        server.client.completions.create(model="other", prompt="a")
    version = json.loads(server.request("GET", "/version").body)["version"]
    assert subprocess.check_output([DUNLIN, "--version"], text=True).split()[1] == version
    assert server.request("GET", "/health").status == 200


def test_metrics_count_what_was_served(server):
    before = server.metrics()
    for _ in range(2):
        complete(server, [7] * 100, n=2, max_tokens=5, ignore_eos=True, cache_salt="metrics")
    server.wait_until_idle()
    grown = {name: value - before[name] for name, value in server.metrics().items()}
    assert (grown["prompt_tokens_total"], grown["generation_tokens_total"]) == (200, 20)
    assert (grown["length"], grown["stop"], grown["num_preemptions_total"]) == (4, 0, 0)
    assert 0 < grown["prefix_cache_hits_total"] < grown["prefix_cache_queries_total"]
    assert (grown["request_prompt_tokens_sum"], grown["request_generation_tokens_sum"]) == (400, 20)
    assert grown["inter_token_latency_seconds_count"] == 16
    phases = [f"request_{phase}_time" for phase in ["queue", "prefill", "decode"]]
    spans = ["time_to_first_token", "e2e_request_latency", "request_time_per_output_token"]
    for name in spans + phases:
        assert grown[f"{name}_seconds_count"] == 4
    assert 0 < sum(grown[f"{p}_seconds_sum"] for p in phases) <= grown[f"{spans[1]}_seconds_sum"]

    for family in server.metric_families():
        if family.name.startswith("http_"):
            continue
        assert family.name.startswith("vllm:")
        assert {(s.labels["model_name"], s.labels["engine"]) for s in family.samples} == {
            ("m", "0")
        }
        if family.type == "histogram":
            *buckets, count, _ = family.samples
            assert [bucket.value for bucket in buckets] == sorted(b.value for b in buckets)
            assert (buckets[-1].labels["le"], buckets[-1].value) == ("+Inf", count.value)


def test_each_request_logs_one_line_without_its_text(server):
    secret = "hush-" * 9
    server.post("/detokenize", {"tokens": []})
    start = wait_for(lambda: "/detokenize" in server.log.splitlines()[-1] and len(server.log))
    usage = chat(server, [{"role": "user", "content": secret}], ignore_eos=True).usage
    server.refusal(COMPLETIONS, {"prompt": "a", "n": secret})
    wait_for(lambda: " 400 " in server.log[start:])
    served, refused = server.log[start:].splitlines()
    assert f"POST {CHAT} 200 prompt={usage.prompt_tokens} cached=0 output=8 " in served
    assert "hush" not in served + refused


def test_operator_sets_the_template_and_defaults(tmp_path, tokenizer):
    model = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    (model / "generation_config.json").write_text('{"max_new_tokens": 21, "top_k": 1}')
    (tmp_path / "chat.jinja").write_text("{{ a }}{{ b }}{{ messages[0].content }}")
    flags = ["--chat-template", tmp_path / "chat.jinja", "--enable-force-include-usage"]
    flags += ["--default-chat-template-kwargs", '{"a": "x", "b": "y"}']
    with Server(model, *flags, "--gpu-memory-utilization", 0.9, "--enforce-eager") as server:
        reply = chat(server, chat_template_kwargs={"b": "z"}, **IDS)
        assert tokenizer.decode(reply.prompt_token_ids) == "xzHello"
        first, second = complete(server, n=2, **IDS).choices
        assert len(first.token_ids) == 21
        assert first.token_ids == second.token_ids
        assert all(chunk.usage for chunk in chat(server, stream=True))
        assert "--enforce-eager" in server.log
