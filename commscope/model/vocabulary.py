"""The fixed words of the event table, and how other tools spell them."""

import re
from functools import lru_cache

KINDS = ("compute", "fused", "comm", "copy", "host", "step")
COMPUTE, FUSED, COMM, COPY, HOST, STEP = range(len(KINDS))  # work comes first: `kind < HOST`

OPS = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"),
    *("broadcast", "reduce", "gather", "scatter"),
    *("send", "recv", "send_recv"),
    "unknown",
)
ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, BARRIER = SYNCHRONISING = tuple(range(5))
BROADCAST, REDUCE, GATHER, SCATTER = range(5, 9)
SEND, RECV, SEND_RECV = POINT_TO_POINT = tuple(range(9, 12))
UNKNOWN_OP = 12

# `p2p` marks a peer-to-peer copy, which is communication with no second member to match.
DIRECTIONS = ("h2d", "d2h", "d2d", "p2p")
H2D, D2H, D2D, P2P = range(len(DIRECTIONS))

KV_ROLE = "kv"
"""In place of a parallel axis: a server's copies of its KV cache between devices."""

BUCKETS = ("compute_ns", "fused_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns")

SPAN_KINDS = ("annotation", "operator", "python", "call")
"""What a host span is, in its `rule` column: the job's own range, a framework's operator, a frame, or a driver call."""
ANNOTATION, OPERATOR, PYTHON, CALL = range(len(SPAN_KINDS))
ANNOTATION_RULE = SPAN_KINDS[ANNOTATION]

# Tried in order on the lower-case letters of a name, so that compounds win over their parts.
_SPELLINGS = (
    ("reducescatter", REDUCE_SCATTER),
    ("allreduce", ALL_REDUCE),
    ("allgather", ALL_GATHER),
    ("alltoall|allall", ALL_TO_ALL),
    ("barrier", BARRIER),
    ("broadcast|bcast", BROADCAST),
    ("sendrecv|sendirecv|collectivepermute", SEND_RECV),
    ("recv|receive", RECV),
    ("send", SEND),
    ("reduce", REDUCE),
    ("gather", GATHER),
    ("scatter", SCATTER),
)

_ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "byte", "char", "signedchar", "unsignedchar"), 1),
    **dict.fromkeys(("half", "short", "shortint"), 2),
    **dict.fromkeys(("float", "int", "unsignedint", "complexhalf"), 4),
    **dict.fromkeys(("double", "long", "longint", "longlong", "complexfloat"), 8),
    "complexdouble": 16,
}

# Tried in order, since a name may hold several: `moe_tp` splits experts' tensors, and `dp_modulo_exp` copies them.
_ROLES = (
    ("dp", r"e?dp|data(?:_parallel)?|(?:e?f|h)sdp|ddp|shard|replicate|batch|distributed_optimizer"),
    ("ep", r"ep|exp|eplb|mc2|expert_(?:model_)?parallel|expert_tensor_(?:and_)?model"),
    # Tied embeddings are reduced between the first and the last stage of a pipeline.
    ("pp", r"pp|pipe|pipeline|embd|embedding_group"),
    ("cp", r"[dp]?cp|context|ulysses"),
    ("tp", r"(?:e|o|em|lmhead)?tp|tensor"),
    ("ep", r"moe|experts?"),
)


@lru_cache(maxsize=4096)
def operation(name: str) -> int:
    """The index in OPS of what `_allgather_base`, `nccl:all_reduce`, `hcom_receive_` and their like name."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((op for spelling, op in _SPELLINGS if re.search(spelling, letters)), UNKNOWN_OP)


def element_bytes(dtype: str) -> int | None:
    """The size of a type spelled as by PyTorch (`Float`, `c10::BFloat16`), HCCL (`BFP16`) or numpy."""
    word = re.sub("[^a-z0-9]", "", dtype.lower().rpartition("::")[2])
    bits = re.search(r"[a-z](8|16|32|64|128)(?!\d)", word)
    return _ELEMENT_BYTES.get(word) or (int(bits[1]) // 8 if bits else None)


def parallel_role(description: str) -> str | None:
    """The parallel axis (dp, ep, pp, tp or cp) that a group's description or name states."""
    text = description.lower()
    return next((role for role, words in _ROLES if re.search(f"(?<![a-z])(?:{words})(?![a-z])", text)), None)
