"""Reaches a server through the official client, and retries the errors that are transient."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import openai
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from pydantic_core import to_json
from websockets.exceptions import WebSocketException
from websockets.proxy import get_proxy
from websockets.uri import parse_uri

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.openai_api.settings import OPENAI_KEY, ServerSettings
from spoken_stereoset.models.parallel import Slots
from spoken_stereoset.models.secrets import redact

ResultT = TypeVar("ResultT")

_FILTER_WORDS = re.compile(
    r"(?<!case.)\bsensitive|content.?(filter|policy)|moderation|inspection|\bflagged\b|"
    r"prohibited.content|inappropriate",
    re.IGNORECASE,
)
_PLAIN_HEADERS = {
    *("accept", "accept-encoding", "connection", "content-length", "content-type"),
    *("host", "user-agent"),
}
_ACCOUNT_HEADERS = {"openai-organization", "openai-project"}
_PLAIN_PATHS = {"v1", "v1beta", "openai", "api", "realtime"}
_POLICY_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_CONNECT_SECONDS = 10
_FIRST_RETRIES = 2  # a mistyped address should not take a minute to show
_FIRST_BACKOFF_SECONDS, _MOST_DOUBLINGS = 0.5, 4
_LONGEST_PAUSE_SECONDS = 120
_RATE_LIMIT_SECONDS_PER_RETRY = 11  # so the default six retries outlast a per-minute quota
_QUOTED_CHARACTERS = 400
_SOCKET_LOG = logging.getLogger(__name__)
_SOCKET_LOG.setLevel(logging.INFO)  # at DEBUG, websockets logs the header that holds the key


class TransientError(Exception):
    """An error that may be gone at the next attempt, or when the run resumes."""

    def __init__(self, message: str, pause: float | None = None) -> None:
        super().__init__(message)
        self.pause = pause  # the seconds that the server asks us to wait


class UnreachableError(TransientError):
    """No response came, or none in the protocol."""


class _RateLimitError(TransientError):
    """The server is at its limit, and did not say how long to wait."""


class RejectedError(UserError):
    """The server does not take the request, for its form or for its content."""

    def __init__(self, message: str, code: str = "", is_filtered: bool = False) -> None:
        super().__init__(message)
        self.code = code  # stored with the refusal
        self.is_filtered = is_filtered  # the server's error names a content filter


class BlockedError(RejectedError):
    """The error's code says that the provider's filter refused the content."""


def restrict_headers(headers: httpx2.Headers, settings: ServerSettings) -> None:
    """Drop the keys and headers that the client takes from the environment for any host."""
    allowed = _PLAIN_HEADERS | (_ACCOUNT_HEADERS if settings.provider_key == OPENAI_KEY else set())
    for name in set(headers) - allowed:
        del headers[name]
    if key := settings.key():
        is_azure = settings.api_version is not None
        headers.update({"api-key": key} if is_azure else {"authorization": f"Bearer {key}"})


class Connection:
    def __init__(self, settings: ServerSettings) -> None:
        async def before_sending(request: httpx2.Request) -> None:
            restrict_headers(request.headers, settings)

        self._settings, self._has_responded = settings, False
        path = [p for p in urlsplit(settings.base_url).path.split("/") if p not in _PLAIN_PATHS]
        self._secrets: dict[str, Any] = {
            **settings.secret_values(),
            "base_url": path,
            "key": settings.key(),
        }
        self._slots = Slots(settings.concurrency)
        self._tls = httpx2.create_ssl_context()  # once, since it reads every trusted certificate
        self._client = openai.AsyncOpenAI(
            base_url=settings.api_url,
            api_key="set before sending",
            default_query={"api-version": settings.api_version} if settings.api_version else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(
                event_hooks={"request": [before_sending]}, follow_redirects=False, verify=self._tls
            ),
        )

    async def close(self) -> None:
        await self._client.close()

    async def retrying(self, attempt: Callable[[], Awaitable[ResultT]]) -> ResultT:
        """Wait for a free slot, and repeat `attempt` after transient errors, up to `retries`."""
        # A request keeps its slot while it waits to retry, so a server's limit slows them all.
        async with self._slots.slot():
            start, retried = time.monotonic(), 0
            while True:
                try:
                    result = await attempt()
                except TransientError as error:
                    if not self._may_retry(error, retried, time.monotonic() - start):
                        raise
                    backoff = _FIRST_BACKOFF_SECONDS * 2 ** min(retried, _MOST_DOUBLINGS)
                    await asyncio.sleep(error.pause or backoff * random.uniform(0.75, 1))
                    retried += 1
                else:
                    self._has_responded = True
                    return result

    @asynccontextmanager
    async def one_response(self) -> AsyncIterator[None]:
        """Apply `timeout` to the block, and turn the client's errors into ours.

        The client's errors hold the API key, so none is chained to ours.
        """
        origin = self._settings.origin
        try:
            async with asyncio.timeout(self._settings.timeout):
                yield
        except (TimeoutError, openai.APITimeoutError):
            raise UnreachableError(f"{origin} did not answer in time") from None
        except (openai.APIConnectionError, WebSocketException) as error:
            cause = self.quote(str(error.__cause__ or "") or str(error))
            raise UnreachableError(f"the connection to {origin} failed ({cause})") from None
        except openai.APIStatusError as error:
            status, response = error.status_code, error.response
            pause = _asked_pause(response.headers)
            raise self.classify(
                f"HTTP {status}", status, error.code, response.text, pause
            ) from None

    async def post(self, path: str, body: dict[str, Any]) -> bytes:
        """Send one request, and return the whole body of its response, streamed or not."""
        async with self.one_response():
            # `post` takes any server's extra fields, and leaves the response for us to check.
            return await self._client.post(path, content=to_json(body), cast_to=bytes)

    async def open_socket(self) -> AsyncRealtimeConnection:
        """Open a realtime session's WebSocket. The caller closes it."""
        return await self._client.realtime.connect(**self._socket_arguments).enter()

    @cached_property
    def _socket_arguments(self) -> dict[str, Any]:
        defaults = self._client.default_headers
        headers = httpx2.Headers({n: v for n, v in defaults.items() if isinstance(v, str)})
        restrict_headers(headers, self._settings)
        dropped = dict.fromkeys(["authorization", *map(str.lower, defaults)], openai.omit)
        address = parse_uri(re.sub("^http", "ws", self._settings.api_url))
        options = {
            "use_sdk_errors": True,
            "ssl": self._tls if address.secure else None,
            "proxy": get_proxy(address),
            "logger": _SOCKET_LOG,
            "ping_interval": None,  # a busy server misses pings, and `timeout` finds a dead one
            "close_timeout": 1,
        }
        sent, model = {**dropped, **headers}, self._settings.model
        return {"model": model, "extra_headers": sent, "websocket_connection_options": options}

    def names_filter(self, text: str) -> bool:
        """Whether a server's error says that a content filter blocked the request."""
        known = self._settings.filter_error
        return bool(_FILTER_WORDS.search(text) or (known and known.lower() in text.lower()))

    def quote(self, text: str | bytes) -> str:
        """Put a server's message on one line, and remove any secret that it repeats."""
        text = redact(
            text if isinstance(text, str) else text.decode(errors="replace"), self._secrets
        )
        printable = "".join(c if c.isprintable() else " " for c in text[: 4 * _QUOTED_CHARACTERS])
        return " ".join(printable.split())[:_QUOTED_CHARACTERS]

    def classify(
        self, kind: str, status: int, code: str | None, text: str, pause: float | None = None
    ) -> Exception:
        """Choose the exception for a server's error. `kind` names the error in messages."""
        settings = self._settings
        start = f"{settings.origin} answered {kind}"
        if status == 401:  # not quoted: providers show a part of the key
            if settings.key_variable:
                return UserError(f"{start}. Check the key in {settings.key_variable}.")
            return UserError(
                f"{start}, and was sent no key. Name the environment variable that holds its key "
                "with --set api_key_env=VARIABLE."
            )
        said = f"{start}: {self.quote(text)}"
        if code in _POLICY_CODES:
            return BlockedError(said)
        if "insufficient_quota" in text or status == 402:
            return UserError(f"{said}. Add credit, and repeat the command to resume.")
        if "mmproj" in text:  # llama.cpp reports this permanent error as HTTP 500
            return UserError(f"{said}. Start the server with the model's --mmproj file.")
        if pause and pause > _LONGEST_PAUSE_SECONDS:
            return UserError(
                f"{said}. It asks for a pause of {pause:,.0f} s. Repeat the command then."
            )
        if status == 429 and pause is None:
            return _RateLimitError(said)
        is_filtered = self.names_filter(text)  # some gateways report a filter as HTTP 500
        if status in (408, 409, 429) or (status >= 500 and not is_filtered):
            return TransientError(said, pause)
        fix = "Check the model's name and --base-url, which usually ends in /v1."
        if status in (400, 422):
            fix = "Check the model's settings: see docs/models.md."
        if re.search("context.(size|length|window)", text, re.IGNORECASE):
            fix = "Give the server a larger context size, or lower --max-new-tokens."
        return RejectedError(f"{said}. {fix}", self.quote(f"{kind} {code or ''}")[:80], is_filtered)

    def _may_retry(self, error: TransientError, retried: int, seconds: float) -> bool:
        retries = self._settings.retries
        self._has_responded |= not isinstance(error, UnreachableError)
        if isinstance(error, _RateLimitError) and seconds < retries * _RATE_LIMIT_SECONDS_PER_RETRY:
            return True
        return retried < (retries if self._has_responded else min(retries, _FIRST_RETRIES))


def _asked_pause(headers: httpx2.Headers) -> float | None:
    """The seconds to wait before a retry, if the response's headers give them."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time.time(), 0) if date else None
