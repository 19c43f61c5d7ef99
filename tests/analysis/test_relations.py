"""On every real run and sample, the figures of the result, the summary and the page agree."""

import pytest

from commscope.base.errors import CommscopeError
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from tests.relations import broken_relations

FOLDERS = "torch gloo testbed tables ascend reported chrome nsys logs perfetto rocprof xplane scale dirty"


def broken_in(paths):
    broken = {}
    for path in sorted(paths):
        try:
            broken[path.name] = broken_relations(analyze_paths([path], Request.of(jobs=1)))
        except CommscopeError:  # the corpus's own check says which must be refused
            continue
    assert broken
    return {name: found for name, found in broken.items() if found}


@pytest.mark.parametrize("folder", FOLDERS.split())
def test_every_result_of_the_corpus_agrees_with_itself(corpus, folder):
    assert broken_in((corpus / folder).iterdir()) == {}


def test_every_sample_agrees_with_itself(samples):
    runs = [path for path in samples.iterdir() if path.is_dir() and path.name != "ddp_buckets"]
    assert broken_in([*runs, *(samples / "ddp_buckets").iterdir()]) == {}
