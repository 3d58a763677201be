"""Turning code, paths and tickets into the same search terms."""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from zlib import crc32

import Stemmer

_WORD_BYTES = {*(string.ascii_letters + string.digits + "_").encode(), *range(128, 256)}
_SPACED = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
_PARTS = re.compile(rb"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_WORD = 60
_STOP_WORDS = frozenset(
    b"""a about also an and any are as at be been but by can could did do does for from had has have he how i if in
    into is it its just like may me my no not of on or our should so some such than that the their them then there
    these they this to us was we were what when where which while who why will with would you your self def return
    import var let const""".split()
)


def words_in(text: bytes) -> list[bytes]:
    return text.translate(_SPACED).split()


def pieces_of(word: bytes) -> list[bytes]:
    """`parseHTTPDates` gives `parse`, `http` and `dates`, and itself, so that the exact name counts for more."""
    if len(word) > _LONGEST_WORD:
        return []
    lower = word.lower()
    whole = lower.replace(b"_", b"")
    # Most words need no pattern.
    pieces = lower.split(b"_") if word == lower and whole.isalpha() else b" ".join(_PARTS.findall(word)).lower().split()
    if whole not in pieces and not word.isdigit():
        pieces.append(whole)
    return [piece for piece in pieces if len(piece) > 1 and piece not in _STOP_WORDS]


def stems_of(pieces: Iterable[bytes]) -> list[bytes]:
    # A stemmer is cheap to make, and is not safe to share between threads.
    stems: list[bytes] = Stemmer.Stemmer("english", 0).stemWords(pieces)
    return stems


def stems_in(text: str) -> list[bytes]:
    return [stem for word in words_in(text.encode()) if len(word) <= _LONGEST_WORD for stem in _stems_of_word(word)]


@lru_cache(50_000)
def _stems_of_word(word: bytes) -> list[bytes]:
    return stems_of(pieces_of(word))


def term(stem: bytes) -> int:
    """Terms are kept as 32-bit hashes. A rare collision only adds a stray match."""
    return crc32(stem)


def definition_term(name: bytes) -> int:
    return crc32(b"=" + name)
