"""A run's conversation. It only grows, and all of the agent's state is read from it."""

from collections.abc import Iterable, Iterator

from models.conversation import Entry, EntryKind, Span
from models.fields import Json

ANSWERS: tuple[EntryKind, ...] = ("response", "discarded")
# A person's word, from which the agent's limits count afresh.
RESTARTS: tuple[EntryKind, ...] = ("retry", "revision")
PAUSES = ("pause_turn", "compaction")


def blocks_of(entry: Entry, *types: str) -> list[Json]:
    content = entry.message["content"] if entry.message else []
    return [block for block in content if block.get("type") in types]


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


class Transcript:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)

    def append(self, entry: Entry) -> bool:
        """The one way to add an entry. Declines a message that the API would reject here."""
        if entry.message and entry.kind not in ("response", "results"):
            if self.advisor_call_is_open or self.is_paused:
                return False
            # Nothing but the model's answer may follow a system message, so further text joins it.
            if entry.message["role"] == "user" and self._ends_with_instruction:
                entry = Entry(entry.kind, {**entry.message, "role": "system"}, entry.facts)
        self.entries.append(entry)
        return True

    def say(self, kind: EntryKind, text: str, **facts: object) -> bool:
        return self.append(Entry(kind, {"role": "user", "content": [text_block(text)]}, facts))

    @property
    def messages(self) -> list[Json]:
        return [entry.message for entry in self.entries if entry.message]

    def has(self, kind: EntryKind) -> bool:
        return any(entry.kind == kind for entry in self.entries)

    def since(self, *kinds: EntryKind) -> list[Entry]:
        """The entries after the last one of these kinds."""
        for index in reversed(range(len(self.entries))):
            if self.entries[index].kind in kinds:
                return self.entries[index + 1 :]
        return self.entries

    @property
    def unanswered(self) -> Entry | None:
        """The model's last answer, if nothing has been said since."""
        last = next((entry for entry in reversed(self.entries) if entry.kind not in RESTARTS), None)
        return last if last and last.kind in ANSWERS else None

    @property
    def is_paused(self) -> bool:
        last = next((entry for entry in reversed(self.entries) if entry.message), None)
        return last is not None and is_pause(last)

    @property
    def unsaid_revisions(self) -> list[Entry]:
        return [entry for entry in self.since("feedback") if entry.kind == "revision"]

    @property
    def tools_are_off(self) -> bool:
        return any(entry.kind == "last_resort" for entry in self.since(*RESTARTS))

    @property
    def turns_used(self) -> int:
        """Turns that count towards the limit. Pauses have a bound of their own, and a restart begins again."""
        return sum(entry.kind == "response" and not is_pause(entry) for entry in self.since(*RESTARTS))

    @property
    def advisor_results(self) -> list[Json]:
        return [block["content"] for block in self._blocks("advisor_tool_result")]

    @property
    def advice_count(self) -> int:
        return sum(not is_advisor_error(result) for result in self.advisor_results)

    @property
    def advisor_call_is_open(self) -> bool:
        calls = {block["id"] for block in self._blocks("server_tool_use")}
        return bool(calls - {block["tool_use_id"] for block in self._blocks("advisor_tool_result")})

    def advisor_uses_left(self, max_uses: int) -> int:
        """The API's count starts again at any user text. If it is seen to count per request, assume so."""
        used = 0
        for entry in self.entries:
            if entry.message and entry.message["role"] == "user" and blocks_of(entry, "text"):
                used = 0
            results = blocks_of(entry, "advisor_tool_result")
            used += sum(not is_advisor_error(block["content"]) for block in results)
        return max_uses if used > max_uses else max_uses - used

    @property
    def shown(self) -> list[Span]:
        return [tuple(span) for entry in self.entries for span in entry.facts.get("shown", ())]

    @property
    def files_read(self) -> set[str]:
        return {path for entry in self.entries for path in entry.facts.get("read", ())}

    @property
    def _ends_with_instruction(self) -> bool:
        messages = self.messages
        return bool(messages and messages[-1]["role"] == "system" and messages[-1]["content"])

    def _blocks(self, type: str) -> Iterator[Json]:
        for entry in self.entries:
            yield from blocks_of(entry, type)


def is_pause(entry: Entry) -> bool:
    """Whether the model stopped with its turn unfinished and nothing asked of us."""
    if entry.kind != "response" or blocks_of(entry, "tool_use"):
        return False
    awaits_advice = entry.message is not None and entry.message["content"][-1].get("type") == "server_tool_use"
    return awaits_advice or entry.facts["stop_reason"] in PAUSES


def is_advisor_error(result: Json) -> bool:
    return result.get("type") == "advisor_tool_result_error"
