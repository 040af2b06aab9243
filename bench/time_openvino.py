"""time_openvino.py FOLDER THREADS DEPTH WORKS: prints tokens per second for each of the works, a
JSON list of [phase, tokens, streams]. It runs in OpenVINO's environment."""

import json
import sys
import time

import numpy as np
import openvino
import openvino_genai


def main(folder: str, threads: int, depth: int, works: list[tuple[str, int, int]]) -> None:
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = depth > 0
    scheduler.max_num_batched_tokens = 512
    properties = {"INFERENCE_NUM_THREADS": threads}
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
    random = np.random.default_rng(0)
    context = random.integers(100, 49000, depth)

    def seconds(streams: int, fresh: int, outputs: int) -> float:
        config = openvino_genai.GenerationConfig(max_new_tokens=outputs, ignore_eos=True)
        prompts = [
            openvino.Tensor(np.concatenate([context, random.integers(100, 49000, fresh)])[None])
            for _ in range(streams)
        ]
        start = time.perf_counter()
        pipeline.generate(prompts, [config] * streams)
        return time.perf_counter() - start

    seconds(1, 16, 2)  # warms up, and caches the context
    rates = []
    for phase, tokens, streams in works:
        if phase == "prefill":
            seconds(1, tokens, 1)  # the first prompt of a length also makes its kernels
            rates.append(tokens / seconds(1, tokens, 1))
        else:
            seconds(streams, 1, 2)
            first = seconds(streams, 1, 1)
            rates.append(streams * tokens / (seconds(streams, 1, tokens + 1) - first))
    print(json.dumps(rates))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4]))
