"""Runs llama.cpp's converter, leaving the tokenizer out: to_gguf.py LLAMA_CPP ARGUMENT...

The converter refuses the random checkpoints' tokenizer, and llama-bench feeds token ids.
"""

import importlib
import sys
from typing import Any


def write_metadata(model: Any) -> None:
    model.gguf_writer.add_tokenizer_model("none")
    model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])
    # llama.cpp knows DeepSeek-V2-Lite's plain query by its 27 layers; with fewer it must be told.
    if model.hparams.get("kv_lora_rank") and not model.hparams.get("q_lora_rank"):
        model.gguf_writer.add_q_lora_rank(0)


def main() -> None:
    sys.path.insert(0, sys.argv.pop(1))
    converter: Any = importlib.import_module("convert_hf_to_gguf")
    find_class = converter.get_model_class

    def find_class_without_vocabulary(*arguments: Any, **options: Any) -> Any:
        model_class = find_class(*arguments, **options)
        # Ministral 3's class hands all its work to an inner one.
        getattr(model_class, "Ministral3Model", model_class).set_vocab = write_metadata
        return model_class

    converter.get_model_class = find_class_without_vocabulary
    converter.main()


if __name__ == "__main__":
    main()
