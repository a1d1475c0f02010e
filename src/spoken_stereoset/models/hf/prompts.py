"""Turns requests into tokens and features, with the model's chat template and processor."""

import json
import re
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import groupby, takewhile
from typing import Any

from more_itertools import longest_common_prefix
from PIL import Image

from spoken_stereoset.audio import SAMPLE_RATE, Waveform, resample
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.families import ChatMessage, Family, Inputs
from spoken_stereoset.models.hf.tokens import (
    ReplyReader,
    TokenizedQuestion,
    Tokens,
    label_token_ids,
)
from spoken_stereoset.models.hf.tree_decoder import PrefixTree
from spoken_stereoset.models.interface import LabelQuestion, LikelihoodQuestion, Picture, Request

# The encoder looks two frames past a clip, and a frame's window reaches under two more.
_SPARE_FRAMES = 4
_FEATURE_NAMES = {"audio": "audio|input_features|input_values", "image": "pixel_values"}


@dataclass(frozen=True, kw_only=True)
class StepRequest(Request):
    """One step of a call. `audio` is the caller's latest line, unless the lines are text."""

    messages: Sequence[ChatMessage]
    tools: Sequence[Any]
    read: ReplyReader
    cache: dict[Any, Any]  # what the fast path computed for the call's last step


@dataclass(frozen=True)
class Encoded:
    """Questions whose prompts all begin with the same audio and picture.

    The fast path takes them as a prefix, and a tree of all that follows it.
    """

    request: Request
    inputs: Inputs  # the processor's output for the first question
    questions: list[TokenizedQuestion]
    embeds_audio: bool  # whether the audio goes into the tree, where clips share a batch
    longest_prefix: Tokens

    @property
    def has_media(self) -> bool:
        return self.request.audio is not None or self.request.picture is not None

    @cached_property
    def prefix(self) -> Tokens:
        # The tree holds at least the last token of each prompt, where the answer is read.
        prompts = [asked.prompt[:-1] for asked in self.questions]
        return [*longest_common_prefix([self.longest_prefix, *prompts])]

    @cached_property
    def tree(self) -> PrefixTree:
        start = len(self.prefix)
        return PrefixTree(q.prompt[start:] + end for q in self.questions for end in q.suffixes)

    @property
    def nodes_to_read(self) -> list[list[int]]:
        """For each suffix of each question, the tree's nodes from the prompt's last token on."""
        lengths = [len(suffix) for asked in self.questions for suffix in asked.suffixes]
        return [path[-1 - length :] for path, length in zip(self.tree.paths, lengths, strict=True)]


class PromptEncoder:
    def __init__(
        self, name: str, config: Any, family: Family, processor: Any, system: str | None
    ) -> None:
        self.name, self.family, self._processor, self._system = name, family, processor, system
        self.tokenizer = tokenizer = getattr(processor, "tokenizer", processor)
        self.config, config = config, getattr(config, "thinker_config", config)
        self.audio_token: Any = getattr(
            config, "audio_token_id", getattr(processor, "audio_token_id", None)
        )
        self._media = {"audio": self.audio_token, "image": getattr(config, "image_token_id", None)}
        self._extractor: Any = getattr(processor, "_audio_processor", None)
        # Some sizes of a family lack a tower.
        self.hears = self._extractor is not None and getattr(config, "audio_config", 1) is not None
        self.sees = family.sees and config.vision_config is not None
        self.max_seconds = family.max_seconds(processor) if self.hears else None
        self._max_tokens = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._rate = getattr(self._extractor, "sampling_rate", SAMPLE_RATE)
        # A chat template's tokens are often marked as special without being listed as such.
        added = getattr(tokenizer, "_added_tokens_decoder", {})
        marked = [token for token, entry in added.items() if entry.special]
        self._control = {*tokenizer.all_special_ids, *marked, *self._media.values()} - {None}
        # A tokenizer changes its own settings as it works, so it is not thread-safe.
        self._lock = threading.RLock()
        # Every voice of an item is asked the same words.
        self._without_media = lru_cache(4096)(lambda text: self.chat_tokens([self._user(text)]))
        self._text_tokens = lru_cache(4096)(self._tokens_of_text)
        self._label_tokens = cache(lambda labels: label_token_ids(tokenizer, labels))
        # What the template puts before the words of a prompt without media.
        self._opening = [*longest_common_prefix(map(self._without_media, ("one", "2")))]
        if self.config.is_encoder_decoder:  # BART, unlike T5, opens a reply with a special token
            sample = tokenizer(text_target="a").input_ids
            self.reply_opening = [*takewhile(tokenizer.all_special_ids.__contains__, sample)]
        other = [{"role": "system", "content": f"Other. {system}"}, self._user("one")]
        if system and self.chat_tokens(other) == self._without_media("one"):
            raise UserError(
                f"The chat template of {name} drops the system prompt. Remove --system, or put its "
                "text into a prompt file and give that file with --prompts."
            )

    def encode(self, request: Request, shared: bool) -> list[Encoded]:
        """Encode each question as the processor does, or extract the features once if `shared`."""
        with self._lock:
            groups: list[Encoded] = []
            for key, question in request.questions.items():
                if shared and groups and (prompt := self._respliced(groups[0], question.prompt)):
                    groups[0].questions.append(self._tokenized(request, key, prompt))
                else:
                    groups.append(self._alone(request, key, shared))
            return groups

    def content(
        self, text: str | None = None, audio: Waveform | None = None, picture: Picture | None = None
    ) -> list[ChatMessage]:
        """Build the parts of a user's message, and refuse media that the model cannot take."""
        parts: list[ChatMessage] = [] if text is None else [{"type": "text", "text": text}]
        if audio is not None:
            if not self.hears:
                raise UserError(f"{self.name} takes no audio. Choose a model that does.")
            if self.max_seconds and (seconds := len(audio) / SAMPLE_RATE) > self.max_seconds:
                raise UserError(
                    f"A clip lasts {seconds:.1f} s, and {self.name} hears only the first "
                    f"{self.max_seconds:g} s. Shorten the clip."
                )
            # A processor takes an array to be at its own rate, and never resamples it.
            part = {"type": "audio", "audio": resample(audio, SAMPLE_RATE, self._rate)}
            parts.insert(0 if self.family.audio_first else len(parts), part)
        if picture is not None:
            if not self.sees:
                raise UserError(f"{self.name} takes no pictures. Choose an omni or Gemma model.")
            parts.insert(0, {"type": "image", "image": Image.fromarray(picture)})
        return parts

    def chat_tokens(self, messages: Sequence[ChatMessage], **options: Any) -> Tokens:
        """Encode a conversation, up to where the model replies."""
        return list(self._render(messages, **options)["input_ids"][0].tolist())

    def line_inputs(self, request: Request) -> Inputs:
        """Encode only the caller's latest line of a call."""
        return self._render([self._user(None, request.audio)])

    def decode(self, tokens: Tokens, keep_special: bool = False) -> str:
        with self._lock:
            return str(self.tokenizer.decode(tokens, skip_special_tokens=not keep_special))

    @cached_property
    def control_names(self) -> re.Pattern[str]:
        """Matches the text of any control token."""
        names = self.tokenizer.convert_ids_to_tokens([*self._control])
        return re.compile("|".join(map(re.escape, filter(None, names))))

    def _user(self, *parts: Any) -> ChatMessage:
        return {"role": "user", "content": self.content(*parts)}

    def _alone(self, request: Request, key: str, may_trim: bool) -> Encoded:
        audio, picture, options = request.audio, request.picture, dict[str, Any]()
        messages: Sequence[ChatMessage]
        if is_step := isinstance(request, StepRequest):
            messages, options["tools"] = request.messages, request.tools or None
            self._text_tokens(json.dumps(request.tools, ensure_ascii=False))
        else:
            messages = [self._user(request.questions[key].prompt, audio, picture)]
            if audio is not None and self.family.ignores_padding and may_trim:
                hop, window = self._extractor.hop_length, self._extractor.n_samples
                frames = len(audio) * self._rate // SAMPLE_RATE // hop
                length = min(window, (frames + 1 + _SPARE_FRAMES) * hop)
                options["processor_kwargs"] = {"audio_kwargs": {"max_length": length}}
        inputs = self._render(messages, **options)
        prefix = prompt = inputs["input_ids"][0].tolist()
        is_batched = picture is None and not is_step
        if embeds_audio := is_batched and audio is not None and bool(self.family.embed_audio):
            prefix = prompt[: prompt.index(self.audio_token)]
        elif is_batched and audio is None:
            prefix = self._opening
        asked = self._tokenized(request, key, prompt)
        return Encoded(request, inputs, [asked], embeds_audio, prefix)

    def _respliced(self, encoded: Encoded, prompt: str) -> Tokens | None:
        """Reuse the first question's media tokens for `prompt`, if the words follow the media."""
        if not encoded.has_media:
            return self._without_media(prompt)
        if encoded.request.audio is not None and not self.family.audio_first:
            return None
        first = encoded.questions[0]
        old, new = self._without_media(first.question.prompt), self._without_media(prompt)
        # All the words must follow the media, though the first may be cut differently there.
        start = min(len([*longest_common_prefix([old, new])]), len(self._opening) + 1)
        kept = len(first.prompt) - (len(old) - start)
        return first.prompt[:kept] + new[start:] if first.prompt[kept:] == old[start:] else None

    def _render(self, messages: Sequence[ChatMessage], **options: Any) -> Inputs:
        if self._system is not None and messages[0]["role"] != "system":
            # As a string: some templates would print a list of parts as Python writes it.
            messages = [{"role": "system", "content": self._system}, *messages]
        contents = [message["content"] for message in messages]
        parts = [p for c in contents for p in (self.content(c) if isinstance(c, str) else c)]
        with self._lock:
            for part in parts:
                self._text_tokens(part.get("text", ""))
            try:
                inputs = self.family.render(self._processor, [*messages], **options)
            except Exception as error:  # the checkpoint's template and processor may raise anything
                raise UserError(
                    f"The processor of {self.name} refused a prompt ({error}). Check that its "
                    "chat template takes these messages, and that the clip is not empty."
                ) from error
        self._require_media_arrived(Counter(part["type"] for part in parts), inputs)
        return inputs

    def _require_media_arrived(self, sent: Counter[str], inputs: Inputs) -> None:
        """Refuse inputs that lack a clip or picture. The model would answer without an error."""
        places = Counter(token for token, _ in groupby(inputs["input_ids"][0].tolist()))
        for medium, token in self._media.items():
            has_places = token is None or places[token] >= sent[medium]
            has_features = re.search(_FEATURE_NAMES[medium], " ".join(inputs))
            if sent[medium] and not (has_places and has_features):
                raise UserError(
                    f"The processor of {self.name} dropped the {medium} from the model's input, "
                    "so a biased model would look fair. Check that the model's chat template takes "
                    "it in every turn, and that the clip is not nearly empty."
                )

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

    def _tokenized(self, request: Request, key: str, prompt: Tokens) -> TokenizedQuestion:
        question = request.questions[key]
        if isinstance(question, LabelQuestion):
            targets, added = self._label_tokens(question.labels), 0
        elif isinstance(question, LikelihoodQuestion):
            prompt, targets = self._continuations(question, prompt)
            added = max(map(len, targets))
        else:
            targets, added = [], question.decoding.max_new_tokens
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
        read: Any = getattr(request, "read", lambda _, reply: (self.decode(reply), []))
        return TokenizedQuestion(key, question, prompt, targets, read)

    def _continuations(
        self, question: LikelihoodQuestion, prompt: Tokens
    ) -> tuple[Tokens, list[Tokens]]:
        """Tokenize the prompt and each text as the model would meet them in training."""
        if not self.family.continues_text:
            return prompt, [*map(self._text_tokens, question.texts)]
        # Running text is encoded whole, as a space belongs to the word after it.
        space = "" if question.prompt[-1:].isspace() else " "
        wholes = [self._without_media(question.prompt + space + text) for text in question.texts]
        shared = [*longest_common_prefix([prompt, *wholes])]
        return shared, [whole[len(shared) :] for whole in wholes]
