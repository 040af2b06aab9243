"""Trains a small EAGLE-3 draft for a Llama-like model on the model's own answers.

Dunlin writes the answers, transformers gives their hidden states, and the draft learns the
model's distributions over its commonest tokens. It is saved in the speculators layout. Run this
with the Python of bench/requirements.txt.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

import eagle3_draft
from eagle3_draft import Draft

HERE = Path(__file__).parent
ANSWER_TOKENS = 128
DRAFT_VOCABULARY = 4096
HELD_OUT = 16
DEPTH = 2  # drafting steps that training unrolls
BATCH = 2
LEARNING_RATE = 1.5e-3
TEMPERATURE = 0.7  # sharpens the model's distributions, since drafts are judged by their top token


@dataclass
class Chat:
    tokens_T: Tensor
    answer_start: int
    taps: Tensor  # [T, 3 D]
    final_TD: Tensor  # after the last norm


def note(message: str) -> None:
    print(f"train_eagle3: {message}", file=sys.stderr, flush=True)


def make_prompts(count: int) -> list[str]:
    """Every subject comes once before any comes again."""
    chance = random.Random(0)
    groups = json.loads((HERE / "prompts/training.json").read_text())["groups"]
    ranked = [
        (rank, chance.random(), template.format(subject))
        for group in groups
        for subject in group["subjects"]
        for rank, template in enumerate(chance.sample(group["templates"], len(group["templates"])))
    ]
    return [prompt for *_, prompt in sorted(ranked)[:count]]


def write_answers(arguments: argparse.Namespace, work: Path) -> list[tuple[str, str]]:
    prompts = make_prompts(arguments.prompts)
    requests, results = work / "requests.jsonl", work / "results.jsonl"
    with requests.open("w") as file:
        for prompt in prompts:
            messages = [{"role": "user", "content": prompt}]
            body = {"messages": messages, "temperature": 0, "max_tokens": ANSWER_TOKENS}
            line = {"custom_id": prompt, "method": "POST", "url": "/v1/chat/completions"}
            print(json.dumps({**line, "body": body}), file=file)
    # The answers need only be typical: what the draft learns comes from the unquantised model.
    flags = ["--quantization=int8", "--max-num-seqs=64", f"--threads={arguments.threads}"]
    command = [arguments.dunlin, "run-batch", arguments.model, "-i", requests, "-o", results]
    subprocess.run([*command, *flags], check=True)
    answers = {}
    for result in map(json.loads, results.read_text().splitlines()):
        if result["error"]:
            sys.exit(f"train_eagle3: {results} has an error: {result['error']}")
        choice = result["response"]["body"]["choices"][0]
        answers[result["custom_id"]] = choice["message"]["content"]
    return [(prompt, answers[prompt]) for prompt in prompts]


@torch.no_grad()
def read_chats(model: Any, name: str, answers: Sequence[tuple[str, str]]) -> Iterator[Chat]:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    layers = model.config.num_hidden_layers
    for prompt, answer in answers:
        opening = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
        first, rest = tokenizer([opening, answer], add_special_tokens=False).input_ids
        tokens_T = torch.tensor(first + rest)
        output = model.model(tokens_T[None], output_hidden_states=True, use_cache=False)
        taps = torch.cat([output.hidden_states[i][0] for i in (2, layers // 2, layers - 3)], -1)
        yield Chat(tokens_T, len(first), taps, output.last_hidden_state[0])


def choose_vocabulary(chats: Sequence[Chat], head: Tensor) -> Tensor:
    """By the model's probabilities, which also speak for tokens that no answer happens to hold."""
    mass = torch.zeros(len(head))
    for chat in chats:
        mass += (chat.final_TD[chat.answer_start :] @ head.T).softmax(-1).sum(0)
    return mass.topk(min(DRAFT_VOCABULARY, len(head))).indices.sort().values


def predictions(draft: Draft, chats: Sequence[Chat]) -> Iterator[tuple[Tensor, int]]:
    """For each step, the draft's logits over the answers, and how many of each answer's first
    positions it has none for. A row belongs to the position of the token that the slot read."""
    taps = pad_sequence([chat.taps for chat in chats], batch_first=True)
    tokens_BT = pad_sequence([chat.tokens_T for chat in chats], batch_first=True)
    for step, states_BTD in enumerate(draft(taps, tokens_BT, DEPTH)):
        rows = [
            states_TD[chat.answer_start - 1 : max(len(chat.tokens_T) - step, chat.answer_start) - 1]
            for states_TD, chat in zip(states_BTD, chats, strict=True)
        ]
        yield torch.cat(rows) @ draft.head_VD.T, step


@torch.no_grad()
def agreement(draft: Draft, chats: Sequence[Chat], head: Tensor, vocabulary: Tensor) -> str:
    draft.eval()
    wanted = [(chat.final_TD[chat.answer_start :] @ head.T).argmax(-1) for chat in chats]
    shares = [
        (vocabulary[logits.argmax(-1)] == torch.cat([w[step:] for w in wanted])).float().mean()
        for logits, step in predictions(draft, chats)
    ]
    return ", ".join(f"{share:.1%}" for share in shares)


def train(chats: list[Chat], model: Any, vocabulary: Tensor, epochs: int) -> Draft:
    head = model.lm_head.weight.detach()
    head_VD = head[vocabulary]
    sample = torch.cat([chat.taps[chat.answer_start :: 4] for chat in chats])
    draft = Draft(model.model.embed_tokens.weight.detach(), head_VD, sample)
    for chat in chats:
        chat.taps = chat.taps @ draft.taps_whitener.T
    held_out, chats = chats[:HELD_OUT], chats[HELD_OUT:]
    wanted = [
        (chat.final_TD[chat.answer_start :] @ head_VD.T / TEMPERATURE).softmax(-1) for chat in chats
    ]

    optimizer = torch.optim.AdamW(
        draft.parameters(), betas=(0.9, 0.98), weight_decay=0.1, fused=True
    )
    batches = len(chats) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        LEARNING_RATE,
        epochs * batches,
        pct_start=0.05,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    for epoch in range(epochs):
        draft.train()
        for batch in torch.randperm(len(chats))[: batches * BATCH].view(-1, BATCH).tolist():
            losses = [
                torch.nn.functional.cross_entropy(
                    logits, torch.cat([wanted[i][step:] for i in batch])
                )
                / (step + 1)
                for logits, step in predictions(draft, [chats[i] for i in batch])
            ]
            optimizer.zero_grad()
            torch.autograd.backward(losses)
            optimizer.step()
            schedule.step()
        shares = agreement(draft, held_out, head, vocabulary)
        note(f"epoch {epoch + 1} of {epochs}: top tokens agree on held-out answers {shares}")
    return draft


def save(draft: Draft, vocabulary: Tensor, target: Any, name: str, folder: Path) -> None:
    heads = target.hidden_size // eagle3_draft.HEAD_WIDTH
    layer = {
        "model_type": "llama",
        "vocab_size": target.vocab_size,
        "hidden_size": target.hidden_size,
        "intermediate_size": eagle3_draft.MLP_WIDTH,
        "hidden_act": "silu",
        "num_hidden_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": eagle3_draft.HEAD_WIDTH,
        "max_position_embeddings": target.max_position_embeddings,
        "rms_norm_eps": eagle3_draft.EPS,
        "rope_theta": eagle3_draft.ROPE_THETA,
    }
    config = {
        "architectures": ["Eagle3Speculator"],
        "speculators_model_type": "eagle3",
        "speculators_config": {
            "algorithm": "eagle3",
            "default_proposal_method": "greedy",
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": DEPTH}],
            "verifier": {"name_or_path": name, "architectures": target.architectures},
        },
        "transformer_layer_config": layer,
        "draft_vocab_size": len(vocabulary),
        "norm_before_residual": True,
        "dtype": "bfloat16",
    }
    maps = {
        "d2t": vocabulary - torch.arange(len(vocabulary)),
        "t2d": torch.isin(torch.arange(target.vocab_size), vocabulary),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(draft.tensors() | maps, folder / "model.safetensors")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=Path, help="the folder for the draft")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="(%(default)s)")
    add("--prompts", type=int, default=320, help="answers to learn from (%(default)s)")
    add("--epochs", type=int, default=5, help="(%(default)s)")
    add("--threads", type=int, default=torch.get_num_threads(), help="(%(default)s)")
    add("--dunlin", type=Path, default=HERE.parent / "build/dunlin", help="(build/dunlin)")
    add("--work", type=Path, help="a folder that keeps answers and hidden states for another run")
    arguments = parser.parse_args()
    if arguments.prompts < HELD_OUT + BATCH or min(arguments.epochs, arguments.threads) < 1:
        parser.error(f"--prompts must be {HELD_OUT + BATCH} or more, and other counts 1 or more")
    if not arguments.dunlin.is_file():
        parser.error(f"{arguments.dunlin} is missing; run `make` first")
    return arguments


def gather(arguments: argparse.Namespace, model: Any, work: Path) -> tuple[list[Chat], Tensor]:
    """The chats and the draft's vocabulary."""
    work = work / arguments.model.replace("/", "--")
    work.mkdir(parents=True, exist_ok=True)
    kept = work / f"states-{arguments.prompts}.pt"
    if not kept.exists():
        note("writing answers")
        answers = write_answers(arguments, work)
        note("reading hidden states")
        chats = list(read_chats(model, arguments.model, answers))
        vocabulary = choose_vocabulary(chats[HELD_OUT:], model.lm_head.weight.detach())
        partial = kept.with_suffix(".partial")
        torch.save(([vars(chat) for chat in chats], vocabulary), partial)
        partial.rename(kept)
    fields, vocabulary = torch.load(kept)
    return [Chat(**each) for each in fields], vocabulary


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)  # the tails of distributions would slow every product
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as scratch:
        chats, vocabulary = gather(arguments, model, arguments.work or Path(scratch))
    note(f"training on {sum(len(c.tokens_T) - c.answer_start for c in chats[HELD_OUT:])} tokens")
    draft = train(chats, model, vocabulary, arguments.epochs)
    save(draft, vocabulary, model.config, arguments.model, arguments.output)


if __name__ == "__main__":
    main()
