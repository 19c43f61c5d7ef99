"""Strips credentials and home folders from a job's own words, which reports pass on to tickets and CI logs."""

import os
import re
from collections.abc import Mapping

from commscope.base.urls import USER

_GONE = "***"
_SHORTEST_SECRET = 8  # characters; a variable that holds less is a switch or a count
# `tokenizer`, `max_tokens` and `pad_token_id` are the everyday words of these jobs, so a name must end with the word.
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|token|signature|credentials?|(?:api|access|account|private|secret)[-_]?key)"
)
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s"',;)}\]]+)"""
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*", _GONE),
        # A URL's user and password. Then one that is cut off before its host.
        (USER.pattern, f"://{_GONE}@"),
        (r"://[^\s/:@\[]*:(?!\d{1,5}\W*\Z)[^\s@]+\Z", f"://{_GONE}"),
        # A query string. HTTP libraries also quote it with the path alone.
        (r"""(://[^\s?#]{0,2048}[?#]|\?(?=[\w.%-]+=))[^\s"'<>)]+""", rf"\1{_GONE}"),
        (r"""(?i)((?:authorization|cookie)["']?\s?[:=]\s?b?["']?)[^"'\n]+""", rf"\1{_GONE}"),
        (r"\b([Bb]earer) [\w.~+/=-]{8,}", rf"\1 {_GONE}"),
        (rf"""(?i)({_SECRET_NAME}["']?\s?[:=]\s?|--[\w-]{{0,40}}{_SECRET_NAME}["']?,? )b?{_VALUE}""", rf"\1{_GONE}"),
        # Tokens that tell their issuer by a prefix, and JSON web tokens.
        (r"\b(?:(?:hf|gh[opsur])_[A-Za-z0-9]{16,}|(?:github_pat_|glpat-|sk-|xox[a-z]-|AIza)[\w-]{16,})", _GONE),
        (r"\b(?:A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]*)", _GONE),
        (r"""(?:/home\d?|/Users|\b[A-Za-z]:\\+Users)[/\\]+[^\s/\\"':,)]+|(?<![\w.-])/root(?![\w.-])""", "~"),
    )
]


def redact(text: str, variables: Mapping[str, str] | None = None) -> str:
    """`variables` is the environment of the process that wrote the text, which knows its own secrets and home."""
    for name, value in sorted((variables or {}).items(), key=lambda variable: -len(variable[1])):
        if name == "HOME" and (home := value.rstrip(os.sep)):
            text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
        elif len(value) >= _SHORTEST_SECRET and re.search(rf"(?i)(?:{_SECRET_NAME}|_key|_key_id)\Z", name):
            text = text.replace(value, _GONE)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text
