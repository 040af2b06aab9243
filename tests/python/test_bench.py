"""The comparison with other engines, on engines that only pretend to measure."""

import importlib
from types import SimpleNamespace

import pytest
from paths import ROOT


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setenv("DUNLIN_BENCH_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "bench")
    names = ("comparison", "suite", "workspace")
    return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


def engine(name, turns, figure):
    def measure(case, _round):
        turns.append(name)
        return dict.fromkeys(case.works, figure())

    return SimpleNamespace(name=name, runs=lambda _: True, measure=measure, reports={})


def test_rows_come_as_they_end_and_a_failing_peer_stops_nothing(bench, monkeypatch, tmp_path):
    def fail():
        raise bench.workspace.BenchError("it crashed")

    turns = []
    peers = [engine(name, turns, lambda x=x: x) for name, x in [("slow", 10), ("quick", 20)]]
    peers.append(engine("broken", turns, fail))
    monkeypatch.setattr(bench.comparison, "Dunlin", lambda _: engine("Dunlin", turns, lambda: 30))
    monkeypatch.setattr(bench.comparison, "_peers", lambda *_: peers)
    chart = tmp_path / "speed.svg"
    settings = bench.suite.Settings(tmp_path, 2, 2, {}, chart, None)
    cases = [bench.comparison.CASES[name] for name in ("135m", "serve")]
    (table,) = bench.comparison.run(cases, settings)

    lines = table.lines()
    _caption, _headings, first = next(lines), next(lines), next(lines)
    assert first == "| 135M bf16: decode | 30.0 | 10.0 | 20.0 | failed | 1.50x (1.50-1.50) |  |"
    assert turns == ["Dunlin", "slow", "quick", "broken", "quick", "slow", "Dunlin"]
    _serving, gap = lines
    assert "0.33x" in gap  # the shortest gap is the best
    assert all(text in chart.read_text() for text in ("1.50x quick", "0.33x slow"))
