"""Embedding, scoring and classifying: the routes, the options, the hub and the Python package."""

import base64
import json
import shutil

import numpy as np
import pytest
from checkpoint_files import edit_json
from cli_helpers import dunlin, refusal
from mock_hub import MockHub
from paths import BINDING_VARIABLES
from serving import CHAT, COMPLETIONS, HELLO, Server, wait_for
from tiny import tiny_model
from tiny_poolers import ANSWERS, INSTRUCTION, LENGTH, PAIR_TEMPLATE, QUERY, TEXTS, expected, pooler

EMBEDDINGS = "/v1/embeddings"
SHORT, LONG = TEXTS[:-1], TEXTS[-1]
EXACT = "--dtype=float32"


@pytest.fixture(scope="module")
def embedder():
    with Server(pooler("bert"), EXACT) as server:
        yield server


@pytest.fixture(scope="module")
def reranker():
    with Server(pooler("bert-reranker"), EXACT) as server:
        yield server


def vectors(server, given=SHORT, **fields):
    data = server.post(EMBEDDINGS, {"input": given, **fields})["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return np.array([item["embedding"] for item in data])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_numbers_and_base64_hold_the_same_floats(embedder):
    before = embedder.metrics()
    reply = embedder.client.embeddings.create(model="m", input=SHORT)
    found = np.float32([item.embedding for item in reply.data])
    close(found, expected("bert")[:-1])
    after = embedder.metrics()
    tokens = sum(embedder.post("/tokenize", {"prompt": text})["count"] for text in SHORT)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == tokens
    assert after["prompt_tokens_total"] - before["prompt_tokens_total"] == tokens
    assert after["stop"] - before["stop"] == len(SHORT)
    np.testing.assert_array_equal(np.float32(vectors(embedder)), found)
    halves = vectors(embedder, encoding_format="base64", embed_dtype="float16", endianness="big")
    assert [base64.b64decode(text) for text in halves] == [r.astype(">f2").tobytes() for r in found]


def test_ids_dimensions_and_activation(embedder):
    ids = [embedder.post("/tokenize", {"prompt": text})["tokens"] for text in SHORT]
    whole = vectors(embedder)
    np.testing.assert_array_equal(vectors(embedder, ids), whole)
    np.testing.assert_array_equal(vectors(embedder, ids[1]), whole[1:2])
    close(vectors(embedder, dimensions=7), unit(whole[:, :7]))
    raw = vectors(embedder, use_activation=False)
    assert np.linalg.norm(raw, axis=1).min() > 2
    close(unit(raw), whole)
    by_token = {"input": SHORT, "task": "token_embed", "use_activation": False}
    rows = [item["data"] for item in embedder.post("/pooling", by_token)["data"]]
    assert list(map(len, rows)) == list(map(len, ids))
    close([np.mean(each, axis=0) for each in rows], raw)


def test_a_long_text_is_refused_unless_it_may_be_cut(embedder):
    ids = embedder.post("/tokenize", {"prompt": LONG})["tokens"]
    error = embedder.refusal(EMBEDDINGS, {"input": TEXTS})
    for part in (f"input[{len(SHORT)}]", f"is {LENGTH - 6} tokens", f"has {len(ids)} tokens"):
        assert part in error["message"]
    cut = {"truncate_prompt_tokens": 9}
    assert (vectors(embedder, LONG, **cut) == vectors(embedder, ids[:8] + ids[-1:])).all()
    left = vectors(embedder, LONG, **cut, truncation_side="left")
    assert (left == vectors(embedder, ids[:1] + ids[-8:])).all()


@pytest.mark.parametrize(
    "path, body, words",
    [
        (EMBEDDINGS, {}, "input is missing"),
        (EMBEDDINGS, {"input": []}, "input is missing"),
        (EMBEDDINGS, {"input": ["a", None]}, "input[1] must be"),
        (EMBEDDINGS, {"input": [[5], []]}, "input[1]: it has no tokens"),
        (EMBEDDINGS, {"input": [[99999]]}, "check_embedding_ctx_length=False"),
        (EMBEDDINGS, {"input": ["a"] * 65537}, "the limit is 65536"),
        (EMBEDDINGS, {"input": "a", "dimensions": 49}, "dimensions"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "bytes"}, "encoding_format"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "nope"}, "prompt_name"),
        (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 1}, "input[0]"),
        (EMBEDDINGS, {"messages": HELLO}, "template"),
        ("/rerank", {"query": "a", "documents": ["b", LONG]}, "documents[1]: This model's max"),
        ("/rerank", {"query": "a", "documents": [1]}, "documents[0] must be a string"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["c"] * 3}, "text_1 has 2 texts"),
        ("/score", {"text_1": "a", "text_2": "b", "instruction": "c"}, "needs a template"),
        ("/score", {"text_1": "a", "text_2": "b", "chat_template": "{{ 1 }}"}, "--chat-template"),
        ("/score", {"text_1": "a", "text_2": ["b"] * 999, "instruction": "c" * 70000}, "64 MiB"),
        (EMBEDDINGS, {"input": "a", "max_tokens_per_doc": 1}, "are for pairs"),
        ("/classify", {"input": "a"}, "It embeds texts"),
        (CHAT, {"messages": HELLO}, "use /v1/embeddings"),
        (COMPLETIONS, {"prompt": "a"}, "use /v1/embeddings"),
    ],
)
def test_bad_requests_are_explained(embedder, path, body, words):
    assert words in embedder.refusal(path, body)["message"]


def test_an_embedder_scores_by_cosine(embedder):
    own = expected("bert")
    for body, wanted in [
        ({"text_1": SHORT[0], "text_2": SHORT}, own[:-1] @ own[0]),
        ({"queries": SHORT[:2], "items": SHORT[2:4]}, (own[:2] * own[2:4]).sum(1)),
    ]:
        close([item["score"] for item in embedder.post("/v1/score", body)["data"]], wanted)


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_reranking_sorts_and_keeps_the_best(reranker, path):
    body = {"query": QUERY, "documents": TEXTS, "top_n": 4, "truncate_prompt_tokens": -1}
    found, scores = reranker.post(path, body)["results"], expected("bert-reranker")
    best = np.argsort(-scores)[:4]
    assert [item["index"] for item in found] == list(best)
    assert [item["document"]["text"] for item in found] == [TEXTS[i] for i in best]
    close([item["relevance_score"] for item in found], scores[best])


def test_a_reranker_cuts_documents_and_does_not_embed(reranker):
    body = {"query": "You", "documents": ["the " * 500], "max_tokens_per_doc": 5}
    assert reranker.post("/v2/rerank", body)["usage"]["total_tokens"] == 9
    assert "use /v1/rerank" in reranker.refusal(EMBEDDINGS, {"input": "a"})["message"]


def scores(server, query=QUERY, documents=SHORT, **fields):
    body = {"queries": query, "documents": documents, **fields}
    return [item["score"] for item in server.post("/score", body)["data"]]


def test_each_side_is_cut_to_its_own_tokens(embedder, reranker):
    query, document = "\u2603 the Work of", "You \u2603 \u2603 may not"
    limits = {"max_tokens_per_query": 2, "max_tokens_per_doc": 3}
    for server in (embedder, reranker):
        cut = scores(server, query, [document], **limits)
        assert cut == scores(server, "\u2603 the", ["You \u2603 \u2603"])


AS_FOR_VLLM = {
    "architectures": ["Qwen3ForSequenceClassification"],
    "classifier_from_token": ANSWERS,
    "is_original_qwen3_reranker": True,
}


@pytest.mark.parametrize(
    "flags",
    [[], ["--hf-overrides", json.dumps(AS_FOR_VLLM), "--chat-template", PAIR_TEMPLATE]],
    ids=["as saved", "as for vLLM"],
)
def test_a_reranker_that_answers_with_a_token(flags):
    cut = {"truncate_prompt_tokens": -1}
    with Server(pooler("qwen3-answerer"), EXACT, *flags) as server:
        close(scores(server, documents=TEXTS, **cut), expected("qwen3-answerer"))
        for fields in (
            {"instruction": INSTRUCTION},
            {"chat_template_kwargs": {"instruction": INSTRUCTION}},
        ):
            found = scores(server, documents=TEXTS[:3], **fields)
            close(found, expected("qwen3-answerer-instructed"))
        limits = {"max_tokens_per_query": 2, "max_tokens_per_doc": 1}
        assert scores(server, "a the the", "b the", **limits) == scores(server, "a the", "b")
        # A long query loses its own end, and neither the document nor the template's.
        long = {"queries": "You" + " the" * 300, "documents": "You", **cut}
        reply = server.post("/score", long)
        least = server.post("/score", long | {"queries": "You"})["usage"]["total_tokens"]
        fitting = "You" + " the" * (reply["usage"]["total_tokens"] - least)
        assert [reply["data"][0]["score"]] == scores(server, fitting, "You")
        error = server.refusal("/score", long | {"truncate_prompt_tokens": 4})
        assert "the template itself adds" in error["message"]


def test_named_tokens_are_labels_and_a_pair_without_a_template_is_joined():
    folder, wanted = pooler("qwen3-answerer"), expected("qwen3-answerer")[0]
    query, document = f"<|im_start|>Rank\nQ:\n{QUERY}\nD:\nY", "ou<|im_end|>\n<|im_start|>A"
    with Server(folder, EXACT, "--hf-overrides", json.dumps(AS_FOR_VLLM)) as server:
        close(scores(server, query, document), [wanted])
    labels = {"classifier_from_token": ANSWERS, "method": "no_post_processing"}
    with Server(folder, EXACT, "--hf-overrides", json.dumps(labels)) as server:
        found = server.post("/classify", {"input": query + document})["data"][0]["probs"]
        close(found, [1 - wanted, wanted])
    for change, words in [
        ({"classifier_from_token": ["maybe so"]}, "maybe so"),
        ({"method": None}, "method"),
    ]:
        overrides = json.dumps(labels | change)
        assert words in refusal("serve", folder, "--port=0", "--hf-overrides", overrides, status=1)
    assert "without --runner generate" in refusal("run", folder, "Hello", status=1)


def test_classes_have_their_names():
    names = {"id2label": {"0": "low", "1": "mid", "2": "high"}}
    with Server(pooler("bert-classifier"), "--hf-overrides", json.dumps(names)) as server:
        for item in server.post("/classify", {"input": SHORT})["data"]:
            assert item["label"] == names["id2label"][str(np.argmax(item["probs"]))]
            assert item["num_classes"] == 3
        assert (
            "use /classify" in server.refusal("/score", {"text_1": "a", "text_2": "b"})["message"]
        )


def test_each_token_is_classified():
    with Server(pooler("tagger"), EXACT) as server:
        close(server.post("/pooling", {"input": TEXTS[2]})["data"][0]["data"], expected("tagger"))
        assert "use /pooling" in server.refusal("/classify", {"input": "a"})["message"]


@pytest.mark.heavy
def test_langchain_as_the_manual_sets_it(embedder):
    from langchain_openai import OpenAIEmbeddings

    client = OpenAIEmbeddings(
        client=embedder.client.embeddings,
        model="m",
        api_key="none",
        base_url=f"{embedder.url}/v1",
        check_embedding_ctx_length=False,
        model_kwargs={"extra_body": {"truncate_prompt_tokens": -1}},
    )
    close(client.embed_documents(TEXTS), expected("bert"))


def test_a_generator_embeds_only_if_it_is_opened_so():
    with Server(tiny_model()) as server:
        assert "--runner pooling" in server.refusal(EMBEDDINGS, {"input": "a"})["message"]
    with Server(tiny_model(), "--runner=pooling") as server:
        chat = {"messages": [{"role": "user", "content": TEXTS[3]}], "add_generation_prompt": False}
        ids = server.post("/tokenize", chat)["tokens"]
        found = server.post(EMBEDDINGS, {"messages": chat["messages"]})["data"][0]["embedding"]
        assert server.metrics()["prefix_cache_hits_total"] == 0
        assert (
            found == list(vectors(server, ids)[0]) == list(vectors(server, [chat["messages"]])[0])
        )
        assert server.metrics()["prefix_cache_hits_total"] >= 64


def test_the_pooler_config_changes_the_pooling(embedder):
    config = {"pooling_type": "CLS", "use_activation": False, "dimensions": 5}
    by_token = {"input": "You", "task": "token_embed", "use_activation": False}
    first = embedder.post("/pooling", by_token)["data"][0]["data"][0]
    with Server(pooler("bert"), EXACT, "--pooler-config", json.dumps(config)) as server:
        assert list(vectors(server, "You")[0]) == first[:5]


def test_a_query_does_not_wait_for_a_corpus_and_leaving_stops_it():
    with Server(pooler("bert"), "--max-num-seqs=2", "--threads=1") as server:
        with server.begin(EMBEDDINGS, {"input": [SHORT[-1]] * 60000}):
            wait_for(lambda: server.metrics()["stop"])
            vectors(server, "You")
        server.wait_until_idle()
        metrics = server.metrics()
        assert metrics["abort"] > 0 and metrics["stop"] + metrics["abort"] == 60001


@pytest.mark.parametrize(
    "file, change, words",
    [
        ("modules.json", lambda m: m[2].update(type="pylate.models.Dense"), "pylate.models.Dense"),
        ("modules.json", lambda m: m[1].update(path="../x"), "path must be a folder inside"),
        ("1_Pooling/config.json", lambda c: c.update(pooling_mode="median"), "pooling_mode"),
        ("2_Dense/config.json", lambda c: c.update(in_features=9), "in_features is 9"),
        ("2_Dense/config.json", lambda c: c.update(activation_function="my.Act"), "my.Act"),
        ("config.json", lambda c: c.update(position_embedding_type="relative_key"), "relative_key"),
    ],
)
def test_what_cannot_be_pooled_is_refused_by_name(tmp_path, file, change, words):
    folder = shutil.copytree(pooler("roberta"), tmp_path / "model")
    content = json.loads((folder / file).read_text())
    change(content)
    (folder / file).write_text(json.dumps(content))
    assert words in refusal("inspect", folder, status=1)


def test_the_command_says_what_an_embedder_does(tmp_path):
    assert "embed, by mean pooling, to 48 values" in dunlin("inspect", pooler("bert")).stdout
    assert "use /v1/embeddings" in refusal("run", pooler("bert"), "Hello", status=1)
    assert "has no head" in refusal("inspect", pooler("qwen3"), "--runner=generate", status=1)
    assert "an embedder" in refusal("inspect", pooler("bert"), "--convert=classify", status=1)
    assert "one rank" in refusal("inspect", pooler("bert"), "-tp", "2", status=1)
    folder = shutil.copytree(pooler("qwen3"), tmp_path / "model")
    edit_json(folder, architectures=["Qwen3ForCausalLM"])
    assert json.loads(dunlin("inspect", folder, "--json").stdout)["task"] == "embed"


def test_pull_fetches_the_stages_and_no_other_weights(tmp_path):
    source = pooler("roberta")
    files = {str(f.relative_to(source)): f.read_bytes() for f in source.rglob("*") if f.is_file()}
    spare = ["onnx/model.onnx", "pytorch_model.bin", "2_Dense/pytorch_model.bin"]
    hub = MockHub("owner/embedder")
    try:
        hub.publish(files | dict.fromkeys(spare, b"spare"))
        online = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
        folder = tmp_path / dunlin("pull", hub.repo, **online).stdout.strip()
    finally:
        hub.stop()
    assert {str(f.relative_to(folder)) for f in folder.rglob("*") if f.is_file()} == files.keys()
    with Server(hub.repo, EXACT, environment=online | {"HF_HUB_OFFLINE": "1"}) as server:
        close(vectors(server), expected("roberta")[:-1])


@pytest.mark.heavy  # Python cannot load a sanitized library
def test_the_python_package(monkeypatch):
    monkeypatch.setenv("DUNLIN_LIBRARY", BINDING_VARIABLES["DUNLIN_LIBRARY"])
    from dunlin import LLM, PoolingParams

    cut, own = {"tokenization_kwargs": {"truncate_prompt_tokens": -1}}, expected("bert")
    with LLM(pooler("bert"), dtype="float32") as llm:
        found = llm.embed(TEXTS, **cut)
        close([each.outputs.embedding for each in found], own)
        assert found[1].prompt_token_ids == llm.get_tokenizer().encode(TEXTS[1])
        ids = {"prompt_token_ids": found[1].prompt_token_ids}
        sized = llm.embed(
            [ids, "You"], pooling_params=[PoolingParams(dimensions=n) for n in (3, 4)]
        )
        close(sized[0].outputs.embedding, unit(own[1, :3]))
        assert sized[1].outputs.hidden_size == 4
        assert np.shape(llm.encode("You", pooling_task="token_embed")[0].outputs.data) == (3, 48)
        close([each.outputs.score for each in llm.score(TEXTS[0], SHORT)], own[:-1] @ own[0])
        with pytest.raises(ValueError, match=r"inputs\[5\]: This model's maximum"):
            llm.embed(TEXTS)
        with pytest.raises(ValueError, match=r"LLM\.embed"):
            llm.chat(HELLO)
    with LLM(pooler("bert-reranker"), dtype="float32") as llm:
        close([o.outputs.score for o in llm.score(QUERY, TEXTS, **cut)], expected("bert-reranker"))
    with LLM(pooler("qwen3-answerer"), dtype="float32", hf_overrides=AS_FOR_VLLM) as llm:
        params = PoolingParams(extra_kwargs={"instruction": INSTRUCTION})
        found = llm.score(QUERY, TEXTS[:3], chat_template=PAIR_TEMPLATE, pooling_params=params)
        close([each.outputs.score for each in found], expected("qwen3-answerer-instructed"))
    with LLM(pooler("bert-classifier"), dtype="float32") as llm:
        close([o.outputs.probs for o in llm.classify(TEXTS, **cut)], expected("bert-classifier"))
    with LLM(tiny_model()) as llm, pytest.raises(ValueError, match=r"LLM\.generate"):
        llm.embed("a")
