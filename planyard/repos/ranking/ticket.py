"""Reading a request for clues: weighted words, names from the code, and paths."""

import re
from collections import Counter

from planyard.repos.ranking.terms import stems_in, words_in

# Past this, a request is pasted logs.
_READ_CHARACTERS, _MOST_TERMS = 20_000, 400
_TITLE_CHARACTERS, _TITLE_WEIGHT = 300, 4
# What an issue form adds: its comments, its short headings and its table of versions.
_FORM = re.compile(
    r"(?s:<!--.{0,2000}?-->)|(?<=\n)(?:#{2,4} [\w ]{0,40}|[\w.-]{1,30}[ :=]{1,30}v?\d+\.\d\S{0,30}) ?$", re.MULTILINE
)
# Curly quotes, and Chinese, Japanese or Korean text, touch the names beside them.
_UNSPACED = re.compile("[\xa0\xab\xbb\u2000-\ud7ff\uff00-\uffef]+")
_ADDRESS = re.compile(r"https?://[^\s#]+")
_DEFINED = re.compile(rb"^[>. \t]{0,20}+(?:(?:class|def|function) (\w+)|(\w+) = )", re.MULTILINE)
_PLAIN_WORD = re.compile(r"[^\W\d_]+('\w+)?[.,:?]?")
_COMPOUND = re.compile(rb"_|[a-z][A-Z]|[A-Z]{2}[a-z]")
_USED_AS_CODE = re.compile(rb"\b(\w+)\(|[.`](\w+)")
_DOTTED = re.compile(r"(?<![\w-])[\w-]++(?:[/\\.][\w-]++)+")


def _damped(count: int) -> float:
    """Saying a thing again adds less each time."""
    return 3 * count / (count + 2)


class Ticket:
    def __init__(self, request: str) -> None:
        text = _UNSPACED.sub(r" \g<0> ", request[:_READ_CHARACTERS].replace("\r\n", "\n"))
        text = _FORM.sub("", text.strip()).strip()
        title = text.partition("\n")[0][:_TITLE_CHARACTERS]
        data = text.encode()

        # The title says what the ticket is about, and prose says more than a pasted example or log.
        said = _ADDRESS.sub("", text)
        in_title, in_prose = set(stems_in(title)), Counter(stems_in(_prose(said)))
        weights = {stem: 0.5 + _damped(in_prose[stem]) + _TITLE_WEIGHT * (stem in in_title) for stem in stems_in(said)}
        self.stems = dict(sorted(weights.items(), key=lambda entry: -entry[1])[:_MOST_TERMS])

        used = {*found for found in _USED_AS_CODE.findall(data)}
        counts, title_words = Counter(words_in(data)), set(words_in(title.encode()))
        # What an example defines for itself is not the project's name, even if the project has one like it.
        own = {*found for found in _DEFINED.findall(data)} - title_words
        names = [word for word in counts if (len(word) > 2 or word.isupper()) and word not in own]
        code = {word for word in names if word in used or _COMPOUND.search(word)}
        self.names = {word: _damped(counts[word]) for word in names if word in code}
        # A plain word in the title may be a name too, but less surely.
        self.title_names = {word: 1.0 if word in code else 0.4 for word in names if word in title_words}
        self.references = {found.replace("\\", "/"): 1 + (found in title) for found in _DOTTED.findall(text)}
        self.phrases = phrases_in(words_in(data.lower()))


def phrases_in(words: list[bytes]) -> set[tuple[bytes, ...]]:
    return set(zip(words, words[1:], words[2:], strict=False))


def _prose(text: str) -> str:
    def is_sentence(words: list[str]) -> bool:
        return len(words) > 3 and sum(bool(_PLAIN_WORD.fullmatch(word)) for word in words) >= 0.6 * len(words)

    outside_fences = re.split(r"(?m)^[ \t]*```.*$", text)[::2]
    return "\n".join(line for part in outside_fences for line in part.split("\n") if is_sentence(line.split()))
