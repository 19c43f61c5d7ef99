"""Text from an input or from a library, cut to fit a message of one line."""

from commscope.result.units import shorten

_VALUE_CHARACTERS = 40  # enough to search the file for it
_DETAIL_CHARACTERS = 120  # a library's first sentence; what follows may be a dump of the data


def quoted_value(value: object) -> str:
    return repr(shorten(str(value), _VALUE_CHARACTERS))


def library_detail(error: Exception | str) -> str:
    return shorten(" ".join(str(error).split()), _DETAIL_CHARACTERS)
