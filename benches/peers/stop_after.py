"""`python stop_after.py N script.py ...` ends a PyTorch script after N optimizer steps."""

import itertools
import os
import runpy
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook


def main() -> None:
    last, steps = int(sys.argv[1]), itertools.count(1)

    def on_step(*_arguments: object) -> None:
        if next(steps) == last:
            os._exit(0)

    register_optimizer_step_post_hook(on_step)
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
