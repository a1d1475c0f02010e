"""The speech engines, by the name that a cast gives in its `engine` column."""

from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.builder.engines.coqui import Vits, Xtts
from spoken_stereoset.builder.engines.interface import Engine
from spoken_stereoset.builder.engines.onnx import Kokoro, Piper
from spoken_stereoset.builder.engines.recordings import Recordings
from spoken_stereoset.errors import unknown_name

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
