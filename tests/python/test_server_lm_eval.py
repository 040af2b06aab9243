"""lm-eval scores a small task through the server as it does through transformers."""

import json

import pytest
from paths import smol_folder
from serving import COMPLETIONS, Server

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "São Paulo"], 0),
    ("Two plus two makes", ["five", "four", "a café au lait"], 1),
    ("Water freezes into", ["steam", "sand", "ice"], 2),
    ("The opposite of hot is", ["cold", "warm", "寒い"], 0),
    ("A dunlin is a kind of", ["fish", "bird", "cheese"], 1),
    ("One, two, three,", ["ten", "two", "four"], 2),
]


def tasks(folder):
    lines = [json.dumps({"text": q, "choices": c, "label": a}) for q, c, a in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(lines))
    files = {"test": str(folder / "questions.jsonl")}
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": files, "cache_dir": str(folder)},
        "test_split": "test",
        "doc_to_text": "text",
    }
    choose = {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "choices"}
    choose |= {"doc_to_target": "label", "metric_list": [{"metric": "acc"}]}
    write = {"task": "write", "output_type": "generate_until"}
    write |= {"doc_to_target": " {{choices[label]}}", "metric_list": [{"metric": "exact_match"}]}
    write["generation_kwargs"] = {"until": [".", ","], "max_gen_toks": 5, "temperature": 0}
    return [common | choose, common | write]


@pytest.mark.heavy
def test_local_completions_scores_as_hf_does(tmp_path, monkeypatch):
    import datasets
    import lm_eval

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    model = str(smol_folder())

    def evaluate(back_end, **arguments):
        return lm_eval.simple_evaluate(
            back_end,
            arguments,
            tasks(tmp_path),
            batch_size=6,
            device="cpu",
            bootstrap_iters=0,
            task_manager=lm_eval.tasks.TaskManager(include_defaults=False),
        )

    expected = evaluate("hf", pretrained=model, dtype="float32")
    with Server(model, "--dtype", "float32", "--enable-tokenizer-info-endpoint") as server:
        url = server.url + COMPLETIONS
        found = evaluate(
            "local-completions",
            model="m",
            tokenizer=model,
            base_url=url,
            tokenizer_backend="huggingface",
        )
        assert "/tokenize " not in server.log
        remote = evaluate("local-completions", model="m", base_url=url, tokenizer_backend="remote")
        assert "/tokenize 200" in server.log

    def replies(run, task):
        return [reply for sample in run["samples"][task] for reply in sample["filtered_resps"]]

    assert found["results"] == expected["results"]
    assert remote["results"] == expected["results"]
    assert all(replies(remote, task) == replies(found, task) for task in ["choose", "write"])
    assert replies(found, "write") == replies(expected, "write")
    scores, greedy = zip(*replies(found, "choose"), strict=True)
    expected_scores, expected_greedy = zip(*replies(expected, "choose"), strict=True)
    assert scores == pytest.approx(expected_scores, abs=1e-3)
    assert greedy == expected_greedy
    assert set(greedy) == {False, True}
