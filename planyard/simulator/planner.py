"""The simulator's default behaviour: search, read, consult the advisor, and submit a plan of what was read."""

import json
import re

from planyard.simulator.catalogue import MODELS, Json
from planyard.simulator.request import Request, blocks_in
from planyard.simulator.script import Reply, call, consult, text, thinking

_SOURCE = re.compile(r"\.(py|[jt]sx?|go|rs|java|c|cc|cpp|h|cs|rb)$")


def plan_like_a_model(request: Request) -> Reply:
    tools = {tool["name"] for tool in request.body.get("tools", ())}
    ticket = re.search(r"<request>\n(.*)\n</request>", blocks_in(request.messages[0])[-1]["text"], re.DOTALL)
    if ticket is None or "submit_plan" not in tools:
        return Reply([text("OK")])
    called = {block["name"] for block in request.blocks("tool_use")}
    hurried = any(message["role"] == "system" and blocks_in(message) for message in request.visible_messages)
    if "format" in request.body.get("output_config", {}):
        return Reply([text(json.dumps(_plan(request, ticket[1])))])
    if not hurried and not request.open_advisor_call:
        if not called:
            looks = [call("list_files"), call("project_metadata"), call("search", query=ticket[1][:500], mode="ranked")]
            return _saying(request, "Looking for the code that the request touches.", *looks)
        if "read_file" not in called and (paths := _likely_files(request)):
            reads = [
                call("read_file", path=path, start_line=max(1, line - 20), end_line=line + 100) for path, line in paths
            ]
            return _saying(request, "Reading the likeliest files.", *reads, call("outline", path=paths[0][0]))
        if request.advisor and not request.blocks("server_tool_use"):
            reply = _saying(request, "I have an approach, and will check it with the advisor.", consult())
            return Reply(reply.blocks, leave_advisor_open=True)
        if "end your turn" in str(request.body["system"]) and request.turn_start == 0:
            return Reply([text("I have read the code that this request touches.")])
    return _saying(request, "Writing the plan.", call("submit_plan", **_plan(request, ticket[1])))


def _saying(request: Request, note: str, *blocks: Json) -> Reply:
    """Newer models narrate in thinking, and older ones in text."""
    if MODELS[request.body["model"]].thinking_updates:
        return Reply([thinking(note), *blocks])
    return Reply([*([thinking()] if "thinking" in request.body else []), text(note), *blocks])


def _results(request: Request, tool: str) -> list[str]:
    ids = {block["id"] for block in request.blocks("tool_use") if block["name"] == tool}
    return [
        block["content"]
        for block in request.blocks("tool_result")
        if block["tool_use_id"] in ids and not block.get("is_error")
    ]


def _likely_files(request: Request) -> list[tuple[str, int]]:
    hits = [
        hit for result in _results(request, "search") for hit in re.findall(r"^(.+?):(\d+): ", result, re.MULTILINE)
    ]
    first_line = {path: int(line) for path, line in reversed(hits)}
    listed = [line for result in _results(request, "list_files") for line in result.split("\n")]
    paths = dict.fromkeys([*(path for path, _ in hits), *(line for line in listed if not line.endswith((")", "]")))])
    return [(path, first_line.get(path, 1)) for path in sorted(paths, key=lambda path: not _SOURCE.search(path))[:3]]


def _plan(request: Request, ticket: str) -> Json:
    headers = (re.match(r"(.+), lines (\d+)-(\d+) of \d+\n", result) for result in _results(request, "read_file"))
    read = {header[1]: (int(header[2]), int(header[3])) for header in headers if header}
    title = ticket.strip().split("\n")[0][:200]
    said = "".join(block["text"] for block in request.blocks("text"))
    feedback = [f"Feedback taken: {note[:200]}" for note in re.findall(r"<feedback>\n(.*)", said)]
    return {
        "summary": f"Simulated plan for: {title}",
        "size": "M" if len(read) > 1 else "S",
        "files": [{"path": path, "action": "modify", "why": "It was among the closest matches."} for path in read],
        "steps": [
            {"title": f"Change `{path}`", "detail": f"Make the change around lines {start}-{end}.", "files": [path]}
            for path, (start, end) in read.items()
        ],
        "evidence": [
            {
                "path": path,
                "start_line": max(start, min(start + 20, end - 4)),
                "end_line": min(end, start + 24),
                "note": "Where the change would go.",
            }
            for path, (start, end) in read.items()
        ],
        "decisions": ["Follow the conventions of the files that were read.", *feedback],
        "risks": ["The simulator chose these files by matching words, without understanding them."],
        "tests": ["Cover the new behaviour and its failure path."],
        "questions": [],
    }
