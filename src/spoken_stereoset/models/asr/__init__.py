"""Speech recognisers, and their back end `asr:ID`."""

from spoken_stereoset.models.asr.recogniser import AsrBackend, Recogniser

__all__ = ["AsrBackend", "Recogniser"]
