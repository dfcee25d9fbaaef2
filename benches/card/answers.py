"""Holds batchfit's answers, measured and simulated, against a real card. See README.md."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import small_card

HEADER = ("Script", "Card", "Simulated", "Bare, largest", "Result")


def tune(args: argparse.Namespace, script: Path, where: str) -> None:
    device = ["--device", "cuda:0"] if where == "card" else ["--target", args.target]
    limits = ["--memory", f"{args.cap_mib}MiB", "--fraction", "1"]
    out = args.out / f"{script.stem}-{where}"
    command = [sys.executable, str(script), "--batch-size", "{batch}"]
    with out.with_suffix(".log").open("w") as log:
        subprocess.run(
            [args.binary, "tune", *device, *limits, "--force", "--out", out, "--", *command],
            stdout=log,
            stderr=log,
        )


def answer(args: argparse.Namespace, script: Path, where: str) -> int | None:
    path = args.out / f"{script.stem}-{where}" / "run.json"
    found = path.is_file() and json.loads(path.read_text())["answer"]
    return found["largest_batch"] if found else None


def judge(args: argparse.Namespace, script: Path) -> tuple[list[object], bool]:
    """The script's row in the table, and whether both answers hold."""
    answers = {where: answer(args, script, where) for where in ("card", "simulated")}
    outcomes: dict[int, str] = {}

    def fits(batch: int) -> bool:
        if batch not in outcomes:
            log = args.out / f"{script.stem}-bare-{batch}.log"
            outcomes[batch] = small_card.outcome(script, batch, log)
        return outcomes[batch] == "fits"

    misses = [
        f"{where}: {outcomes[batch] if batch else 'no answer'}"
        for where, batch in answers.items()
        if not (batch and fits(batch))
    ]
    largest = max(filter(fits, list(outcomes)), default=0)
    # Upwards in steps of 2%, until a batch fails.
    while largest and fits(more := largest + max(1, largest // 50)):
        largest = more
    return [script.stem, *answers.values(), largest, "; ".join(misses) or "hold"], not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("card", "simulated", "bare"))
    parser.add_argument("scripts", nargs="+", type=Path, help="each takes --batch-size")
    parser.add_argument("--binary", default="target/release/batchfit")
    parser.add_argument("--target", default="h100", help="the card's name in `batchfit targets`")
    parser.add_argument("--cap-mib", type=int, default=4096)
    parser.add_argument("--workers", type=int, default=1, help="tunings side by side")
    parser.add_argument("--out", type=Path, default=Path("target/card"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    if args.stage != "bare":
        with ThreadPoolExecutor(args.workers) as pool:
            list(pool.map(lambda script: tune(args, script, args.stage), args.scripts))
        return 0

    small_card.preload()
    all_hold = True
    with small_card.small_card(args.cap_mib << 20) as free:
        print(f"{free / (1 << 20):.1f} MiB are free\n")
        print("| " + " | ".join(HEADER) + " |\n" + "|---" * len(HEADER) + "|", flush=True)
        for script in args.scripts:
            row, holds = judge(args, script)
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            all_hold &= holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
