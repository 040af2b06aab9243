"""vLLM's LLM class."""

import itertools
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any, cast

from dunlin._model import Model, logger, open_model
from dunlin._progress import Progress
from dunlin._request import Request, run
from dunlin.inputs import Conversation, Prompt, Prompts
from dunlin.outputs import RequestOutput
from dunlin.sampling_params import SamplingParams
from dunlin.tokenizer import Tokenizer

Sampling = SamplingParams | Sequence[SamplingParams] | None

# vLLM's arguments that mean nothing here. The command accepts the same as flags.
WITHOUT_EFFECT = {
    "async_scheduling",
    "attention_backend",
    "block_size",
    "compilation_config",
    "cpu_offload_gb",
    "device",
    "disable_custom_all_reduce",
    "disable_log_stats",
    "distributed_executor_backend",
    "enable_chunked_prefill",
    "enforce_eager",
    "max_seq_len_to_capture",
    "structured_outputs_config",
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
    return options


def _as_list(prompts: Prompts) -> list[Prompt]:
    if isinstance(prompts, str | Mapping):
        return [cast(Prompt, prompts)]
    items = list(prompts)
    return cast(list[Prompt], [items] if items and isinstance(items[0], int) else items)


class LLM:
    """An open model. `model` is a folder or a hub id, and `options` are the library's.

    With a `seed`, requests that have none of their own draw the same in every run of the program.
    Several threads may generate at once, and then share one batch.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._opened: Model | None = open_model(os.fspath(model), _library_options(options))
        seed = options.get("seed")
        self._seeds = None if seed is None else random.Random(int(seed))
        self._request_ids = itertools.count()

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
    ) -> list[RequestOutput]:
        """Continues the prompts in one batch. The results are in the prompts' order."""
        listed = _as_list(prompts)
        if sampling_params is None:
            sampling_params = self.get_default_sampling_params()
        if isinstance(sampling_params, SamplingParams):
            sampling_params = [sampling_params] * len(listed)
        if len(sampling_params) != len(listed):
            raise ValueError(f"{len(listed)} prompts have {len(sampling_params)} sampling_params")
        requests = [
            self._prepare(index, prompt, sampling_params[index])
            for index, prompt in enumerate(listed)
        ]
        at_once = self._model.report["max_num_seqs"]
        run(requests, at_once, Progress("Generating") if use_tqdm else None)
        return [request.result for request in requests]

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Sampling = None,
        use_tqdm: bool = True,
        *,
        chat_template: str | os.PathLike[str] | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: list[dict[str, Any]] | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or a list of them, through the chat template."""
        if isinstance(messages, str | Mapping):
            raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')
        is_one = len(messages) > 0 and isinstance(messages[0], Mapping)
        tokenizer = self.get_tokenizer()
        settings: dict[str, Any] = {
            "tools": tools,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            **(chat_template_kwargs or {}),
        }
        prompts: list[Any] = []
        for conversation in cast(Sequence[Conversation], [messages] if is_one else messages):
            encoded = tokenizer.encode_chat(conversation, **settings)
            prompts.append({"prompt": encoded.text, "prompt_token_ids": encoded.token_ids})
        return self.generate(prompts, sampling_params, use_tqdm=use_tqdm)

    def _read_prompt(self, index: int, prompt: Prompt) -> tuple[dict[str, Any], list[int]]:
        fields: Any = prompt
        if isinstance(prompt, str | list):
            fields = {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}
        if not isinstance(fields, Mapping) or not fields.keys() & {"prompt", "prompt_token_ids"}:
            raise TypeError(f"prompts[{index}] is neither text nor token ids: {prompt!r:.80}")
        if unknown := fields.keys() - {"prompt", "prompt_token_ids", "cache_salt"}:
            raise ValueError(f"prompts[{index}] has {min(unknown)}, which Dunlin does not support")
        if "prompt_token_ids" in fields:
            return dict(fields), list(fields["prompt_token_ids"])
        return dict(fields), self.get_tokenizer().encode(fields["prompt"])

    def _prepare(self, index: int, prompt: Prompt, params: SamplingParams) -> Request:
        fields, ids = self._read_prompt(index, prompt)
        context = self._model.report["max_model_len"]
        # Before anything runs, or a late prompt would cost the earlier ones' results.
        if not 0 < len(ids) < context:
            raise ValueError(
                f"prompts[{index}] has {len(ids)} tokens, but must have 1 to {context - 1}: "
                f"max_model_len is {context}"
            )
        options = {name: value for name, value in vars(params).items() if value is not None}
        options["cache_salt"] = fields.get("cache_salt")
        # Offline, vLLM lets an answer run to the end of the context rather than refuse it.
        room = context - len(ids)
        options["max_tokens"] = room if params.max_tokens is None else min(params.max_tokens, room)
        if self._seeds:
            options.setdefault("seed", self._seeds.getrandbits(63))
        result = RequestOutput(str(next(self._request_ids)), fields.get("prompt"), ids, None, [])
        return Request(self._model, result, options)
