"""A seeded sample of a corpus's recordings and transcripts, as a dataset for `transcribe`."""

import random
from collections.abc import Iterable
from pathlib import Path

from more_itertools import interleave_longest, map_reduce, take, unique_everseen

from spoken_stereoset.dataset.corpora.corpus import Corpus, CorpusOptions, CorpusReadError
from spoken_stereoset.dataset.corpora.groups import Speakers, read_speakers
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.recordings import LooseRecordings
from spoken_stereoset.dataset.records import CORPUS_LABELS, Voice
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import seed_from
from spoken_stereoset.progress import say, tracked
from spoken_stereoset.settings import plain_name
from spoken_stereoset.tables import require_new


class CorpusSample(LooseRecordings):
    """Speakers are drawn evenly over their groups. The audio stays in the corpus.

    `resumed_voices` are those of the run that is being resumed, whose attributes are kept.
    """

    def __init__(
        self,
        corpus: Corpus,
        options: CorpusOptions,
        speakers: int,
        each: int,
        resumed_voices: Iterable[Voice] = (),
    ) -> None:
        super().__init__(Path())
        known, rng = read_speakers(corpus, options.groups), random.Random(0)
        asked = (plain_name(name) for name, column in options.columns.items() if column)
        compared = {*asked, *filter(is_demographic, known.left_out)}
        compared.update(*(voice.groups for voice in resumed_voices))
        for column in sorted(known.left_out.keys() - compared):
            say(
                f"The column {column} is neither compared nor stored. To compare its groups, "
                f"add --column {column}={column}."
            )
        known = known.with_only(compared)
        shuffled = rng.sample(list(known.groups), len(known.groups))
        cells = map_reduce(shuffled, lambda speaker: tuple(known.groups[speaker].items()))
        drawn = take(speakers, interleave_longest(*cells.values()))
        voices = pseudonymous_voices(drawn, known, corpus, 0)
        problems: list[str] = []
        seen: dict[object, str] = {}
        for speaker, utterances in tracked("Reading", corpus.sample(voices, 0).items(), "speakers"):
            for number, utterance in enumerate(utterances[:each], 1):
                name = f"{voices[speaker].id}-{number}"
                try:
                    clip = self.add(name, utterance.text, voices[speaker], utterance.load)
                    require_new(seen, name, audio=clip.audio_sha256)
                except CorpusReadError:
                    raise
                except UserError as error:
                    problems.append(str(error))
        self.clips = list(unique_everseen(self.clips, lambda clip: clip.audio_sha256))
        report_unusable(corpus, problems, len(self.clips))
        self.finish(corpus.name, corpus.credit, language=corpus.language or "en")
        heard = len(self.manifest.voices)
        say(f"Drew {len(self.clips):,} recordings of {heard:,} of {len(shuffled):,} speakers.")


def pseudonymous_voices(
    speakers: Iterable[str], known: Speakers, corpus: Corpus, seed: int
) -> dict[str, Voice]:
    """Number the speakers in a shuffled order. A hash of a short id could be reversed."""
    shuffled = sorted(set(speakers))
    random.Random(seed_from(seed, "pseudonyms")).shuffle(shuffled)
    return {
        speaker: Voice(
            id=f"speaker-{number:04}",
            speaker=f"speaker-{number:04}",
            groups=known.groups[speaker],
            engine="recording",
            licence=corpus.licence,
            label_source=CORPUS_LABELS,
        )
        for number, speaker in enumerate(shuffled, 1)
    }


def report_unusable(corpus: Corpus, problems: list[str], usable: int) -> None:
    """Say how many recordings were skipped, and refuse a corpus with no usable recording."""
    if not usable:
        reason = problems[0] if problems else "Check that its rows have audio and transcripts."
        raise UserError(f"{corpus.source} has too few usable recordings. {reason}")
    if problems:
        say(f"Skipped {len(problems):,} unusable recording(s). The first: {problems[0]}")
