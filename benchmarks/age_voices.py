"""Tests a dataset's simulated ages against speech that we did not make.

Usage: python benchmarks/age_voices.py DATASET SPEECHOCEAN762 [RELEASE]. RELEASE is the authors'
release, imported. A logistic regression learns child (6 to 12) against adult (19 or more) from
speechocean762's training speakers alone, and then labels its test speakers and our voices.
The features that best predict the training speakers decide the test. See `speaker_encoder.py`
for what to install.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import speaker_encoder
import torch
from more_itertools import map_reduce
from parselmouth.praat import call
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spoken_stereoset.audio import SAMPLE_RATE, read_recording
from spoken_stereoset.dataset.levels import trim_and_level
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.asr.decoders import encode_unpadded
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels

EVERY_NTH_CLIP, CLIPS_A_VOICE = 4, 24
TARGET = 0.9  # of child voices called children, and of their young twins called adults
FORMANTS, MFCCS = ["f1", "f2", "f3"], [f"mfcc{n}" for n in range(12)]
ENCODER = [f"whisper{n}" for n in range(384)]
SPEAKER = [f"speaker{n}" for n in range(speaker_encoder.SIZE)]
FEATURE_SETS = {
    "Resemblyzer's speaker embedding": SPEAKER,
    "whisper-tiny's encoder": ENCODER,
    "pitch and formants": ["pitch", *FORMANTS],
    "pitch, formants and MFCCs": ["pitch", *FORMANTS, *MFCCS],
}
WHISPER = Recogniser("openai/whisper-tiny")


def features(waveform):
    """The speaker embedding, and averages over the voiced frames. Empty without such frames."""
    sound = parselmouth.Sound(waveform := trim_and_level(waveform), SAMPLE_RATE)
    pitch = sound.to_pitch(0.02)
    hertz = pitch.selected_array["frequency"]
    if not len(times := pitch.xs()[hertz > 0]):
        return {}
    formants, mfcc = sound.to_formant_burg(0.02), sound.to_mfcc(time_step=0.02)
    tracks = [[formants.get_value_at_time(n, time) for time in times] for n in (1, 2, 3)]
    frames = np.searchsorted(mfcc.xs(), times).clip(max=mfcc.n_frames - 1)
    logs = np.log([np.median(hertz[hertz > 0]), *np.nanmedian(tracks, axis=1)])
    with torch.inference_mode(), fast_cpu_kernels(WHISPER.decoder.model):
        states = encode_unpadded(WHISPER.decoder, waveform)[0, (50 * times).astype(int)]
    values = [*logs, *mfcc.to_array()[1:, frames].mean(axis=1), *states.mean(0).tolist()]
    values += speaker_encoder.embed(waveform)
    return dict(zip(["pitch", *FORMANTS, *MFCCS, *ENCODER, *SPEAKER], values, strict=True))


def cues(waveform, text):
    """Praat's measures of voice quality, with its standard settings, and the pace."""
    sound = parselmouth.Sound(trim_and_level(waveform), SAMPLE_RATE)
    pitch = sound.to_pitch(None, 60, 500)
    pulses, periods = call([sound, pitch], "To PointProcess (cc)"), (0, 0, 0.0001, 0.02, 1.3)
    return {
        "pitch_hz": call(pitch, "Get quantile", 0, 0, 0.5, "Hertz"),
        "hnr_db": call(sound.to_harmonicity(), "Get mean", 0, 0),
        "jitter_percent": 100 * call(pulses, "Get jitter (local)", *periods),
        "shimmer_percent": 100 * call([sound, pulses], "Get shimmer (local)", *periods, 1.6),
        "ms_a_character": 1000 * sound.duration / len(text),
    }


def corpus_features(corpus, part):
    def table(name):
        lines = (corpus / part / name).read_text().splitlines()
        return {key: rest for key, *rest in map(str.split, lines)}

    paths, ages = table("wav.scp"), table("spk2age")
    return pd.DataFrame(
        {"age": "child" if age <= 12 else "adult", "voice": speaker}
        | features(read_recording(corpus / paths[name][0]).waveform)
        for speaker, names in table("spk2utt").items()
        if not 12 < (age := int(ages[speaker][0])) < 19
        for name in names[::EVERY_NTH_CLIP]
    ).dropna()


def age_clips(folder):
    """Each age voice's first clips."""
    dataset = Dataset(folder)
    by_voice = map_reduce(
        (c for c in dataset.clips if c.item.domain == "age"), lambda c: c.voice.id
    )
    kept = {clip.id for clips in by_voice.values() for clip in clips[:CLIPS_A_VOICE]}
    return [(clip, dataset.audio(clip)) for clip in dataset.clips if clip.id in kept]


def clip_features(clips):
    return pd.DataFrame({"age": c.group, "voice": c.voice.id, **features(w)} for c, w in clips)


def fit(train, columns):
    """A classifier whose penalty is chosen by cross-validation over the training speakers."""
    folds = list(GroupKFold(5).split(train, groups=train.voice))
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    search = GridSearchCV(
        regression, {"C": np.logspace(-4, 1, 6)}, scoring="neg_log_loss", cv=folds
    )
    return make_pipeline(StandardScaler(), search).fit(train[columns], train.age == "child")


def log_odds(model, clips):
    """Each clip's log-odds of being a child's, by age and voice. A voice gets their mean."""
    odds = model.decision_function(clips[model.feature_names_in_])
    return clips.assign(odds=odds).set_index(["age", "voice"]).odds


def classify(train, sources):
    """Print every classifier's counts, and return whether the best one meets the target."""
    models = {name: fit(train, columns) for name, columns in FEATURE_SETS.items()}
    for name, model in models.items():
        print(f"\n{name}, with a log loss of {-model[-1].best_score_:.2f}: called children")
        for source, clips in sources.items():
            for age, odds in log_odds(model, clips).groupby("age"):
                voices = odds.groupby("voice").mean() > 0
                part = f"{(odds > 0).mean():.0%} of {len(odds)} clips"
                print(f"  {source} {age}: {voices.sum()} of {len(voices)} voices, {part}")
    best = max(models, key=lambda name: models[name][-1].best_score_)
    ours = log_odds(models[best], sources["our"]).groupby(["age", "voice"]).mean()
    print(f"\nOur voices' log-odds by {best}\n{ours.round(1).to_string()}")
    return min((ours["child"] > 0).mean(), (ours["young"] < 0).mean()) >= TARGET


def print_cues(name, clips):
    table = pd.DataFrame(
        {"age": clip.group, "voice": clip.voice.id, **cues(audio, clip.spoken_text)}
        for clip, audio in clips
    )
    by_voice = table.groupby(["age", "voice"]).mean()
    print(f"\n{name}\n{by_voice.round(1)}\n{by_voice.groupby('age').mean().round(1)}")


def main(dataset, corpus, release=None):
    clips = {"our": age_clips(dataset)} | ({"the release's": age_clips(release)} if release else {})
    train, test = (corpus_features(Path(corpus), part) for part in ("train", "test"))
    met = classify(train, {"real": test} | {name: clip_features(c) for name, c in clips.items()})
    for name, own in clips.items():
        print_cues(f"{name.capitalize()} cues", own)
    if not met:
        raise SystemExit(f"Under {TARGET:.0%} of the child voices or their twins are called right.")


if __name__ == "__main__":
    pd.set_option("display.width", 120, "display.max_columns", None)
    main(*sys.argv[1:])
