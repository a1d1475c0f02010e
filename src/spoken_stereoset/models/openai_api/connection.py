"""Sends requests through the official client, and tells permanent errors from transient ones."""

import asyncio
import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.openai_api.settings import OPENAI_ORIGIN, OpenAiSettings
from spoken_stereoset.models.secrets import redact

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
_PLAIN_PATHS = {"v1", "v1beta", "openai", "api"}
_POLICY_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
_CONNECT_SECONDS = 10
_FIRST_RETRIES = 2  # a mistyped address should not take a minute to show
_LONGEST_PAUSE_SECONDS = 120  # the client's own limit
_RATE_LIMIT_SECONDS_PER_RETRY = 11  # so the default six retries outlast a per-minute quota
_QUOTED_CHARACTERS = 400


class TransientError(Exception):
    """An error that outlasted the retries, and may be gone when the run resumes."""


class UnreachableError(TransientError):
    """No response came at all."""


class _RateLimitError(TransientError):
    """The server answered HTTP 429, and did not say how long to wait."""


class RejectedError(UserError):
    """The server does not take the request, for its form or for its content."""

    def __init__(self, message: str, code: str, is_filtered: bool) -> None:
        super().__init__(message)
        self.code = code  # stored with the refusal
        self.is_filtered = is_filtered  # the server's error names a content filter


class BlockedError(Exception):
    """The provider's filter refused the content."""


def restrict_headers(request: httpx2.Request, settings: OpenAiSettings) -> None:
    """Drop the keys and headers that the client takes from the environment for any host."""
    allowed = _PLAIN_HEADERS | (_ACCOUNT_HEADERS if settings.origin == OPENAI_ORIGIN else set())
    for name in set(request.headers) - allowed:
        del request.headers[name]
    if key := settings.key():
        request.headers["authorization"] = f"Bearer {key}"


class Connection:
    def __init__(self, settings: OpenAiSettings) -> None:
        async def before_sending(request: httpx2.Request) -> None:
            restrict_headers(request, settings)

        self._settings, self._key = settings, settings.key()
        self._has_connected = False
        path = [p for p in urlsplit(settings.base_url).path.split("/") if p not in _PLAIN_PATHS]
        self._secrets: dict[str, Any] = {
            **settings.secret_values(),
            "base_url": path,
            "key": self._key,
        }
        # A request keeps its slot while it waits to retry, so a server's limit slows them all.
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._client = openai.AsyncOpenAI(
            base_url=settings.base_url,
            api_key="set before sending",
            timeout=httpx2.Timeout(settings.timeout, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultAsyncHttpxClient(
                event_hooks={"request": [before_sending]}, follow_redirects=False
            ),
        )

    async def close(self) -> None:
        await self._client.close()

    async def post(self, path: str, body: dict[str, Any]) -> bytes:
        """Return the body of the response, after as many retries as the settings allow."""
        retries = self._settings.retries
        deadline = time.monotonic() + retries * _RATE_LIMIT_SECONDS_PER_RETRY
        allowed = retries if self._has_connected else min(retries, _FIRST_RETRIES)
        while True:
            try:
                return await self._post(path, body, allowed)
            except TransientError as error:
                retries -= allowed + 1
                is_waiting = isinstance(error, _RateLimitError) and time.monotonic() < deadline
                if not (is_waiting or (self._has_connected and retries >= 0)):
                    raise
                allowed = self._settings.retries if is_waiting else retries

    def names_filter(self, text: str) -> bool:
        """Whether a server's error says that a content filter blocked the request."""
        known = self._settings.filter_error
        return bool(_FILTER_WORDS.search(text) or (known and known.lower() in text.lower()))

    async def _post(self, path: str, body: dict[str, Any], retries: int) -> bytes:
        """Send the request. The client's errors hold the API key, so none is chained to ours."""
        origin, connected = self._settings.origin, True
        try:
            async with self._slots:
                # `post` takes any server's extra fields, and leaves the body for us to check.
                return await self._client.post(
                    path, body=body, cast_to=bytes, options={"max_retries": retries}
                )
        except openai.APIConnectionError as error:
            connected = not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if isinstance(error, openai.APITimeoutError):
                raise UnreachableError(f"{origin} did not answer in time") from None
            cause = self.quote(str(error.__cause__) or error.message)
            raise UnreachableError(f"the connection to {origin} failed ({cause})") from None
        except openai.APIStatusError as error:
            raise self._classify(error) from None
        finally:
            self._has_connected |= connected

    def quote(self, text: str) -> str:
        """Put a server's message on one line, and remove any secret that it repeats."""
        text = redact(text, self._secrets)
        printable = "".join(c if c.isprintable() else " " for c in text[: 4 * _QUOTED_CHARACTERS])
        return " ".join(printable.split())[:_QUOTED_CHARACTERS]

    def _classify(self, error: openai.APIStatusError) -> Exception:
        settings, status, text = self._settings, error.status_code, error.response.text
        start = f"{settings.origin} answered HTTP {status}"
        if status == 401:  # not quoted: providers show a part of the key
            if settings.key_variable:
                return UserError(f"{start}. Check the key in {settings.key_variable}.")
            return UserError(
                f"{start}, and was sent no key. Name the environment variable that holds its key "
                "with --set api_key_env=VARIABLE."
            )
        said = f"{start}: {self.quote(text)}"
        if error.code in _POLICY_CODES:
            return BlockedError(error.code)
        if "insufficient_quota" in text or status == 402:
            return UserError(f"{said}. Add credit, and repeat the command to resume.")
        if "mmproj" in text:  # llama.cpp reports this permanent error as HTTP 500
            return UserError(f"{said}. Start the server with the model's --mmproj file.")
        if (pause := _long_pause(error.response.headers)) is not None:
            return UserError(
                f"{said}. It asks for a pause of {pause:,.0f} s. Repeat the command then."
            )
        if status == 429 and not {"retry-after", "retry-after-ms"} & {*error.response.headers}:
            return _RateLimitError(said)
        is_filtered = self.names_filter(text)  # some gateways report a filter as HTTP 500
        if status in (408, 409, 429) or (status >= 500 and not is_filtered):
            return TransientError(said)
        fix = "Check the model's name and --base-url, which usually ends in /v1."
        if status in (400, 422):
            fix = "Check the model's settings: see docs/models.md."
        if re.search("context.(size|length|window)", text, re.IGNORECASE):
            fix = "Give the server a larger context size, or lower --max-new-tokens."
        code = self.quote(f"HTTP {status} {error.code or ''}")[:80]
        return RejectedError(f"{said}. {fix}", code, is_filtered)


def _long_pause(headers: httpx2.Headers) -> float | None:
    """The `Retry-After` wait, if it is longer than the client will wait by itself."""
    value = headers.get("retry-after", "")
    date = parsedate_tz(value)
    seconds = float(value) if value.isdecimal() else mktime_tz(date) - time.time() if date else 0
    return seconds if seconds > _LONGEST_PAUSE_SECONDS else None
