"""Reads what --reference names: FILE, and after it what the file does not state, as in `FILE,op=all_reduce,ranks=8`."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from commscope.base.errors import CommscopeError, InputError
from commscope.base.safe_write import check_outputs
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.model.vocabulary import OPS, UNKNOWN_OP, operation
from commscope.options.request import PathLike
from commscope.parsers.io.places import file_on_disk, is_folder, matches, walk
from commscope.parsers.io.sources import File

_STATED = re.compile(r",(op|ranks|hosts)=([^,/]*)$")


def _split(given: PathLike) -> tuple[str, dict[str, str]]:
    text, stated = os.fspath(given), {}
    while match := _STATED.search(text):
        text, stated[match[1]] = text[: match.start()], match[2]
    return text, stated


def read_references(given: Sequence[PathLike], outputs: Sequence[str | None] = ()) -> tuple[list[Curve], Note]:
    """A folder stands for the benchmarks in it, and what is stated after its name holds for each."""
    curves, skipped = [], []
    for path, stated in map(_split, given):
        files = [file for match in matches(path) for file in (walk(match) if is_folder(match) else [match])]
        check_outputs(outputs, [file.path for file in files])
        found = []
        for file in files:
            try:
                found += _curves(file)
            except InputError:
                if file.named:
                    raise
                skipped.append(file.path.name)
        if not found:
            raise CommscopeError(f"--reference: {path} holds no output of nccl-tests, rccl-tests or hccl_test")
        curves += [_with_stated(curve, stated) for curve in found]
    message = f"--reference: left out files with no usable benchmark, such as {', '.join(skipped[:3])}."
    return curves, noted(NoteCode.SKIPPED_FILES, message, len(skipped))


def _curves(file: File) -> list[Curve]:
    from commscope.parsers.benchmarks.reader import read_reference

    with file_on_disk(file) as here:
        return [*read_reference(here.path, here.label)]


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
