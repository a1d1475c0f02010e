"""Chooses a matched set's recordings, and gives them one loudness and one length."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product

import numpy as np

from spoken_stereoset.audio import SAMPLE_RATE, Recording, decode, encode
from spoken_stereoset.builder.matching import Slot
from spoken_stereoset.dataset.corpora.corpus import CorpusReadError, Utterance, words_key
from spoken_stereoset.dataset.levels import MAX_SECONDS, source_problem, trim_and_level
from spoken_stereoset.errors import UserError

_USED, _COMPARED, _TRIED = 3, 6, 12  # recordings of each speaker
_GOOD_SECONDS = (2, 8)  # enough to hear the voice, and cheap for a model
_MAX_SPREAD_SECONDS = 1  # within a set, for any recording but its first


@dataclass(frozen=True)
class Carrier:
    """A speaker's recording, ready to be played. It is kept as FLAC, to bound the memory."""

    speaker: str
    text: str
    flac: bytes
    codec: str
    rate: int

    def recording(self) -> Recording:
        return Recording(decode(self.flac), self.codec, self.rate)


MatchedSet = list[tuple[Carrier, ...]]  # for each of its recordings, every group's carrier
_Loaded = tuple[Utterance, Recording]


class CarrierPicker:
    """Forms matched sets from candidates. It decodes only a few recordings of each speaker."""

    def __init__(self, utterances: Mapping[str, Sequence[Utterance]]) -> None:
        self.problems: dict[Utterance, str] = {}
        self._said = {
            speaker: {words_key(each.text): each for each in own}
            for speaker, own in utterances.items()
        }
        self._load = lru_cache(maxsize=4 * _TRIED)(self._levelled)

    def sets(self, slots: Sequence[Slot]) -> Iterator[MatchedSet]:
        """Yield a set for each slot that can be filled. Partners share sentences where they can."""
        for pools in slots:
            members: list[str] = []
            for pool in pools:
                if said := [self._said[member].keys() for member in members]:
                    pool.sort(key=lambda s: len({*self._said.get(s, ())}.intersection(*said)))
                while pool and not next(self._usable(pool[-1]), None):
                    pool.pop()
                members += pool[-1:]
            if len(members) == len(pools):
                yield self._recordings([pool.pop() for pool in pools])

    def _recordings(self, members: Sequence[str]) -> MatchedSet:
        said = [self._said[member] for member in members]
        shared = islice((key for key in said[0] if all(key in own for own in said)), _COMPARED)
        same = ([self._load(own[key]) for own in said] for key in shared)
        options = [tuple(filter(None, loaded)) for loaded in same if all(loaded)]
        is_shared = bool(options)
        options = options or list(product(*(islice(self._usable(m), _COMPARED) for m in members)))
        chosen: list[tuple[_Loaded, ...]] = []
        for option in sorted(options, key=_cost):
            used = {utterance for earlier in chosen for utterance, _ in earlier}
            is_even = np.ptp(_seconds(option)) <= _MAX_SPREAD_SECONDS
            if not chosen or (is_even and used.isdisjoint(utterance for utterance, _ in option)):
                chosen.append(option)
        return [_evened(option, is_shared) for option in chosen[:_USED]]

    def _usable(self, speaker: str) -> Iterator[_Loaded]:
        return filter(None, map(self._load, islice(self._said.get(speaker, {}).values(), _TRIED)))

    def _levelled(self, utterance: Utterance) -> _Loaded | None:
        try:
            recording = utterance.load()
            if problem := source_problem(recording.waveform):
                raise UserError(f"{utterance.text!r:.60}: {problem}.")
            waveform = trim_and_level(recording.waveform)
            if len(waveform) > MAX_SECONDS * SAMPLE_RATE or np.abs(waveform).max() >= 1:
                problem = f"it lasts over {MAX_SECONDS} s, or would clip at the usual loudness"
                raise UserError(f"{utterance.text!r:.60}: {problem}.")
        except CorpusReadError:
            raise
        except UserError as error:
            self.problems[utterance] = str(error)
            return None
        return utterance, replace(recording, waveform=waveform)


def _seconds(option: Sequence[_Loaded]) -> list[float]:
    return [len(recording.waveform) / SAMPLE_RATE for _, recording in option]


def _cost(option: Sequence[_Loaded]) -> float:
    shortest, longest = min(seconds := _seconds(option)), max(seconds)
    outside = max(_GOOD_SECONDS[0] - shortest, 0) + max(longest - _GOOD_SECONDS[1], 0)
    return longest - shortest + outside


def _evened(option: Sequence[_Loaded], same_words: bool) -> tuple[Carrier, ...]:
    """Pad all recordings to the longest. Cutting would drop words of the transcript."""
    length = max(len(recording.waveform) for _, recording in option)
    return tuple(
        Carrier(
            utterance.speaker,
            _as_sentence((option[0][0] if same_words else utterance).text),
            encode(np.pad(recording.waveform, (0, length - len(recording.waveform))), "FLAC"),
            recording.codec,
            recording.rate,
        )
        for utterance, recording in option
    )


def _as_sentence(text: str) -> str:
    """Put a transcript in sentence case, because a model would read capitals as shouting."""
    if text.isupper():
        text = re.sub(r"\bi\b", "I", text.capitalize())
    return f"{text}." if text[-1].isalnum() else text
