"""Trackers' markups, in which generated text can notify nobody, run no command, and load nothing."""

import re
from collections.abc import Iterator
from itertools import groupby
from textwrap import indent

from planyard.markdown import Markdown, one_line

# Mentions, addresses, and references to issues, labels and commits. Escapes do not stop these, but a code span does.
_LIVE = re.compile(
    r"""( (?:(?<![\w.+-])[\w.+-]+)? @ [^\s,;)]* (?<![.:]) | @
        | (?: (?<![\w+.-]) [A-Za-z][\w+.-]* :// | :// | \bwww\. ) \S* (?<![.,;:)])
        | (?:(?<![\w./-])[\w./-]+)? [#!&$] \d+ | (?<!\w) [~%] ["\w][\w"-]*
        | \b (?:[A-Z][A-Z0-9]+|[Gg][Hh]) - \d+ \b | \b (?=[a-f]*\d) [0-9a-f]{7,40} \b )""",
    re.VERBOSE,
)
# Others, such as mermaid and plantuml, are drawn as images or run as queries.
_LANGUAGES = {
    "c", "cpp", "cs", "css", "diff", "go", "h", "html", "java", "javascript", "js", "json", "jsx", "kt", "php", "py",
    "python", "rb", "rs", "ruby", "rust", "sh", "sql", "swift", "toml", "ts", "tsx", "typescript", "yaml", "yml",
}  # fmt: skip
_WIKI = re.compile(r"[\[\]!|*^~+]|\?(?=\?)|:(?=//)|(?<![^\W_])[-_](?! )|(?<! )[-_](?![^\W_])")
# Two backslashes are a line break, and an escaped brace is not safe next to the braces of monospace.
_ENTITIES = str.maketrans({mark: f"&#{ord(mark)};" for mark in "\\{}"})
_UNSEEN = "\u200b"


class TicketMarkdown(Markdown):
    """For GitHub, GitLab and Linear."""

    def fenced(self, lines: list[str], language: str) -> str:
        # Readers do not see the indent. GitLab would run a line that starts with a slash, had it missed the fence.
        return indent(super().fenced(lines, language if language in _LANGUAGES else ""), " ")

    def _spans(self, text: str) -> Iterator[tuple[bool, str]]:
        spans = (
            (is_code or position % 2 == 1, piece)
            for is_code, part in super()._spans(text)
            for position, piece in enumerate([part] if is_code else _LIVE.split(part))
            if piece
        )
        # Two code spans with nothing between them would not be read as two.
        return ((is_code, "".join(piece for _, piece in run)) for is_code, run in groupby(spans, lambda span: span[0]))

    def _starting_no_block(self, markup: str) -> str:
        # GitLab's quick actions, and Linear's folded sections.
        return re.sub(r"^((?:[-+] +|\d{1,9}[.)] +)*)(?=/|\+\+)", r"\1\\", super()._starting_no_block(markup))


class JiraWiki(Markdown):
    def heading(self, level: int, markup: str) -> str:
        return f"h{level}. {markup}"

    def bold(self, markup: str) -> str:
        return f"*{markup}*"

    def link(self, markup: str, url: str) -> str:
        return f"[{markup}|{url}]"

    def quote(self, markup: str) -> str:
        return f"bq. {markup}"

    def item(self, markup: str) -> str:
        return f"* {markup}"

    def code(self, text: str) -> str:
        # Markup is live inside these braces too.
        return "{{" + (self._escaped(one_line(text)) or "&#32;") + "}}"

    def fenced(self, lines: list[str], language: str) -> str:
        # Nothing escapes here, and Data Center looks for mentions in the raw text.
        block = re.sub(r"\{(?=noformat)|\[(?=~)", rf"\g<0>{_UNSEEN}", "\n".join(lines), flags=re.IGNORECASE)
        return f"{{noformat}}\n{block}\n{{noformat}}"

    def _escaped(self, text: str) -> str:
        return _WIKI.sub(r"\\\g<0>", re.sub(r"&(?=#?\w+;)", "&amp;", text).translate(_ENTITIES))

    def _starting_no_block(self, markup: str) -> str:
        return re.sub(r"^(h\d|bq)\.", r"\1&#46;", re.sub(r"^#", "&#35;", markup))
