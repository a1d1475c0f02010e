"""Notices from its token counts that a server has begun to drop the audio."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Decoding, Question, ReplyQuestion
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import RejectedError, TransientError

Media: TypeAlias = dict[str, str]
"""A request's "picture" and "audio" in base64, where it has them."""

_BYTES_A_TOKEN = 4
_BYTES_A_BIN = 64
_SLACK_TOKENS = 3


class AudioTokenCheck:
    """When a prompt's token count is the lowest so far, compares it with the count without audio.

    New lows become rare, so a run of any size sends only a few dozen of these one-token requests.
    """

    def __init__(
        self, origin: str, complete: Callable[[Question, Media], Awaitable[Completion]]
    ) -> None:
        self._origin, self._complete = origin, complete
        self.raises_prompt_tokens = False  # set once the test requests have shown it
        self._has_audio_tokens = False
        self._lowest: dict[tuple[int, bool], float] = {}  # by the prompt's length and picture
        self._locks: dict[tuple[int, bool], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def require_counted(self, prompt: str, media: Media, used: Completion) -> None:
        """Raise `UserError` if the tokens `used` for a request with audio include none for it."""
        self.require_itemised(used)
        if await self._counts_only_text(prompt, media, used.prompt_tokens):
            raise self._dropped()

    def require_itemised(self, used: Completion) -> None:
        """Raise `UserError` if a server that has listed audio tokens now lists none."""
        if self._has_audio_tokens and used.audio_tokens == 0 and used.finish() != "refusal":
            raise self._dropped()
        self._has_audio_tokens |= bool(used.audio_tokens)

    def _dropped(self) -> UserError:
        return UserError(
            f"{self._origin} has stopped counting tokens for the audio. The audio probably no "
            "longer reaches the model, so a biased model would look fair. Fix the server, and "
            "repeat the command to resume."
        )

    async def _counts_only_text(self, prompt: str, media: Media, count: int | None) -> bool:
        if not (self.raises_prompt_tokens and count):
            return False
        length = len(prompt.encode())
        kind, excess = (length // _BYTES_A_BIN, "picture" in media), count - length / _BYTES_A_TOKEN
        if not self._is_lowest(kind, excess):
            return False
        others = {name: data for name, data in media.items() if name != "audio"}
        question = ReplyQuestion(prompt, Decoding(1))
        async with self._locks[kind]:  # one check may settle those that wait for it
            with suppress(RejectedError, TransientError):  # the next low count is checked instead
                if self._is_lowest(kind, excess):
                    if (await self._complete(question, others)).prompt_tokens == count:
                        return True
                    self._lowest[kind] = excess
        return False

    def _is_lowest(self, kind: tuple[int, bool], excess: float) -> bool:
        return excess < self._lowest.get(kind, math.inf) - _SLACK_TOKENS
