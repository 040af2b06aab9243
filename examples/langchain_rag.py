"""Indexes some notes, retrieves, reranks and answers, with LangChain on three Dunlin servers.

dunlin serve sentence-transformers/all-MiniLM-L6-v2 --port 8001 &
dunlin serve cross-encoder/ms-marco-MiniLM-L6-v2 --port 8002 &
dunlin serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000 &
pip install langchain-openai langchain-text-splitters numpy
python examples/langchain_rag.py "Where does the dunlin breed?"
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langchain_text_splitters import RecursiveCharacterTextSplitter
from openai import OpenAI

KEY = "none"  # or the servers' --api-key
NOTES = [
    "The dunlin breeds in the Arctic tundra.",
    "In winter, dunlins gather on coastal mudflats and eat worms and snails.",
    "The curlew has a long curved bill and nests on moorland.",
    "Puffins dig burrows in the turf of sea cliffs.",
    "The ferry to the island leaves at a quarter to seven.",
    "Spring tides follow the new and the full moon.",
]


class Reranker(BaseDocumentCompressor):
    """Keeps the documents that /v1/rerank puts first."""

    base_url: str
    top_n: int = 1

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Any = None
    ) -> list[Document]:
        body = {"query": query, "documents": [each.page_content for each in documents]}
        with OpenAI(base_url=self.base_url, api_key=KEY) as client:
            reply: Any = client.post("/rerank", body=body | {"top_n": self.top_n}, cast_to=object)
        return [documents[result["index"]] for result in reply["results"]]


def connection(base_url: str) -> dict[str, Any]:
    with OpenAI(base_url=base_url, api_key=KEY) as client:
        return {"base_url": base_url, "api_key": KEY, "model": client.models.list().data[0].id}


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a question from text files.")
    parser.add_argument("question")
    parser.add_argument("files", nargs="*", type=Path, help="default: some notes on birds")
    parser.add_argument("--chat", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--embedder", default="http://127.0.0.1:8001/v1")
    parser.add_argument("--reranker", default="http://127.0.0.1:8002/v1")
    arguments = parser.parse_args()
    question = arguments.question

    # Without this setting LangChain sends the ids of OpenAI's tokenizer in place of the texts.
    embedder = OpenAIEmbeddings(**connection(arguments.embedder), check_embedding_ctx_length=False)
    texts = [file.read_text() for file in arguments.files] or NOTES
    # No token is shorter than a character, so these fit the embedder's 256.
    splitter = RecursiveCharacterTextSplitter(chunk_size=250, chunk_overlap=40)
    index = InMemoryVectorStore.from_documents(splitter.create_documents(texts), embedder)

    near = index.similarity_search(question, k=4)
    best = Reranker(base_url=arguments.reranker).compress_documents(near, question)
    notes = "\n".join(each.page_content for each in best)

    prompt = ChatPromptTemplate([("user", "{notes}\n\nAnswer from the text above. {question}")])
    chat = ChatOpenAI(**connection(arguments.chat), temperature=0, max_completion_tokens=40)
    answer = (prompt | chat | StrOutputParser()).invoke({"notes": notes, "question": question})
    print(f"Source: {notes}\nAnswer: {answer}")


if __name__ == "__main__":
    main()
