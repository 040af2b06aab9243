"""Asks two questions in one batch, and holds a third answer to a choice."""

from dunlin import LLM, SamplingParams, StructuredOutputsParams

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
greedy = SamplingParams(temperature=0, max_tokens=32)
questions = ["What is the capital of France?", "What is the capital of Japan?"]
for result in llm.chat([[{"role": "user", "content": text}] for text in questions], greedy):
    print(result.outputs[0].text)

greedy.structured_outputs = StructuredOutputsParams(choice=[" blue", " green"])
print(llm.generate("On a clear day the sky is", greedy)[0].outputs[0].text)
