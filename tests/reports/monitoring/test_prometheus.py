"""The metrics, and the manual's recipe with a real Prometheus on loopback."""

import contextlib
import json
import subprocess
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from sample_traces.simulator.step_logs import OVERDUE, Logs
from tests.capture.jobs import free_port
from tests.command import commscope


def metrics(run):
    families = text_string_to_metric_families(commscope("status", run, "--prometheus", "-").stdout)
    return {(own.name, *sorted(own.labels.values())): own.value for family in families for own in family.samples}


def test_the_series_do_not_depend_on_ranks_or_incidents_and_a_name_stays_text(tmp_path):
    name, many = 'a"} 1\nb', Logs(ranks=64)
    for rank, step in enumerate((40, 53, 91, 150, 277)):
        many.delay(rank, step, 800)
    many.write(tmp_path / "many" / name)
    Logs().delay(2, 150, 800).write(tmp_path / name)
    found = metrics(tmp_path / name)
    assert found.keys() == metrics(tmp_path / "many" / name).keys()
    assert found["commscope_lost_seconds", 'a"} 1 b', "stalls"] == 0.8
    assert found["commscope_last_incident_rank", 'a"} 1 b', "stall"] == 2


def test_the_manuals_rules_fire_for_a_hung_job_and_not_for_a_healthy_one(prometheus, samples, tmp_path):
    began_ns = time.time_ns() - 130 * 10**9
    Logs(began_ns=began_ns).write(tmp_path / "hung", ending=OVERDUE, open_s=100)
    Logs(began_ns=began_ns).write(tmp_path / "healthy")
    for name in ("hung", "healthy"):
        commscope("status", tmp_path / name, "--prometheus", tmp_path / f"{name}.prom")
    exporter_at, server_at = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(samples.parent / "docs/commscope.rules.yml")],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter_at]}]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    server, exporter = prometheus
    textfile = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    commands = (
        [exporter, f"--web.listen-address={exporter_at}", *textfile],
        [server, f"--web.listen-address={server_at}", "--config.file=config.yml", "--storage.tsdb.path=data"],
    )
    alerts, deadline = set(), time.monotonic() + 60
    with contextlib.ExitStack() as cleanup:
        for command in commands:
            cleanup.callback(cleanup.enter_context(subprocess.Popen(command, cwd=tmp_path)).kill)
        while len(alerts) < 2 and time.monotonic() < deadline:
            time.sleep(0.2)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with contextlib.suppress(OSError), direct.open(f"http://{server_at}/api/v1/alerts") as answer:
                alerts = {
                    (own["labels"]["alertname"], own["labels"]["run"]) for own in json.load(answer)["data"]["alerts"]
                }
    assert alerts == {("TrainingHangs", "hung"), ("TrainingIncident", "hung")}
