"""Many runs, in real processes: the pool, two invocations, kills, and a Ray cluster on loopback."""

import json
import random
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import METHODS, SMC, alive, children, job, outcome, smc, wait_until

import smclib
from smclib import RunConfig, SMCError
from smclib.data import sources
from smclib.errors import OutOfTime
from smclib.plans import cost
from smclib.plans.profile import Profile
from smclib.store import Job, Store
from smclib.study import pool
from smclib.study import sweep as sweeping
from smclib.study.backlog import Backlog
from smclib.study.worker import Worker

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


def profile(defaults, arms, name="mine.yaml"):
    Path(name).write_text(json.dumps({"defaults": defaults, "experiments": {"one": {"arms": arms}}}))
    return [cell.run.config.settings() for cell in Profile(name).cells]


def test_a_job_array_shares_the_work_and_matches_a_sequence(tiny):
    settings = profile(tiny | {"epochs": 30, "seed": [0, 1]}, ["Vanilla", "SMC-2", "DLB", "ELR"])
    command = [*SMC, "reproduce", "mine.yaml", "--no-draw", "--workers", "1", "--minutes", "60"]
    tasks = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    logs = [task.communicate()[1] for task in tasks]
    assert [task.returncode for task in tasks] == [0] * 3 and not Path("figures/mine/report.html").exists()
    assert sum(int(re.search(r"and trained (\d+)", log)[1]) for log in logs) == 8
    assert stored() == in_sequence(settings)


def test_a_run_that_another_invocation_holds_is_left_till_last_and_waited_for(tiny):
    held, free = runs = plan([tiny, tiny | {"seed": 1}])
    with ThreadPoolExecutor(1) as thread:
        with Store().claim(held):
            waiting = thread.submit(sweeping.sweep, runs, Store(), workers=1)
            wait_until(lambda: Store().get(free))
            assert not waiting.done()
        assert waiting.result()["trained"] == 2


# Each step takes a while, however fast the machine is, until the file "hurry" exists.
SLOW = """
import os, time, smclib
class Slow(smclib.Method):
    def start_step(self, step):
        time.sleep(0 if os.path.exists("hurry") else 0.1)
"""


def test_a_sweep_run_as_slices_of_time_ends_like_one_left_alone(tiny, monkeypatch):
    # How far a slice gets depends on the machine. Here its time runs out while a run lingers in its eighth step.
    Path("slow.py").write_text(
        "import os, time, smclib\n"
        "class Slow(smclib.Method):\n"
        "    def start_step(self, step):\n"
        "        if step == 7 and not os.path.exists('hurry'):\n"
        "            open('lingering', 'w')\n"
        "            while os.path.exists('lingering'): time.sleep(0.01)\n"
        "            time.sleep(0.5)\n"
    )
    arms = {name: {"method": f"{name}+slow:Slow"} for name in ("smc+elr+mixup+ema", "softtarget", "dlb")}
    content = {
        "defaults": tiny | {"epochs": 5, "dropout": 0.1},
        "arms": arms,
        "experiments": {"one": {"arms": [*arms]}},
    }
    Path("mine.yaml").write_text(json.dumps(content))
    runs, positions, ask = [cell.run for cell in Profile("mine.yaml").cells], [], Worker.ask_to_stop
    clock = SimpleNamespace(time=lambda: 580 * Path("lingering").exists())
    monkeypatch.setattr("smclib.study.backlog.time", clock)
    monkeypatch.setattr(Worker, "ask_to_stop", lambda self: ask(self) or Path("lingering").unlink(missing_ok=True))
    for left in (3, 2, 1):
        with pytest.raises(OutOfTime, match=f"{left} runs left, 1 of them part-way"):
            sweeping.sweep(runs, Store(), workers=1, deadline=600)
        positions += [torch.load(path)["trainer"]["position"] for path in Path("runs/checkpoints").iterdir()]
    Path("hurry").touch()
    over = smc("reproduce", "mine.yaml", "--minutes", "0.001")
    assert over.returncode == 0 and "1 runs left" in over.stderr and not Path("figures/mine/report.html").exists()
    assert smc("reproduce", "mine.yaml", "--minutes", "60", "--no-draw").returncode == 0
    assert all(positions) and stored() == in_sequence(run.config.settings() for run in runs)


def test_the_time_limit_leaves_room_to_checkpoint_and_end(tiny, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1000
    backlog = Backlog([Job(*plan([tiny]))], True, deadline=1600)
    now = 1570
    assert backlog.goes_on
    now = 1574
    assert not backlog.goes_on and 20 < backlog.grace < 1600 - now


def test_a_run_that_another_invocation_is_training_is_not_counted_as_done(tiny, monkeypatch, capsys):
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1000
    theirs, ours, _ = jobs = [Job(run) for run in plan([tiny | {"seed": seed} for seed in range(3)])]
    backlog = Backlog(jobs, False, None)
    backlog.report(theirs, {"outcome": "busy"})
    now = 1100
    backlog.report(ours, {"outcome": "trained"})
    assert "1/2 runs are done" in capsys.readouterr().err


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


def test_a_bad_run_stops_the_sweep_before_any_is_trained(tiny):
    with pytest.raises(SMCError, match="has only"):
        sweeping.sweep(plan([tiny, tiny | {"test_size": 9999, "epochs": 1}]), Store())
    assert stored() == {}


@pytest.mark.parametrize(("device", "first"), [("cuda", "vgg19_bn"), ("cpu", "resnet56")])
def test_wherever_a_sweep_is_cut_at_most_one_comparison_is_half_trained(device, first):
    cells = [cell for cell in Profile("paper").cells if cell.role != "imagenet"]
    order = cost.cheapest_first(cells, device)
    assert sorted(run.id for run in order) == sorted({cell.run.id for cell in cells})
    table1 = [(run.config.model, run.config.data, run.config.seed) for run in order[:18]]
    assert table1 == [(first, "cifar100", seed) for seed in range(3) for _ in range(6)]
    comparisons = {}
    for cell in cells:
        config = cell.run.config
        comparisons.setdefault((cell.experiment, config.model, config.label_noise, config.seed), set()).add(cell.run.id)
    done, unfinished = set(), None
    for run in order:  # each run either starts a comparison, or goes on with one that the last run left unfinished
        done.add(run.id)
        candidates = [ids for ids in unfinished or comparisons.values() if run.id in ids]
        assert candidates
        unfinished = None if any(ids <= done for ids in candidates) else candidates


def test_workers_follow_cores_memory_gpus_and_the_users_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda **options: 8)
    monkeypatch.setattr(pool, "allowed_bytes", lambda: 14_000 * 2**20)
    small, large = (plan({"model": model, "seed": s} for s in range(9)) for model in ("resnet8", "densenet100_12"))
    assert pool.slots(small, "cpu") == [("cpu", 1, False)] * 8
    assert pool.slots(large, "cpu") == [("cpu", 4, False)] * 2
    assert pool.slots(small, "cpu", workers=1) == [("cpu", 8, False)]
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "3")
        patch.setattr(torch, "get_num_threads", lambda: 3)  # as torch would have read it
        assert pool.slots(small, "cpu", workers=1) == [("cpu", 3, False)]
    monkeypatch.setattr(pool, "find_device", lambda name: torch.device("cuda:0"))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert pool.slots(large) == [("cuda:0", 4, True), ("cuda:1", 4, True)]
    assert pool.slots(large, workers=1) == [("cuda:0", 8, False)]


@pytest.mark.parametrize(
    ("listing", "limited"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job\n0::/", "memory/job/memory.limit_in_bytes")],
)
def test_the_memory_limit_is_that_of_the_processs_own_cgroup(listing, limited, tmp_path):
    files = {"proc/self/cgroup": listing, f"sys/fs/cgroup/{limited}": 100 * 2**20, "sys/fs/cgroup/memory.max": "max"}
    for name, content in (files | {"sys/fs/cgroup/another/memory.max": 1}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert pool.allowed_bytes(tmp_path) == 100 * 2**20


def test_runs_that_were_together_in_a_crashed_worker_are_tried_again_singly(tiny, capsys):
    Path("crashing.py").write_text(
        "import os, smclib\n"
        "from smclib.engine.group import Group\n"
        "sharing = lambda group: any(attempt.job.shares_device for attempt in group.attempts)\n"
        "def crowded(group, turn=Group.turn):\n"
        "    if len(group) == 3: os._exit(7)\n"
        "    if not sharing(group): turn(group)\n"
        "class Crowded(smclib.Method):\n"
        "    def start_step(self, step):\n"
        "        Group.turn, Group.has_room = crowded, property(lambda group: sharing(group) or not len(group))\n"
    )
    runs = plan(tiny | {"method": "crashing:Crowded", "seed": seed} for seed in range(3))
    backlog = Backlog([Job(run) for run in runs], True, None)
    pool.Pool(backlog, Store(), [pool.Slot("cpu", 1, True)]).drive()
    assert backlog.outcomes == {"trained": 3} and "with 3 at once" in capsys.readouterr().err


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_a_sweep_killed_at_random_moments_ends_like_one_left_alone(tiny, kills, monkeypatch):
    # Checkpointing at every epoch makes a kill likely to land in the middle of a write.
    # The pause in each forward pass leaves work for the last kill, however fast the machine is.
    Path("eager.py").write_text(
        "import time, smclib, smclib.engine.attempt\nsmclib.engine.attempt.MAX_LOST_SECONDS = 0\n"
        "def net(num_classes):\n"
        "    model = smclib.build_model('tiny_vgg', num_classes)\n"
        "    model.register_forward_pre_hook(lambda *_: time.sleep(0.003))\n"
        "    return model\n"
    )
    monkeypatch.setattr("smclib.engine.attempt.MAX_LOST_SECONDS", 0)
    settings = [
        tiny | {"model": "eager:net", "method": method, "epochs": 12 + kills * 4}
        for method in METHODS[-4 - kills // 4 :]
    ]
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


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python yet")
def test_ray_with_a_time_limit_and_a_node_killed_matches_a_sequence(tiny, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray to loopback
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    Path("slow.py").write_text(SLOW.replace('"hurry"', repr(str(Path("hurry").resolve()))))
    import ray
    from ray.cluster_utils import Cluster

    # Even with the dashboard and reporting off, this process would ask cloud metadata addresses where it is running.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda self, **options: None)

    node = {"object_store_memory": 80 * 2**20, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 5}
    cluster = Cluster(True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False, "_system_config": checks})
    try:
        doomed, _ = (cluster.add_node(num_cpus=1, **node) for _ in range(2))
        raylet, report, seen = doomed.all_processes["raylet"][0].process, Backlog.report, {}
        settings = [tiny | {"method": f"{method}+slow:Slow", "epochs": 30} for method in METHODS[:4]]

        def once_both_train(action):
            def watch(self, job, event):
                report(self, job, event)
                if event.get("epoch", {}).get("epoch", 0) > seen.setdefault("begun", {}).get(job.run.id, 0):
                    seen["begun"][job.run.id] = event["epoch"]["epoch"]
                    seen.setdefault(action, set()).add(job.run.id)
                    if len(seen[action]) == 2 and not seen.get((action, "done")):
                        seen[action, "done"] = True
                        action(self)

            monkeypatch.setattr(Backlog, "report", watch)

        def run_out(backlog):
            seen["actors"] = [actor["State"] for actor in ray._private.state.actors().values()]
            backlog._stop_at = 0

        def kill(backlog):
            raylet.kill()
            Path("hurry").touch()

        once_both_train(run_out)
        with pytest.raises(OutOfTime, match="4 runs left, 2 of them part-way"):
            sweeping.sweep(plan(settings), Store(), ray=cluster.address, deadline=time.time() + 600)
        assert seen["actors"].count("ALIVE") == 2 < len(seen["actors"])  # an autoscaler would see the rest
        for path in Path("runs/checkpoints").iterdir():  # a mark that only a resumed run can carry into its record
            content = torch.load(path)
            content["trainer"]["seconds"]["startup"] = 10_000
            torch.save(content, path)
        once_both_train(kill)
        assert sweeping.sweep(plan(settings), Store(), ray=cluster.address)["trained"] == 4
    finally:
        cluster.shutdown()
    assert seen[kill, "done"] and sum(record["cost"]["startup_seconds"] >= 10_000 for record in Store()) == 2
    assert stored() == in_sequence(settings)


def test_a_finished_sweep_fills_its_bar(tiny):
    backlog = Backlog([ours := job(**tiny)], wait=True, deadline=None)
    backlog.report(ours, {"outcome": "trained"})
    assert backlog.bar.n == backlog.bar.total > 0  # or JupyterLab would paint it red
