"""The supervisor's views, in a real browser."""

import json
import time

import pytest
from playwright.sync_api import expect

from tests.supervise.team import COMMIT, HONEST, WORK
from tests.support.browser import MARKUP
from tests.support.helpers import eventually


@pytest.fixture
def tab(browse, team):
    tab = browse(team.url)
    tab.go(f"/agents#token={team.token}")
    return tab


def decide(page, label):
    page.get_by_role("button", name=label).click()
    page.get_by_role("dialog").get_by_role("button", name=label).click()


def test_talking_to_the_lead_and_answering_a_worker(tab, team):
    page = tab.go("/chat")
    message, log = page.get_by_label("Message to the lead"), page.get_by_role("log")
    message.fill("x" * 16_001)
    tab.allow("status of 422")
    message.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("16000 characters")
    expect(message).to_have_value("x" * 16_001)
    message.fill(MARKUP)
    message.press("Enter")
    expect(log).to_contain_text(f"You said: {MARKUP}")
    expect(message).to_have_value("")

    key = team.add({"ask": "execute", "run": f"{WORK} # {MARKUP}"}, title="Fix the date parser")
    expect(page.locator(".requests")).to_contain_text(MARKUP)
    expect(page.locator(".crew")).to_contain_text("Asking")
    tab.check("chat")
    page.get_by_role("button", name="Allow").click()
    expect(log).to_contain_text(f"Done, on the branch otelquorum/{key}-")
    expect(page.locator(".requests")).to_have_count(0)


def test_filing_a_task_and_deciding_on_it(tab, team):
    page = tab.go("/tasks")
    page.get_by_role("button", name="New task").click()
    page.get_by_label("Title").fill(MARKUP)
    steps = [
        {"say": "BLOCKED: which one?"},
        {"say": "DONE"},
        {"run": f"echo true > test.sh; {COMMIT}"},
    ]
    page.get_by_label("What to do").fill(json.dumps(steps))
    page.get_by_role("button", name="File it").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".notice")).to_contain_text("which one?")

    page.get_by_role("button", name="Send back").click()
    page.get_by_label("What to tell it").fill("The first.")
    page.get_by_role("dialog").get_by_role("button", name="Send back").click()
    expect(page.locator(".notice")).to_contain_text("it changes test.sh")
    expect(page.get_by_role("log")).to_contain_text("Claimed to be done without commits")
    assert "The first." in team.prompts(int(tab.address.rpartition("/")[2]))[1]
    tab.check("task")
    decide(page, "Approve")
    expect(page.get_by_label("Evidence").get_by_text("Covered")).to_have_count(4)
    page.get_by_role("link", name="See its run").click()
    expect(page.locator(".verdict")).to_contain_text("Complete")


def test_the_lists_agree_with_the_api_and_lead_to_a_workers_transcript(tab, team):
    team.do(HONEST)
    key = team.add({"ask": "edit", "run": WORK}, title="Rename the module")
    team.asked()
    page, counts = tab.go("/tasks"), team.get("tasks")["counts"]
    page.get_by_role("link", name=f"Done {counts['done']}").wait_for()
    tab.check("tasks")
    page.get_by_role("link", name="Working 1").click()
    expect(page.locator("tbody tr")).to_have_count(1)

    page.get_by_role("link", name="Agents").click()
    expect(page.locator("tbody tr").last).to_contain_text("Asking")
    tab.check("agents")
    page.get_by_role("table").get_by_role("link", name="w1").click()
    expect(page.get_by_role("log")).to_contain_text("Started: Rename the module")
    tab.check("agent")
    page.get_by_role("button", name="Deny").click()
    assert team.ended(key)["state"] == "needs_person"
    decide(tab.go(f"/tasks/{key}"), "Cancel task")
    expect(page.get_by_role("log")).to_contain_text("Cancelled by operator")

    tab.allow("status of 404")
    expect(tab.go("/tasks/999999").get_by_role("alert")).to_contain_text("No task has the id")


def test_a_token_that_only_reads_is_offered_no_action(browse, team):
    file = team.memory / "token"
    key = team.add(
        {"run": f"echo $OTELQUORUM_TOKEN > {file}", "say": "CONTINUE"}, {"ask": "edit", "run": WORK}
    )
    team.asked()
    tab = browse(team.url)
    for path in (f"/chat#token={file.read_text().strip()}", "/tasks", f"/tasks/{key}"):
        page = tab.go(path)
        expect(page.locator(".requests")).to_be_visible()
        # Paging only reads, and is offered once other tests have filled the shared chat.
        actions = page.locator("main button:not(.ghost)").filter(has_not_text="Show earlier")
        expect(actions).to_have_count(0)
    team.post(f"tasks/{key}/cancel")


def test_an_approval_is_refused_for_a_commit_that_was_not_shown(tab, team):
    change = {"run": f"echo true >> test.sh; {COMMIT}"}
    first = team.do(change)
    page = tab.go(f"/runs/{first['run_id']}")
    expect(page.locator(".verdict").get_by_role("link", name=f"task {first['id']}")).to_be_visible()
    tab.check("task-run")
    page.get_by_role("button", name="Approve").click()
    team.post(f"tasks/{first['id']}/retry")
    second = team.ended(first["id"])
    expect(page.get_by_role("dialog")).to_contain_text(first["commit"][:12])

    tab.allow("status of 409")
    approve = page.get_by_role("dialog").get_by_role("button", name="Approve")
    approve.click()
    expect(page.get_by_role("alert")).to_contain_text(f"at the commit {second['commit'][:12]}")
    assert team.ended(first["id"])["state"] == "needs_person"
    page.get_by_role("button", name="Review the change").click()
    expect(page.get_by_text(f"{first['commit'][:12]} {second['commit'][:12]}")).to_be_visible()
    tab.check("approve-changed")
    approve.click()
    expect(page.locator(".verdict code")).to_have_text("quorum_met")


def test_a_click_never_lands_on_the_request_that_came_next(tab, team):
    edit = {"ask": "edit", "run": "true\nls", "edit": ["a.py", "x\nold\n", "x\nnew\n"]}
    first = team.add(edit | {"always": True})
    second = team.add(edit | {"ask": "execute", "run": "rm -r src\nls", "always": True})
    page = tab.go("/")
    expect(page.get_by_label("Paths").locator("li")).to_have_text(["README.md", "a.py"])
    assert page.locator(".diff").inner_text().endswith(" x\n-old\n+new\n")
    assert page.locator(".requests pre").last.inner_text() == "run:\n    true\n    ls"
    expect(page.locator(".requests")).to_contain_text("offers only “always allow”")
    expect(page.get_by_text("No run needs a person")).to_have_count(0)
    tab.check("permission")

    allow = page.get_by_role("button", name="Allow always")
    allow.hover()
    team.post(f"tasks/{first}/cancel")
    expect(page.locator(".requests")).to_contain_text("rm -r src")
    expect(allow).to_be_enabled()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".requests")).to_contain_text("no longer waits")
    page.mouse.move(0, 0)
    expect(page.locator(".requests > li")).to_have_count(1)
    assert team.asked()["task"] == second
    team.post(f"tasks/{second}/cancel")


def test_a_task_whose_reply_was_lost_is_filed_once_and_shows_why_its_check_failed(tab, team):
    page = tab.go("/tasks")
    page.get_by_role("button", name="New task").click()
    page.get_by_label("Title").fill("Filed once")
    steps = [{"run": f"touch bug; {COMMIT}"}, {"say": "CONTINUE"}, {"act": "wait"}]
    page.get_by_label("What to do").fill(json.dumps(steps))
    tab.allow("net::ERR_")
    page.route("**/api/v1/tasks", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="File it").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.reload()
    page.get_by_role("button", name="New task").click()
    page.get_by_role("button", name="File it").click()

    expect(page.locator(".failures")).to_contain_text("found a bug")
    [task] = [task for task in team.get("tasks")["tasks"] if task["title"] == "Filed once"]
    eventually(lambda: len(team.prompts(task["id"])) == 3, 60)
    assert "found a bug" in team.get(f"tasks/{task['id']}")["failed_checks"]["tests"]
    tab.check("failed-check")
    team.post(f"tasks/{task['id']}/cancel")


@pytest.mark.parametrize("seconds", [1.5, pytest.param(180, marks=pytest.mark.costly)])
def test_streamed_answers_push_out_no_message_and_a_draft_survives(tab, team, seconds):
    def answered():
        return not team.get("conversation?limit=1")["is_busy"]  # each read stores a chunk

    page = tab.go("/chat")
    page.get_by_label("Message to the lead").fill("half typed")
    team.post("conversation", text="The first question")
    eventually(answered, 60)
    team.post("conversation", text=json.dumps({"stream": 300, "pace": seconds / 300}))
    eventually(answered, seconds + 60)
    answer = "".join(f"word{n} " for n in range(300)) + "DONE"
    expect(page.locator(".entry.message p").last).to_have_text(answer)
    for number in range(100):
        team.post("conversation", text=f"Filler {number}")
    eventually(answered, 60)

    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("link", name="Chat").click()
    expect(page.get_by_label("Message to the lead")).to_have_value("half typed")
    expect(page.get_by_role("log")).to_contain_text("Filler 99")
    expect(page.get_by_role("log")).not_to_contain_text("The first question")
    while (earlier := page.get_by_role("button", name="Show earlier")).count():
        shown = page.locator(".entry").count()
        earlier.click()
        expect(page.locator(".entry")).not_to_have_count(shown)
    expect(page.get_by_role("log")).to_contain_text("You said: The first question")
    expect(page.get_by_text(answer, exact=True)).to_have_count(1)
    expect(page.locator(".transcript .date").first).to_contain_text(str(time.gmtime().tm_year))
