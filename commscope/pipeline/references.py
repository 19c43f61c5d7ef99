"""Reads what --reference names: FILE, and after it what the file does not state, as in `FILE,op=all_reduce,ranks=8`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from commscope.base.errors import CommscopeError
from commscope.base.urls import is_url
from commscope.model.reference import Curve
from commscope.model.vocabulary import OPS, UNKNOWN_OP, operation
from commscope.options.request import PathLike
from commscope.parsers.io.places import file_on_disk, matches
from commscope.parsers.io.sources import File

_STATED = re.compile(r",(op|ranks|hosts)=([^,/]*)$")


def split_reference(given: PathLike) -> tuple[str, dict[str, str]]:
    text, stated = os.fspath(given), {}
    while match := _STATED.search(text):
        text, stated[match[1]] = text[: match.start()], match[2]
    return text, stated


def read_references(given: Sequence[PathLike]) -> list[Curve]:
    return [_with_stated(curve, stated) for path, stated in map(split_reference, given) for curve in _curves(path)]


def _curves(path: str) -> Iterator[Curve]:
    from commscope.parsers.benchmarks.reader import read_reference

    for file in matches(path) if is_url(path) else [File(Path(path), path, named=True)]:
        with file_on_disk(file) as here:
            yield from read_reference(here.path, here.label)


def _with_stated(curve: Curve, stated: dict[str, str]) -> Curve:
    """What the user states fills a gap or overrules the file's name, but never its content."""
    for key in ("ranks", "hosts"):
        if key in stated and not re.fullmatch("[1-9][0-9]{0,8}", stated[key]):
            raise CommscopeError(f"--reference: {key}={stated[key]} is not usable; give a number above zero")
    if "op" in stated and curve.op_from != "content":
        if (op := operation(stated["op"])) == UNKNOWN_OP:
            raise CommscopeError(
                f"--reference: op={stated['op']} is not known; give one of {', '.join(OPS[:UNKNOWN_OP])}"
            )
        curve = replace(curve, op=op, op_from=None)
    if "ranks" in stated and curve.ranks_from != "content":
        curve = replace(curve, ranks=int(stated["ranks"]), ranks_from=None)
    return replace(curve, hosts=curve.hosts or int(stated.get("hosts", 0)) or None)
