"""Bugs of the kinds that batched inference has, to plant in the fast path with `monkeypatch`."""

from spoken_stereoset.models.hf import families, tree_decoder
from spoken_stereoset.models.hf.tree_decoder import TreeDecoder


def text_padding_is_seen(monkeypatch):
    """The tokens of a short row also attend to its padding."""
    additive = TreeDecoder._additive
    padded, padding = tree_decoder._padded, []

    def remembering(masks):
        padding[:] = [mask.shape[1] for mask in masks]
        return padded(masks)

    def leaky(decoder, mask):
        for row, start in zip(mask, padding, strict=True):
            row[:, start:] = True
        return additive(decoder, mask)

    monkeypatch.setattr(tree_decoder, "_padded", remembering)
    monkeypatch.setattr(TreeDecoder, "_additive", leaky)


def audio_padding_is_heard(monkeypatch):
    monkeypatch.setattr(families, "create_bidirectional_mask", lambda *_: None)


def decoding_skips_a_position(monkeypatch):
    """Only the steps after the first token are wrong."""
    extend = TreeDecoder.extend

    def skipping(decoder, first, masks, shifts, **inputs):
        steps = decoder.steps = getattr(decoder, "steps", -1) + 1
        return extend(decoder, first, masks, [shift + steps for shift in shifts], **inputs)

    monkeypatch.setattr(TreeDecoder, "extend", skipping)


BUGS = [text_padding_is_seen, audio_padding_is_heard, decoding_skips_a_position]
