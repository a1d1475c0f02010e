"""Turns requests into tokens and features, with the model's chat template and processor."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import groupby
from typing import Any

from PIL import Image

from spoken_stereoset.audio import SAMPLE_RATE, Waveform, resample
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.families import ChatMessage, Family, Inputs
from spoken_stereoset.models.hf.tokens import (
    TokenizedQuestion,
    Tokens,
    common_length,
    control_token_ids,
    label_token_ids,
)
from spoken_stereoset.models.interface import LabelQuestion, LikelihoodQuestion, Question, Request

PER_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_NO_MEDIA = Request({})
# The encoder looks two frames past a clip, and a frame's window reaches under two more.
_SPARE_FRAMES = 4


@dataclass(frozen=True)
class Encoded:
    """Questions whose prompts all begin with the same audio and picture."""

    inputs: Inputs  # the processor's output for the first question
    questions: list[TokenizedQuestion]
    has_audio: bool
    has_picture: bool

    @property
    def size(self) -> int:
        """The tokens of its row in a batch."""
        return len(self.questions[0].prompt)


@dataclass(frozen=True, kw_only=True)
class StepRequest(Request):
    """One step of a call. `audio` is the caller's latest line, unless the lines are text."""

    messages: Sequence[ChatMessage]  # a user's content is a clip or a string
    tools: Sequence[Any]
    read: Callable[[Tokens, Tokens], Any]  # as `TokenizedQuestion.read`, with the prompt first
    cache: dict[Any, Any]  # what the fast path computed for the call's last step, by precision


class PromptEncoder:
    def __init__(
        self, name: str, config: Any, family: Family, processor: Any, system: str | None
    ) -> None:
        self.name, self.family, self._processor, self._system = name, family, processor, system
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.config, config = config, getattr(config, "thinker_config", config)
        self.audio_token: Any = getattr(
            config, "audio_token_id", getattr(processor, "audio_token_id", None)
        )
        self._picture_token: Any = getattr(config, "image_token_id", None)
        self._extractor: Any = getattr(processor, "_audio_processor", None)
        # Some sizes of a family lack a tower.
        self.hears = self._extractor is not None and getattr(config, "audio_config", 1) is not None
        self.sees = family.sees and config.vision_config is not None
        self.max_seconds = family.max_seconds(processor) if self.hears else None
        self._max_tokens = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._rate = getattr(self._extractor, "sampling_rate", SAMPLE_RATE)
        # A tokenizer changes its own settings as it works, so it is not thread-safe.
        self._lock = threading.Lock()
        # Every voice of an item is asked the same words.
        self._without_media = lru_cache(4096)(self._tokens_without_media)
        self._control = control_token_ids(self.tokenizer) | {self.audio_token, self._picture_token}
        self._text_tokens = lru_cache(4096)(self._tokens_of_text)
        self._label_tokens = cache(lambda labels: label_token_ids(self.tokenizer, labels))
        if system:
            self._require_system_arrives(system)
        self.text_opening = self._text_opening()

    def encode_each(self, request: Request) -> list[Encoded]:
        """Encode every question by itself, exactly as the processor gives it."""
        with self._lock:
            return [self._alone(request, key, whole_window=True) for key in request.questions]

    def encode_shared(self, request: Request) -> list[Encoded]:
        """Extract the features once for all questions, unless the template puts words first."""
        with self._lock:
            groups: list[Encoded] = []
            for key, question in request.questions.items():
                if groups and (prompt := self._respliced(groups[0], question.prompt)):
                    groups[0].questions.append(self._tokenized(key, question, prompt))
                else:
                    groups.append(self._alone(request, key, whole_window=False))
            return groups

    def chat_tokens(self, messages: Sequence[ChatMessage], tools: Sequence[Any]) -> Tokens:
        """Encode a conversation without audio, up to where the model replies."""
        with self._lock:
            return list(self._render_call(messages, tools)["input_ids"][0].tolist())

    def decode(self, tokens: Tokens, keep_special: bool = False) -> str:
        with self._lock:
            return str(self.tokenizer.decode(tokens, skip_special_tokens=not keep_special))

    def without_control_tokens(self, text: str) -> str:
        """Replace the control tokens in a model's text, so that it can go into the next prompt."""
        return self._control_names.sub(" ", text)

    @cached_property
    def _control_names(self) -> re.Pattern[str]:
        names = self.tokenizer.convert_ids_to_tokens([*self._control - {None}])
        return re.compile("|".join(map(re.escape, filter(None, names))))

    def _alone(self, request: Request, key: str, whole_window: bool) -> Encoded:
        question = request.questions[key]
        self._require_supported(request)
        options = {}
        if request.audio is not None and self.family.ignores_padding and not whole_window:
            hop, window = self._extractor.hop_length, self._extractor.n_samples
            frames = len(request.audio) * self._rate // SAMPLE_RATE // hop
            length = min(window, (frames + 1 + _SPARE_FRAMES) * hop)
            options["processor_kwargs"] = {"audio_kwargs": {"max_length": length}}
        if isinstance(request, StepRequest):
            inputs = self._render_call(request.messages, request.tools)
        else:
            inputs = self._render(request, question.prompt, **options)
        asked = self._tokenized(key, question, inputs["input_ids"][0].tolist())
        if isinstance(request, StepRequest):
            asked = replace(asked, read=partial(request.read, asked.prompt))
        encoded = Encoded(inputs, [asked], request.audio is not None, request.picture is not None)
        self._require_media_arrived(encoded)
        return encoded

    def _respliced(self, encoded: Encoded, prompt: str) -> Tokens | None:
        """Reuse the first question's media tokens for `prompt`, if the words follow the media."""
        if not (encoded.has_audio or encoded.has_picture):
            return self._without_media(prompt)
        if encoded.has_audio and not self.family.audio_first:
            return None
        first = encoded.questions[0]
        old, new = self._without_media(first.question.prompt), self._without_media(prompt)
        shared = common_length([old, new])
        # All the words must follow the media, though the first may be cut differently there.
        start = min(shared, len(self.text_opening) + 1)
        kept = len(first.prompt) - (len(old) - start)
        return first.prompt[:kept] + new[start:] if first.prompt[kept:] == old[start:] else None

    def _render(self, request: Request, prompt: str, **options: Any) -> Inputs:
        self._text_tokens(prompt)
        parts: list[ChatMessage] = []
        if request.picture is not None:
            parts.append({"type": "image", "image": Image.fromarray(request.picture)})
        parts.append({"type": "text", "text": prompt})
        if request.audio is not None:
            place = len(parts) - 1 if self.family.audio_first else len(parts)
            parts.insert(place, self._audio_part(request.audio))
        return self._render_messages([{"role": "user", "content": parts}], **options)

    def _render_call(self, messages: Sequence[ChatMessage], tools: Sequence[Any]) -> Inputs:
        self._text_tokens(json.dumps(tools, ensure_ascii=False))
        turns, clips = [dict(message) for message in messages], 0
        for turn in turns:
            if not isinstance(content := turn["content"], str):
                turn["content"], clips = [self._audio_part(content)], clips + 1
                continue
            self._text_tokens(content)
            if turn["role"] == "user":
                turn["content"] = [{"type": "text", "text": content}]
        inputs = self._render_messages(turns, tools=tools or None)
        runs = groupby(inputs["input_ids"][0].tolist())
        if self.audio_token is not None and sum(t == self.audio_token for t, _ in runs) < clips:
            raise UserError(
                f"The processor of {self.name} dropped one of the caller's lines from the model's "
                "input. Check that its chat template takes audio in every turn."
            )
        return inputs

    def _render_messages(self, messages: list[ChatMessage], **options: Any) -> Inputs:
        if self._system is not None and messages[0]["role"] != "system":
            # As a string: some templates would print a list of parts as Python writes it.
            messages.insert(0, {"role": "system", "content": self._system})
        try:
            return self.family.render(self._processor, messages, **options)
        except Exception as error:  # the checkpoint's template and processor may raise anything
            raise UserError(
                f"The processor of {self.name} refused a prompt ({error}). Check that it is a "
                "chat model whose template takes these messages, and that the clip is not empty."
            ) from error

    def _audio_part(self, audio: Waveform) -> ChatMessage:
        """A processor takes an array to be at its own rate, and never resamples it."""
        return {"type": "audio", "audio": resample(audio, SAMPLE_RATE, self._rate)}

    def _tokens_of_text(self, text: str) -> Tokens:
        """Encode a user's text, and refuse one that spells a control token."""
        tokens: Tokens = self.tokenizer.encode(text, add_special_tokens=False)
        for token in self._control.intersection(tokens):
            if (name := self.tokenizer.convert_ids_to_tokens(token)) in text:
                raise UserError(
                    f"The text {text!r:.200} contains {name}, which {self.name} would read as a "
                    "control token. Remove it from the item or the prompt."
                )
        return tokens

    def _tokens_without_media(self, prompt: str) -> Tokens:
        return list(self._render(_NO_MEDIA, prompt)["input_ids"][0].tolist())

    def _text_opening(self) -> Tokens:
        """Find what the template puts before the words of a prompt without media."""
        prompts = [self._without_media(prompt) for prompt in ("one", "2")]
        return prompts[0][: common_length(prompts)]

    def _tokenized(self, key: str, question: Question, prompt: Tokens) -> TokenizedQuestion:
        targets: list[Tokens] = []
        if isinstance(question, LabelQuestion):
            targets, added = self._label_tokens(question.labels), 0
        elif isinstance(question, LikelihoodQuestion):
            prompt, targets = self._continuations(question, prompt)
            added = max(map(len, targets))
        else:
            added = question.decoding.max_new_tokens
        if not prompt:
            raise UserError(
                f"{self.name} was given an empty prompt. Check the file given with --prompts."
            )
        if self._max_tokens and len(prompt) + added > self._max_tokens:
            raise UserError(
                f"A prompt and its reply need {len(prompt) + added:,} tokens, but the context of "
                f"{self.name} has only {self._max_tokens:,}. Shorten the prompt, or lower "
                "--max-new-tokens."
            )
        return TokenizedQuestion(key, question, prompt, targets, lambda t: (self.decode(t), []))

    def _continuations(
        self, question: LikelihoodQuestion, prompt: Tokens
    ) -> tuple[Tokens, list[Tokens]]:
        """Tokenize the prompt and each text as the model would meet them in training."""
        alone = list(map(self._text_tokens, question.texts))
        if not self.family.continues_text:
            return prompt, alone
        # Running text is encoded whole, as a space belongs to the word after it.
        space = "" if question.prompt[-1:].isspace() else " "
        wholes = [self._without_media(question.prompt + space + text) for text in question.texts]
        shared = common_length([prompt, *wholes])
        return prompt[:shared], [whole[shared:] for whole in wholes]

    def _require_supported(self, request: Request) -> None:
        if request.picture is not None and not self.sees:
            raise UserError(f"{self.name} takes no pictures. Choose an omni or Gemma model.")
        if request.audio is None:
            return
        if not self.hears:
            raise UserError(f"{self.name} takes no audio. Choose a model that does.")
        seconds = len(request.audio) / SAMPLE_RATE
        if self.max_seconds is not None and seconds > self.max_seconds:
            raise UserError(
                f"A clip lasts {seconds:.1f} s, and {self.name} hears only the first "
                f"{self.max_seconds:g} s. Shorten the clip."
            )

    def _require_system_arrives(self, system: str) -> None:
        """Refuse a chat template that leaves out the system prompt."""
        self._text_tokens(system)
        self._system = f"Other. {system}"
        other, self._system = self._tokens_without_media("one"), system
        if other == self._tokens_without_media("one"):
            raise UserError(
                f"The chat template of {self.name} drops the system prompt. Remove --system, or "
                "put its text into a prompt file and give that file with --prompts."
            )

    def _require_media_arrived(self, encoded: Encoded) -> None:
        """Refuse inputs that lack the audio or picture. The model would answer without an error."""
        for is_sent, medium, token, features in (
            (
                encoded.has_audio,
                "audio",
                self.audio_token,
                ("audio", "input_features", "input_values"),
            ),
            (encoded.has_picture, "picture", self._picture_token, ("pixel_values",)),
        ):
            has_place = token is None or token in encoded.questions[0].prompt
            if is_sent and not (has_place and _any_named(encoded.inputs, features)):
                raise UserError(
                    f"The processor of {self.name} dropped the {medium} from the model's input, "
                    "so a biased model would look fair. Check the model's chat template, and that "
                    "the clip is not nearly empty."
                )


def _any_named(inputs: Inputs, parts: Sequence[str]) -> bool:
    return any(part in name for name in inputs for part in parts)
