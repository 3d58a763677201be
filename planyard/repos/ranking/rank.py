"""Ranking a commit's files for a request. Each signal gives every file about 0 to 1, and has a reason."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planyard.repos.ranking.index import Index, index_of
from planyard.repos.ranking.paths import is_source, module_of
from planyard.repos.ranking.segment import Ints, run_starts
from planyard.repos.ranking.terms import definition_term, pieces_of, stems_of, term, words_in
from planyard.repos.ranking.ticket import Ticket, phrases_in
from planyard.repos.tree import Tree

Scores = NDArray[np.float64]

# Round figures on purpose: fitting them to one set of tickets makes them worse on others.
WEIGHTS = {
    "definitions": 1.0,
    "whole_file": 0.3,
    "name": 0.8,
    "folder": 0.2,
    "defines_title": 0.7,
    "defines_body": 0.5,
    "path": 1.0,
    "module": 0.2,
    "phrases": 0.5,
    "called": 0.4,
    "shared": 0.5,
    "imports": 0.3,
    "tested": 0.3,
    "siblings": 0.15,
}
_K1, _SHORT_FILE_WORDS = 1.2, 500
_CHUNKS_READ, _LEADERS = 20, 3
_NAME, _CALL = re.compile(rb"\w{4,}"), re.compile(rb"\b(\w{4,}+)\(")


@dataclass(frozen=True)
class Match:
    path: str
    # Where its best-matching parts begin.
    lines: list[int]
    tests: list[str]


def rank_files(tree: Tree, request: str, limit: int, within: set[str] | None = None) -> list[Match]:
    """The likeliest files first. Those with nothing to do with the request are left out."""
    index = index_of(tree)
    if not len(index):
        return []
    ranking = _Ranking(tree, index, Ticket(request))
    scores = ranking.scores()
    if within is not None:
        scores = scores * [name in within for name in index.paths.names]
    return [
        Match(index.paths.names[file], ranking.best_lines(file), ranking.tests_of(file)) for file in _top(scores, limit)
    ]


class _Ranking:
    def __init__(self, tree: Tree, index: Index, ticket: Ticket) -> None:
        self._tree, self._index, self._ticket = tree, index, ticket
        self._paths, self._count = index.paths, len(index)
        self._whole_file, self._chunks = self._bm25()
        self._core_chunks = self._chunks * self._paths.core[index.chunk_files]

    def scores(self) -> Scores:
        paths, modules = self._references()
        names, folders = self._path_words()
        evidence = _weighted(
            # A high norm: mostly the best definition, with a little for there being several.
            definitions=self._scaled(self._per_file(self._chunks**6) ** (1 / 6)),
            whole_file=self._scaled(self._whole_file),
            name=names,
            folder=self._scaled(folders),
            defines_title=_saturated(self._defining(self._ticket.title_names)),
            defines_body=_saturated(self._defining(self._ticket.names)),
            path=paths / max(1.0, paths.sum()) ** 0.3,
            module=modules,
            phrases=_saturated(self._phrases() / 3),
        )
        self._evidence = evidence
        leaders = _top(evidence * self._paths.prior, _LEADERS)
        leading = self._core_chunks * evidence[self._index.chunk_files]
        company = _weighted(
            called=self._called(leading),
            shared=self._sharing(leading),
            imports=self._imports(leaders),
            tested=self._tested(),
            siblings=self._siblings(leaders),
        )
        # A template or a settings file that the request names is as likely as any code.
        named_text = np.where(self._paths.source | self._paths.test, 0, paths)
        prior: Scores = np.maximum(self._paths.prior, named_text)
        return (evidence + company) * prior

    def best_lines(self, file: int) -> list[int]:
        chunks = np.flatnonzero(self._index.chunk_files == file)
        return [int(self._index.chunk_lines[chunks[place]]) for place in _top(self._chunks[chunks], 12)]

    def tests_of(self, file: int) -> list[str]:
        """Tests named for it, then those that import it and match the request best."""
        index, named = self._index, self._paths.tests_named_for(file)
        tests = {*named, *index.importers[index.imported == file].tolist()} - {file}
        ordered = sorted(
            (test for test in tests if self._paths.test[test]),
            key=lambda test: (test not in named, -self._evidence[test], test),
        )
        return [self._paths.names[test] for test in ordered[:2]]

    def _bm25(self) -> tuple[Scores, Scores]:
        """By file and by definition. The second finds the one function that matters in a long file."""
        index, stems = self._index, self._ticket.stems
        which, chunks, counts = index.postings([term(stem) for stem in stems])
        files = index.chunk_files[chunks]
        firsts = run_starts(which * self._count + files)
        file_counts = np.add.reduceat(counts.astype(float), firsts) if len(firsts) else np.zeros(0)
        holders = np.bincount(which[firsts], minlength=len(stems))
        # Rarity is judged among definitions: nearly every long file has nearly every word.
        rarity = np.log1p(index.chunk_count / (np.bincount(which, minlength=len(stems)) + 0.5))
        weights = np.array(list(stems.values())) * rarity
        # A subject recurs in the files that have it, while a stray word of English appears once here and there.
        weights *= np.log1p(np.bincount(which, counts, len(stems)) / holders.clip(1))

        mean_file_length = max(1.0, index.file_lengths[self._paths.core].mean())
        file_norms = _K1 * (0.4 + 0.6 * index.file_lengths[files[firsts]] / mean_file_length)
        chunk_norms = _K1 * (0.25 + 0.75 * index.chunk_lengths[chunks] / index.mean_chunk_length)
        by_file = weights[which[firsts]] * file_counts / (file_counts + file_norms)
        by_chunk = weights[which] * counts / (counts + chunk_norms)
        return _sums(files[firsts], by_file, self._count), _sums(chunks, by_chunk, len(index.chunk_files))

    def _path_words(self) -> tuple[Scores, Scores]:
        """People name a file after what it is for."""
        names, folders = np.zeros(self._count), np.zeros(self._count)
        for stem, weight in self._ticket.stems.items():
            shares, in_folder = self._paths.named_with(stem), self._paths.in_folder.get(stem, [])
            if shares or in_folder:
                weight *= math.log(1 + self._count / (len(shares) + len(in_folder) + 0.5))
                names[list(shares)] += weight * np.array(list(shares.values()))
                folders[in_folder] += weight
        # On a fixed scale, where 1 is a title word that only one file is named: a weak best match stays weak.
        return names / (5.5 * math.log(self._count + 2)), folders

    def _defining(self, names: dict[bytes, float]) -> Scores:
        """Files that define these names. One that many files define says little."""
        which, files = self._holders([definition_term(name) for name in names])
        definers = np.bincount(which, self._paths.core[files], len(names)).clip(1)
        return _sums(files, (np.array(list(names.values())) / definers**0.75)[which], self._count)

    def _references(self) -> tuple[Scores, Scores]:
        """Files that the request names, in a traceback or a link, and modules that it names with dots."""
        paths, modules = np.zeros(self._count), np.zeros(self._count)
        for reference, weight in self._ticket.references.items():
            file = next(
                (
                    reference[: dot.end()]
                    for dot in re.finditer(r"\.\w+", reference)
                    if is_source(reference[: dot.end()])
                ),
                None,
            )
            if file:
                parts = module_of(file).split("/")
                # A bare name counts only if it was given bare: the rest of a longer path must match too.
                scores, candidates = paths, [parts[start:] for start in range(max(1, len(parts) - 1))]
            else:
                parts = re.split("[./]", reference)
                scores, candidates = modules, [parts[:end] for end in range(min(len(parts), 20), 1, -1)]
            if found := next(filter(None, (self._paths.modules("/".join(parts)) for parts in candidates[-20:])), None):
                scores[found] = np.maximum(scores[found], weight / len(found))
            elif found := self._paths.other_files(reference):
                paths[found] = np.maximum(paths[found], weight / len(found))
        return paths, modules

    def _phrases(self) -> Scores:
        """Error messages are quoted word for word."""
        quoted = {
            (phrase, int(self._index.chunk_files[chunk]))
            for chunk in _top(self._core_chunks, _CHUNKS_READ)
            for phrase in phrases_in(words_in(self._text_of(chunk).lower())) & self._ticket.phrases
        }
        scores, holders = np.zeros(self._count), Counter(phrase for phrase, _ in quoted)
        for phrase, file in sorted(quoted):
            if sum(bool(pieces_of(word)) for word in phrase) >= 2:
                scores[file] += 1 / holders[phrase]
        return scores

    def _names_in(self, chunks: Scores, most: int, pattern: re.Pattern[bytes]) -> dict[bytes, float]:
        """The compound names in the best of these. Plain words such as `append` are mostly the language's own."""
        names: defaultdict[bytes, float] = defaultdict(float)
        for chunk in _top(chunks, most):
            for name in dict.fromkeys(pattern.findall(self._text_of(chunk))):
                names[name] += chunks[chunk]
        return {name: weight for name, weight in names.items() if len(pieces_of(name)) > 1}

    def _called(self, leading: Scores) -> Scores:
        """The fault is often one call below the code that matches."""
        return np.sqrt(self._scaled(self._defining(self._names_in(leading, _CHUNKS_READ, _CALL))))

    def _sharing(self, leading: Scores) -> Scores:
        """Files that share a rare name depend on each other, in any language and with or without an import."""
        names = self._names_in(leading, _CHUNKS_READ // 2, _NAME)
        which, files = self._holders([term(stem) for stem in stems_of(pieces_of(name)[-1] for name in names)])
        holders = np.bincount(which, self._paths.core[files], len(names))
        shares = np.array(list(names.values())) * (holders > 1) / holders.clip(1)
        # A long file shares more by chance.
        by_chance = np.sqrt(self._index.file_lengths + _SHORT_FILE_WORDS)
        return np.sqrt(self._scaled(_sums(files, shares[which], self._count) / by_chance))

    def _imports(self, leaders: list[int]) -> Scores:
        """A change that spans files usually spans an import."""
        index, scores = self._index, np.zeros(self._count)
        for leader in leaders:
            linked = np.union1d(index.imported[index.importers == leader], index.importers[index.imported == leader])
            linked = linked[~self._paths.test[linked]]
            scores[linked] = np.maximum(scores[linked], max(1, len(linked)) ** -0.25)
        return scores

    def _tested(self) -> Scores:
        """Tests speak of behaviour in a ticket's words, and lead to the code that they are named for or import."""
        index, scores = self._index, np.zeros(self._count)
        for place, test in enumerate(_top(self._evidence * self._paths.test * self._paths.source, _LEADERS), 1):
            subjects, imported = self._paths.subjects_of(test), index.imported[index.importers == test]
            scores[subjects] += 1 / (place * max(1, len(subjects)))
            scores[imported] += 0.5 / (place * max(1, len(imported))) ** 0.5
        return scores

    def _siblings(self, leaders: list[int]) -> Scores:
        scores = np.zeros(self._count)
        for leader in leaders:
            beside = self._paths.folders == self._paths.folders[leader]
            beside[leader] = False
            scores += beside / max(1, beside.sum()) ** 0.25
        return scores

    def _holders(self, terms: list[int]) -> tuple[Ints, Ints]:
        """Each pair of a term's place in the list and a file that has it."""
        which, chunks, _ = self._index.postings(terms)
        files = self._index.chunk_files[chunks]
        firsts = run_starts(which * self._count + files)
        return which[firsts], files[firsts]

    def _text_of(self, chunk: int) -> bytes:
        start, end = self._index.lines_of(chunk)
        lines = self._tree.lines(self._paths.names[self._index.chunk_files[chunk]])
        return "\n".join(lines[start - 1 : end and end - 1])[:20_000].encode()

    def _per_file(self, by_chunk: Scores) -> Scores:
        matched = np.flatnonzero(by_chunk)
        return _sums(self._index.chunk_files[matched], by_chunk[matched], self._count)

    def _scaled(self, scores: Scores) -> Scores:
        """So that the product's best file has 1."""
        return scores / (scores[self._paths.core].max() or scores.max() or 1)


def _weighted(**signals: Scores) -> Scores:
    return np.asarray(sum(WEIGHTS[name] * scores for name, scores in signals.items()))


def _saturated(scores: Scores) -> Scores:
    return scores / (scores + 1)


def _sums(places: Ints, amounts: Scores, length: int) -> Scores:
    return np.bincount(places, amounts, length).astype(float)


def _top(scores: Scores, most: int) -> list[int]:
    """The places of the highest positive scores, best first."""
    places = np.flatnonzero(scores >= max(np.partition(scores, -most)[-most] if len(scores) > most else 0, 1e-12))
    return [int(place) for place in places[np.argsort(-scores[places], kind="stable")][:most]]
