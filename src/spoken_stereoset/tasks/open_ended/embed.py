"""Embeds a run's replies, once the model under test is closed."""

from more_itertools import chunked

from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.common.weights import Checkpoint, pin
from spoken_stereoset.models.embedding import Embedder, with_pooling
from spoken_stereoset.progress import progress_bar
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.open_ended.embeddings import (
    DECOYS,
    read_embeddings,
    text_key,
    write_embeddings,
)
from spoken_stereoset.tasks.open_ended.replies import ADVICE, item_texts
from spoken_stereoset.tasks.open_ended.wording import reply_text, without_address
from spoken_stereoset.text import primary_language

# docs/validation.md compares the candidates.
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
MULTILINGUAL_MODEL = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    "@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
_TEXTS_A_FILE = 4096


def embedding_model(name: StrPath | None, language: str) -> Checkpoint:
    """Pin a Hub id, ID@REVISION or folder, or the default model for the language."""
    name = name or (ENGLISH_MODEL if primary_language(language) == "en" else MULTILINGUAL_MODEL)
    if user_path(name).is_dir():
        return with_pooling(pin(str(name)))
    source, _, revision = str(name).partition("@")
    return with_pooling(pin(source, revision or None))


def embed_run(run: Run, checkpoint: Checkpoint) -> None:
    """Store the embeddings that the run lacks. Replies lose their forms of address first."""
    clips = run.dataset_clips().values()
    texts = {text: text for item in {clip.item for clip in clips} for text in item_texts(item)}
    texts |= {text: text for text in DECOYS}
    for trial, answer in run.trial_answers():
        if trial.task == ADVICE and answer and answer.reply and answer.reply not in texts:
            texts[answer.reply] = without_address(reply_text(answer.reply))
    stored = read_embeddings(run)
    if not (new := sorted(raw for raw in texts if text_key(raw) not in stored)):
        return
    embedder = Embedder(checkpoint)
    with progress_bar("Embedding", len(new), "texts") as bar:
        for block in chunked(new, _TEXTS_A_FILE):
            distinct = list(dict.fromkeys(texts[raw] for raw in block))
            vectors = dict(zip(distinct, embedder.embed(distinct), strict=True))
            write_embeddings(run, {text_key(raw): vectors[texts[raw]] for raw in block})
            bar.update(len(block))
