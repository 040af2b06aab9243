"""vLLM's LLM class."""

import itertools
import os
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dunlin._model import Model, logger, open_model
from dunlin._native import call, library, to_json
from dunlin._pooling import PoolingMethods
from dunlin._progress import Progress
from dunlin._request import Request, blaming, run
from dunlin.inputs import Conversation, Prompt, Prompts, as_list
from dunlin.lora import Adapters, LoRARequest, LoRARequests, for_each_prompt
from dunlin.outputs import RequestOutput
from dunlin.sampling_params import SamplingParams
from dunlin.tokenizer import Tokenizer, describe_chat, render_chat

Sampling = SamplingParams | Sequence[SamplingParams] | None

# vLLM's arguments that mean nothing here. The command accepts the same as flags.
WITHOUT_EFFECT = {
    "async_scheduling",
    "attention_backend",
    "block_size",
    "compilation_config",
    "cpu_offload_gb",
    "disable_custom_all_reduce",
    "disable_log_stats",
    "distributed_executor_backend",
    "enable_chunked_prefill",
    "enforce_eager",
    "max_seq_len_to_capture",
    "swap_space",
    "tokenizer_mode",
    "trust_remote_code",
}


def _library_options(given: dict[str, Any]) -> dict[str, Any]:
    for name in sorted(given.keys() & WITHOUT_EFFECT):
        logger.info("%s has no effect", name)
    options = {name: value for name, value in given.items() if name not in WITHOUT_EFFECT}
    if isinstance(options.get("hf_token"), bool):  # True is the stored token, as by default
        del options["hf_token"]
    if options.get("dtype") is not None:
        options["dtype"] = str(options["dtype"]).removeprefix("torch.")
    for name in ("device", "pjrt_plugin"):  # which may be a torch.device and a Path
        if options.get(name) is not None:
            options[name] = str(options[name])
    return options


class LLM(PoolingMethods):
    """An open model. `model` is a folder or a hub id, and `options` are the library's.

    With a `seed`, requests that have none of their own draw the same in every run of the program.
    Several threads may generate at once, and then share one batch.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._opened: Model | None = open_model(os.fspath(model), _library_options(options))
        seed = options.get("seed")
        self._seeds = None if seed is None else random.Random(int(seed))
        self._request_ids = itertools.count()
        self._adapters = Adapters()

    def close(self) -> None:
        """Frees the model's memory, as soon as no call or tokenizer uses it."""
        self._opened = None

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _model(self) -> Model:
        if self._opened is None:
            raise ValueError("this LLM is closed")
        return self._opened

    def get_tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model)

    def get_default_sampling_params(self) -> SamplingParams:
        """The defaults, as the checkpoint's generation_config.json changes them."""
        report = self._model.report
        params = SamplingParams(**report["default_sampling"])
        params.max_tokens = report["default_max_tokens"] or params.max_tokens
        return params

    def generate(
        self,
        prompts: Prompts,
        sampling_params: Sampling = None,
        *,
        use_tqdm: bool = True,
        lora_request: LoRARequests = None,
    ) -> list[RequestOutput]:
        """Continues the prompts in one batch. The results are in the prompts' order."""
        return self._answer(
            "prompts", as_list(prompts), self._read_prompt, sampling_params, use_tqdm, lora_request
        )

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Sampling = None,
        use_tqdm: bool = True,
        lora_request: LoRARequests = None,
        *,
        chat_template: str | os.PathLike[str] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: list[dict[str, Any]] | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> list[RequestOutput]:
        """Answers one conversation, or a list of them, through the chat template. `options` are
        the library's other keys of a chat, such as `tool_choice`."""
        if isinstance(messages, str | Mapping):
            raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')
        is_one = len(messages) > 0 and isinstance(messages[0], Mapping)
        settings: dict[str, Any] = {
            "tools": tools,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            **(chat_template_kwargs or {}),
        }

        def read_chat(conversation: Conversation) -> dict[str, Any]:
            chat = to_json(describe_chat(conversation, **settings) | options)
            return {"chat": chat, "prompt": render_chat(self._model, chat), "prompt_token_ids": []}

        listed = [messages] if is_one else list(messages)
        return self._answer(
            "conversations", listed, read_chat, sampling_params, use_tqdm, lora_request
        )

    def _read_prompt(self, prompt: Prompt) -> dict[str, Any]:
        fields: Any = prompt
        if isinstance(prompt, str | list):
            fields = {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}
        if not isinstance(fields, Mapping) or not fields.keys() & {"prompt", "prompt_token_ids"}:
            raise TypeError(f"{prompt!r:.80} is neither text nor token ids")
        if unknown := fields.keys() - {"prompt", "prompt_token_ids", "cache_salt"}:
            raise ValueError(f"{min(unknown)} is not supported")
        if "prompt_token_ids" in fields:
            return {**fields, "prompt_token_ids": list(fields["prompt_token_ids"])}
        if not isinstance(fields["prompt"], str):
            raise TypeError(f"{fields['prompt']!r:.80} is not text")
        return {**fields, "prompt_token_ids": self.get_tokenizer().encode(fields["prompt"])}

    def _prepare(
        self,
        fields: dict[str, Any],
        params: SamplingParams,
        lora: LoRARequest | None,
        names: dict[LoRARequest, str],
    ) -> Request:
        if not isinstance(params, SamplingParams):
            raise TypeError(f"{params!r:.80} is not a SamplingParams")
        options = {name: value for name, value in vars(params).items() if value is not None}
        options["cache_salt"] = fields.get("cache_salt", params.cache_salt)
        options.setdefault("max_tokens", self._model.report["max_model_len"])
        if self._seeds:
            options.setdefault("seed", self._seeds.getrandbits(63))
        if lora:
            options["lora_name"] = names[lora]
        request_id, ids = str(next(self._request_ids)), fields["prompt_token_ids"]
        result = RequestOutput(request_id, fields.get("prompt"), ids, None, [], lora_request=lora)
        return Request(self._model, result, options, fields.get("chat"))

    def _answer(
        self,
        name: str,
        prompts: Sequence[Any],
        read: Callable[[Any], dict[str, Any]],
        sampling: Sampling,
        use_tqdm: bool,
        lora_request: LoRARequests,
    ) -> list[RequestOutput]:
        """Checks every prompt before any runs, or a late one would cost the others' work. An
        exception's `results` has the finished answers, with None for the others."""
        if self._model.report["task"] != "generate":  # the library says what it can do instead
            call(library.dunlin_submit, self._model.handle, None, 0, None, None)
        at_once = self._model.report["max_num_seqs"]
        if sampling is None:
            sampling = self.get_default_sampling_params()
        if isinstance(sampling, Mapping):
            raise TypeError("sampling_params must be a SamplingParams, not a dict")
        each = [sampling] * len(prompts) if isinstance(sampling, SamplingParams) else sampling
        if len(each) != len(prompts):
            raise ValueError(f"{len(prompts)} {name} have {len(each)} sampling_params")
        loras = for_each_prompt(lora_request, len(prompts))
        names = {one: self._adapters.load(self._model, one) for one in dict.fromkeys(loras) if one}
        requests: dict[str, Request] = {}
        try:
            for index, (prompt, params) in enumerate(zip(prompts, each, strict=True)):
                place = f"{name}[{index}]"
                with blaming(place):
                    requests[place] = self._prepare(read(prompt), params, loras[index], names)
                    requests[place].check()
            return run(requests, at_once, Progress("Generating") if use_tqdm else None)
        except BaseException as failure:
            answers = [r.result if r.result.finished else None for r in requests.values()]
            vars(failure)["results"] = answers + [None] * (len(prompts) - len(answers))
            raise
