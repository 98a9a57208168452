"""How the minutes of a search are shared out."""

import math
import time
from dataclasses import dataclass

from relive.training.workers import Workers
from relive.tuning.record import Record

_WHOLE_RUNS, _RUNS_IN_A_ROW = 40, 10
"""A trial is short enough for this many in all, and for this many on each worker."""
_ENOUGH_SEEDS, MOST_SEEDS = 5, 10
"""Of the confirmation."""
PLAYOFF_SEEDS, _PLAYOFF_SHARE = 5, 0.18
_HUNG = 5
"""A run that takes this many times as long as usual has hung."""
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Budget:
    """Moments are those of `time.monotonic`."""

    end: float
    workers: Workers

    @property
    def jobs(self) -> int:
        """How many runs train at once."""
        return self.workers.count

    @property
    def left(self) -> float:
        """The seconds until the end."""
        return self.end - time.monotonic()

    @property
    def trial_seconds(self) -> float:
        """How long a trial may train, if the search is to begin now."""
        return self.left / max(_WHOLE_RUNS / self.jobs, _RUNS_IN_A_ROW)

    def for_confirmation(self, record: Record) -> float:
        """The seconds to keep for confirming: for five seeds, or for more if they are cheap."""
        winner = record.winner
        runs = record.seconds_for({}), record.seconds_for(winner.changes if winner else {})
        enough, most = (
            seeds * sum(runs) / self.jobs + max(runs) for seeds in (_ENOUGH_SEEDS, MOST_SEEDS)
        )
        return min(max(enough, min(most, record.shared_seconds / 4)), record.shared_seconds / 2)

    def for_playoff(self, record: Record) -> float:
        """The seconds to keep for the finalists' runs, in whole rounds of one seed each."""
        runs = [record.seconds_for(trial.changes) for trial in record.finalists]
        if len(runs) < 2:
            return 0
        one_round = max(sum(runs) / self.jobs, max(runs), 1e-3)
        return min(_PLAYOFF_SHARE * record.shared_seconds // one_round, PLAYOFF_SEEDS) * one_round

    def deadline(self, record: Record, keeping: float = 0) -> float:
        """When to give up a run that starts now, so that `keeping` seconds are left at least."""
        allowed = _HUNG * record.seconds_for() + record.start_up_seconds + _GRACE_SECONDS
        return min(time.monotonic() + allowed if record.complete else math.inf, self.end - keeping)
