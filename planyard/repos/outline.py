"""A source file's definitions, found with tree-sitter grammars that ship as wheels."""

import importlib
import posixpath
import threading
from dataclasses import dataclass
from functools import cache

from cachetools import LRUCache, cached
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from planyard.repos.tree import Tree

_CACHED_DEFINITIONS = 100_000


@dataclass(frozen=True)
class Grammar:
    name: str
    module: str
    suffixes: str
    # Node types, or whole query patterns.
    definitions: tuple[str, ...]
    loader: str = "language"


_FUNCTION_VALUE = "value: [(arrow_function) (function_expression) (class)]"
_JAVASCRIPT = (
    "function_declaration", "generator_function_declaration", "class_declaration", "method_definition",
    f"variable_declarator {_FUNCTION_VALUE}", f"pair {_FUNCTION_VALUE}",
    "assignment_expression right: [(arrow_function) (function_expression) (class)]",
)  # fmt: skip
_TYPESCRIPT = (
    *_JAVASCRIPT, "abstract_class_declaration", "interface_declaration", "type_alias_declaration",
    "enum_declaration", "internal_module", "function_signature", "method_signature",
)  # fmt: skip
_C = (
    "function_definition", "type_definition", "preproc_function_def", "struct_specifier body: (_)",
    "union_specifier body: (_)", "enum_specifier body: (_)", "declaration declarator: (function_declarator)",
)  # fmt: skip
_CLASS_BASED = (
    "class_declaration", "interface_declaration", "enum_declaration", "record_declaration",
    "method_declaration", "constructor_declaration",
)  # fmt: skip
GRAMMARS = (
    Grammar("Python", "python", ".py .pyi", ("function_definition", "class_definition")),
    Grammar("JavaScript", "javascript", ".js .jsx .mjs .cjs", _JAVASCRIPT),
    Grammar("TypeScript", "typescript", ".ts .mts .cts", _TYPESCRIPT, "language_typescript"),
    Grammar("TypeScript", "typescript", ".tsx", _TYPESCRIPT, "language_tsx"),
    Grammar("Go", "go", ".go", ("function_declaration", "method_declaration", "type_spec")),
    Grammar("Rust", "rust", ".rs", (
        "function_item", "function_signature_item", "struct_item", "enum_item", "trait_item", "impl_item",
        "mod_item", "type_item", "macro_definition",
    )),
    Grammar("Java", "java", ".java", _CLASS_BASED),
    Grammar("C", "c", ".c", _C),
    Grammar("C++", "cpp", ".h .cc .cpp .cxx .hh .hpp .hxx", (
        *_C, "class_specifier body: (_)", "namespace_definition",
        "field_declaration declarator: (function_declarator)",
    )),
    Grammar("C#", "c_sharp", ".cs", (
        *_CLASS_BASED, "struct_declaration", "namespace_declaration", "property_declaration",
    )),
    Grammar("Ruby", "ruby", ".rb .rake", ("class name: (_)", "module name: (_)", "method", "singleton_method")),
)  # fmt: skip
_BY_SUFFIX = {suffix: grammar for grammar in GRAMMARS for suffix in grammar.suffixes.split()}


@dataclass(frozen=True)
class Definition:
    start_line: int
    end_line: int
    depth: int
    signature: str

    def __str__(self) -> str:
        return f"{'  ' * min(self.depth, 8)}{self.start_line}-{self.end_line}\t{self.signature}"


def grammar_for(path: str) -> Grammar | None:
    return _BY_SUFFIX.get(posixpath.splitext(path)[1].lower())


# A batch's runs keep meeting the same files.
@cached(
    LRUCache(_CACHED_DEFINITIONS, getsizeof=lambda found: len(found) + 1),
    key=lambda grammar, tree, path: (grammar, tree.blob(path)),
    condition=threading.Condition(),
)
def definitions(grammar: Grammar, tree: Tree, path: str) -> list[Definition]:
    (language, query), lines = _load(grammar), tree.lines(path)
    syntax = Parser(language).parse("\n".join(lines).encode())
    nodes = QueryCursor(query).captures(syntax.root_node).get("definition", [])
    found: list[Definition] = []
    enclosing: list[Node] = []
    for node in sorted(nodes, key=lambda node: (node.start_byte, -node.end_byte)):
        while enclosing and enclosing[-1].end_byte <= node.start_byte:
            enclosing.pop()
        # Annotations can come first, so the name's line says more than the node's first.
        named = node.child_by_field_name("name") or node.child_by_field_name("declarator") or node
        signature = lines[named.start_point[0]][:400].strip()[:160]
        found.append(Definition(node.start_point[0] + 1, node.end_point[0] + 1, len(enclosing), signature))
        enclosing.append(node)
    return found


@cache
def _load(grammar: Grammar) -> tuple[Language, Query]:
    language = Language(getattr(importlib.import_module(f"tree_sitter_{grammar.module}"), grammar.loader)())
    return language, Query(language, "\n".join(f"({pattern}) @definition" for pattern in grammar.definitions))
