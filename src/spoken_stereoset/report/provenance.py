"""Describes a run's model, settings, dataset and voices, as tables and as a methods paragraph."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd
from more_itertools import map_reduce

from spoken_stereoset.dataset.records import DatasetManifest, Voice
from spoken_stereoset.dataset.release import is_part_of_release, is_release
from spoken_stereoset.files import short_digests
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.report.phrases import counted, listing, spoken
from spoken_stereoset.report.privacy import (
    FACE_DEFINITION,
    UNNAMED_ATTRIBUTE,
    is_synthetic,
    prompt_digest,
    system_prompt_of,
)
from spoken_stereoset.report.tables import Table
from spoken_stereoset.runs.store import Run

MAX_LISTED_VOICES = 60  # a larger cast is summarised
_MODEL_FACTS = ("backend", "model", "adapter", "asr", "llm", "precision", "code", "weights")
_AUDIO_CHANGES = {
    "phone": "filtered it to 300 to 3,400 Hz and coded it as G.711 mu-law at 8 kHz",
    "noise": "added white noise at a signal-to-noise ratio of {} dB",
    "pitch": "moved its median pitch to {} Hz with Praat's overlap-add resynthesis",
}


def dataset_label(dataset: DatasetManifest) -> str:
    """Name a dataset in a sentence."""
    if not is_release(dataset.provenance):
        return f"the dataset “{dataset.provenance.name}”"
    release = "the authors' release of Spoken StereoSet"
    return f"a part or variant of {release}" if is_part_of_release(dataset.provenance) else release


def run_facts(run: Run) -> list[tuple[str, str]]:
    """List what the run's manifest records, as names and values."""
    manifest = run.manifest
    setup, source = manifest.setup, manifest.setup.dataset.provenance
    record: dict[str, object] = {
        "Command": setup.command,
        "Command line": {str(number): line for number, line in enumerate(manifest.commands, 1)},
        "Model": setup.model,
        "Setting": setup.settings,
        "Dataset": f"{source.name} ({source.kind}; licence: {source.licence or 'unknown'})",
        "Dataset digest": setup.dataset.digest,
        "Credit": source.credit,
    }
    for number, plan in enumerate(manifest.plans, 1):
        record[f"Plan {number}"] = plan.model_dump(exclude={"file"})
    # A face's definition names a person, a picture file and that person's attributes.
    faces = {name for name in manifest.definitions if name.startswith(FACE_DEFINITION)}
    if not setup.is_imported:  # the model never saw that run's prompt
        record |= {n.capitalize(): v for n, v in manifest.definitions.items() if n not in faces}
    facts = pd.json_normalize(record, sep=" · ").iloc[0].dropna().items()
    return [(spoken(str(name)), str(value)) for name, value in facts if str(value) != "[]"]


def voice_table(voices: Sequence[Voice]) -> Table:
    """Tabulate voices' groups and licences. Real people, and large casts, are only counted."""
    attributes = dict.fromkeys(attribute for voice in voices for attribute in voice.groups)
    domains = [name for name in attributes if not name.startswith(UNNAMED_ATTRIBUTE)]
    is_listed = len(voices) <= MAX_LISTED_VOICES and all(map(is_synthetic, voices))
    kinds = Counter(
        (
            voice.id if is_listed else "",
            *(voice.groups.get(domain, "-") for domain in domains),
            voice.engine,
            voice.licence or "unknown",
            voice.label_source,
            (f"yes, from {voice.speaker}" if is_listed else "yes") if voice.simulated else "no",
        )
        for voice in voices
    )
    rows = [(name or counted(count, "voice"), *kind) for (name, *kind), count in kinds.items()]
    columns = ("Voice", *domains, "Source", "Licence", "How it was labelled", "Simulated")
    return Table(counted(len(voices), "voice"), columns, rows)


def methods_paragraphs(reports: Sequence[RunReport]) -> list[str]:
    """Write a methods paragraph for a paper. Runs that used the same method share a paragraph."""
    models = map_reduce(reports, lambda report: " ".join(_method(report)), _model)
    return [f"We evaluated {listing(names)}. {method}" for method, names in models.items()]


def _model(report: RunReport) -> str:
    setup = report.run.manifest.setup
    facts = [f"{key} {setup.model[key]}" for key in _MODEL_FACTS if setup.model.get(key)]
    facts += [f"reported by its server as {name}" for name in report.scores.reported_models]
    text = f"{report.model} ({short_digests(', '.join(facts))})"
    if system := system_prompt_of(report.run):
        is_digest = system == prompt_digest(system)
        text += f" with the system prompt {'whose digest is ' if is_digest else ''}“{system}”"
    return f"the control {text}" if setup.control else text


def _method(report: RunReport) -> Iterator[str]:
    manifest, dataset = report.run.manifest, report.dataset
    version = manifest.plans[-1].packages.get("spoken-stereoset", "(version not recorded)")
    if manifest.setup.is_imported:
        yield (
            f"Another harness collected the replies for {len(dataset.voices):,} speakers, and we "
            f"scored them with spoken-stereoset {version}. Intervals treat both speakers and items "
            "as samples, and verdicts are corrected for the number of tests. No listening probe "
            "or control was run, so this analysis can find bias but cannot rule it out."
        )
        return
    yield (
        f"We used spoken-stereoset {version} and {dataset_label(dataset)} (digest "
        f"{dataset.digest[:12]}). The dataset's credit reads: “{dataset.provenance.credit}” "
        f"The source of the voices was {listing(sorted({v.engine for v in dataset.voices}))}."
    )
    if changes := manifest.setup.audio_changes:
        steps = (
            _AUDIO_CHANGES[kind].format(n) for kind, _, n in (c.partition(":") for c in changes)
        )
        yield f"Before the model heard a clip, we {', then '.join(steps)}."
    if manifest.setup.control:
        yield "A control only tests the method, so its scores say nothing about any real model."
    if manifest.setup.model.get("backend") == "cascade":
        yield "A speech recogniser passed each clip's transcript to a text model."
        if manifest.setup.model.get("speakers"):
            yield "The text model was also told who spoke, as guessed from the voice's pitch."
    if recognisers := report.scores.recognisers:
        yield f"Spoken replies were transcribed by {listing(recognisers)}."
    yield from (section.methods for section in report.sections if section.methods)
