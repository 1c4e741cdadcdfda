"""A team drops files into a folder, the schedule retrains, and two browser tabs explain what happened."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

MARKUP = "<img/src=x/onerror=alert(1)>[a](http://elsewhere.example)|**$x$"
CONFIG = "name: {0}\nsource: corpus/\ndev: dev.conll\ntest: none\nmodels: [hmm, crf]\nquiet_seconds: 1\n"


def post(url, body, auth=None):
    """On SQLite, Prefect's server asks its clients to come again while another one is writing."""
    for _ in range(20):
        if (answer := httpx.post(url, json=body, auth=auth, trust_env=False, timeout=60)).status_code != 503:
            break
        time.sleep(0.5)
    assert answer.is_success, answer.text
    return answer.json()


class Up:
    def __init__(self, site, *configs):
        self.site, self.ports = site, site.free_ports(2)
        self.process = site.seqloom("up", *configs, "--prefect-port", self.ports[0], "--mlflow-port", self.ports[1])
        self.process.until("MLflow:")
        self.prefect, self.mlflow = (f"http://127.0.0.1:{port}" for port in self.ports)
        self.secret = (site.home / "prefect/secret").read_text().strip()

    def post(self, path, **body):
        return post(f"{self.prefect}/api{path}", body, tuple(self.secret.split(":")))

    def start(self, deployment, **body):
        (key,) = self.site.query("prefect", "select id from deployment where name = ?", deployment)
        return self.post(f"/deployments/{key}/create_flow_run", **body)["id"]

    def reaches(self, flow_run, state):
        sql = "select 1 from flow_run where id = ? and state_type = ?"
        self.process.until(lambda: self.site.query("prefect", sql, flow_run, state))


@pytest.fixture(scope="module")
def up(shared_site, lesson):
    site, tags = shared_site, ["名词", "PRP$", ",", MARKUP]
    (site.folder / "pos.yaml").write_text(
        CONFIG.format("pos") + "schedule: {cron: '* * * * *', timezone: Asia/Shanghai}\n"
    )
    (site.folder / "slow.yaml").write_text(CONFIG.format("slow") + "crf: {epochs: 1000000, patience: 1000000}\n")
    lesson(site.folder / "dev.conll", range(600), 100, seed=9, tags=tags)
    lesson(site.folder / "corpus/monday.conll", range(200), tags=tags)
    site.seqloom("train", "--config", "pos.yaml", "--json").result()
    lesson(site.folder / "corpus/tuesday.conll", range(200, 500), tags=tags)
    with lesson(site.folder / "corpus/half.conll", range(9), tags=tags).open("a") as copying:
        copying.write("词7")
        copying.flush()
        made = Up(site, "pos.yaml", "slow.yaml")
        made.process.until("pos/2 is the new champion")
        (site.folder / "corpus/half.conll").unlink()
    return made


def test_up_says_where_it_is_and_stays_small(up):
    assert up.prefect in up.process.out[0] and up.mlflow in up.process.out[1] and up.secret not in up.process.said
    services = [own for own in up.process.survivors() if "prefect.engine" not in own.cmdline()]
    assert sum(own.memory_info().rss for own in services) < 1.5e9
    listening = [own.laddr for process in services for own in process.net_connections() if own.status == "LISTEN"]
    assert {own.ip for own in listening} == {"127.0.0.1"}
    assert "left for the next run: " in "".join(up.site.query("prefect", "select message from log"))


def test_both_servers_refuse_strangers(up):
    assert (up.site.home / "prefect/secret").stat().st_mode & 0o777 == 0o600
    with httpx.Client(trust_env=False, auth=tuple(up.secret.split(":"))) as web:
        assert web.post(f"{up.prefect}/api/flows/filter", auth=None).status_code == 401
        assert web.get(f"{up.mlflow}/ajax-api/3.0/mlflow/assistant/config").status_code == 403
        for url in (f"{up.prefect}/api/flows/filter", f"{up.mlflow}/api/2.0/mlflow/experiments/search"):
            assert web.post(url, json={"max_results": 1} if "mlflow/" in url else {}).status_code == 200
            for header in (
                {"Origin": "https://elsewhere.example"},
                {"Origin": "http://localhost:1"},
                {"Host": "elsewhere.example"},
            ):
                assert web.post(url, json={}, headers=header).status_code == 403


def test_a_busy_port_and_a_second_up_are_explained(up, site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = site.seqloom("up", "--prefect-port", site.free_port(), "--mlflow-port", port := taken.getsockname()[1])
        assert busy.end() == 2 and f"Port {port} is busy" in busy.said and "--mlflow-port" in busy.said
    assert (second := up.site.seqloom("up")).end() == 2 and up.prefect in second.said


def test_two_tabs_and_the_report_explain_the_night(up):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (browser := os.environ.get("SEQLOOM_TEST_BROWSER") or shutil.which("chromium")):
        pytest.skip("there is no chromium")
    expect, site = playwright.expect, up.site
    expect.set_options(timeout=60_000)
    (night,) = site.query(
        "prefect", "select flow_run_id from artifact where key = 'results' and data like '%new champion%'"
    )
    offline = [
        "--disable-background-networking",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with (
        playwright.sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=browser, args=offline)) as chromium,
    ):
        page, dialogs = chromium.new_page(viewport={"width": 1400, "height": 1000}), []
        page.on("dialog", dialogs.append)
        page.goto(f"{up.prefect}/runs/flow-run/{night}")
        page.locator("input").fill(up.secret)
        page.keyboard.press("Enter")
        page.get_by_role("tab", name="Task Runs").click()
        expect(page.get_by_text("train crf on pos").first).to_be_visible()

        def open_artifact(key):
            (found,) = site.query("prefect", "select id from artifact where flow_run_id = ? and key = ?", night, key)
            page.goto(f"{up.prefect}/artifacts/artifact/{found}")

        open_artifact("data-report")
        expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
        assert page.locator("a[href*=elsewhere], img[src=x]").count() == 0
        open_artifact("confusion")
        page.wait_for_function("document.querySelector('img[src^=\"data:image/svg\"]')?.naturalWidth > 0")
        open_artifact("results")
        expect(page.get_by_role("cell", name="hmm", exact=True)).to_be_visible()
        links = [
            page.get_by_role("link", name=name).get_attribute("href")
            for name in ("crf in MLflow", "hmm in MLflow", "The full report")
        ]
        (deployment,) = site.query("prefect", "select id from deployment where name = 'pos'")
        page.goto(f"{up.prefect}/deployments/deployment/{deployment}/run")
        expect(page.get_by_text("Training files, folders, globs")).to_be_visible()

        page.goto(links[0])
        assert night in page.get_by_role("link", name="This run in Prefect").get_attribute("href")
        runs = [link.rpartition("/")[2].partition("?")[0] for link in links[:2]]
        page.goto(f'{up.mlflow}/#/compare-runs?runs={json.dumps(runs)}&experiments=["1"]')
        expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
        expect(page.get_by_text("dev_f1/PRP.24.").first).to_be_attached()
        page.goto(links[2])
        expect(page.frame_locator("iframe").get_by_text("pos/2 is the new champion")).to_be_visible()

        report = next(
            own
            for own in site.home.glob("artifacts/report/*/*/report.html")
            if "new champion" in own.read_text("utf-8")
        )
        page, requests = chromium.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        expect(page.get_by_role("cell", name=MARKUP, exact=True).first).to_be_visible()
        expect(page.get_by_role("cell", name="名词", exact=True).first).to_be_visible()
        drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).map(image => image.alt)")
        assert set(drawn) == {"curves", "dev-confusion", "zipf"} and not dialogs
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_runs_of_one_config_never_overlap_and_can_be_cancelled(up):
    site, first = up.site, up.start("slow")
    up.process.until(lambda: site.query("prefect", "select 1 from task_run where name = 'train crf on slow'"))
    up.reaches(up.start("slow"), "CANCELLED")
    up.post(f"/flow_runs/{first}/set_state", state={"type": "CANCELLING"})
    up.reaches(first, "CANCELLED")
    up.process.until(": stopped.")
    assert site.query("mlflow", "select status from runs where name like 'slow %'") == ["KILLED"]


def test_stopping_ends_a_run_and_downtime_leads_to_one_catch_up(up):
    site, running = up.site, up.start("slow")
    up.process.until(
        lambda: site.query(
            "prefect", "select 1 from task_run where flow_run_id = ? and name like 'train crf%'", running
        )
    )
    assert up.process.end(signal.SIGINT) == 0 and "Traceback" not in up.process.said
    assert site.query("prefect", "select state_type from flow_run where id = ?", running) == ["CANCELLED"]
    assert site.unfinished() == []

    with closing(sqlite3.connect(site.home / "prefect/prefect.db")) as database, database:  # a day passes
        late = (
            "set expected_start_time = datetime('now', '-1 day'), next_scheduled_start_time = datetime('now', '-1 day')"
        )
        assert database.execute(f"update flow_run {late} where state_type = 'SCHEDULED'").rowcount > 2
    (site.folder / "pos.yaml").write_text(CONFIG.format("pos") + "schedule: 0 0 29 2 *\n")
    before = len(site.states()[0])
    again = Up(site, "pos.yaml")
    again.process.until("Nothing has changed: pos/2 stays champion")
    again.process.end(signal.SIGKILL)
    assert site.states()[0][before:] == ["COMPLETED"] and len(site.query("mlflow", "select 1 from model_versions")) == 2
    assert not site.query(
        "prefect", "select 1 from flow_run where state_type = 'SCHEDULED' and expected_start_time < datetime()"
    )
    assert dict(site.query("prefect", "select name, paused from deployment")) == {"pos": 0, "slow": 1, "any-folder": 0}


def test_prefect_yaml_deploys_to_a_teams_own_server(site, lesson):
    lesson(site.folder / "corpus/a.conll", range(200))
    (site.folder / "inbox").mkdir(), (site.folder / "inbox/new.txt").write_text("词1 词2\n", "utf-8")
    text = (Path(__file__).parents[2] / "prefect.yaml").read_text()
    (site.folder / "prefect.yaml").write_text(
        text.replace("trials: 20", "trials: 2")
        .replace("keep: 10", "models: [hmm]")
        .replace(' * * *"', ' * * *", active: false')
    )
    port = site.free_port()
    site.environment |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_HOME": str(site.folder / "team")}
    site.environment |= {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT_WORKER_QUERY_SECONDS": "1"}
    server = site.python("-m", "prefect", "server", "start", "--port", port)

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server.until(answers)
    site.python("-u", "-m", "prefect", "worker", "start", "--pool", "seqloom", "--type", "process").until("started")
    deploying = site.python("-m", "prefect", "--no-prompt", "deploy", "--all", SEQLOOM_PROJECT=str(site.folder))
    assert deploying.end() == 0, deploying.said
    with httpx.Client(base_url=site.environment["PREFECT_API_URL"], trust_env=False, timeout=60) as web:
        for name in ("seqloom-train/retrain", "seqloom-train/sweep", "seqloom-apply/apply"):
            deployment = web.get(f"/deployments/name/{name}").json()["id"]
            created = post(f"{web.base_url}deployments/{deployment}/create_flow_run", {})
            run = f"/flow_runs/{created['id']}"
            server.until(lambda run=run: web.get(run).json().get("end_time"))
            assert web.get(run).json()["state_type"] == "COMPLETED", web.get(run).json()["state"]
    assert json.loads((site.folder / "tagged/new.txt.jsonl").read_text("utf-8"))["tags"]
