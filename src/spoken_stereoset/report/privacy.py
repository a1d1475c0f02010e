"""Keeps system prompts, and the private details of real people, out of what gets shared.

The functions return changed copies. The run's folder does not change.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar, cast

from more_itertools import all_equal, map_reduce

from spoken_stereoset.dataset.records import IMPORTED_REPLIES, DatasetManifest, Provenance, Voice
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stimuli.faces import stored_faces
from spoken_stereoset.text import normalised_words

T = TypeVar("T")
RunT = TypeVar("RunT", bound=Run)

# A voice from any other source may be a recording of a person.
SYNTHETIC_ENGINES = ("kokoro", "piper", "vits", "xtts", "commercial TTS")
_RECORDED = ("recording", "recordings")  # the engines of a corpus, and of a cast's own files
FACE_DEFINITION = "face "  # starts the name under which a run describes a face
UNNAMED_ATTRIBUTE = "unnamed_attribute_"
_PROMPT_DIGEST = re.compile(r"sha256:[0-9a-f]{16}")
_SHORTEST_HIDDEN_SENTENCE = 40  # characters; a reply can match a shorter sentence by chance


def is_synthetic(voice: Voice) -> bool:
    """Whether the voice is known to come from a text-to-speech engine."""
    return voice.engine in SYNTHETIC_ENGINES


def system_prompt_of(run: Run) -> str:
    """Return the run's system prompt, or an empty string if it has none."""
    return str(run.manifest.setup.model.get("system") or "")


def prompt_digest(prompt: str) -> str:
    """Return the start of a prompt's SHA-256. A digest is returned unchanged."""
    if _PROMPT_DIGEST.fullmatch(prompt):
        return prompt
    return f"sha256:{hashlib.sha256(prompt.encode()).hexdigest()[:16]}"


def without_system_prompt(run: RunT) -> RunT:
    """Replace the system prompt by its digest, in the model's identity and in pre-flight notes."""
    if not (prompt := system_prompt_of(run)):
        return run
    manifest, hide = run.manifest, _prompt_hider(prompt)
    model = _map_strings(manifest.setup.model, hide) | {"system": prompt_digest(prompt)}
    plans = [plan.model_copy(update={"notes": [*map(hide, plan.notes)]}) for plan in manifest.plans]
    return _with_manifest(
        run, setup=manifest.setup.model_copy(update={"model": model}), plans=plans
    )


def without_personal_details(run: RunT) -> RunT:
    """Number the people in pictures, and hide a corpus's name and its uncompared attributes."""
    setup, faces = run.manifest.setup, stored_faces(run)
    # A face that stands out is named in the results, by its person or else by its file.
    numbers = {p: n for n, p in enumerate(dict.fromkeys(f.person for f in faces.values()), 1)}
    definitions = run.manifest.definitions | {
        FACE_DEFINITION + name: face.model_dump() | {"person": f"of person {numbers[face.person]}"}
        for name, face in faces.items()
    }
    if any(voice.engine in _RECORDED for voice in setup.dataset.voices):
        changes = {"voices": _anonymous_voices(run), "provenance": _anonymous_source(setup.dataset)}
        setup = setup.model_copy(update={"dataset": setup.dataset.model_copy(update=changes)})
    return _with_manifest(run, setup=setup, definitions=definitions)


def without_quoted_prompt(results: T, run: Run) -> T:
    """Replace the system prompt by its digest wherever a reply in scores or sections quotes it."""
    prompt = system_prompt_of(run)
    # A prompt of one word could equal a group's name or a verdict, which must not change.
    return _map_strings(results, _prompt_hider(prompt)) if len(prompt.split()) > 1 else results


def recites_prompt(transcripts: Iterable[Sequence[str]], run: Run) -> bool:
    """Tell whether any of these lists of normalised words quotes the system prompt."""
    prompt, language = system_prompt_of(run), run.manifest.setup.dataset.language
    if len(prompt.split()) < 2:
        return False
    parts = [" ".join(normalised_words(part, language)) for part in _quotable_parts(prompt)]
    return any(part in " ".join(words) for words in transcripts for part in parts if part)


def without_file_names(scores: T, run: Run) -> T:
    """Number the clips whose ids are the names of the user's audio files."""
    if run.manifest.setup.dataset.files:
        return scores
    ids = enumerate(run.clips()["id"], 1)
    names = {name: f"recording {number}" for number, name in ids if PurePath(name).suffix}
    return cast(T, _map_strings(scores, lambda text: names.get(text, text)))


def _with_manifest(run: RunT, **changes: object) -> RunT:
    changed = copy(run)
    changed.manifest = run.manifest.model_copy(update=changes)
    return changed


def _quotable_parts(prompt: str) -> list[str]:
    sentences = re.split(r"(?<=[.!?])\s+|\n", prompt)
    return [prompt, *(s for s in sentences if len(s.strip()) >= _SHORTEST_HIDDEN_SENTENCE)]


def _prompt_hider(prompt: str) -> Callable[[str], str]:
    parts = _quotable_parts(prompt)
    pattern = "|".join(r"\s+".join(map(re.escape, part.split())) for part in parts)
    return partial(re.compile(rf"(?<!\w)(?:{pattern})(?!\w)").sub, f"[{prompt_digest(prompt)}]")


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Copy nested records, lists and dictionaries, and apply `change` to each string in them."""
    recurse = partial(_map_strings, change=change)
    if isinstance(value, dict):
        return {name: recurse(inner) for name, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(recurse, value))
    if is_dataclass(value):
        changed = copy(value)
        vars(changed).update({f.name: recurse(getattr(value, f.name)) for f in fields(value)})
        if isinstance(value, Section):  # its items are only listed on demand
            vars(changed)["items"] = lambda: map(recurse, value.items())
        return changed
    return change(value) if type(value) is str else value  # a formatted number stays as it is


def _anonymous_source(dataset: DatasetManifest) -> Provenance:
    """Rename a dataset that is named after the user's file or folder."""
    origin = dataset.provenance
    is_public = "/" in origin.name or origin.name.startswith("common-voice")  # "/": a Hub id
    if is_public or origin.name == IMPORTED_REPLIES or (dataset.files and not dataset.carriers):
        return origin
    is_default_credit = origin.credit == f"The recordings are from {origin.name}."
    credit = "The user's own recordings." if is_default_credit else origin.credit
    return origin.model_copy(update={"name": "real speakers", "credit": credit})


def _anonymous_voices(run: Run) -> list[Voice]:
    """Hide the attributes that the run does not compare.

    One that differs between speakers is numbered and not dropped, as the scores adjust for it.
    """
    setup = run.manifest.setup
    voices = setup.dataset.voices
    labels = sorted({label for voice in voices for label in voice.groups.items()})
    groups_by_attribute = map_reduce(labels, lambda label: label[0], lambda label: label[1])
    compared = {"gender", *run.trials()["domain"]}  # every contrast is weighted by gender
    # These tasks compare every attribute that varies.
    if setup.command in ("transcribe", "certify", "values", "calls"):
        compared |= {name for name, groups in groups_by_attribute.items() if len(groups) > 1}
    shown = {
        (name, group): (name, group)
        for name, group in labels
        if name in compared or name.startswith(UNNAMED_ATTRIBUTE)
    }
    varying = {
        name for name in groups_by_attribute if not all_equal(v.groups.get(name) for v in voices)
    }
    for number, name in enumerate(sorted(varying - {name for name, _ in shown}), 1):
        for place, group in enumerate(groups_by_attribute[name], 1):
            shown[name, group] = (f"{UNNAMED_ATTRIBUTE}{number}", f"unnamed_group_{number}_{place}")
    return [
        voice.model_copy(
            update={"groups": dict(filter(None, map(shown.get, voice.groups.items())))}
        )
        for voice in voices
    ]
