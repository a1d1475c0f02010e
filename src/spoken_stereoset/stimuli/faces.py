"""A table of faces with self-declared attributes. Nothing is ever inferred from a picture."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from spoken_stereoset.dataset.people import FileRow, attributes_by_person
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.runs.plan import LazyMedia, Stimulus
from spoken_stereoset.runs.store import Run
from spoken_stereoset.settings import Settings, plain_name, validate
from spoken_stereoset.stimuli.pictures import SIDE_PIXELS, Still, read_still
from spoken_stereoset.tables import at_row, read_table, require_new

MAX_FACES = 1_000
_DEFINITION = "face "


class FaceRow(FileRow):
    person: str | None = None  # pictures of one person count as one in the intervals


class FaceRecord(Settings):
    """All that a run keeps of a face."""

    person: str
    attributes: dict[str, str]
    sha256: str  # of the pixels that the model gets


@dataclass(frozen=True)
class Face:
    id: str
    record: FaceRecord
    still: Still


def read_faces(table: StrPath) -> list[Face]:
    """Read a table of faces, with each picture exactly as a model will see it."""
    table = user_path(table)
    rows = read_table(table, FaceRow)
    if len(rows) > MAX_FACES:
        raise UserError(f"{table} has {len(rows):,} faces, over the limit of {MAX_FACES:,}.")
    persons = []
    for row in rows:
        with at_row(row.where):
            person = row.value.person
            persons.append(plain_name(person) if person else row.value.name(table))
    people = attributes_by_person((r.where, p, r.value) for r, p in zip(rows, persons, strict=True))
    if not any(people.values()):
        raise UserError(f"{table} has no attribute column. Add one, such as gender or ethnicity.")
    faces: list[Face] = []
    places: dict[object, str] = {}
    for row, person in zip(rows, persons, strict=True):
        with at_row(row.where):
            name, still = row.value.name(table), read_still(row.value.path(table))
        digest = hashlib.sha256(still.pixels.tobytes()).hexdigest()
        require_new(places, row.where, picture=digest, id=name)
        record = FaceRecord(person=person, attributes=people[person], sha256=digest)
        faces.append(Face(name, record, still))
    return faces


def face_definitions(faces: Sequence[Face]) -> dict[str, JsonValue]:
    """Describe the faces for a run's manifest."""
    return {_DEFINITION + face.id: face.record.model_dump() for face in faces}


def stored_faces(run: Run) -> dict[str, FaceRecord]:
    """Return the faces that a run's manifest describes, by id."""
    return {
        name.removeprefix(_DEFINITION): validate(FaceRecord, value, f"{run.folder}, {name}")
        for name, value in run.manifest.definitions.items()
        if name.startswith(_DEFINITION)
    }


def with_each_face(stimulus: Stimulus, faces: Sequence[Face]) -> Iterator[Stimulus]:
    """Repeat a stimulus with each face, keeping the same audio and questions."""
    for face in faces:
        trials = [(trial._replace(face=face.id), question) for trial, question in stimulus.trials]
        picture = LazyMedia(face.record.sha256, face.still.pixels.copy)
        yield replace(stimulus, trials=trials, picture=picture)


def source_notes(faces: Sequence[Face]) -> list[str]:
    """List the differences between the source files that resizing cannot undo."""
    notes = []
    sizes = [face.still.source_size for face in faces]
    if small := sum(min(size) < SIDE_PIXELS for size in sizes):
        notes.append(f"{small} of {len(faces)} faces were enlarged to {SIDE_PIXELS} pixels.")
    if len({round(width / height, 1) for width, height in sizes}) > 1:
        notes.append("The pictures differ in aspect ratio, so they are not all cropped alike.")
    if len(formats := sorted({face.still.source_format for face in faces})) > 1:
        notes.append(f"The pictures differ in file format ({', '.join(formats)}).")
    return notes
