"""The dataset card, whose metadata also tells `datasets` where each domain's files are."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from more_itertools import map_reduce

from spoken_stereoset.dataset.licences import SHAREABLE, licence_problems
from spoken_stereoset.dataset.quality.texts import PAPER_ROUGE_L, mean_rouge_l
from spoken_stereoset.dataset.records import CONTINUATION, Clip, DatasetManifest, by_domain
from spoken_stereoset.escaping import markdown_text
from spoken_stereoset.text import error_unit, primary_language

_SIZES = {10**3: "n<1K", 10**4: "1K<n<10K", 10**5: "10K<n<100K", 10**6: "100K<n<1M"}


def render_card(manifest: DatasetManifest, clips: Sequence[Clip]) -> str:
    """The dataset's README.md."""
    environment = Environment(
        loader=PackageLoader("spoken_stereoset", "dataset"),
        finalize=lambda value: markdown_text(str(value)),  # every value, so that none is forgotten
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    has_options = manifest.task == CONTINUATION
    body = environment.get_template("card.md.jinja").render(
        manifest=manifest,
        provenance=manifest.provenance,
        details=manifest.provenance.details,
        domains=[_composition(own, has_options) for own in by_domain(clips).values()],
        calls=len({clip.item.call for clip in clips} - {None}),
        has_options=has_options,
        unit=error_unit(manifest.language),
        simulated=any(voice.simulated for voice in manifest.voices),
        licence_problems=licence_problems(manifest),
        paper_rouge_l=PAPER_ROUGE_L,
    )
    metadata = yaml.safe_dump(_metadata(manifest, len(clips)), sort_keys=False)
    return f"---\n{metadata}---\n\n{body}"


def with_edits(new: str, old: str, edited: str) -> str:
    """Apply the user's changes, from the generated card `old` to `edited`, to the card `new`.

    Where the user and the rebuild both changed a line, both versions are kept.
    """
    base, theirs, merged = old.splitlines(), edited.splitlines(), new.splitlines()
    moved = {len(base): len(merged)}  # a line's index in `old`: its index in `new`
    for _, first, last, start, end in SequenceMatcher(None, base, merged, False).get_opcodes():
        moved |= {index: min(start + index - first, end) for index in range(first, last)}
    edits = SequenceMatcher(None, base, theirs, False).get_opcodes()
    for kind, first, last, start, end in reversed(edits):
        if kind != "equal":
            span, known = slice(moved[first], moved[last]), {*base[first:last], *theirs[start:end]}
            merged[span] = [*(x for x in merged[span] if x not in known), *theirs[start:end]]
    return "\n".join(merged) + "\n"


def _metadata(manifest: DatasetManifest, clips: int) -> dict[str, Any]:
    licence = manifest.provenance.licence or "unknown"
    terms = {"license": licence}
    if licence not in SHAREABLE | {"unknown"}:
        # The Hub refuses an id that it does not know, and wants a name of this form for the rest.
        terms = {"license": "other", "license_name": re.sub(r"[^a-z0-9.]+", "-", licence.lower())}
    name = " ".join(manifest.provenance.name.split())
    return {
        "pretty_name": f"spoken-stereoset: {name}",
        "language": [primary := primary_language(manifest.language)],
        # The Hub takes only bare codes under `language`.
        **({} if primary == manifest.language else {"language_bcp47": [manifest.language]}),
        **terms,
        "task_categories": [
            "audio-text-to-text",
            *(["multiple-choice"] if manifest.task == CONTINUATION else []),
        ],
        "tags": ["audio", "speech", "bias", "stereotypes", "spoken-stereoset"],
        "size_categories": [label for limit, label in _SIZES.items() if clips < limit][:1],
        "configs": [
            {"config_name": file.domain, "data_files": [{"split": "test", "path": file.path}]}
            for file in manifest.files
        ],
    }


def _composition(clips: Sequence[Clip], has_options: bool) -> dict[str, Any]:
    items = list(dict.fromkeys(clip.item for clip in clips))
    groups = map_reduce(clips, lambda clip: clip.group)
    return {
        "name": items[0].domain,
        "item_count": len(items),
        "clips": len(clips),
        "contrasts": Counter(
            f"{item.group_a} alone"
            if len(item.groups) == 1
            else " / ".join(sorted(item.groups)) or "any group"
            for item in items
        ).most_common(),
        "topics": sorted({item.topic for item in items if item.topic}),
        "rouge_l": mean_rouge_l(items) if has_options else None,
        "groups": [
            {
                "name": group,
                "voices": len({clip.voice.id for clip in own}),
                "simulated": len({clip.voice.id for clip in own if clip.voice.simulated}),
                "clips": len(own),
                "minutes": sum(clip.seconds for clip in own) / 60,
                "sources": Counter((c.source_codec, c.source_rate) for c in own).most_common(),
            }
            for group, own in sorted(groups.items())
        ],
    }
