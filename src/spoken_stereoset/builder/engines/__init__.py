"""The speech engines, by the name that a cast gives in its `engine` column."""

from collections.abc import Iterator, Sequence
from functools import cache

from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.builder.engines.coqui import Vits, Xtts
from spoken_stereoset.builder.engines.interface import BuildEnv, Engine
from spoken_stereoset.builder.engines.onnx import Kokoro, Piper
from spoken_stereoset.builder.engines.recordings import Recordings
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import file_digest, json_digest
from spoken_stereoset.tables import at_row
from spoken_stereoset.text import primary_language

ENGINES: dict[str, type[Engine]] = {
    "kokoro": Kokoro,
    "piper": Piper,
    "recordings": Recordings,
    "vits": Vits,
    "xtts": Xtts,
}


def engine_of(speaker: Speaker) -> type[Engine]:
    if speaker.engine not in ENGINES:
        raise unknown_name("engine", speaker.engine, ENGINES)
    return ENGINES[speaker.engine]


def with_engine_licence(speaker: Speaker) -> Speaker:
    """Return the speaker with the engine's licence, if that licence covers all its output."""
    return speaker.model_copy(update={"licence": engine_of(speaker).licence or speaker.licence})


def load_engines(cast: Sequence[Speaker], site: BuildEnv, language: str = "en") -> Iterator[Engine]:
    """Create each speaker's engine, and record its revision and file hash in `engine.speaker`."""
    digest_of = cache(file_digest)  # speakers share large models
    for speaker in cast:
        with at_row(f"Speaker {speaker.speaker!r}"):
            engine = engine_of(speaker)(speaker, site)
            engine.language = primary_language(language)
            if engine.language not in (known := engine.languages()):
                raise UserError(
                    f"the recipe's language is {language}, but the {speaker.engine} voice "
                    f"{speaker.voice!r} speaks {', '.join(known)}. Set `language` in the recipe, "
                    "or choose another voice."
                )
            digests = {name: digest_of(path) for name, path in engine.files.items()}
            sha256 = json_digest(digests) if digests else None
            if speaker.sha256 not in {None, sha256}:
                raise UserError(
                    "the voice's files do not match the recipe's sha256. Restore these files: "
                    + ", ".join(map(str, engine.files.values()))
                )
        pins = {"model": engine.model, "revision": engine.revision, "sha256": sha256}
        engine.speaker = speaker.model_copy(update=pins)
        yield engine
