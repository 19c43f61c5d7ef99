"""What a vLLM or SGLang marker says of the batch that an iteration runs."""

import math
import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from msgspec import Struct

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array

PREFILL, MIXED, DECODE, EMPTY = "prefill", "mixed", "decode", "empty"

VLLM_MARKER = re.compile(r"^execute_(?:\d+_)?context_\d+\(|^execute_new_\d+_cached_")
SGLANG_MARKER = re.compile(r"^step\[(?!DRAFT)([A-Z_]+)\b")
DRAFT_MARKER = re.compile(r"^step\[DRAFT")
DRAFT_PASS = re.compile(DRAFT_MARKER.pattern + "|^draft(_extend)?$")
"""SGLang's spans around a draft model. They are part of the iteration of the target model's pass."""

_NUMBER = r"(\d{1,15})"
# The next class of work is so many times larger. A prefill's time follows its size, and a decode's grows far slower.
_PREFILL_CLASS, _DECODE_CLASS = 1.08, 1.25


class Batch(Struct, frozen=True):
    """A count that the marker does not state is None."""

    phase: str
    prefills: int | None = 0  # requests
    prefill_tokens: int | None = 0
    decodes: int | None = 0
    decode_tokens: int | None = 0
    attention: int | None = None  # the sum over its requests of new tokens times all tokens
    speculates: bool = False
    is_whole: bool = False  # its marker opens the iteration, and lists every request that could run

    @property
    def has_prefill(self) -> bool:
        return self.phase in (PREFILL, MIXED)

    @property
    def computes_a_prompt(self) -> bool:
        """vLLM's decode server takes a request over as a prefill too, but of one token."""
        return self.has_prefill and (self.prefill_tokens is None or self.prefill_tokens > (self.prefills or 0))

    @property
    def tokens(self) -> int | None:
        if self.prefill_tokens is None or self.decode_tokens is None:
            return None
        return self.prefill_tokens + self.decode_tokens

    @property
    def size(self) -> int:
        """Its tokens, or as many as it is known to have."""
        return (self.prefill_tokens or self.prefills or 0) + (self.decode_tokens or self.decodes or 0)

    @property
    def work_class(self) -> str:
        """Batches that share it should take about as long."""
        base = _PREFILL_CLASS if self.has_prefill else _DECODE_CLASS
        return f"{self.phase} {round(math.log(self.size or 1, base))} {round(math.log(self.attention or 1, base))}"


@lru_cache(maxsize=65_536)
def batch_of(marker: str | None) -> Batch | None:
    """None if it marks no iteration."""
    if marker and VLLM_MARKER.search(marker):
        return _vllm(marker)
    mode = SGLANG_MARKER.search(marker or "")
    return _sglang(mode[1], marker or "") if mode else None


def by_batch(markers: Labels, read: Callable[[Batch], int | None], dtype: type = np.int64) -> Array:
    """A figure of each row's batch. Where that is unknown or there is no batch, NONE, or as a bool, False."""
    unknown = False if dtype is bool else NONE

    def figure(marker: str) -> int:
        value = read(batch) if (batch := batch_of(marker)) else None
        return unknown if value is None else value

    return markers.map(figure, unknown, dtype)


def work_class(marker: str | None) -> str:
    return batch.work_class if (batch := batch_of(marker)) else ""


def _stated(before: str, marker: str) -> int | None:
    return int(found[1]) if (found := re.search(before + _NUMBER, marker)) else None


def _attention(marker: str) -> int | None:
    return sum(map(int, found)) if (found := re.findall("sqsk=?" + _NUMBER, marker)) else None


def _vllm(marker: str) -> Batch:
    if (new := _stated("^execute_new_", marker)) is not None:
        # The requests that it calls cached may be decodes, or later chunks of a prompt.
        cached = _stated("_cached_", marker)
        if new:
            others = None if cached else 0
            return Batch(PREFILL, new, None, others, others, is_whole=True)
        return Batch(DECODE, 0, 0, cached, None, is_whole=True) if cached != 0 else Batch(EMPTY, is_whole=True)
    prefills, decodes = _stated("context_", marker), _stated("generation_", marker)
    prefill_tokens, decode_tokens = (_stated(rf"{part}_\d+\((?:sq)?", marker) for part in ("context", "generation"))
    phase = (MIXED if decodes else PREFILL) if prefills else EMPTY if decodes == 0 else DECODE
    speculates = (decode_tokens or 0) > (decodes or 0)
    return Batch(phase, prefills, prefill_tokens, decodes, decode_tokens, _attention(marker), speculates, True)


def _sglang(mode: str, marker: str) -> Batch:
    requests, attention = _stated(" bs=", marker), _attention(marker)
    if mode in ("IDLE", "PREBUILT"):
        return Batch(EMPTY)
    if mode in ("EXTEND", "PREFILL", "SPLIT_PREFILL"):
        return Batch(PREFILL, requests, _stated(" toks=", marker), attention=attention)
    if mode == "MIXED":
        prefills, prefill_tokens, decodes, tokens = (_stated(f" {key}=", marker) for key in ("c", "c_sq", "g", "g_sq"))
        return Batch(MIXED, prefills, prefill_tokens, decodes, tokens, attention)
    tokens = requests if mode == "DECODE" else _stated(" g_sq=", marker)
    return Batch(DECODE, 0, 0, requests, tokens, attention, speculates=mode.endswith("VERIFY"))
