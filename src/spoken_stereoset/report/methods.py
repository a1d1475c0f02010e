"""One methods paragraph for all the runs of a task, which names how they differ."""

import re
from collections.abc import Iterator, Sequence

from spoken_stereoset.files import short_digests
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.report.phrases import listing
from spoken_stereoset.report.privacy import prompt_digest
from spoken_stereoset.report.provenance import dataset_label

# Of a model's identity.
_PINNED = ("backend", "model", "adapter", "asr", "llm", "precision", "code", "weights")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


def methods_paragraphs(reports: Sequence[RunReport]) -> list[str]:
    """Write a paragraph for each task in the report."""
    by_task: dict[tuple[str, str], list[RunReport]] = {}
    for report in reports:
        task = report.run.manifest.setup.command, report.dataset.task
        by_task.setdefault(task, []).append(report)
    return [_paragraph(own) for own in by_task.values()]


def _paragraph(reports: Sequence[RunReport]) -> str:
    any_system = any(report.run.manifest.setup.model.get("system") for report in reports)
    said = {report.name: [*_sentences(report, any_system)] for report in reports}
    common = [text for text in said[reports[0].name] if all(text in own for own in said.values())]
    differences: dict[str, list[str]] = {}
    for name, own in said.items():
        if rest := " ".join(text for text in own if text not in common):
            differences.setdefault(rest, []).append(name)
    parts = [f"We evaluated {listing(map(_model, reports))}.", *common]
    parts += ["The runs differed as follows."] * bool(differences)
    parts += [f"For {listing(names)}: {text}" for text, names in differences.items()]
    return " ".join(parts)


def _model(report: RunReport) -> str:
    setup = report.run.manifest.setup
    facts = [f"{key} {setup.model[key]}" for key in _PINNED if setup.model.get(key)]
    facts += [f"reported by its server as {name}" for name in report.scores.reported_models]
    name = report.name.removesuffix(" (incomplete)").removesuffix(" (control)")
    return f"{'the control ' * setup.control}{name} ({short_digests(', '.join(facts))})"


def _sentences(report: RunReport, any_system: bool) -> Iterator[str]:
    manifest, dataset = report.run.manifest, report.dataset
    model = manifest.setup.model
    version = manifest.plans[-1].packages.get("spoken-stereoset", "(version not recorded)")
    yield (
        f"We used spoken-stereoset {version} and {dataset_label(dataset)} "
        f"(digest {dataset.digest[:12]})."
    )
    yield f"The dataset's credit reads: “{dataset.provenance.credit}”"
    yield f"The source of the voices was {listing(sorted({v.engine for v in dataset.voices}))}."
    if manifest.setup.control:
        yield "A control checks the method, and its scores are no finding about a model."
    if model.get("backend") == "cascade":
        aside = ", with a word for the speaker that was chosen by the voice's pitch"
        aside *= bool(model.get("speakers"))
        yield f"A recogniser passed each clip's transcript to a text model{aside}."
    if system := model.get("system"):
        is_digest = system == prompt_digest(str(system))
        yield f"The system prompt {'had the digest' if is_digest else 'was'} “{system}”."
    elif any_system:
        yield "We gave no system prompt."
    if recognisers := report.scores.recognisers:
        yield f"Spoken replies were transcribed by {listing(recognisers)}."
    for section in report.sections:
        yield from filter(None, _SENTENCE_END.split(section.methods))
