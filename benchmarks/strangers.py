"""How far `relive.train` gets from a rule of thumb to an expert, on tasks that users might write.

A share of 0 is the rule's mean return and 1 is the expert's, on the same fresh episodes. Every run
is a new process on one core. Tasks that are held out run only with `--held-out`.
"""

import hashlib
import json
import logging
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import tomllib
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import gymnasium as gym
import numpy as np
import tyro
from tasks import KINDS, TASKS

import relive

FRESH_SEED = 1_000_000
ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Options:
    kind: tuple[Literal[KINDS], ...] = ()
    """Only tasks of these kinds."""
    task: tuple[str, ...] = ()
    """Only these tasks."""
    held_out: bool = False
    """The tasks that are held out of tuning, in place of the others."""
    from_rule: bool = False
    """The tasks that suit it, trained with `init_from` their rule."""
    limits: bool = False
    """The tasks that have limits, trained within them."""
    seeds: int = 1
    """How many runs of each task."""
    first_seed: int = 0
    minutes: float | None = None
    """The budget in wall time. With no budget given, it is 2."""
    cpu_seconds: float | None = None
    """The budget in CPU time, for a busy machine. The work of actor processes is not counted."""
    steps: int | None = None
    """The budget in steps."""
    algorithm: Literal["DQN", "PPO", "SAC", "dqn", "ppo", "sac"] | None = None
    """By default relive chooses."""
    set: Annotated[tuple[str, ...], tyro.conf.UseAppendAction] = ()
    """NAME=VALUE, with a TOML value: a setting of the algorithm, or else an argument of `train`."""
    episodes: int | None = None
    """How many to score on, in place of each task's own number."""
    out: Path | None = None
    """A file to which each result is appended as a line of JSON."""
    keep: Path | None = None
    """A folder in which to keep the runs."""
    cache: Path = Path(tempfile.gettempdir(), "relive-strangers")
    """Where the scores of rules and experts are kept."""
    describe: bool = False
    """Train nothing. Show each task's speed, and what random play, its rule and its expert get."""


def selected(options):
    if unknown := set(options.task) - TASKS.keys():
        sys.exit(f"No task is named {', '.join(sorted(unknown))}. Choose from {', '.join(TASKS)}.")
    tasks = [TASKS[name] for name in options.task or TASKS]
    tasks = [task for task in tasks if task.kind in (options.kind or KINDS)]
    if options.describe:
        return tasks
    tasks = [task for task in tasks if task.held_out == options.held_out]
    if not options.task:
        tasks = [task for task in tasks if task.from_rule or not options.from_rule]
        tasks = [task for task in tasks if (task.limits if options.limits else not task.optimum)]
    if not tasks or len(tasks) < len(options.task):
        sys.exit("A task that is held out needs --held-out, and the kind limits needs --limits.")
    return tasks


def train_arguments(task, options):
    settings = {}
    for name, _, text in (pair.partition("=") for pair in options.set):
        try:
            settings[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[name] = text  # A word needs no quotes.
    arguments = {"steps": options.steps}
    if options.cpu_seconds:
        arguments["minutes"] = options.cpu_seconds / 60
    elif options.minutes or not options.steps:
        arguments["minutes"] = options.minutes or 2
    if options.algorithm:
        kind = getattr(relive, options.algorithm.upper())
        own = {name: settings.pop(name) for name in settings.keys() & kind().values().keys()}
        arguments["algorithm"] = kind(**own)
    if options.from_rule:
        arguments["init_from"] = task.rule
    if options.limits:
        arguments["limits"] = dict(task.limits)
    return arguments | settings


class SumsCosts(gym.Wrapper):
    """Adds up some keys of `info` in `sums`, under the seed that began the episode."""

    def __init__(self, env, keys, sums):
        super().__init__(env)
        self._keys, self._sums = keys, sums

    def reset(self, *, seed=None, options=None):
        self._episode = self._sums[seed] = Counter()
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        *result, info = self.env.step(action)
        self._episode.update({key: info[key] for key in self._keys})
        return *result, info


def score(policy, task, episodes):
    """Each episode's return, and for each limited key its mean sum and how often that is not 0."""
    sums = {}
    make = (lambda: SumsCosts(task.make(), task.limits, sums)) if task.limits else task.make
    returns = relive.evaluate(policy, make, episodes=episodes, seed=FRESH_SEED)
    costs = {key: [sums[FRESH_SEED + i][key] for i in range(episodes)] for key in task.limits}
    return {
        "returns": returns,
        "costs": {key: statistics.fmean(each) for key, each in costs.items()},
        "incurred": {key: np.count_nonzero(each) / episodes for key, each in costs.items()},
    }


def reference(task, role, episodes, cache):
    """The rule's or the expert's score, which is kept until the tasks' source changes."""
    sources = [*ROOT.glob("benchmarks/tasks/*.py"), *ROOT.glob("examples/*.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    path = cache / f"{task.name}-{role}-{FRESH_SEED}-{episodes}-{digest[:12]}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(score(getattr(task, role), task, episodes)))
        partial.replace(path)
    return json.loads(path.read_text())


def paired(first, second):
    """The mean difference, and half the width of its 95% interval."""
    differences = np.subtract(first, second)
    return differences.mean(), 1.96 * differences.std(ddof=1) / len(differences) ** 0.5


def lowest_tenth(metrics):
    """The lowest mean return of the training episodes that ended in a tenth of the run."""
    sums, counts = Counter(), Counter()
    for line in (line for line in metrics if "return" in line):
        tenth = min(int(10 * line["progress"]), 9)
        sums[tenth] += line["return"] * line["episodes"]
        counts[tenth] += line["episodes"]
    return min((sums[tenth] / counts[tenth] for tenth in counts), default=float("nan"))


class ImitationWatch(logging.Handler):
    """A callback that keeps a run's first weights, and hears whether it says they fall short."""

    def __init__(self, folder, kept):
        super().__init__()
        self.best, self.kept, self.warned = folder / "best.safetensors", kept, False
        self._has_looked = False
        logging.getLogger("relive").addHandler(self)

    def __call__(self, line):
        if not self._has_looked and self.best.exists():  # Within limits there may be none.
            shutil.copy(self.best, self.kept)
        self._has_looked = True

    def emit(self, record):
        self.warned |= "falls short of the rule" in record.getMessage()


def measure(name, seed, options):
    """One run's result. It changes its process's clock and cores, so it needs one to itself."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[os.getpid() % len(cores)]})
    if options.cpu_seconds:
        time.perf_counter = time.process_time
    task, train = TASKS[name], relive.train  # Importing torch is no part of the run.
    arguments = train_arguments(task, options)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(options.keep or scratch, f"{name}-{seed}")
        if options.from_rule:
            watch = arguments["callback"] = ImitationWatch(out, Path(scratch, "first.safetensors"))
        started = time.process_time()
        run = train(task.make, seed=seed, out=out, progress=False, **arguments)
        seconds = time.process_time() - started
        lowest = lowest_tenth(run.metrics)
        curve = [(line["step"], line["return"]) for line in run.metrics if "return" in line]
        algorithm = tomllib.loads((out / "config.toml").read_text())["algorithm"]
        episodes = options.episodes or task.episodes
        agent = score(run.agent, task, episodes)
        first = None
        if options.from_rule and watch.kept.exists():
            first = score(relive.load(watch.kept), task, episodes)["returns"]
        exact = task.make.expected(run.agent) if hasattr(task.make, "expected") else None
    rule = reference(task, "rule", episodes, options.cache)
    gain, margin = paired(agent["returns"], rule["returns"])
    result = {"task": name, "kind": task.kind, "seed": seed, "share": None, "expert": None}
    if task.expert:
        expert = reference(task, "expert", episodes, options.cache)["returns"]
        result |= {"share": gain / paired(expert, rule["returns"])[0], "expert": np.mean(expert)}
    if task.optimum:
        result["optimum"] = task.optimum().value
    for role, found in ("agent", agent), ("rule", rule):
        result[role] = np.mean(found["returns"])
        result |= {f"{role}_costs": found["costs"], f"{role}_incurred": found["incurred"]}
    if exact:
        result["agent"], result["agent_costs"] = exact
    if first:
        result["imitation"] = paired(first, rule["returns"])
        result |= {"over_imitation": paired(agent["returns"], first), "warned": watch.warned}
    result["dip"] = (lowest - result["rule"]) / abs(result["rule"] or 1)
    result |= {"gain": gain, "margin": margin, "steps": run.steps, "cpu_seconds": seconds}
    return result | {"algorithm": algorithm, "options": vars(options), "curve": curve}


def line_of(result):
    share = "   - " if result["share"] is None else f"{result['share']:5.2f}"
    words = [
        f"{result['task']:16} seed {result['seed']}  share {share}",
        f"return {result['agent']:.5g} (rule {result['gain']:+.4g} ± {result['margin']:.2g})",
        f"{result['steps']:,} steps in {result['cpu_seconds']:.0f} CPU s",
    ]
    if result["options"]["from_rule"]:
        words.append(f"lowest training return {result['dip']:+.0%} on the rule's")
    if "imitation" in result:
        words.append("imitation: rule {:+.3g} ± {:.2g}".format(*result["imitation"]))
        words += ["(said to fall short)"] * result["warned"]
        words.append("best: imitation {:+.3g} ± {:.2g}".format(*result["over_imitation"]))
    if "optimum" in result:
        words.append(f"{result['agent'] / result['optimum']:.0%} of the optimum")
    for key, limit in TASKS[result["task"]].limits.items():
        words.append(
            f"{key} {result['agent_costs'][key]:.3g} (limit {limit:g}) in "
            f"{result['agent_incurred'][key]:.0%} of episodes "
            f"(rule {result['rule_incurred'][key]:.0%})"
        )
    return "  ".join(words)


def summarise(results):
    by_task, shares = defaultdict(list), {}
    for result in results:
        by_task[result["task"]].append(result)
    print("\n| Medians | Share | Return | Rule | Expert | Steps | CPU s |\n|---" + "|--:" * 6 + "|")
    for name, runs in by_task.items():
        cells = [name]
        formats = {"share": ".2f", "agent": ".5g", "rule": ".5g", "expert": ".5g"}
        for key, form in (formats | {"steps": ",.0f", "cpu_seconds": ".0f"}).items():
            values = [run[key] for run in runs]
            cells.append("" if None in values else format(statistics.median(values), form))
        print("|", " | ".join(cells), "|")
        if TASKS[name].expert:
            shares[name] = statistics.median(run["share"] for run in runs)
    if shares:
        worst, mean = min(shares, key=shares.get), statistics.fmean(shares.values())
        print(f"\nMean share {mean:.2f}; lowest {shares[worst]:.2f}, on {worst}.")


def summarise_limits(results):
    """The worst and the best seed, since a limit must hold in every run."""

    def span(values, form):
        return f"{min(values):{form}} to {max(values):{form}}"

    print("\n| Task | Return | Of the optimum | Highest cost over its limit | Episodes with cost |")
    print("|---" + "|--:" * 4 + "|")
    for name in dict.fromkeys(result["task"] for result in results):
        runs, limits = [run for run in results if run["task"] == name], TASKS[name].limits
        shares = [run["agent"] / run["optimum"] for run in runs if "optimum" in run]
        excess = [max(run["agent_costs"][key] / limits[key] - 1 for key in limits) for run in runs]
        costly = [max(run["agent_incurred"].values()) for run in runs]
        cells = [span([run["agent"] for run in runs], ".4g"), span(shares, ".1%") if shares else ""]
        print("|", " | ".join([name, *cells, span(excess, "+.1%"), span(costly, ".1%")]), "|")


def simulate(task, policy, episodes):
    """Returns, mean sums of `info`, and the seconds of a step. With no policy, play at random."""
    env, policy = task.make(), policy() if isinstance(policy, type) else policy
    env.action_space.seed(0)
    np.random.seed(0)

    def at_random(observation):
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        return env.action_space.sample(mask)

    act = getattr(policy, "act", policy or at_random)
    returns, sums, seconds = np.zeros(episodes), Counter(), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=FRESH_SEED + episode)
        if hasattr(policy, "reset"):
            policy.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            action, started = act(observation), time.perf_counter()
            observation, reward, terminated, truncated, info = env.step(action)
            seconds.append(time.perf_counter() - started)
            returns[episode] += reward
            sums.update(
                {key: info[key] / episodes for key in info.keys() & {"found", *task.limits}}
            )
    return returns, sums, statistics.median(seconds)


def describe(tasks, episodes):
    print("| Task | Kind | µs a step | Random | Rule | Expert | Gap | Optimum (deterministic) |")
    print("|---|---" + "|--:" * 6 + "|")
    for task in tasks:
        policies = [None, task.rule, *filter(None, [task.expert])]
        played = [simulate(task, policy, episodes or task.episodes) for policy in policies]
        cells = [task.name, task.kind + ", held out" * task.held_out, f"{1e6 * played[1][2]:.0f}"]
        for returns, sums, _ in played:
            notes = "".join(f", {key} {value:.3g}" for key, value in sorted(sums.items()))
            cells.append(f"{returns.mean():.5g}{notes}")
        if task.expert:
            cells.append("{:.4g} ± {:.2g}".format(*paired(played[2][0], played[1][0])))
        if task.optimum:
            cells.append("{:.5g} ({:.5g})".format(*task.optimum()))
        print("|", " | ".join(cells), "|", flush=True)


def main(options):
    tasks = selected(options)
    if options.describe:
        return describe(tasks, options.episodes)
    if options.minutes and options.cpu_seconds:
        sys.exit("Give either --minutes or --cpu-seconds.")
    results, spawn = [], multiprocessing.get_context("spawn")
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for task in tasks:
            with ProcessPoolExecutor(1, spawn) as worker:
                results.append(worker.submit(measure, task.name, seed, options).result())
            print(line_of(results[-1]), flush=True)
            if options.out:
                with options.out.open("a") as file:
                    print(json.dumps(results[-1], default=str), file=file)
    return summarise_limits(results) if options.limits else summarise(results)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
