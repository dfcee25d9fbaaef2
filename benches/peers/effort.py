"""What a tuning costs, in checks at its answer, and how steady it is. See README.md."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any, Callable, Sequence
from unittest import mock

import compare
import measure
from measure import BATCHFIT, HERE, MIB, Finished, execute

sys.path += [str(HERE.parent / "jobs"), str(HERE.parent / "programs")]

OUT = measure.REPOSITORY / "target/peers/effort"
ON_CPU = "--device cpu --threads 1 --fraction 1"
MINILM, MINILM_CAP = [HERE / "minilm.py", "{batch}"], 1536 * MIB
MINILM_LIMITS = f"{ON_CPU} --memory {MINILM_CAP // MIB}MiB"
# What a program needs at this batch is its cap, since the made-up data sets are small.
PROGRAM_BATCH = 24
# So that a batch takes gigabytes, as a real one does.
_WIDE = 1 << 15
SIZES = """
import sys, torch
model, length = torch.nn.Linear(512, 512).cuda(), int(sys.argv[2])
with torch.no_grad():
    rows = model(torch.ones(int(sys.argv[3]), length, 512, device="cuda"))
    if sys.argv[1] == "quadratic":
        (rows @ rows.mT).softmax(-1)
"""


def batchfit(name: str, words: str, command: Sequence[object] = ()) -> tuple[Any, Finished]:
    output = ["--json", "--force", "--out", OUT / name / words.split()[0]]
    wrapped = ["--", sys.executable, *command] if command else []
    done = execute([BATCHFIT, *words.split(), *output, *wrapped], (0, 1))
    return json.loads(done.stdout), done


def row(name: str, times: int, flags: str, command: Sequence[object] = ()) -> int:
    """A model's tuning is held against one pass at its answer, and a command's against a check."""
    readings = []
    for _ in range(times):
        run, tuned = batchfit(name, f"tune {flags}", command)
        largest = run["answer"]["largest_batch"]
        check, checked = batchfit(name, f"check --batch {largest} {flags}", command)
        cost, unit = tuned.cpu_seconds, checked.cpu_seconds
        if not command:
            cost, unit = tuned.wall_seconds, check["probes"][0]["timing"]["median_seconds"]
        readings.append((largest, len(run["probes"]), cost, unit, cost / unit, checked.status))
    largest, probes, cost, unit, ratio, _ = map(statistics.median, zip(*readings))
    passed = sum(reading[-1] == 0 for reading in readings)
    print(
        f"{name}: batch {largest:.0f} in {probes:.0f} probes; {cost:.0f} s against {unit:.0f}, "
        f"or {ratio:.2f} times; {passed} of {times} checks passed",
        flush=True,
    )
    return int(largest)


def minilm(times: int) -> None:
    largest = row("minilm", times, MINILM_LIMITS, MINILM)
    boundary = compare.resident_boundary(MINILM_CAP, largest)

    def check(turn: int) -> int:
        words = f"check --batch {largest} {MINILM_LIMITS}"
        return batchfit(f"minilm-{turn}", words, MINILM)[1].status

    # They are not timed, so each core takes half.
    with ThreadPoolExecutor(2) as pool:
        passed = list(pool.map(check, range(compare.CHECKS))).count(0)
    print(
        f"minilm: {largest / boundary:.1%} of its boundary, {boundary}; "
        f"{passed} of {compare.CHECKS} more checks passed",
        flush=True,
    )


def lightning(times: int) -> None:
    importing = f"import sys; sys.path[0] = {str(HERE)!r}; import minilm; minilm.import_libraries()"
    room = MINILM_CAP - measure.resident_peak([sys.executable, "-c", importing])
    search = [sys.executable, HERE / "peers.py", "Lightning `binsearch`, `margin=0`"]
    runs = [execute([*search, "--room", room]) for _ in range(times)]
    answers = [json.loads(done.stdout.splitlines()[-1])[0]["answer"] for done in runs]
    seconds = statistics.median(done.cpu_seconds for done in runs)
    print(f"Lightning's binsearch on minilm: batches {answers} in {seconds:.0f} s", flush=True)


def even(times: int) -> None:
    """Malloc gives freed tensors back, as a card's pool would, so Lightning gets further."""
    with mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_=str(MIB)):
        row("minilm", times, MINILM_LIMITS, MINILM)
        lightning(times)


def jobs(times: int, names: Sequence[str] = ("seq2seq", "accelerate", "lightning")) -> None:
    from huggingface_hub import snapshot_download

    import run

    for name in names:
        job = run.JOBS[name]
        snapshot_download(job.model, allow_patterns=run.MODEL_FILES)
        cap = round(run.bare(job, "--help").peak_mib) + job.room_mib
        with run.project(job) as folder, chdir(folder):
            command = [job.script, "--batch-size", "{batch}"]
            row(name, times, f"{ON_CPU} --memory {cap}MiB", command)


def dear_jobs(times: int) -> None:
    jobs(times, ("trainer", "keras", "sentence-transformers"))


def program(name: str, times: int, words: str) -> None:
    command = shlex.split(words)
    run, _ = batchfit(name, f"check --target l4 --batch {PROGRAM_BATCH}", command)
    cap = math.ceil(run["probes"][0]["peak_bytes"] / MIB)
    row(name, times, f"--target l4 --fraction 1 --memory {cap}MiB", command)


def programs(times: int) -> None:
    import data
    import rehearse

    os.environ.update(rehearse.QUIET)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        data.make(Path(folder), _WIDE)
        for name in ("sft", "dpo", "sentence-transformers"):
            program(name, times, rehearse.PROGRAMS[name])


def candle(times: int) -> None:
    for model in ("minilm", "resnet18"):
        row(f"candle-{model}", times, f"{model} --device cpu --fraction 1 --memory 1.5GiB")


def steady(_times: int) -> None:
    for threads in (1, 2):
        limits = f"--device cpu --threads {threads} --memory 512MiB --fraction 1"
        _ten_times(f"tune minilm --seq-len 32 {limits}")


def _ten_times(flags: str) -> None:
    """The last five are beside a busy core."""
    print(flags)
    answers = []
    with ExitStack() as stack:
        for turn in range(10):
            if turn == 5:
                spinner = stack.enter_context(
                    subprocess.Popen([sys.executable, "-c", "while 1: 0"])
                )
                stack.callback(spinner.kill)
            answers.append(batchfit("steady", flags)[0]["answer"])
    for which in ("largest", "recommended"):
        print(f"{which}: {[answer[f'{which}_batch'] for answer in answers]}", flush=True)


def maximize(_times: int) -> None:
    """The simulated card has no noise, so once is enough."""
    for shape in ("linear", "quadratic"):
        words = "tune --maximize length --batch 64 --target l4"
        run, _ = batchfit(shape, words, ["-c", SIZES, shape, "{length}", "{batch}"])
        largest = run["answer"]["largest_value"]
        at, above = (
            batchfit(shape, "check --batch 64 --target l4", ["-c", SIZES, shape, value, "{batch}"])
            for value in (largest, largest * 101 // 100 + 1)
        )
        print(
            f"{shape}: {largest} in {len(run['probes'])} probes; a check there exits "
            f"{at[1].status}, and one at 1% more exits {above[1].status}",
            flush=True,
        )


def main() -> None:
    every: list[Callable[[int], None]] = [
        minilm,
        lightning,
        even,
        jobs,
        dear_jobs,
        programs,
        candle,
        steady,
        maximize,
    ]
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--times", type=int, default=3, help="each figure is the median of these")
    another = "Python's arguments for another program, with {batch}; may be repeated"
    parser.add_argument("--program", action="append", default=[], help=another)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part is called {', '.join(sorted(unknown))}")
    for words in args.program:
        program(Path(shlex.split(words)[0]).stem, args.times, words)
    for name in args.parts or ([] if args.program else parts):
        parts[name](args.times)


if __name__ == "__main__":
    main()
