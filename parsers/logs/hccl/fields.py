"""The `key[value]` fields of HCCL's lines.

Releases differ in a key's case and underscores, and in what sets it off from its value. Keys here are in lower case.
"""

import re
from functools import lru_cache

from commscope.model.vocabulary import UNKNOWN_OP, element_bytes, operation
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.logs.common.lines import text
from commscope.parsers.logs.common.processes import MOST_RANKS

Fields = dict[bytes, bytes]

_FIELD = re.compile(rb"\b(\w{1,32})[:=]? ?\[([^\[\]]{0,256})\]")
_BARE_FIELD = re.compile(rb"\b(\w{1,32})[:=] ?([^\[\],;]{0,255}[^\[\],;. ])")  # as in a device log
# The operation, the communicator, and on the AI CPU the name of the algorithm with nothing to set it off.
_TAG = re.compile(rb"(?:HCCL_)?([A-Za-z]+\d?)_(.+?)(?:(?<=\d)[A-Za-z]{4}[A-Za-z\d]*_(?:device|host))?")


def fields_of(message: bytes, *, bare_too: bool = False) -> Fields:
    pairs = _BARE_FIELD.findall(message) + _FIELD.findall(message) if bare_too else _FIELD.findall(message)
    return {_plain_key(key): value for key, value in pairs}


@lru_cache(maxsize=1024)
def _plain_key(key: bytes) -> bytes:
    return key.lower().replace(b"_", b"")


def number(fields: Fields, *keys: bytes, below: int = MOST_RANKS) -> int | None:
    """The first of the keys that holds one. HCCL writes an invalid rank as 4294967295."""
    for key in keys:
        value = fields.get(key)
        if value and value.isdigit():
            return int(value) if int(value) < below else None
    return None


@lru_cache(maxsize=256)
def _element_bytes(dtype: bytes) -> int | None:
    return element_bytes(text(dtype))


@lru_cache(maxsize=4096)
def split_tag(tag: bytes) -> tuple[int, str | None]:
    match = _TAG.fullmatch(tag)
    return (operation(text(match[1])), text(match[2])) if match else (UNKNOWN_OP, None)


def bytes_of(fields: Fields) -> int | None:
    count = number(fields, b"count", b"sendcount", b"inputcount", b"recvcount", b"datacount", below=WHOLE_NUMBER_LIMIT)
    element = _element_bytes(fields.get(b"datatype") or fields.get(b"sendtype", b""))
    return None if count is None or element is None else count * element
