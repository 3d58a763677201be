"""The plan document, which is also the input schema of `submit_plan`."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from models.fields import Text

# Strict tools hold an enum's letters but not their case.
_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class FileChange(BaseModel):
    path: Text = Field(description="One file, relative to the repository root")
    action: Annotated[Literal["create", "modify", "delete"], _Lower]
    why: Text


class Step(BaseModel):
    title: Text
    detail: Text
    files: list[Text]


class Evidence(BaseModel):
    path: Text
    start_line: int
    end_line: int
    note: Text = Field(description="What these lines show")


class Plan(BaseModel):
    summary: Text = Field(description="One or two sentences")
    size: Annotated[Literal["S", "M", "L"], _Upper]
    files: list[FileChange]
    steps: list[Step] = Field(description="In the order in which to do them")
    evidence: list[Evidence] = Field(description="Short ranges of lines that tool results showed")
    decisions: list[Text]
    risks: list[Text]
    tests: list[Text]
    questions: list[Text] = Field(description="What only the requester can answer")


class Excerpt(BaseModel):
    """Cited lines, kept with the plan so that it renders without the repository."""

    path: str
    start_line: int
    end_line: int
    text: str
