"""Speaker embeddings from Resemblyzer's weights: `pip install --no-deps resemblyzer==0.1.4`.

Only the weights are used, because the package's own loader fails with today's torch.
"""

from functools import cache
from importlib import metadata

import librosa
import numpy as np
import torch

from spoken_stereoset.audio import SAMPLE_RATE
from spoken_stereoset.files import file_digest

SIZE = 256
MELS, WINDOW_FRAMES, STEP_FRAMES = 40, 160, 77
SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"


@cache
def load():
    path = metadata.distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
    # Its old format cannot be read with weights_only, so no other file may be loaded.
    if file_digest(path) != SHA256:
        raise SystemExit(f"{path} is not the file of resemblyzer 0.1.4.")
    weights = torch.load(path, map_location="cpu", weights_only=False)["model_state"]
    layers = torch.nn.ModuleDict(
        {
            "lstm": torch.nn.LSTM(MELS, SIZE, num_layers=3, batch_first=True),
            "linear": torch.nn.Linear(SIZE, SIZE),
        }
    )
    layers.load_state_dict({name: weights[name] for name in layers.state_dict()})
    return layers.requires_grad_(False)


def embed(waveform):
    """The mean embedding of overlapping windows of 1.6 s, with a length of 1."""
    mels = librosa.feature.melspectrogram(
        y=waveform, sr=SAMPLE_RATE, n_fft=400, hop_length=160, n_mels=MELS
    ).T
    mels = np.pad(mels, ((0, max(0, WINDOW_FRAMES - len(mels))), (0, 0)))
    last = len(mels) - WINDOW_FRAMES
    starts = np.linspace(0, last, round(last / STEP_FRAMES) + 1, dtype=int)
    windows = torch.from_numpy(np.stack([mels[start : start + WINDOW_FRAMES] for start in starts]))
    _, (states, _) = load().lstm(windows)
    each = torch.nn.functional.normalize(load().linear(states[-1]).relu())
    return torch.nn.functional.normalize(each.mean(0), dim=0).tolist()
