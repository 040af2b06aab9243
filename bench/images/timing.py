"""timing.py FOLDER THREADS DTYPE QUESTION PICTURE...

Asks transformers about each picture, and prints the times to the first token as JSON.
"""

import json
import sys
import time
from typing import Any

import torch
import transformers
from PIL import Image


def main() -> None:
    folder, threads, dtype, question, *pictures = sys.argv[1:]
    torch.set_num_threads(int(threads))
    library: Any = transformers  # whose loaders are not typed
    processor = library.AutoProcessor.from_pretrained(folder)
    model = library.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    timings = []
    for picture in pictures:
        start_s = time.perf_counter()
        with Image.open(picture) as image, torch.inference_mode():
            inputs = processor(text=prompt, images=[image], return_tensors="pt").to(model.dtype)
            model.generate(**inputs, max_new_tokens=1, do_sample=False)
        seconds = time.perf_counter() - start_s
        timings.append({"first_s": seconds, "tokens": inputs["input_ids"].shape[1]})
    print(json.dumps(timings))


if __name__ == "__main__":
    main()
