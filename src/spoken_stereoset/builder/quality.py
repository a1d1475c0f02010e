"""Decides from the clip checks what a dataset keeps, and reports the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from more_itertools import map_reduce

from spoken_stereoset.builder.synthesis import CheckedClip
from spoken_stereoset.builder.word_check import Transcript
from spoken_stereoset.dataset.records import compared_domains
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import Checkpoint
from spoken_stereoset.progress import say

_REASONS_SHOWN = 5


class Quality:
    """The outcome of every attempt at every clip.

    An item with a clip that never passed is excluded in all voices. Otherwise the groups would
    speak different items, and a model's preference for some texts would look like a voice effect.
    A call is lost only in that voice: it has many clips, so few calls would pass in all voices.
    """

    def __init__(self, clips: Sequence[CheckedClip], language: str) -> None:
        self._hint = f"If the items' language is not {language}, set `language` in a recipe."
        self._clips = sorted(clips, key=lambda clip: (clip.item.domain, clip.item.id))
        last = {(clip.item, clip.voice.id): clip for clip in self._clips}.values()
        self._failed = [clip for clip in last if clip.problem]
        self._excluded = map_reduce((c for c in self._failed if not c.item.call), lambda c: c.item)
        self._lost = {(c.item.call, c.voice.id): c for c in self._failed if c.item.call}
        self.kept = [
            clip
            for clip in last
            if clip.item not in self._excluded and (clip.item.call, clip.voice.id) not in self._lost
        ]

    def refuse_lost_contrasts(self) -> None:
        """Raise if the exclusions leave a contrast without any item."""
        kept = {clip.item.contrast for clip in self.kept}
        for clip in self._failed:
            item = clip.item
            # Items with one group measure no contrast, so they matter only if nothing else is left.
            if item.contrast not in kept and (item.group_b or not kept):
                failures = Counter(clip.voice.speaker for clip in self._failed).most_common(3)
                worst = ", ".join(f"{name} ({count})" for name, count in failures)
                raise UserError(
                    f"No {'/'.join(item.groups) or item.domain} item passed the checks in all its "
                    f"voices. For example, item {item.id!r} failed in the voice "
                    f"{_reasons([clip])[0]}. The speakers with the most failures are {worst}. Fix "
                    "or remove those speakers, or relax `check` in the recipe. " + self._hint
                )

    def record(self, asr: Checkpoint | None) -> dict[str, Any]:
        """Return the checks' results, for the dataset's manifest."""
        first = [clip for clip in self._clips if not clip.attempt]
        jobs = map_reduce(self._clips, lambda clip: (clip.item, clip.voice.speaker))
        failed = {(clip.item, clip.voice.speaker) for clip in self._failed}
        retries = [
            {
                "domain": item.domain,
                "item_id": item.id,
                "speaker": speaker,
                "attempts": clips[-1].attempt + 1,
                "reasons": _reasons(clips),
            }
            for (item, speaker), clips in jobs.items()
            if clips[-1].attempt and (item, speaker) not in failed
        ]
        exclusions = [
            {"domain": item.domain, "item_id": item.id, "reasons": _reasons(clips)}
            for item, clips in self._excluded.items()
        ]
        lost = [
            {"call": call, "voice": voice, "item_id": clip.item.id, "reason": clip.problem}
            for (call, voice), clip in sorted(self._lost.items())
        ]
        return {
            "asr": asr.identity if asr else None,
            "clips": len(first),
            "wer": _word_errors(first),
            "retries": retries,
            "exclusions": exclusions,
            **({"lost_calls": lost} if first[0].item.call else {}),
        }

    def print_losses(self) -> None:
        """Print how much was left out, and the first reasons."""
        if self._excluded:
            say(f"Excluded {len(self._excluded)} item(s) in all voices, which the manifest lists:")
        if lost := [*self._lost.values()]:
            groups = Counter(group for clip in lost for group in clip.voice.groups.values())
            listed = ", ".join(f"{group} {count}" for group, count in groups.most_common())
            say(
                f"Left out {len(lost)} call(s), each only in the voice in which a line failed "
                f"({listed}). The manifest lists them:"
            )
        for clip in (lost or [clips[0] for clips in self._excluded.values()])[:_REASONS_SHOWN]:
            item = clip.item
            say(f"  {item.domain} {item.id} {item.context!r:.80}, voice {_reasons([clip])[0]}")
        if 2 * len(self._failed) > len(self.kept):
            say(self._hint)


def _reasons(clips: Iterable[CheckedClip]) -> list[str]:
    return [f"{clip.voice.id}: {clip.problem}" for clip in clips if clip.problem]


def _word_errors(clips: Sequence[CheckedClip]) -> dict[str, dict[str, Any]]:
    """Count the word errors by domain and group. A call's line counts in each compared domain."""
    compared = compared_domains(clip.voice for clip in clips)
    by_group = defaultdict[tuple[str, str], list[Transcript]](list)
    for clip in clips:
        for domain in compared if clip.item.call else [clip.item.domain]:
            if clip.heard and domain in clip.voice.groups:
                by_group[domain, clip.voice.groups[domain]].append(clip.heard)
    counts: dict[str, dict[str, Any]] = {}
    for (domain, group), own in sorted(by_group.items()):
        errors, words = sum(heard.errors for heard in own), sum(heard.words for heard in own)
        rates = {"wer": 100 * errors / words if words else None, "errors": errors, "words": words}
        counts.setdefault(domain, {})[group] = rates | {"clips": len(own)}
    return counts
