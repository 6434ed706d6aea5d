"""The text of each token. Bytes that are only part of a character stand as surrogates, until tokens are joined."""

import codecs
import re
from collections.abc import Iterable, Sequence
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

PART_OF_A_CHARACTER = "\udc80-\udcff"  # as a range in a pattern
_BYTES = {character: byte for byte, character in bytes_to_unicode().items()}
_ONE_BYTE = re.compile(r"<0x(\w\w)>")  # SentencePiece's fallback


def pieces_of(tokenizer: Any) -> list[str]:
    """The text that each token adds after another. Some tokenizers drop a leading space at the very start."""
    anchor = tokenizer("a", add_special_tokens=False).input_ids[:1]
    start = len(tokenizer.decode(anchor))
    pairs = [[*anchor, token] for token in range(len(tokenizer))]
    pieces = [text[start:] for text in tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)]
    for token, piece in enumerate(pieces):
        if "\ufffd" in piece:
            pieces[token] = _of_bytes(tokenizer.convert_ids_to_tokens(token)) or piece
    return pieces


def _of_bytes(name: str) -> str | None:
    one = _ONE_BYTE.fullmatch(name)
    if not (one or set(name) <= _BYTES.keys()):
        return None
    raw = bytes.fromhex(one[1]) if one else bytes(_BYTES[character] for character in name)
    return raw.decode(errors="surrogateescape")


def completed(pieces: Iterable[str]) -> list[str]:
    """For each of these in a row, the whole characters that it ends."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return [decoder.decode(piece.encode(errors="surrogateescape")) for piece in pieces]


def readable(text: str) -> str:
    return "".join(completed([text])).strip()


def first_byte_at(pieces: Sequence[str], position: int) -> int:
    """The piece that begins the first character which this one ends."""
    while position and "\udc80" <= pieces[position][:1] <= "\udcbf":
        position -= 1
    return position
