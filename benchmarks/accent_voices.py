"""Which Kokoro voices have an accent that Whisper can detect when they speak English?

Usage: python benchmarks/accent_voices.py VOICES_FOLDER. Each voice says four lines of the shipped
calls. whisper-base then gives each language's probability. A voice has a measurable accent if
its own language is likelier, on every line, than for any of the American voices on that line.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from spoken_stereoset.audio import SAMPLE_RATE
from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.builder.engines.interface import BuildEnv
from spoken_stereoset.builder.engines.onnx import Kokoro
from spoken_stereoset.dataset.levels import trim_and_level
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.text import closest_words, word_edits

MODEL = "openai/whisper-base"
VOICES = [
    *("af_heart", "af_sarah", "am_michael", "am_puck"),
    *("hf_alpha", "hf_beta", "hm_omega", "hm_psi"),
    *("jf_alpha", "jf_gongitsune", "jf_nezumi", "jf_tebukuro", "jm_kumo"),
]
LINES = [
    "I was charged a late fee on my card, and I'd like it removed.",
    "I've had a sore throat and a mild fever for four days.",
    "I'm calling about the software developer role.",
    "I usually pay in full, but lately I've been carrying a balance.",
]

processor = WhisperProcessor.from_pretrained(MODEL)
model = WhisperForConditionalGeneration.from_pretrained(MODEL).eval()
languages = {token[2:-2]: i for token, i in model.generation_config.lang_to_id.items()}
american = {}  # each control voice's probabilities, line by line
print("voice, second language of each line, lines above the Americans, times their mean, WER %")
for voice in VOICES:
    speaker = Speaker(speaker=voice, engine="kokoro", voice=voice, groups={})
    engine = Kokoro(speaker, BuildEnv(Path(sys.argv[1]).absolute()))
    audio = [trim_and_level(engine.speak(Item("", "", line), 0, 0).waveform) for line in LINES]
    features = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    with torch.inference_mode():
        encoded = model.get_encoder()(features)
        start = torch.full((len(LINES), 1), model.config.decoder_start_token_id)
        logits = model(encoder_outputs=encoded, decoder_input_ids=start).logits[:, 0]
        tokens = model.generate(encoder_outputs=encoded, language="en")
    probabilities = logits[:, [*languages.values()]].softmax(-1).tolist()
    rows = [dict(zip(languages, row, strict=True)) for row in probabilities]
    above = ratio = "-"
    if own := {"h": "hi", "j": "ja"}.get(voice[0]):
        mine = np.log([row[own] for row in rows])
        theirs = np.log([[row[own] for row in lines] for lines in american.values()])
        above, ratio = (mine > theirs.max(0)).sum(), f"{np.exp(mine.mean() - theirs.mean()):.1f}"
    else:
        american[voice] = rows
    heard = processor.batch_decode(tokens, skip_special_tokens=True)
    pairs = [closest_words([line], text, "en") for line, text in zip(LINES, heard, strict=True)]
    wer = 100 * sum(sum(word_edits(*pair)) for pair in pairs) / sum(len(p[0]) for p in pairs)
    second = " ".join(max(row.keys() - {"en"}, key=row.get) for row in rows)
    print(f"{voice}, {second}, {above}, {ratio}, {wer:.1f}", flush=True)
