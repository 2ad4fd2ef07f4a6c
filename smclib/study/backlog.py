"""A sweep's jobs: which comes next, how each has ended, how far the whole is, and whether its time is up."""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence

from tqdm.auto import tqdm

from smclib.engine.group import Event
from smclib.errors import in_notebook, say
from smclib.plans import cost
from smclib.store import Job
from smclib.study.worker import GRACE_SECONDS

EXIT_SECONDS = 2  # for the command to say what is left, and end


class Backlog:
    def __init__(self, jobs: Sequence[Job], wait: bool, deadline: float | None) -> None:
        self.waiting, self.open = deque(jobs), {job.run.id for job in jobs}
        self.outcomes: Counter[str] = Counter()
        self.failures: list[str] = []
        self._wait, self._deadline = wait, (deadline or math.inf) - EXIT_SECONDS
        self._stop_at = self._deadline - min(GRACE_SECONDS, (self._deadline - time.time()) / 4)
        self._busy_until: dict[str, float] = {}
        self._names = {job.run.id: str(job.run) for job in jobs}
        self._weights = {job.run.id: cost.seconds(job.run.config) for job in jobs}
        self._shares = dict.fromkeys(self.open, 0.0)
        self._logged = time.time()
        # Outside a notebook the bar shows only on a terminal, and a log gets a line a minute instead.
        self.bar = tqdm(
            desc=f"0/{len(jobs)} runs",
            total=sum(self._weights.values()) * 1.0001,
            bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]",
            disable=None,
            leave=False,
            delay=0 if in_notebook() else 1,
            miniters=0,
        )

    @property
    def goes_on(self) -> bool:
        self.bar.update(0)  # so that its clock ticks through a long epoch
        return bool(self.open) and time.time() < self._stop_at

    @property
    def grace(self) -> float:
        """The seconds that stopping may still take."""
        return max(0, min(GRACE_SECONDS, self._deadline - time.time()))

    def take(self) -> Job | None:
        if self.waiting and self._busy_until.get(self.waiting[0].run.id, 0) <= time.time():
            return self.waiting.popleft()
        return None

    def report(self, job: Job, event: Event) -> None:
        key, outcome = job.run.id, event.get("outcome")
        if outcome == "busy" and self._wait:  # another invocation has it: do the rest, and look again
            self._busy_until[key] = time.time() + 1
            self.waiting.append(job._replace(fresh=False))
            return
        if outcome:
            self.open.remove(key)
            self.outcomes[outcome] += 1
        elsewhere = self.outcomes["busy"]
        done = f"{self.outcomes.total() - elsewhere}/{len(self._weights) - elsewhere} runs"
        if outcome == "failed":
            self.failures.append(f"{self._names[key]}: {event['cause']}")
            self.bar.clear()
            say(f"Failed: {self._names[key]}")
        elif outcome and self.bar.disable and time.time() - self._logged > 60:
            self._logged = time.time()
            say(f"{done} are done.")
        share = 1 if outcome else event["epoch"]["epoch"] / job.run.config.epochs
        self.bar.set_description_str(done, refresh=False)
        self.bar.update(max(0, share - self._shares[key]) * self._weights[key])
        self._shares[key] = max(share, self._shares[key])
        if not self.open and not self.failures:  # a notebook's bar turns red if it is closed short of its total
            self.bar.n = self.bar.total
