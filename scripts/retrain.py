"""Audit a profile's published records: pick some at random, train them again from scratch, and compare."""

import argparse
import json
import math
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from scipy.special import stdtrit

from smclib.engine.run import execute
from smclib.errors import SMCError
from smclib.files import check_writable, write_text
from smclib.plans import tuning
from smclib.plans.profile import Profile
from smclib.store import Job, Record, Store, read_lines, results_file, serialise


def seeds_spread(record: Record, published: list[Record]) -> float:
    """The gap that two seeds stay within, 95 times in 100.

    A run's own two or three seeds may all but tie, so this pools every arm with its data, model and label noise.
    """
    alike = ("data", "model", "train_size", "label_noise")
    arms = defaultdict(list)
    for other in published:
        if other["status"] == "finished" and all(other["config"].get(k) == record["config"].get(k) for k in alike):
            arms[json.dumps(other["config"] | {"seed": 0}, sort_keys=True)].append(other["test_accuracy"])
    freedom = sum(len(seeds) - 1 for seeds in arms.values())
    squares = sum(len(seeds) * statistics.pvariance(seeds) for seeds in arms.values())
    return float(stdtrit(freedom, 0.975)) * math.sqrt(2 * squares / freedom) if freedom else 0.0


def judge(old: Record, new: Record, published: list[Record]) -> tuple[bool, str]:
    """Whether the two agree: in every number on the same kind of CPU, else within the seeds' spread."""
    if all(new[key] == old[key] for key in old.keys() - {"config", "cost", "commit", "machine", "versions"}):
        return True, "identical in every number"
    same_kind = old["machine"] == new["machine"] and old["versions"]["torch"] == new["versions"]["torch"]
    if same_kind and new["machine"]["device"] == "cpu":
        return False, f"it differs on the same kind of machine; it was made at commit {old['commit']}"
    if "diverged" in (old["status"], new["status"]):
        return old["status"] == new["status"], f"{old['status']}, then {new['status']}"
    gap, spread = abs(old["test_accuracy"] - new["test_accuracy"]), seeds_spread(old, published)
    return gap <= spread, f"{gap:.2f} apart, where the seeds' spread is {spread:.2f}"


def audit(profile: Profile, count: int, seed: int, scratch: Store) -> bool:
    path = results_file(profile.name)
    published = {record["id"]: record for record in read_lines(path)} if path.exists() else {}
    every = profile.select(profile.experiments)
    planned = [*tuning.decided(every, Store(scratch.folder, path)), *tuning.trials(every)]
    cells = {cell.run.id: cell for cell in reversed(planned) if cell.run.id in published}
    if not 1 <= count <= len(cells):
        raise SMCError(f"cannot pick {count} of the {len(cells)} records that {profile.name} has published")
    print("| Record | Run | Published | Retrained | Agrees |\n|---|---|---|---|---|", flush=True)
    agreements = []
    for key in random.Random(seed).sample(sorted(cells), count):
        arm, run, old = cells[key].arm, cells[key].run, published[key]
        execute(Job(run, threads=old["machine"]["threads"] if old["machine"]["device"] == "cpu" else None), scratch)
        new = scratch.get(run)
        assert new is not None
        agrees, why = judge(old, new, list(published.values()))
        agreements.append(agrees)
        name = f"{arm}, {run.config.data}, noise {run.config.label_noise:g}, seed {run.config.seed}"
        scores = " | ".join(f"{record['test_accuracy']} ({record['machine']['precision']})" for record in (old, new))
        print(f"| `{key}` | {name} | {scores} | {'Yes' if agrees else 'No'}: {why} |", flush=True)
    return all(agreements)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", nargs="?", default="small")
    parser.add_argument("--count", type=int, default=3, help="how many records to pick")
    parser.add_argument("--seed", type=int, default=0, help="of the pick")
    parser.add_argument("--out", type=Path, help="a file to keep the retrained records in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            if options.out:
                check_writable(options.out.parent)
            agreed = audit(Profile(options.profile), options.count, options.seed, Store(folder))
            if options.out:
                write_text(options.out, "".join(map(serialise, Store(folder))))
            sys.exit(not agreed)
        except SMCError as error:
            sys.exit(f"error: {error}")
