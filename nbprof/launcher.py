"""What a job's launcher tells each process through its environment."""

import os

_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def rank() -> int:
    ranks = (os.environ.get(name, "") for name, _ in _VARIABLES)
    return int(next(filter(str.isdecimal, ranks), 0))


def rank_and_world_size() -> tuple[int, int] | None:
    """Return None outside a job of several processes."""
    for names in _VARIABLES:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world_size.isdecimal() and int(world_size) > 1:
            return int(rank), int(world_size)
    return None
