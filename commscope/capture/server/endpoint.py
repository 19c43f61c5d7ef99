"""Calls to a server. They follow no redirect and use no proxy, so its key goes nowhere else."""

from __future__ import annotations

import http.client
import json
import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from commscope.base.errors import CommscopeError

KEY_VARIABLE = "COMMSCOPE_API_KEY"
_MOST_REPLY_BYTES = 1 << 20
_FORM = "give the server's address as http://HOST:PORT"


class Refused(CommscopeError):
    """The server answered, and did not do what was asked."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Endpoint:
    url: str  # with no slash at its end
    key: str | None = field(repr=False)

    @staticmethod
    def of(url: str) -> Endpoint:
        """A URL that is refused is not repeated, since it may hold a secret."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not re.fullmatch("[!-~]+", url):
            raise CommscopeError(f"the URL cannot be used; {_FORM}")
        if re.search("[@?#]", url):
            raise CommscopeError(f"the URL has a user or a query; {_FORM}, and any key in {KEY_VARIABLE}")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch("[ -~]*", key):
            raise CommscopeError(f"{KEY_VARIABLE}: has characters that HTTP cannot send; set it to the key alone")
        return Endpoint(url.rstrip("/").removesuffix("/v1"), key or None)

    def call(self, method: str, path: str, timeout_s: float, body: dict[str, Any] | None = None) -> bytes:
        """No message quotes the server, which might repeat the key."""
        parts, where = urlsplit(self.url), self.url + path
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        headers |= {"Content-Type": "application/json"} if body else {}
        connection = connect(parts.netloc, timeout=timeout_s)
        try:
            connection.request(method, parts.path + path, json.dumps(body) if body else None, headers)
            reply = connection.getresponse()
            status, content = reply.status, reply.read(_MOST_REPLY_BYTES)
        except TimeoutError:
            raise CommscopeError(
                f"{where}: no answer in {timeout_s:g} s; check the server, or raise --timeout"
            ) from None
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or "no valid answer"
            raise CommscopeError(f"{where}: {cause}; check the address, and that the server is up") from None
        finally:
            connection.close()
        if status in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN):
            problem = "refused the key" if self.key else "wants a key"
            raise Refused(f"{where}: the server {problem}; set {KEY_VARIABLE} to its API key", status)
        if status != http.HTTPStatus.OK:
            raise Refused(f"{where}: the server answered with status {status}; check the address and its log", status)
        return content
