"""The Python package's streams, its parsed replies, and vLLM's arguments to it."""

import asyncio
import ctypes
import itertools
import json
import logging
import threading

import numpy as np
import pytest
import test_binding
from replies import FORMATS, template_of, write_speaker
from serving import HELLO, wait_for
from test_binding import texts
from tiny import tiny_model

pytestmark = pytest.mark.heavy
dunlin, folder, reciter = test_binding.dunlin, test_binding.folder, test_binding.reciter
SAMPLED = {"n": 2, "seed": 3, "max_tokens": 70, "logprobs": 1, "prompt_logprobs": 1}


@pytest.fixture(scope="module")
def engine(dunlin):
    arguments = dunlin.AsyncEngineArgs(model=tiny_model(), enable_prefix_caching=False)
    return dunlin.AsyncLLM.from_engine_args(arguments)


def unfinished(dunlin, llm):
    """The engine's own count of running and waiting choices."""
    counts = (ctypes.c_uint64 * 2)()
    dunlin._native.library.dunlin_get_stats(llm._model.handle, counts, ctypes.c_size_t(16))
    return sum(counts)


def endless(dunlin):
    return dunlin.SamplingParams(temperature=0, max_tokens=None)


def check_pieces(pieces, whole):
    for choice in whole.outputs:
        own = [piece for piece in pieces if piece.index == choice.index]
        assert "".join(piece.text for piece in own) == choice.text
        assert [token for piece in own for token in piece.token_ids] == choice.token_ids
        assert [place for piece in own for place in piece.logprobs] == choice.logprobs
        assert [piece.finish_reason for piece in own if piece.finished()] == [choice.finish_reason]
        assert own[-1].cumulative_logprob == choice.cumulative_logprob


def test_a_streams_pieces_make_the_whole_answer(dunlin, engine):
    params = dunlin.SamplingParams(**SAMPLED)
    [whole] = engine.llm.generate("Grüße, 鳥", params)
    stream = engine.llm.stream("Grüße, 鳥", params)
    pieces = list(stream)
    check_pieces(pieces, whole)
    assert {len(piece.token_ids) for piece in pieces} == {1}
    assert stream.result.finished and stream.result.outputs == whole.outputs
    assert stream.result.prompt_logprobs == whole.prompt_logprobs and list(stream) == []
    with pytest.raises(ValueError, match="top_p"):
        engine.llm.stream("a", dunlin.SamplingParams(top_p=0))


@pytest.mark.parametrize("how", ["dropped", "closed", "closed by another thread"])
def test_a_stream_that_is_left_is_cancelled(dunlin, folder, how):
    llm = dunlin.LLM(folder)
    stream = llm.stream("0", endless(dunlin))
    assert [piece.text for piece in itertools.islice(stream, 3)] == ["1", "2", "3"]
    wait_for(lambda: unfinished(dunlin, llm) == 1)
    result = stream.result
    if how == "closed":
        with stream:
            next(stream)
        assert list(stream) == []
    elif how == "dropped":
        del stream
    else:
        threading.Thread(target=stream.close).start()
        list(stream)
    wait_for(lambda: unfinished(dunlin, llm) == 0)
    assert not result.finished


def test_a_stream_outlives_its_llm(dunlin, folder):
    with dunlin.LLM(folder) as llm:
        stream = llm.stream("u")
    assert "".join(piece.text for piece in stream) == "vwxyz"


def test_a_chats_reply_comes_in_its_parts(dunlin, tmp_path):
    reply = "<think>Hmm.</think>Wait." + FORMATS["hermes"]([["tide", {"port": "Hull"}]])
    write_speaker(tmp_path, reply, template_of("hermes"))
    llm = dunlin.LLM(tmp_path, reasoning_parser="qwen3")
    params = dunlin.SamplingParams(temperature=0, max_tokens=50)
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
    [whole] = llm.chat(HELLO, params, tools=tools)[0].outputs
    assert (whole.text, whole.reasoning, whole.content) == (reply, "Hmm.", "Wait.")
    [call] = whole.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("tide", {"port": "Hull"})
    pieces = list(llm.stream_chat(HELLO, params, tools=tools))
    assert "".join(piece.reasoning for piece in pieces) == "Hmm."
    assert "".join(piece.content for piece in pieces) == "Wait."
    assert [each for piece in pieces for each in piece.tool_calls] == [call]
    assert llm.generate("?", params)[0].outputs[0].content is None


def test_each_kind_of_asynchronous_output(dunlin, engine):
    async def collect(kind):
        params = dunlin.SamplingParams(**SAMPLED, output_kind=kind)
        return [result async for result in engine.generate("Grüße", params, kind.name)]

    async def together():
        return await asyncio.gather(*map(collect, dunlin.RequestOutputKind))

    [whole] = engine.llm.generate("Grüße", dunlin.SamplingParams(**SAMPLED))
    cumulative, deltas, [final] = asyncio.run(together())
    assert cumulative[-1].outputs == final.outputs == whole.outputs != cumulative[0].outputs
    assert final.request_id == "FINAL_ONLY" and final.finished
    check_pieces([piece for result in deltas for piece in result.outputs], whole)
    for results in (cumulative, deltas):
        assert [result.finished for result in results] == [False] * (len(results) - 1) + [True]
        assert results[0].prompt_logprobs == whole.prompt_logprobs


def test_asynchronous_requests_are_aborted_and_cancelled(dunlin, folder):
    engine = dunlin.AsyncLLM(folder)

    async def read(name, started):
        async for result in engine.generate("0", endless(dunlin), name):
            started.set()
            last = result
        return last

    async def main():
        events = {name: asyncio.Event() for name in "ab"}
        aborted, cancelled = (asyncio.create_task(read(*item)) for item in events.items())
        await asyncio.gather(*(event.wait() for event in events.values()))
        with pytest.raises(ValueError, match="'a' is running already"):
            await read("a", None)
        cancelled.cancel()
        await engine.abort("a")
        last = await aborted
        assert last.finished and last.outputs[0].finish_reason == "abort"
        await asyncio.wait([cancelled])
        wait_for(lambda: unfinished(dunlin, engine.llm) == 0)

    asyncio.run(main())


def test_the_prefix_cache_can_be_emptied(reciter):
    def cached():
        return reciter.generate("u" * 200)[0].num_cached_tokens

    assert cached() < cached() and reciter.reset_prefix_cache() and cached() == 0


def test_arrays_as_prompts(dunlin, reciter):
    import torch

    u, x = reciter.get_tokenizer()(["u", "x"]).input_ids
    for convert in (np.array, torch.tensor):
        for one in (convert(u), list(convert(u)), {"prompt_token_ids": convert(u)}):
            assert texts(reciter.generate(one)) == ["vwxyz"]
        for two in (convert([u, x]), [convert(u), convert(u + x)], [tuple(u), list(convert(x))]):
            assert texts(reciter.generate(two)) == ["vwxyz", "yz"]
        with pytest.raises(TypeError, match=r"prompts\[0\]"):
            reciter.generate(convert([[1.5]]))
    assert texts(reciter.generate(np.array(["u", "x"]))) == ["vwxyz", "yz"]
    rows = torch.eye(reciter.model_config.hidden_size, dtype=torch.bfloat16)[u + x]
    assert texts(reciter.generate([{"prompt_embeds": e} for e in (rows, rows[None])])) == ["yz"] * 2
    for bad in (rows[0], rows[:0], rows[:, :5], [[1.0], [1.0, 2.0]], [[]]):
        with pytest.raises(ValueError, match=r"prompts\[0\]"):
            reciter.generate({"prompt_embeds": bad})


# As LLM's signature in vLLM 0.32 has them, and some more that programs pass.
VLLMS_DEFAULTS = {
    **dict.fromkeys(["runner", "convert", "tokenizer_mode", "dtype"], "auto"),
    **dict.fromkeys(
        [
            "skip_tokenizer_init",
            "trust_remote_code",
            "enforce_eager",
            "enable_return_routed_experts",
            "return_sampling_mask",
            "disable_custom_all_reduce",
            "enable_lora",
        ],
        False,
    ),
    **dict.fromkeys(
        [
            "tokenizer",
            "allowed_media_domains",
            "quantization",
            "revision",
            "tokenizer_revision",
            "chat_template",
            "offload_params",
            "hf_token",
            "hf_overrides",
            "mm_processor_kwargs",
            "pooler_config",
            "profiler_config",
            "structured_outputs_config",
            "attention_config",
            "kv_cache_memory_bytes",
            "compilation_config",
            "quantization_config",
            "logits_processors",
            "spec_method",
            "spec_model",
            "spec_tokens",
            "max_model_len",
            "max_num_seqs",
            "limit_mm_per_prompt",
        ]
    ),
    **{"allowed_local_media_path": "", "tensor_parallel_size": 1, "seed": 0, "cpu_offload_gb": 0},
    **{"offload_group_size": 0, "offload_num_in_group": 1, "offload_prefetch_step": 1},
    **{"gpu_memory_utilization": 0.92, "max_lora_rank": 16},
}


def test_vllms_arguments_get_the_command_lines_verdicts(dunlin, folder, caplog):
    idle = {"offload_params": {"experts"}, "compilation_config": 3, "all2all_backend": "naive"}
    with caplog.at_level(logging.INFO, "dunlin"):
        llm = dunlin.LLM(folder, **VLLMS_DEFAULTS | idle)
    assert all(f"{name} has no effect: " in caplog.text for name in idle)
    assert llm.llm_engine.model_config.max_model_len == 65536
    with pytest.raises(ValueError, match=r"(?s)config_format can only be.*worker_extension_cls"):
        dunlin.LLM(folder, config_format="mine", worker_extension_cls="a.B")
    with pytest.raises(ValueError, match="tokenizer_mode"):
        dunlin.LLM(folder, tokenizer_mode="mine")


def test_vllms_arguments_to_requests(dunlin, reciter):
    def answer(**fields):
        return texts(reciter.generate("u", dunlin.SamplingParams.from_optional(top_k=1, **fields)))

    idle = {"spaces_between_special_tokens": False, "skip_clone": True, "flat_logprobs": True}
    idle |= {"extra_args": {}, "watermarking": False, "routed_experts_prompt_start": 0, "n": None}
    shape = dunlin.StructuredOutputsParams(regex="vw", disable_any_whitespace=False)
    assert answer(**idle, structured_outputs=shape) == ["vw"]
    for name, value in {"extra_args": {"a": 1}, "trace_decode_token_ids": [1]}.items():
        with pytest.raises(ValueError, match=f"{name} is not supported"):
            answer(**{name: value})
    cut = {"truncation": True, "max_length": 1, "add_special_tokens": False}
    prompt = {"prompt": "au", "multi_modal_data": None}
    [result] = reciter.generate(prompt, priority=[1], tokenization_kwargs=cut)
    assert result.prompt_token_ids == reciter.get_tokenizer().encode("u")
    with pytest.raises(ValueError, match="mm_processor_kwargs"):
        reciter.generate("u", mm_processor_kwargs={"fps": 1})
    template = "{% set c = messages[0].content %}{{ 'x' ~ c if c is string else 'u' ~ c[0].text }}"
    for form, start in {"string": "x", "openai": "u"}.items():
        settings = {"chat_template_content_format": form, "mm_processor_kwargs": None}
        assert reciter.chat(HELLO, chat_template=template, **settings)[0].prompt[0] == start
