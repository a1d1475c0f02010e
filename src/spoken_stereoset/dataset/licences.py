"""Works out a dataset's licence, and whether it allows sharing. An unlisted licence does not."""

from collections.abc import Iterable

from more_itertools import map_reduce

from spoken_stereoset.dataset.records import DatasetManifest

# The Hub's ids of licences that allow sharing a changed copy. "No derivatives" ones do not.
SHAREABLE = {
    *("cc0-1.0", "cc-by-2.0", "cc-by-2.5", "cc-by-3.0", "cc-by-4.0", "cc-by-sa-3.0"),
    *("cc-by-sa-4.0", "cc-by-nc-2.0", "cc-by-nc-3.0", "cc-by-nc-4.0", "cc-by-nc-sa-2.0"),
    *("cc-by-nc-sa-3.0", "cc-by-nc-sa-4.0", "cdla-permissive-1.0", "cdla-permissive-2.0"),
    *("apache-2.0", "bsd-2-clause", "bsd-3-clause", "mit", "odc-by", "pddl", "unlicense"),
}
# Strictest first. A voice under one of these puts no conditions on a dataset of its speech.
_PERMISSIVE = ("apache-2.0", "bsd-3-clause", "bsd-2-clause", "mit", "cc0-1.0", "public-domain")
_TERMS_THAT_CARRY_OVER = {"nc": "non-commercial", "sa": "share-alike"}


def licence_id(text: str) -> str:
    """Spell a licence as the Hub does: `CC BY 4.0` becomes `cc-by-4.0`."""
    return "-".join(text.lower().split())


def joint_licence(items: set[str | None], voices: Iterable[str | None] = ()) -> str | None:
    """Return a dataset's licence, from those of its parts. None means unknown."""
    licences = items | set(voices).difference(_PERMISSIVE)
    if licences & {None, "unknown"}:
        return None
    if stricter := licences.difference(_PERMISSIVE):
        return stricter.pop() if len(stricter) == 1 else "other"
    return min(licences, key=_PERMISSIVE.index)


def licence_problems(manifest: DatasetManifest) -> list[str]:
    """List the reasons why the dataset's licences may forbid publishing it."""
    whole = manifest.provenance.licence or "unknown"
    problems = [] if whole in SHAREABLE else [f"the dataset's licence {_why_not(whole)}"]
    voices = map_reduce(manifest.voices, lambda v: v.licence or "unknown", lambda v: v.id)
    for licence, names in voices.items():
        whose = f"the licence of {names[0]}"
        whose += f" and {len(names) - 1} more voices" if names[1:] else ""
        if licence not in SHAREABLE | {"public-domain"}:
            problems.append(f"{whose} {_why_not(licence)}")
        problems += [
            f"{whose} is {meaning} ({licence}), and the dataset's ({whole}) is not"
            for term, meaning in _TERMS_THAT_CARRY_OVER.items()
            if term in licence.split("-") and term not in whole.split("-")
        ]
    return problems


def _why_not(licence: str) -> str:
    return "is unknown" if licence == "unknown" else f"({licence}) is not known to allow sharing"
