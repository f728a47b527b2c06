#!/usr/bin/env python3
"""Kills and signals `weft train` at random moments, and checks that it ends as an unbroken run does.

tests/train/kill_runs.py build/bin/weft [--ranks 2] [--device cuda] [--kills 20] [--seed 1]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MODEL = Path(__file__).resolve().parent.parent / "data" / "glm4_moe"
PATIENCE = 240


class Job:
    """One start of the program, alone or under mpirun."""

    def __init__(
        self, options: argparse.Namespace, out: Path, steps: int, save_every: int, grace: int = 0
    ) -> None:
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(options.ranks)]
        # mpirun waits so many seconds before its SIGTERM, and as many again before its SIGKILL.
        launcher += ["--mca", "odls_base_sigkill_timeout", str(grace)]
        flags = f"--device {options.device} --steps {steps} --save-every {save_every} --batch 2 --seq 32"
        flags += " --schedule constant --warmup 3 --bias-rate 0.01 --resume"
        paths = ["--model", MODEL, "--data", MODEL / "batch.jsonl", "--out", out]
        self.out = out
        self.is_launched = options.ranks > 1
        self.process = subprocess.Popen(
            [
                *(launcher if self.is_launched else []),
                options.weft,
                "train",
                *flags.split(),
                *map(str, paths),
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def ranks(self) -> list[int]:
        if not self.is_launched:
            return [self.process.pid]
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for children in lists for pid in children.read_text().split()]

    def wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.terminate()
                raise SystemExit(f"the run did not go on:\n{self.finish()}")
            time.sleep(0.001)

    def wait_for_a_new_step(self) -> None:
        before = newest(self.out)
        metrics = self.out / "metrics.jsonl"
        logged = metrics.read_text().count("\n") if metrics.exists() else 0
        self.wait_for(lambda: metrics.exists() and metrics.read_text().count("\n") > max(before, logged))

    def finish(self) -> str:
        return self.process.communicate(timeout=PATIENCE)[0]


def newest(out: Path) -> int:
    return max((int(path.name[5:]) for path in out.glob("checkpoints/step-????????")), default=0)


def is_saving(out: Path) -> bool:
    return any(out.glob("checkpoints/*.partial"))


def run_to_the_end(options: argparse.Namespace, out: Path, steps: int) -> tuple[list[object], bytes]:
    job = Job(options, out, steps, save_every=steps)
    said = job.finish()
    if job.process.returncode != 0:
        raise SystemExit(f"the run failed:\n{said}")
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    logged: list[object] = [[line[key] for key in ("step", "loss", "grad_norm", "lr")] for line in lines]
    return logged, (out / "model" / "model.safetensors").read_bytes()


def has_grace() -> bool:
    """Whether mpirun can be told to wait for its ranks after SIGTERM. Open MPI 5's cannot."""
    return ") 4." in subprocess.check_output(["mpirun", "--version"], text=True)


def stop(options: argparse.Namespace, out: Path, number: signal.Signals) -> None:
    job = Job(options, out, steps=10**6, save_every=10**6, grace=3)
    job.wait_for_a_new_step()
    # Under mpirun that is the launcher, but for SIGINT, which shows that one rank can stop them all.
    to_a_rank = number == signal.SIGINT or (number == signal.SIGTERM and job.is_launched and not has_grace())
    os.kill(job.ranks()[-1] if to_a_rank else job.process.pid, number)
    said = job.finish()
    logged = (out / "metrics.jsonl").read_text().count("\n")
    was_aborted = job.is_launched and number == signal.SIGTERM
    if newest(out) != logged or (job.process.returncode != 0 and not was_aborted):
        raise SystemExit(f"{number.name} did not save step {logged} and stop:\n{said}")


def lose_the_terminal(options: argparse.Namespace, folder: Path) -> None:
    """Standard error is closed from the start, or is a pipe whose reader leaves."""
    command = [options.weft, "train", "--model", MODEL, "--data", MODEL / "batch.jsonl", "--seq", "32"]
    command += ["--device", options.device, "--out"]
    subprocess.run([*command, folder / "closed", "--steps", "2"], preexec_fn=lambda: os.close(2), check=True)
    lines = (folder / "closed" / "metrics.jsonl").read_text().splitlines()
    if [json.loads(line)["step"] for line in lines] != [1, 2]:
        raise SystemExit(f"with standard error closed, the log is {lines}")

    process = subprocess.Popen([*command, folder / "piped", "--steps", "1e6"], stderr=subprocess.PIPE)
    assert process.stderr is not None
    while b"loss" not in (process.stderr.readline() or b"loss"):
        pass
    process.stderr.close()
    if process.wait(timeout=PATIENCE) != 0 or newest(folder / "piped") == 0:
        raise SystemExit("a run whose pipe was closed did not save and stop")


def kill(options: argparse.Namespace, out: Path, draw: random.Random, in_a_save: bool) -> None:
    job = Job(options, out, steps=10**6, save_every=1)
    job.wait_for_a_new_step()
    victim = draw.choice(job.ranks())
    time.sleep(draw.uniform(0, 0.05))
    if in_a_save:
        job.wait_for(lambda: is_saving(out))
    os.kill(victim, signal.SIGKILL)
    job.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kills", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "broken"
        torn = 0
        for turn in range(options.kills):
            kill(options, out, draw, in_a_save=turn % 2 == 0)
            torn += is_saving(out)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            stop(options, out, number)
        if options.ranks == 1:
            lose_the_terminal(options, Path(folder))
        steps = newest(out) + 2
        if run_to_the_end(options, out, steps) != run_to_the_end(options, Path(folder) / "unbroken", steps):
            raise SystemExit("the broken run differs from the unbroken one")
        print(
            f"{options.kills} kills, {torn} of them in a save, and 3 signals in {steps} steps: bit-identical"
        )


if __name__ == "__main__":
    main()
