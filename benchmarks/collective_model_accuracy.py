"""The collective model against real GPUs: python -m benchmarks.collective_model_accuracy FOLDER

FOLDER is corpus/reference/nccl-tests-2.17. The model is fitted on one host of 8 H100s and on 10 hosts of one each, and
compared with 10 hosts of 8. The last line of the table is what `project` refuses to assume.
"""

import sys
from pathlib import Path

import numpy as np

from commscope.analysis.projection.links import NETWORK, Fabric, Route, Source, benchmark_placement
from commscope.columnar.groupby import Array
from commscope.model.vocabulary import OPS
from commscope.pipeline.references import read_references

_CARDS = 8  # taken to be one for each GPU of a host


def print_row(title: str, errors: Array) -> None:
    print(f"| {title} | {np.median(np.abs(errors)):.0%} | {errors.min():+.0%} to {errors.max():+.0%} |")


def main(folder: Path) -> None:
    smaller = read_references([*folder.glob("nccl_N1_G8*.log"), folder / "nccl_N10_G1.log"])[0]
    fabric, errors, with_one_card = Fabric.of([], 1, smaller, None, on_cpu=False), [], []
    print("| Operation | Median error | Errors |\n|---|---|---|")
    for truth in read_references([folder / "nccl_N10_G8.log"])[0]:
        assert truth.op is not None
        placed = benchmark_placement(truth)
        one_card = fabric.route(truth.op, placed, per_host=1)
        card = one_card.links()[1]
        assert card
        all_cards = Route(one_card.inner, Source(NETWORK, stated_gb_s=_CARDS * card.gb_s), on_cpu=False)
        errors.append(all_cards.time_ns(truth.op, placed, truth.bytes) / truth.time_ns - 1)
        with_one_card.append(one_card.time_ns(truth.op, placed, truth.bytes) / truth.time_ns - 1)
        print_row(OPS[truth.op], errors[-1])
    print_row("all", np.concatenate(errors))
    print_row("all, if a host had one card", np.concatenate(with_one_card))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
