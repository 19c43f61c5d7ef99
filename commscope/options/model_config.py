"""A model's config.json, from which the size of a token's hidden state follows."""

from pathlib import Path

import msgspec

from commscope.base.errors import CommscopeError
from commscope.base.text import decode

_HALF = 2  # bytes of a value. The type in the file is that of the weights, and servers compute in 16 bits
_MOST_HIDDEN_SIZE = 2**24


class _Text(msgspec.Struct, frozen=True):
    hidden_size: int | None = None


class _Model(_Text, frozen=True):
    text_config: _Text | None = None  # of a model that also takes images


def token_bytes(given: Path) -> int:
    """`given` is the file, or the model's folder."""
    path = given / "config.json" if given.is_dir() else given
    advice = "give --model-config the config.json of the model"
    try:
        model = msgspec.json.decode(decode(path.read_bytes()), type=_Model)
    except OSError as error:
        raise CommscopeError(f"{path}: cannot be read ({error.strerror}); {advice}") from None
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise CommscopeError(f"{path}: is not a model's configuration ({error}); {advice}") from None
    hidden = (model.text_config and model.text_config.hidden_size) or model.hidden_size
    if not (hidden and 0 < hidden < _MOST_HIDDEN_SIZE):
        raise CommscopeError(f"{path}: has no usable hidden_size; {advice}")
    return hidden * _HALF
