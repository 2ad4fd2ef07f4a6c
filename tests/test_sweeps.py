"""Many runs, in real processes: the pool, two invocations, kills, and a Ray cluster on loopback."""

import json
import random
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import METHODS, alive, children, outcome, wait_until

import smclib
from smclib import RunConfig, SMCError
from smclib.data import sources
from smclib.store import Store
from smclib.study import sweep as sweeping

SCRIPT = """
import json, sys
from smclib import RunConfig, cli
from smclib.data import sources
from smclib.store import Store
from smclib.study.sweep import sweep
runs = sources.identify(RunConfig.of(**each) for each in json.loads(sys.argv[1]))
cli.app = lambda: sweep(runs, Store("runs"), workers=2)
cli.main()
"""


def plan(settings):
    return sources.identify(RunConfig.of(**each) for each in settings)


def start(settings):
    return subprocess.Popen([sys.executable, "-c", SCRIPT, json.dumps(settings)], stderr=subprocess.PIPE, text=True)


def stored(folder="runs"):
    return {record["id"]: outcome(record) for record in Store(folder)}


def in_sequence(settings):
    for each in settings:
        smclib.train(runs="sequence", **each)
    return stored("sequence")


def test_two_invocations_share_the_work_and_match_a_sequence(tiny):
    settings = [tiny | {"method": method, "epochs": 25} for method in METHODS]
    logs = [process.communicate()[1] for process in (start(settings), start(settings))]
    counts = [tuple(map(int, re.search(r"Reused (\d+) runs and trained (\d+)", log).groups())) for log in logs]
    assert [sum(pair) for pair in counts] == [10, 10] and counts[0][1] + counts[1][1] == 10
    assert stored() == in_sequence(settings)


def test_a_crash_is_reported_and_the_other_runs_go_on(tiny):
    Path("crashing.py").write_text(
        "import os, smclib\n"
        "class Killed(smclib.Method):\n    def loss(self, batch): print('noise'); os.kill(os.getpid(), 9)\n"
        "class Greedy(smclib.Method):\n    def loss(self, batch): batch.view.new_empty(2**50)\n"
    )
    runs = plan(tiny | {"method": method} for method in ("crashing:Killed", "crashing:Greedy", "vanilla", "lsr"))
    with pytest.raises(SMCError, match=r"(?s)2 of 4 runs failed.*Killed.*lack of memory.*Greedy.*allocate"):
        sweeping.sweep(runs, Store(), workers=1)
    assert sorted(smclib.load_records().method) == ["lsr", "vanilla"]


def test_the_longest_run_goes_first_and_a_bad_one_stops_the_sweep_before_any(tiny):
    with pytest.raises(SMCError, match="has only"):
        sweeping.sweep(plan([tiny | {"epochs": 99}, tiny | {"test_size": 9999, "epochs": 1}]), Store())
    assert stored() == {}
    runs = plan(tiny | {"epochs": epochs} for epochs in (1, 9, 4))
    sweeping.sweep(runs, Store(), workers=1)
    assert sorted(runs, key=lambda run: Store().record_path(run).stat().st_mtime_ns) == [runs[1], runs[2], runs[0]]


def test_workers_follow_cores_memory_and_gpus(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda **options: 8)
    monkeypatch.setattr(sweeping, "_memory_megabytes", lambda: 12_000)
    small, large = (plan({"model": model, "seed": s} for s in range(9)) for model in ("resnet8", "densenet100_12"))
    assert sweeping.slots(small, "cpu") == [("cpu", 1)] * 8
    assert sweeping.slots(large, "cpu") == [("cpu", 4)] * 2
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert sweeping.slots(large) == [("cuda:0", 4), ("cuda:1", 4)]


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_a_sweep_killed_at_random_moments_ends_like_one_left_alone(tiny, kills, monkeypatch):
    # Checkpointing at every epoch makes a kill likely to land in the middle of a write.
    # The pause in each forward pass leaves work for the last kill, however fast the machine is.
    Path("eager.py").write_text(
        "import time, smclib, smclib.engine.run\nsmclib.engine.run.MAX_LOST_SECONDS = 0\n"
        "def net(num_classes):\n"
        "    model = smclib.build_model('tiny_vgg', num_classes)\n"
        "    model.register_forward_pre_hook(lambda *_: time.sleep(0.003))\n"
        "    return model\n"
    )
    monkeypatch.setattr("smclib.engine.run.MAX_LOST_SECONDS", 0)
    settings = [tiny | {"model": "eager:net", "method": method, "epochs": 12 + kills * 4} for method in METHODS]
    chance = random.Random(0)
    for number in range(kills):
        began, process = time.time(), start(settings)
        wait_until(
            lambda began=began: Path("runs/checkpoints").exists() and Path("runs/checkpoints").stat().st_mtime > began
        )
        workers = children(process.pid, "smclib.study.worker")
        time.sleep(chance.uniform(0, 0.3))
        process.send_signal([signal.SIGKILL, signal.SIGTERM, signal.SIGINT][number % 3])
        assert process.wait(60) != 0 and len(workers) == 2
        wait_until(lambda workers=workers: not alive(workers), 20)
        process.communicate()  # only now: it would wait for any worker that still held the pipe
    assert "trained" in start(settings).communicate()[1]
    assert stored() == in_sequence(settings)
    assert list(Path("runs/checkpoints").iterdir()) == []


def test_ray_with_a_node_killed_matches_a_sequence(tiny, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray to loopback
    from ray.cluster_utils import Cluster

    # Even with the dashboard and reporting off, this process would ask cloud metadata addresses where it is running.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda self, **options: None)

    node = {"object_store_memory": 80 * 2**20, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 5}
    cluster = Cluster(True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False, "_system_config": checks})
    try:
        doomed, _ = (cluster.add_node(num_cpus=1, **node) for _ in range(2))
        raylet, busy = doomed.all_processes["raylet"][0].process, []

        def kill():
            wait_until(stored)
            busy.extend(wait_until(lambda: children(raylet.pid, "_on_node")))
            raylet.kill()

        killer = threading.Thread(target=kill)
        killer.start()
        settings = [tiny | {"method": method, "epochs": 30} for method in METHODS[:6]]
        assert sweeping.sweep(plan(settings), Store(), ray=cluster.address)["trained"] == 6
        killer.join()
    finally:
        cluster.shutdown()
    assert busy
    assert stored() == in_sequence(settings)
