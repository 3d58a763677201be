"""The plan check: is this plan grounded in the commit, and in what the model was shown?"""

from collections import Counter
from collections.abc import Iterator

from pydantic import ValidationError

from models.conversation import Repository, Span
from models.plan import Evidence, FileChange, Plan
from planyard.agent.transcript import Transcript
from planyard.errors import describe_faults

_MOST_FAULTS = 40


def check_plan(submitted: object, transcript: Transcript, repo: Repository) -> tuple[Plan | None, list[str]]:
    """`submitted` is a tool's input or JSON text. The plan is None if it does not even fit the schema."""
    try:
        plan = Plan.model_validate_json(submitted) if isinstance(submitted, str) else Plan.model_validate(submitted)
    except ValidationError as error:
        return None, [f"The plan does not fit its schema: {describe_faults(error.errors())}"]
    named: list[FileChange | Evidence] = [*plan.files, *plan.evidence]
    for item in named:
        item.path = repo.normalise(item.path)
    for step in plan.steps:
        step.files = [repo.normalise(path) for path in step.files]
    return plan, list(dict.fromkeys(_faults(plan, transcript, repo)))[:_MOST_FAULTS]


def _faults(plan: Plan, transcript: Transcript, repo: Repository) -> Iterator[str]:
    if not plan.summary.strip():
        yield "The summary is empty."
    listed = Counter(change.path for change in plan.files)
    yield from (f"{path} is listed in files more than once." for path, times in listed.items() if times > 1)
    files_read, shown = transcript.files_read, transcript.shown
    for change in plan.files:
        if fault := _file_fault(change, files_read, repo):
            yield f"Cannot {change.action} {change.path}: {fault}."
    for step in plan.steps:
        for path in step.files:
            if path not in listed and repo.kind(path) in ("missing", "forbidden"):
                yield f"A step names {path}, which neither exists nor is created by the plan."
    for cited in plan.evidence:
        if not _was_shown(cited, shown):
            yield (
                f"Evidence cites {cited.path} lines {cited.start_line}-{cited.end_line}, which you were not "
                "shown in full. Read them, or cite others."
            )


def _file_fault(change: FileChange, files_read: set[str], repo: Repository) -> str | None:
    match change.action, repo.kind(change.path):
        case _, "forbidden":
            return "it is not a path within this repository"
        case _, "folder":
            return "it is a folder, so name each file"
        case "create", kind:
            return None if kind == "missing" else "it already exists"
        case _, "missing":
            return "it does not exist"
        case "modify", "unreadable":
            return "it cannot be read, so leave it out of files and describe the change in a step"
        case "modify", _ if change.path not in files_read:
            return "you have not read it with read_file"
    return None


def _was_shown(cited: Evidence, shown: list[Span]) -> bool:
    unseen = cited.start_line
    for _, start, end in sorted(span for span in shown if span[0] == cited.path):
        if start <= unseen <= end:
            unseen = end + 1
    return cited.start_line <= cited.end_line < unseen
