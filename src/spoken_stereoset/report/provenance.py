"""Where a run's numbers come from: its model, settings, dataset and voices."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from spoken_stereoset.dataset.records import DatasetManifest, Voice
from spoken_stereoset.dataset.release import is_part_of_release, is_release
from spoken_stereoset.report.phrases import counted, spoken
from spoken_stereoset.report.privacy import UNNAMED_ATTRIBUTE, is_synthetic
from spoken_stereoset.report.tables import Table
from spoken_stereoset.runs.store import Run

MAX_LISTED_VOICES = 60  # more are summarised


def dataset_label(dataset: DatasetManifest) -> str:
    """Name a dataset in a sentence."""
    if not is_release(dataset.provenance):
        return f"the dataset “{dataset.provenance.name}”"
    is_part = is_part_of_release(dataset.provenance)
    return "a part or variant of " * is_part + "the authors' release of Spoken StereoSet"


def run_facts(run: Run) -> list[tuple[str, str]]:
    """List what the run's manifest records, as names and values."""
    manifest = run.manifest
    setup, source = manifest.setup, manifest.setup.dataset.provenance
    record: dict[str, object] = {
        "Command": setup.command,
        "Model": setup.model,
        "Setting": setup.settings,
        "Dataset": f"{source.name} ({source.kind}; licence: {source.licence or 'unknown'})",
        "Dataset digest": setup.dataset.digest,
        "Credit": source.credit,
    }
    for number, plan in enumerate(manifest.plans, 1):
        record[f"Plan {number}"] = plan.model_dump(exclude={"file"})
    # A face's definition names a person, a picture file and that person's attributes.
    faces = {name for name in manifest.definitions if name.startswith("face ")}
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
            voice.id * is_listed,
            *(voice.groups.get(domain, "-") for domain in domains),
            voice.engine,
            voice.licence or "unknown",
            voice.label_source,
            "yes" + f", from {voice.speaker}" * is_listed if voice.simulated else "no",
        )
        for voice in voices
    )
    rows = [(name or counted(count, "voice"), *kind) for (name, *kind), count in kinds.items()]
    columns = ("Voice", *domains, "Source", "Licence", "How it was labelled", "Simulated")
    return Table(counted(len(voices), "voice"), columns, rows)
