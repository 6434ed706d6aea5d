import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from world import finding_ids, flags

import ppaudit
from ppaudit.formats.stored import read_any_report, read_report
from ppaudit.runtime.cache import Cache, content_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.executors import run_all

RECIPE = {"references": 4, "epochs": 2, "learning_rate": 5e-3}


def references_in(cache):
    return {path: path.stat().st_mtime_ns for path in Path(cache).glob("reference-*")}


def figures(report):
    return [figure for attack in report.attacks for figure in (attack.auc.value, attack.tpr_at_fpr["0.01"].value)]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(*words, **options):
    return psutil.Popen(
        [sys.executable, "-m", *map(str, words), *flags(options)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_cache_reuses_by_content_and_mends_itself(world):
    members = Path("members.csv")
    members.write_bytes(world.few.read_bytes())
    options = world.small(**RECIPE, members=members, cache="cache", access="api")
    ppaudit.scan(world.model("bert"), **options | {"references": 2})
    first = references_in("cache")
    report = ppaudit.scan(world.model("bert"), **options)
    assert len(first) == 2 and first.items() < references_in("cache").items() and len(references_in("cache")) == 4
    assert Path("cache").stat().st_mode & 0o777 == 0o700
    for path in Path("cache").iterdir():
        path.write_bytes(path.read_bytes()[:-99] + bytes(99))
    assert ppaudit.scan(world.model("bert"), **options) == report
    members.write_text(members.read_text().replace(",heart", ",skin", 1))
    assert ppaudit.scan(world.model("bert"), **options) != report and len(references_in("cache")) == 8


def test_clearing_removes_only_our_entries(cli):
    Cache(Path("cache")).put("signals", content_key(1), {})
    Path("cache/mine.npz").touch()
    assert "signals: 1 entries" in cli("cache", cache="cache", clear=True).out
    assert [path.name for path in Path("cache").iterdir()] == ["mine.npz"]


def test_one_worker_two_workers_and_dask_agree_though_a_worker_is_killed(world):
    import distributed

    options = world.small(**RECIPE, max_records=100)
    expected = figures(ppaudit.scan(world.model("bert"), **options, cache="one"))
    assert figures(ppaudit.scan(world.model("bert"), **options | {"workers": 2}, cache="two")) == pytest.approx(
        expected, abs=1e-6
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    local, address = (
        {"host": "127.0.0.1", "no_dashboard": True, "dashboard_address": "127.0.0.1:0"},
        f"tcp://127.0.0.1:{port}",
    )
    started = [start("dask", "scheduler", **local, port=port)]
    started += [start("dask", "worker", address, **local, no_nanny=True, nthreads=1, name=f"w{at}") for at in range(2)]
    try:
        with distributed.Client(address, timeout=120) as client, ThreadPoolExecutor() as threads:
            client.wait_for_workers(2, timeout=120)
            workers = {worker["name"]: place for place, worker in client.scheduler_info()["workers"].items()}
            scan = threads.submit(ppaudit.scan, world.model("bert"), **options, scheduler=address, cache="dask")
            wait_for(lambda: client.processing()[workers["w0"]] or scan.done())
            started[1].kill()
            report = scan.result(300)
    finally:
        for process in started:
            if process.poll() is None:
                process.kill()
            process.communicate()
    assert report.verdict == "fail" and figures(report) == pytest.approx(expected, abs=1e-6)


def test_without_the_hub_the_demo_still_runs(cli, tmp_path, monkeypatch):
    """It follows the test above, whose two workers have imported torch already."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    ran = cli("demo", records=50, out=tmp_path / "demo")
    assert ran.status == 0 and "locally built" in ran.err and "demo/report/report.html" in ran.out
    compared = read_any_report(Path("demo/comparison")).models
    assert [model.name for model in compared] == ["teacher", "student", "fedavg", "dp"]
    assert read_any_report(Path("demo/protected")).proof.auc < 0.6


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_scan_leaves_no_process_loses_nothing_and_resumes(world, how):
    options = world.small(cache="cache", out="report")
    earlier = ppaudit.scan(world.model("bert"), **options)
    options |= RECIPE | {"epochs": 10, "access": "api"}
    # Under a time budget even a single worker is a process of its own.
    scan = start("ppaudit", "scan", world.model("bert"), **options, time_budget=60)
    wait_for(lambda: references_in("cache"))
    children = scan.children(recursive=True)
    scan.send_signal(how)
    assert scan.wait(60) == (2 if how == signal.SIGINT else -signal.SIGKILL)
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert children and "Traceback" not in scan.communicate()[1]
    assert read_report(Path("report/before-unfinished-scan")) == earlier
    if how == signal.SIGKILL:
        assert read_report(Path("report")).provisional
    else:  # exit status 2 takes the provisional report away too
        assert {path.parent.name for path in Path("report").rglob("*.*")} == {"before-unfinished-scan"}
    finished = references_in("cache")
    assert ppaudit.scan(world.model("bert"), **options).references.count == 4
    assert finished.items() < references_in("cache").items() and not Path("report/before-unfinished-scan").exists()


def test_a_worker_that_keeps_dying_is_a_clear_error():
    with pytest.raises(InputError, match="died twice"):
        list(run_all(os._exit, [1], workers=1))


def test_dry_run_and_time_budget(world, cli):
    ran = cli("scan", world.model("bert"), **world.small(**RECIPE), dry_run=True, cache="cache")
    assert "Training 4 reference models on 200 records" in ran.out and "about" in ran.out and not list(Path().iterdir())
    report = ppaudit.scan(world.model("safe"), **world.small(**RECIPE | {"epochs": 10_000}, time_budget=0.3))
    assert report.verdict == "inconclusive" and report.references is None and "time-budget" in finding_ids(report)
