"""A result without what tells which files it came from, so that two inputs can be compared."""

import msgspec

from tests.timelines import analyze_files


def figures(*paths, **options):
    document = msgspec.to_builtins(analyze_files(*paths, **options))
    for key in ("inputs", "input_count", "formats"):
        del document["run"][key]
    return document
