"""What Planyard's comment on a ticket says."""

from dataclasses import dataclass

from models.runs import ACTIVE, PlanDocument
from models.tables import Run, TicketComment
from planyard.markdown import Markdown, plan_blocks
from planyard.settings import Settings
from planyard.trackers.request import mark

_STATES = {
    "paused": "Planning is paused until someone looks at it.",
    "refused": "The model declined to plan this request.",
    "failed": "Planning failed.",
    "cancelled": "Planning was cancelled.",
}


@dataclass(frozen=True)
class News:
    comment: TicketComment
    run: Run | None
    # The latest plan that passed its check.
    document: PlanDocument | None
    # Whether the ticket's readers may know anything of the repository. A reason can name its files and its source.
    is_shown: bool


def reference_of(comment: TicketComment) -> str:
    """Letters only, so that no tracker takes it for a commit or an issue."""
    return "".join(chr(ord("k") + int(digit, 16)) for digit in comment.id.hex[:10])


def comment_text(news: News, markup: Markdown, settings: Settings, longest: int) -> str:
    signature = mark(reference_of(news.comment))
    if (run := news.run) is None:
        return f"{markup.text(news.comment.notice or '')}\n\n{signature}"
    if settings.public_url:
        place = markup.link("Open it in Planyard", f"{settings.public_url.rstrip('/')}/runs/{run.id}")
    else:
        place = f"See it with {markup.code(f'planyard runs show {run.id}')}"
    state = _state(news, run, markup) + " (Simulated.)" * settings.simulate
    advice = {
        "succeeded": f" Comment {markup.code('/plan')} with feedback to revise it.",
        "failed": f" Comment {markup.code('/plan')} to try again.",
    }
    ending, cut = f"{place}.{advice.get(run.status, '')} {signature}", "The rest of the plan is too long to show here."
    blocks, room = [state], longest - _length(state + ending + cut)
    for block in plan_blocks(news.document, markup) if news.document and news.is_shown else ():
        if (room := room - _length(block)) < 0:
            blocks.append(cut)
            break
        blocks.append(block)
    return "\n\n".join([*blocks, ending])


def _state(news: News, run: Run, markup: Markdown) -> str:
    if run.status in ACTIVE:
        doing = "revising the plan" if run.plan_version else "planning this"
        return f"{markup.bold(f'Planyard is {doing}.')} This comment will be updated."
    if run.status != "succeeded":
        reason = markup.line(run.reason or "") if news.is_shown else "Budget ran out." * _lacks_money(run)
        earlier = " The earlier plan follows." if news.document and news.is_shown else ""
        return f"{markup.bold(_STATES[run.status])} {reason}{earlier}".strip()
    if news.is_shown:
        return markup.bold("Implementation plan")
    return f"{markup.bold('The plan is ready.')} It is not shown here, as not all who read this ticket may see it."


def _lacks_money(run: Run) -> bool:
    return (run.reason_code or "").endswith("_budget")


def _length(text: str) -> int:
    """With room for the blank lines around it."""
    return len(text.encode("utf-16-le")) // 2 + 6
