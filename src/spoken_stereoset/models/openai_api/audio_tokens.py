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
_DROPPED = (
    "{} has stopped counting tokens for the audio. The audio probably no longer reaches the model, "
    "so a biased model would look fair. Fix the server, and repeat the command to resume."
)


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
        # Both are by the prompt's length, and whether it has a picture.
        self._lowest: dict[tuple[int, bool], float] = defaultdict(lambda: math.inf)
        self._locks: dict[tuple[int, bool], asyncio.Lock] = defaultdict(asyncio.Lock)

    def require_itemised(self, used: Completion) -> None:
        """Raise `UserError` if a server that has listed audio tokens now lists none."""
        if self._has_audio_tokens and used.audio_tokens == 0 and used.finish != "refusal":
            raise UserError(_DROPPED.format(self._origin))
        self._has_audio_tokens |= bool(used.audio_tokens)

    async def require_counted(self, prompt: str, media: Media, used: Completion) -> None:
        """Raise `UserError` if the tokens `used` for a request with audio include none for it."""
        self.require_itemised(used)
        count, length = used.prompt_tokens or 0, len(prompt.encode())
        kind, excess = (length // _BYTES_A_BIN, "picture" in media), count - length / _BYTES_A_TOKEN
        if not (self.raises_prompt_tokens and count and excess < self._lowest[kind]):
            return
        others = {name: data for name, data in media.items() if name != "audio"}
        async with self._locks[kind]:  # one check may settle those that wait for it
            with suppress(RejectedError, TransientError):  # the next low count is checked instead
                if excess < self._lowest[kind]:
                    unheard = await self._complete(ReplyQuestion(prompt, Decoding(1)), others)
                    if unheard.prompt_tokens == count:
                        raise UserError(_DROPPED.format(self._origin))
                    self._lowest[kind] = excess - _SLACK_TOKENS
