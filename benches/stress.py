"""Kills batchfit or a worker at random moments, runs two tunings at once, and fills the disk."""

from __future__ import annotations

import contextlib
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from cost import BATCHFIT, ROOT

KILLS = 200
MODEL = [str(ROOT / "fixtures/models/bert"), "--seq-len", "16", "--memory", "32MiB"]
# Each probe leaves a process behind in a session of its own.
COMMAND = ["--", "sh", "-c", "setsid sleep 100 & sleep 0.05 # {batch}"]


def start(folder: Path, arguments: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [BATCHFIT, "tune", "--device", "cpu", *arguments],
        cwd=folder,
        env=os.environ | {"STRESS": str(folder), "TMPDIR": str(folder)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def started_in(folder: Path) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"STRESS={folder}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def is_readable(path: Path) -> bool:
    try:
        return not path.exists() or bool(json.loads(path.read_text())["probes"])
    except ValueError:
        return False


def kills() -> int:
    chance = random.Random(1)
    left = unreadable = files = 0
    for turn in range(KILLS):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            run = start(folder, ["--out", "out", *(MODEL if turn % 2 else COMMAND)])
            time.sleep(chance.uniform(0, 0.8))
            others = [pid for pid in started_in(folder) if pid != run.pid]
            with contextlib.suppress(ProcessLookupError):
                victim = chance.choice(others) if others and turn % 4 > 1 else run.pid
                os.kill(victim, signal.SIGKILL)
            time.sleep(0.1)
            run.terminate()
            run.communicate()
            deadline = time.monotonic() + 5
            while started_in(folder) and time.monotonic() < deadline:
                time.sleep(0.01)
            left += bool(started_in(folder))
            files += (folder / "out/run.json").exists()
            unreadable += not is_readable(folder / "out/run.json")
    print(f"{KILLS} kills: {left} left a process; {unreadable} of {files} run files unreadable")
    return left + unreadable


def two_at_once() -> int:
    with tempfile.TemporaryDirectory() as name:
        runs = [start(Path(name), MODEL) for _ in range(2)]
        codes = [(run.communicate(), run.returncode)[1] for run in runs]
        files = Path(name).glob("reports/*/run.json")
        answers = [json.loads(path.read_text())["answer"]["largest_batch"] for path in files]
    print(f"two at once: exit codes {codes}, largest batches {answers}")
    return codes != [0, 0] or len(answers) != 2


def full_disk() -> int:
    """On a small tmpfs in a mount namespace of its own, which needs no privileges."""
    script = (
        'mount -t tmpfs -o size="$0" none out && "$@"; code=$?; cp out/run.json . 2>&-; exit $code'
    )
    faults = 0
    for size in ["16k", "100k", "300k"]:
        with tempfile.TemporaryDirectory() as name:
            Path(name, "out").mkdir()
            tune = [BATCHFIT, "tune", "--device", "cpu", "--out", "out", *MODEL]
            words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, size, *tune]
            done = subprocess.run(words, cwd=name, capture_output=True, text=True)
            said, whole = "The disk is full" in done.stderr, is_readable(Path(name, "run.json"))
            print(f"disk of {size}: exit {done.returncode}, said so: {said}, nothing torn: {whole}")
            faults += not (done.returncode == 2 and said and whole)
    return faults


if __name__ == "__main__":
    raise SystemExit(kills() + two_at_once() + full_disk() > 0)
