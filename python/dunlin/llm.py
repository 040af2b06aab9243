"""vLLM's LLM class."""

import itertools
import os
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from dunlin._model import Model, open_model
from dunlin._native import call, library, take_text, to_json
from dunlin._pooling import PoolingMethods
from dunlin._progress import Progress
from dunlin._prompts import ReadPrompt, read_prompt, tokenization_options
from dunlin._request import Request, blaming, run
from dunlin._training import TrainingMethods
from dunlin.inputs import Conversation, Prompt, Prompts, as_list
from dunlin.lora.request import Adapters, LoRARequest, LoRARequests, for_each_prompt
from dunlin.outputs import RequestOutput
from dunlin.sampling_params import SamplingParams
from dunlin.streaming import Stream
from dunlin.tokenizer import Tokenizer, describe_chat
from dunlin.tokenizer._source import Source

Sampling = SamplingParams | Sequence[SamplingParams] | None
Reader = Callable[[Any], ReadPrompt]
Keywords = Mapping[str, Any] | None
Priority = int | Sequence[int] | None  # which counts only under a scheduling policy that is refused


class EngineArgs(SimpleNamespace):
    """LLM's arguments, for `from_engine_args`."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(model=model, **options)


def _library_options(given: dict[str, Any]) -> dict[str, Any]:
    options = dict(given)
    if isinstance(options.get("hf_token"), bool):  # True is the stored token, as by default
        del options["hf_token"]
    if options.get("dtype") is not None:
        options["dtype"] = str(options["dtype"]).removeprefix("torch.")
    for name in ("device", "pjrt_plugin"):  # which may be a torch.device and a Path
        if options.get(name) is not None:
            options[name] = str(options[name])
    return options


def _check_messages(messages: object) -> None:
    if isinstance(messages, str | Mapping):
        raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')


class LLM(PoolingMethods, TrainingMethods):
    """An open model. `model` is a folder, a hub id or a GGUF file; `options` are the library's.

    With a `seed`, requests that have none of their own draw the same in every run of the program.
    Several threads may generate at once, and then share one batch.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._name, self._options = os.fspath(model), _library_options(options)
        self._opened: Model | None = open_model(self._name, self._options)
        self._tokenizer: Tokenizer | None = None
        with suppress(ValueError):  # a model may have none
            self.get_tokenizer()
        seed = options.get("seed")
        self._seeds = None if seed is None else random.Random(int(seed))
        self._request_ids = itertools.count()
        self._adapters = Adapters()

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def close(self) -> None:
        """Frees the model's memory, as soon as no call, stream or tokenizer uses it."""
        self._opened = self._tokenizer = None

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
        if self._tokenizer is None:
            name = os.fspath(self._options.get("tokenizer") or self._name)
            self._tokenizer = Tokenizer(name, Source(name, self._options, self._model))
        return self._tokenizer

    @property
    def model_config(self) -> SimpleNamespace:
        """`model` and the library's report, with such attributes as `max_model_len`."""
        return SimpleNamespace(**self._model.report, model=self._name)

    @property
    def llm_engine(self) -> SimpleNamespace:
        """Where vLLM's programs look for `model_config`."""
        return SimpleNamespace(model_config=self.model_config)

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
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        priority: Priority = None,
        tokenization_kwargs: Keywords = None,
        mm_processor_kwargs: Keywords = None,
    ) -> list[RequestOutput]:
        """Continues the prompts in one batch. The results are in the prompts' order."""
        read = self._prompt_reader(tokenization_kwargs, mm_processor_kwargs)
        listed = as_list(prompts)
        return self._answer("prompts", listed, read, sampling_params, bool(use_tqdm), lora_request)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Sampling = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        priority: Priority = None,
        **options: Any,
    ) -> list[RequestOutput]:
        """Answers one conversation, or a list of them, through the chat template. `options` are
        `tokenization_kwargs` and the library's keys of a chat, such as `tools`, `chat_template`,
        `chat_template_kwargs` and `continue_final_message`."""
        _check_messages(messages)
        is_one = len(messages) > 0 and not isinstance(messages[0], list | tuple)
        listed, read = [messages] if is_one else list(messages), self._chat_reader(**options)
        show = bool(use_tqdm)
        return self._answer("conversations", listed, read, sampling_params, show, lora_request)

    def stream(
        self,
        prompt: Prompt,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Keywords = None,
    ) -> Stream:
        """Continues one prompt, and gives the answer as it is written."""
        read = self._prompt_reader(tokenization_kwargs)
        return self._stream(prompt, read, sampling_params, lora_request)

    def stream_chat(
        self,
        messages: Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        **options: Any,
    ) -> Stream:
        """The same for one conversation. `options` are those of `chat`."""
        _check_messages(messages)
        return self._stream(messages, self._chat_reader(**options), sampling_params, lora_request)

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        self._model.check_process()
        return self.get_tokenizer().encode(text, add_special_tokens)

    def _prompt_reader(self, tokenization: Keywords, processor: Keywords = None) -> Reader:
        options = tokenization_options(tokenization) | {"mm_processor_kwargs": processor}
        return lambda prompt: read_prompt(prompt, self._encode, options)

    def _chat_reader(
        self,
        *,
        chat_template: str | os.PathLike[str] | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: list[dict[str, Any]] | None = None,
        chat_template_kwargs: Keywords = None,
        tokenization_kwargs: Keywords = None,
        **keys: Any,
    ) -> Reader:
        settings: dict[str, Any] = {
            "tools": tools,
            "chat_template": chat_template or (self._tokenizer and self._tokenizer._own_template),
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            **(chat_template_kwargs or {}),
        }
        options = tokenization_options(tokenization_kwargs)
        keys.setdefault("add_special_tokens", options.pop("add_special_tokens", None))

        def read(conversation: Conversation) -> ReadPrompt:
            chat = to_json(describe_chat(conversation, **settings) | keys)
            text = take_text(library.dunlin_render_chat, self._model.handle, chat)
            return ReadPrompt(text, chat=chat, options=options)

        return read

    def _check_task(self) -> None:
        if self._model.report["task"] != "generate":  # the library says what it can do instead
            call(library.dunlin_submit, self._model.handle, None, 0, None, None)

    def _prepare(
        self,
        prompt: ReadPrompt,
        params: SamplingParams,
        lora: LoRARequest | None,
        names: dict[LoRARequest, str],
    ) -> Request:
        if not isinstance(params, SamplingParams):
            raise TypeError(f"{params!r:.80} is not a SamplingParams")
        options = params.library_options() | prompt.options
        options.setdefault("max_tokens", self._model.report["max_model_len"])
        if self._seeds:
            options.setdefault("seed", self._seeds.getrandbits(63))
        if lora:
            options["lora_name"] = names[lora]
        request_id = str(next(self._request_ids))
        result = RequestOutput(request_id, prompt.text, [], None, [], lora_request=lora)
        has_text = params.detokenize and self._tokenizer is not None
        return Request(self._model, result, options, prompt, has_text)

    def _stream(
        self, prompt: Any, read: Reader, params: SamplingParams | None, lora: LoRARequest | None
    ) -> Stream:
        self._check_task()
        [lora] = for_each_prompt(lora, 1)
        names = {lora: self._adapters.load(self._model, lora)} if lora else {}
        params = self.get_default_sampling_params() if params is None else params
        return Stream(self._prepare(read(prompt), params, lora, names))

    def _answer(
        self,
        name: str,
        prompts: Sequence[Any],
        read: Reader,
        sampling: Sampling,
        use_tqdm: bool,
        lora_request: LoRARequests,
    ) -> list[RequestOutput]:
        """Checks every prompt before any runs, or a late one would cost the others' work. An
        exception's `results` has the finished answers, with None for the others."""
        self._check_task()
        self._model.check_awake()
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
