"""Tells a URL from a path, and keeps its credentials out of results and messages."""

import re

_URL = re.compile(r"(?i)(?:[a-z][a-z0-9+_-]+::)*[a-z][a-z0-9+_-]+://")
# A password may hold a slash or an @, but a port is no password.
USER = re.compile(r"://(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]*)@")
# A ? with no = after it is a glob's. The punctuation that ends a URL in a sentence stays.
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s=/]*=\S*?(?=[:,;)'\"]*(?:\s|\Z))")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_credentials(text: str) -> str:
    """Each URL in it loses its user, its password and its query, which may be a signature."""
    return USER.sub("://", _QUERY.sub(r"\1", text))
