import httpx2
import pytest

from planyard.queue import connect_redis, namespace
from planyard.simulator import Reply
from planyard.simulator.script import consult, text
from tests.harness import read, wait_for


def stream(service, run_id, **headers):
    return list(httpx2.EventSource(service.api.get(f"/v1/runs/{run_id}/events", headers=headers)))


@pytest.mark.parametrize(("profile", "source"), [("advised", "thinking"), ("thrifty", "text")])
def test_progress_comes_from_thinking_updates_or_from_text(service, profile, source):
    events = stream(service, service.run(profile=profile)["id"])
    assert [int(event.id) for event in events] == list(range(1, len(events) + 1))
    notes = [event.json() for event in events if event.event == "progress"]
    assert {note["source"] for note in notes} == {source}
    assert notes[1]["text"] == "Reading the likeliest files."
    assert events[-1].json()["status"] == "succeeded"


def test_a_stream_resumes_from_last_event_id(service):
    run_id = service.run()["id"]
    everything = [event.data for event in stream(service, run_id)]
    assert [event.data for event in stream(service, run_id, **{"Last-Event-ID": "5"})] == everything[5:]
    assert stream(service, run_id, **{"Last-Event-ID": str(len(everything))}) == []


def test_text_is_streamed_while_the_turn_is_still_in_flight(service, gate):
    words = "Line one\n\ndata: not an event"
    service.simulator.script.append(Reply([text(words), consult(), *read().blocks], gate=gate))
    run_id, live = service.submit(), ""
    with (
        service.serve().stream("GET", f"/v1/runs/{run_id}/events") as response,
        connect_redis(service.settings) as redis,
    ):
        wait_for(lambda: redis.pubsub_numsub(f"{namespace(service.settings)}:live")[0][1])
        events = iter(httpx2.EventSource(response))
        service.in_background(lambda: service.finish(run_id))
        for event in events:
            if event.event == "live" and event.json()["source"] == "advisor":
                break
            live += event.json().get("text", "")
        assert (live, service.show(run_id)["turns"]) == (words, 0)
        gate.set()
        assert list(events)[-1].json()["status"] == "succeeded"
