"""The work that every tool is given: all-MiniLM-L6-v2 on 128 tokens, in f32."""

from __future__ import annotations

import argparse
import resource
from pathlib import Path
from typing import Callable

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128
STEPS = 2
REFUSED = "DefaultCPUAllocator: can't allocate memory"
EXIT_REFUSED = 75

Step = Callable[[int], None]


def load() -> Step:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32).eval()

    def step(batch: int) -> None:
        with torch.inference_mode():
            model(input_ids=torch.randint(1000, (batch, TOKENS)))

    return step


def limit_data(size: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def estimated_data_peak() -> int:
    """Linux keeps no high-water mark of data, so the address space's stands in for it."""
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    kib = {words[0]: int(words[1]) for words in lines if words[0].startswith("Vm")}
    return 1024 * (kib["VmData:"] + kib["VmPeak:"] - kib["VmSize:"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batch", type=int)
    parser.add_argument("--data-limit", type=int, help="RLIMIT_DATA in bytes; prints the use of it")
    args = parser.parse_args()

    if args.data_limit:
        limit_data(args.data_limit)
    step = load()
    try:
        for _ in range(STEPS):
            step(args.batch)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or REFUSED in str(error):
            raise SystemExit(EXIT_REFUSED) from None
        raise
    if args.data_limit:
        print(estimated_data_peak())


if __name__ == "__main__":
    main()
