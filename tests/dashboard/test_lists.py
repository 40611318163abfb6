"""The dashboard's lists: they are current, name services and causes, and lead somewhere."""

import time
from dataclasses import replace

import pyarrow as pa
import pytest
from support.browsing import HOSTILE, PHONE, SHOWN, column, serving
from support.lakes import NOON_NS, SECOND_NS, make_session
from support.programs import run_program, wait_for
from support.servers import BUCKET, aws_variables, s3_server
from support.synthetic_lake import BAD_DRIVER, write_lake

import aco
from aco.api.lake import open_lake
from aco.dashboard import refreshed
from aco.dashboard.catalog import Catalog
from aco.dashboard.search import parse_search, search_for
from aco.jobs.upload import upload
from aco.store.bundle import write_table
from aco.store.metadata import Incident, read_metadata, write_metadata

MS = 10**6


def with_request(folder, request_id):
    """Give a session's steps ids, and the last one an attribute."""
    steps = aco.open(folder).table("steps").drop_columns("step_id")
    write_table(folder, "steps", steps.append_column("step_id", [range(1, steps.num_rows + 1)]))
    attribute = {"step_id": [steps.num_rows], "key": ["request_id"], "text_value": [request_id]}
    write_table(folder, "attributes", pa.table(attribute | {"start_ns": [0], "end_ns": [0]}))
    return folder


def two_services(lake):
    """Neither has a model. "web api" gets 30% slower at its 31st session, and has an incident."""
    for hour in range(60):
        durations = [(10 if hour < 30 else 13) * MS + hour * 7919 % 50_000] * 3
        folder = make_session(
            lake, hour, durations, token=f"a{hour:02}", service="web api", host="h"
        )
        make_session(lake, hour, [2 * MS] * 3, token=f"b{hour:02}", service="mailer", host="h")
    with_request(folder, HOSTILE)
    folder = make_session(lake, 70, token="incident", service="web api", host="h")
    incident = Incident("outlier", "slow", 1000 + 29 * SECOND_NS, cause="cpu_throttling")
    write_metadata(folder, replace(read_metadata(folder), kind="incident", incident=incident))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    two_services(lake := tmp_path_factory.mktemp("lake"))
    with serving(lake) as url:
        yield url


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.locator("#matches").inner_text()


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ('service:"web api" 12:00', [("service", ":", "web api"), ("12", ":", "00")]),
        ("it's 'a b' \"c d", [("", "", "it's"), ("", "", "a b"), ("", "", "c d")]),
        ("path='/a b' =7f3 host:", [("path", "=", "/a b"), ("", "=", "7f3"), ("", "", "host:")]),
        (search_for(host=f'\\" {HOSTILE}'), [("host", ":", f'\\" {HOSTILE}')]),
    ],
)
def test_a_search_is_split_into_terms(query, terms):
    assert [(own.key, own.sign, own.value) for own in parse_search(query)] == terms


def test_a_live_session_is_listed_as_it_stands_and_its_tables_are_built_only_by_a_command():
    with aco.record() as recording:
        catalog = Catalog("sessions")
        for count in (1, 2):
            aco.begin().end()
            aco.flush()
            wait_for(
                lambda n=count: (
                    [own.count for own in catalog.current().lake.entries()[0].steps] == [n]
                )
            )
        assert catalog.last.lake.entries()[0].status == "recording"
        assert not (recording.path / "metrics").exists()
    assert open_lake().entries()[0].tables


@pytest.mark.full
def test_runs_that_no_command_has_read_are_complete_and_show_their_change(visitor):
    source = """
        for _ in range(5):
            request = aco.begin("request")
            time.sleep({})
            request.end()
    """
    for run in range(12):
        run_program(source.format(0.02 if run < 6 else 0.04))
    with serving("sessions") as url:
        page = visitor.open(url)
        assert column(page, "#sessions", 4) == ["5"] * 12
        assert page.locator("#sessions .badge").count() == 0
        page = visitor.open(url + "history")
        assert page.locator(".series tbody tr", has_text="slower").count() == 1


@pytest.mark.full
def test_a_list_that_is_slow_to_read_gives_its_age(visitor, monkeypatch):
    monkeypatch.setattr(refreshed, "_PATIENCE_S", 0)
    monkeypatch.setattr(refreshed, "_REST_RATIO", 10**6)
    make_session("lake")
    with serving("lake") as url:
        wait_for(lambda: "on its way" not in visitor.open(url).locator("#age").inner_text())
        monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 300 * SECOND_NS)
        page = visitor.open(url)
        assert "5 min ago" in page.locator("#age").inner_text()
        assert page.get_by_role("link", name="Reload").is_visible()


@pytest.mark.full
def test_services_without_a_model_are_kept_apart_and_history_leads_to_a_verdict(visitor, url):
    page = visitor.open(url + "fleet")
    assert sorted(column(page, "#latency", 1)) == ["mailer", "web api"]
    assert page.locator("#findings h2").inner_text() == "Too little evidence to compare hosts"
    page = visitor.open(url + "history")
    page.get_by_label("service").select_option("web api")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**service=web+api*")
    assert page.locator(".series h2").all_inner_texts() == ["web api / request"]
    page.locator(".series").get_by_role("link", name="Diff").click()
    assert page.locator(".lead .badge").inner_text().startswith("Regression")
    assert page.locator("#sides tr", has_text="runs").inner_text().split() == ["runs", "10", "10"]
    page = visitor.open(url + "sessions/a30")
    assert "-a29&new=" in page.get_by_role("link", name="the one before").get_attribute("href")


@pytest.mark.full
def test_incidents_show_and_find_their_own_time_and_cause(visitor, url):
    page = visitor.open(url + "incidents", **PHONE)
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(NOON_NS // SECOND_NS + 70 * 3600 + 29))
    assert (column(page, "#sessions", 1), column(page, "#sessions", 6)) == (
        [when],
        ["cpu_throttling"],
    )
    found = [search(page, text) for text in ("throttl", "cause:cpu_throttling", when, "cause:gc")]
    assert found == ["1 found."] * 3 + ["Nothing matches."]


def test_a_search_keeps_the_order_and_finds_a_request_by_its_attribute(visitor, url):
    page = visitor.open(url + "?sort=median")
    assert search(page, 'service:"web api" kind:recording 2026-03-03') == "24 found."
    assert column(page, "#sessions", 5) == ["10.0 ms"] * 18 + ["13.0 ms"] * 6
    assert column(page, "#sessions", 2)[0].strip() == "web api"
    for text in ("</script><img", search_for(request_id=HOSTILE).replace(":", "=", 1)):
        assert search(page, text) == "1 found."
        assert column(page, "#requests", 3) == [f"request_id {SHOWN}"]
    assert search(page, "mailer request_id=x") == "Nothing matches."


@pytest.mark.full
def test_sessions_are_chosen_across_pages_searches_and_orders(visitor, url):
    page = visitor.open(url + "?q=web+kind:recording")
    for number in range(4):
        page.locator("[name=new]").nth(number).check()
    page.get_by_role("link", name="Next").click()
    page.get_by_text("page 2 of 2").wait_for()
    for number in range(3):
        page.locator("#sessions [name=base]").nth(number).check()
    page.get_by_role("link", name="median").click()
    page.wait_for_url("**sort=-median*")
    search(page, "-a20")
    page.locator("#sessions [name=base]").check()
    assert "4 as base and 4 as new" in page.locator("#chosen").inner_text()
    page.get_by_role("button", name="Compare").click()
    assert page.locator(".lead .badge").inner_text().startswith("Regression")
    assert page.locator("#sides tr", has_text="runs").inner_text().split() == ["runs", "4", "4"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("path", "field", "kept", "problem"),
    [
        ("diff?base=a01+a02&new=nope", "base", "a01 a02", "no session 'nope'"),
        ("diff?base=a01", "base", "a01", "new side has no session"),
        ("fleet?since=lately&service=mailer", "service", "mailer", "lately"),
        ("?q=mailer&sort=mediam", "q", "mailer", "Did you mean median?"),
    ],
)
def test_a_mistake_keeps_the_form(visitor, url, path, field, kept, problem):
    page = visitor.open(url + path)
    assert page.locator(f"[name={field}]").input_value() == kept
    assert problem in page.locator("#mistake").inner_text()
    assert "the server responded with a status of 4" in visitor.trouble.pop()


@pytest.mark.full
def test_a_model_s_page_has_the_findings_that_name_it_and_each_leads_to_its_sessions(visitor):
    planted = write_lake("lake", hosts=32, days=10, models=2, noise=0.5)
    with serving("lake") as url:
        page = visitor.open(url + "fleet", **PHONE)
        sentences = column(page, "#findings", 2)
        for model in ("chat", "ranker"):
            page = visitor.open(f"{url}fleet?model={model}")
            named = {own for own in sentences if f" of {model}" in own}
            assert named <= set(column(page, "#findings", 2))
            assert named
        page = visitor.open(url + "fleet")
        page.locator("#findings tr", has_text="slow host").get_by_role(
            "link", name="Sessions"
        ).click()
        page.get_by_text("10 found").wait_for()
        assert set(column(page, "#sessions", 3)) == {planted.slow_host}
        page.go_back()
        page.locator("#drift").get_by_role("link", name=BAD_DRIVER[1]).click()
        page.get_by_text("found").wait_for()
        assert set(column(page, "#sessions", 3)) == set(planted.bad_driver_hosts)


@pytest.mark.full
def test_a_lake_in_s3_is_searched_compared_and_shown(visitor, monkeypatch, tmp_path):
    for hour in range(8):
        folder = make_session(
            "lake", hour, [(10 + hour // 4 * 5) * MS + hour] * 3, token=f"s{hour}", service="api"
        )
    with_request(folder, "7f3a")
    with s3_server(tmp_path) as port:
        for name, value in (aws_variables(port) | {"XDG_CACHE_HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        upload("lake", f"s3://{BUCKET}/prod")
        with serving(f"s3://{BUCKET}/prod") as url:
            page = visitor.open(url + "diff?base=s0+s1+s2+s3&new=s4+s5+s6+s7")
            assert page.locator(".verdict").inner_text() == "50.0% slower than the baseline"
            assert column(visitor.open(url + "fleet"), "#latency", 6) == ["24"]
            page = visitor.open(url)
            assert search(page, "request_id=7f3a") == "1 found."
            page.locator("#requests a").click()
            assert "7f3a" in page.locator("#summary").inner_text()
