"""Runs rank 0 of torchrun's job alone, as if the others were there and did the same."""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator

from ..imports import when_imported
from ..patching import Args, Kwargs, around
from ..settings import WORLD_VARIABLE, world_size


def _launch(config: Any, entrypoint: Any, args: list[Any], *_rest: Any, **_named: Any) -> Any:
    local = config.nproc_per_node
    world = local * config.max_nodes
    zeros = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_RESTART_COUNT")
    os.environ.update(
        dict.fromkeys(zeros, "0"),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(world)),
        LOCAL_WORLD_SIZE=str(local),
        GROUP_WORLD_SIZE=str(config.max_nodes),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID=config.run_id or "none",
        CUDA_VISIBLE_DEVICES=",".join(map(str, range(local))),
    )
    if world > 1:
        os.environ[WORLD_VARIABLE] = str(world)
    words = [word.replace("${local_rank}", "0") if isinstance(word, str) else word for word in args]
    if callable(entrypoint):
        return {0: entrypoint(*words)}
    sys.stdout.flush()
    return os.execvp(entrypoint, [entrypoint, *map(str, words)])


def _leave_peers_out(c10d: Any) -> None:
    def meet(_url: str, rank: int = -1, size: int = -1, **_named: Any) -> Iterator[Any]:
        store = sys.modules["torch"]._C._distributed_c10d.HashStore()
        yield store, max(rank, 0), size if size > 0 else world_size()

    def shrink(args: Args, _kwargs: Kwargs) -> None:
        args[2:4] = [0, 1]

    c10d.rendezvous = meet
    # Gloo is real, and would wait for its peers. As a group of one it can do all but gather.
    around(c10d.ProcessGroupGloo, "__init__", shrink)


def install() -> None:
    when_imported(
        "torch.distributed.launcher.api", lambda api: setattr(api, "launch_agent", _launch)
    )
    if world_size():
        when_imported("torch.distributed.distributed_c10d", _leave_peers_out)
