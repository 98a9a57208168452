"""Kill one of two torchrun nodes' ranks, and check that the job goes on from its checkpoint.

    python benchmarks/restart.py [--loopback]

The nodes meet by the c10d rendezvous, in two network namespaces joined by a veth pair. That needs
root and iproute2; with --loopback both are on 127.0.0.1. Rank 1 dies while rank 0 is in a slow
step, so that the nodes count different numbers of restarts. The job then trains once more without
a break, and the two runs must end with the same weights.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

KILLED_AT, SLOW_SECONDS, PATIENCE = 700, 5, 300


class Node(NamedTuple):
    prefix: tuple[str, ...]
    interface: str
    address: str


def train():
    """What each rank runs."""
    import gymnasium as gym

    import relive

    rank = os.environ["RANK"]
    print(f"rank {rank} starts, with restart count {os.environ['TORCHELASTIC_RESTART_COUNT']}")

    class Mortal(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == KILLED_AT and not (mark := Path(f"struck-{rank}")).exists():
                mark.touch()
                time.sleep(SLOW_SECONDS) if rank == "0" else os.kill(os.getpid(), signal.SIGKILL)
            return super().step(action)

    options = {"steps": 4000, "num_envs": 2, "checkpoint_every": 1000, "eval_episodes": 0}
    steps = []
    for out in "broken", "whole":
        relive.train(
            "CartPole-v1",
            relive.PPO(epochs=2),
            out=out,
            wrappers=[Mortal],
            callback=lambda line: steps.append(line["step"]),
            **options,
        )
    if steps:
        print(f"the first line after the restart was at step {steps[0]:,}")


@contextmanager
def namespaces():
    names = [f"relive{os.getpid()}{side}" for side in "ab"]
    nodes = [
        Node(("ip", "netns", "exec", name), "veth", f"10.77.0.{number}")
        for number, name in enumerate(names, 1)
    ]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add name veth type veth peer name veth netns {names[1]}")
        for name, node in zip(names, nodes, strict=True):
            ip(f"-n {name} address add {node.address}/24 dev veth")
            ip(f"-n {name} link set dev veth up")
            ip(f"-n {name} link set dev lo up")
        yield nodes


def run_job(nodes, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"{nodes[0].address}:{probe.getsockname()[1]}"
    with ExitStack() as stack:
        agents = []
        for index, node in enumerate(nodes):
            command = [
                *node.prefix,
                *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"),
                *("--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}"),
                *(f"--rdzv-conf=is_host={int(index == 0)}", f"--local-addr={node.address}"),
                *(f"--log-dir={folder}/logs-{index}", str(Path(__file__).resolve()), "--rank"),
            ]
            variables = os.environ | {"GLOO_SOCKET_IFNAME": node.interface}
            agents.append(stack.enter_context(subprocess.Popen(command, cwd=folder, env=variables)))
            stack.callback(agents[-1].terminate)
        if any(agent.wait(PATIENCE) for agent in agents):
            sys.exit("The job failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--loopback", action="store_true", help="use no network namespaces")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank:
        train()
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        local = [Node((), "lo", "127.0.0.1")] * 2
        run_job(local if arguments.loopback else stack.enter_context(namespaces()), folder)
        broken, whole = (folder / run / "weights.safetensors" for run in ("broken", "whole"))
        if not (folder / "struck-1").exists() or broken.read_bytes() != whole.read_bytes():
            sys.exit("The job did not end with the unbroken run's weights.")
    print("The job recovered, and ended with the unbroken run's weights.")


if __name__ == "__main__":
    main()
