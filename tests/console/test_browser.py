"""The pages in Chromium. Without one these skip, unless REQUIRE_BROWSER is set."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from planyard.simulator import Reply
from tests.console.test_pages import HOSTILE, TICKETS, pages_of
from tests.harness import advised_submit, read, wait_for

QUIET = [f"--disable-{what}" for what in ("gpu", "quic", "background-networking", "component-update", "sync")]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, "--no-first-run"])


@pytest.fixture
def page(browser, service):
    """Signed in by a link. Fails the test on a script error, a breach of the CSP, or a request to another site."""
    site, faults = str(service.serve().base_url), []
    with browser.new_context(base_url=site, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(site) or faults.append(request.url))
        page.goto(service.call("POST", "/v1/login-links")["path"])
        yield page
    assert faults == []


def test_a_plan_is_asked_for_by_keyboard_watched_copied_and_revised(page, service, gate):
    expect(page.get_by_label("Request")).to_be_focused()
    page.keyboard.type("Limit the api")
    page.reload()
    expect(page.get_by_label("Request")).to_have_value("Limit the api")
    page.get_by_label("Request").press("Control+Enter")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    run_id = page.url.rpartition("/")[2]

    service.simulator.script.extend([read(), Reply(advised_submit().blocks, gate=gate)])
    service.driver.take_turn()
    expect(page.get_by_text("Read shop/app.py lines 1-10")).to_be_visible()
    expect(page.locator("#facts").get_by_title(f"Exactly ${service.show(run_id)['cost_usd']}")).to_be_visible()
    turn = service.turn_in_flight()
    page.reload()
    expect(page.locator("#timeline")).to_contain_text("Read shop/app.py")
    expect(page.locator("#timeline")).to_contain_text("in flight")

    def shows_what_is_being_written():
        service.runtime.feed.tell(run_id, "thinking", "<b>Weighing</b>")
        return "<b>Weighing</b>" in page.locator("#writing").inner_text()

    wait_for(shows_what_is_being_written)
    gate.set()
    turn.result()
    service.finish(run_id)
    expect(page.locator(".steps .cite .t-nf")).to_have_text("handler_0")
    expect(page.get_by_text("Up to date")).to_be_visible()
    page.get_by_role("button", name="Copy as prompt").press("Enter")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    prompt = service.api.get(f"/v1/runs/{run_id}/plan?format=prompt").text
    assert page.evaluate("navigator.clipboard.readText()") == prompt

    page.get_by_label("Revise this plan").fill("Keep it small")
    page.get_by_role("button", name="Revise").click()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Retry").click()
    page.get_by_text("Raise budget").press("Enter")
    page.get_by_role("button", name="Set budget").click()
    expect(page.get_by_text("of $10.00")).to_be_visible()
    service.finish(run_id)
    expect(page.get_by_role("link", name="Version 2")).to_have_attribute("aria-current", "page")
    expect(page.get_by_label("Revise this plan")).to_have_value("")
    page.get_by_role("link", name="New plan").click()
    expect(page.get_by_label("Request")).to_have_value("")


def test_a_backlog_is_previewed_followed_and_traced_from_the_spend_chart(page, service):
    page.goto("/batches/upload")
    page.get_by_label("A file of tickets").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": TICKETS})
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Queue 2 runs").click()
    expect(page.get_by_text("0 of 2")).to_be_visible()
    service.drain()
    expect(page.get_by_text("2 of 2")).to_be_visible()
    page.get_by_text("Download").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="zip of Markdown").click()
    assert download.value.path().read_bytes().startswith(b"PK")

    page.get_by_role("link", name="Spend").click()
    page.locator(".chart rect").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("searchbox").fill("caching")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .lead")).to_have_text(["SHOP-2 Cache the api"])

    page.goto("/spend/months")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Close").click()
    assert service.sql("TABLE closed_months") == []
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_text("Closed by")).to_be_visible()


def test_every_page_fits_a_phone_labels_its_fields_and_follows_the_colour_scheme(page, service):
    item = {"repo": "shop", "request": f"api {'x' * 200}{HOSTILE}", "ticket": {"key": "K" * 200}}
    batch_id = service.call("POST", "/v1/batches", {"items": [item, {**item, "request": "The api"}]})["id"]
    service.drain()
    run_id = service.call("GET", "/v1/runs")["items"][1]["id"]
    page.set_viewport_size({"width": 360, "height": 740})
    unlabelled = "input:not([type=hidden], [aria-label], label *), :is(select, textarea):not([aria-label], label *)"
    for path in ("/", "/batches/upload", f"/batches/{batch_id}/summary", "/spend/months", *pages_of(run_id, batch_id)):
        assert page.goto(path).ok, path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.locator(unlabelled).count() == 0, path
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to content")).to_be_in_viewport()
    for scheme, colour in (("dark", "rgb(19, 22, 24)"), ("light", "rgb(248, 248, 246)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
    assert page.evaluate("document.cookie") == ""

    page.locator(".account summary").click()
    page.get_by_role("button", name="Sign out").click()
    page.goto(f"/runs/{run_id}")
    page.get_by_label("API key").fill(service.key("viewer", "platform"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Steps")).to_be_visible()
