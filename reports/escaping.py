"""Keeps text from a trace inert in each output format."""

import re

# Control characters, lone surrogates, and the marks that reorder text or break lines.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#@!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_HOME = re.compile(r"(?i)(?:[a-z]:)?[/\\]+(?:data[/\\])?(?:home|users)[/\\]+[^/\\\s:\"']+|/root(?=/)")
# Clusters keep users' code anywhere: /scratch/ana, /fsx/ana. The file's name may have been cut short already.
_SOURCE_FOLDER = re.compile(r"(?<![\w~./…])(?:/[^/\s:\"'()]+){1,32}(?=/[^/\s]*(?:\.py\b|…))")


def plain_text(text: str) -> str:
    """One line with no escape sequence, safe for a terminal and for XML."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def markdown_text(text: str) -> str:
    """Shown as written, in a paragraph or a table cell: no markup, link or mention."""
    return _MARKDOWN.sub(lambda match: "@\u200b" if match[0] == "@" else "\\" + match[0], plain_text(text))


def without_home_paths(text: str) -> str:
    """`/home/ana/train.py` becomes `~/train.py`, and `/scratch/ana/train.py` becomes `…/train.py`."""
    if "/" not in text and "\\" not in text:
        return text
    return _SOURCE_FOLDER.sub("…", _HOME.sub("~", text))
