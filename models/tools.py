"""Arguments of the model's read-only tools. The docstrings are the descriptions that it reads."""

from typing import Literal

from pydantic import BaseModel, Field


class ListFiles(BaseModel):
    """List files under a folder. A large folder shows its subfolders with their file counts."""

    path: str = Field("", description="A folder; the top by default")
    pattern: str = Field("", description="A gitignore-style glob, such as *.py or src/**/test_*")
    offset: int = Field(0, description="Entries to skip, for the next page")


class ReadFile(BaseModel):
    """Read a text file with line numbers, up to 500 lines a call."""

    path: str
    start_line: int = 1
    end_line: int = Field(0, description="Inclusive")


class Search(BaseModel):
    """Search the repository. Literal and regex find lines, ignoring case unless the query has a capital.
    Ranked takes a description in plain words, and finds the files that best match it."""

    query: str
    mode: Literal["literal", "regex", "ranked"] = Field("literal", description="Literal by default; regex is RE2")
    path: str = Field("", description="Only this file or folder")
    pattern: str = Field("", description="Only files matching this gitignore-style glob")
    offset: int = Field(0, description="Matches to skip, for the next page")


class Outline(BaseModel):
    """List a source file's classes, functions and other definitions with their line ranges."""

    path: str
    offset: int = Field(0, description="Definitions to skip, for the next page")


class ProjectMetadata(BaseModel):
    """Show the project's languages and its manifests, which name its dependencies and commands."""

    path: str = Field("", description="A subproject's folder; the top by default")


READ_TOOLS: dict[str, type[BaseModel]] = {
    "list_files": ListFiles,
    "read_file": ReadFile,
    "search": Search,
    "outline": Outline,
    "project_metadata": ProjectMetadata,
}
