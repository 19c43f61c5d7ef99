import pytest

from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from sample_traces.simulator import simulate
from tests.relations import broken_relations


@pytest.fixture
def checked():
    """Analyzes a folder, and holds the result, the summary and the page to each other."""

    def analyze(folder, **options):
        analysis = analyze_paths([folder], Request.of(jobs=1, **options))
        assert broken_relations(analysis) == []
        return analysis.document

    return analyze


@pytest.fixture
def serve(tmp_path, checked):
    def run(job, **options):
        truth = simulate(job)
        truth.write_kineto(tmp_path / "traces", gzip=False)
        return truth, checked(tmp_path / "traces", **options)

    return run
