"""Installing nbprof in an IPython shell, and removing it again."""

from __future__ import annotations

from typing import Any

from nbprof.notebook.magics import ProfilingMagics
from nbprof.notebook.state_magics import StateMagics
from nbprof.notebook.timing_magics import TimingMagics
from nbprof.notebook.transformer import CellTransformer
from nbprof.notebook.trying_magics import TryingMagics

_MAGICS = (ProfilingMagics, StateMagics, TimingMagics, TryingMagics)


def load(shell: Any) -> None:
    unload(shell)
    shell.register_magics(*(magics_class(shell) for magics_class in _MAGICS))
    transform_cell = shell.input_transformer_manager.transform_cell
    shell.input_transformers_cleanup.append(CellTransformer(transform_cell))


def unload(shell: Any) -> None:
    manager = shell.magics_manager
    for magics_class in _MAGICS:
        if magics := manager.registry.get(magics_class.__name__):
            magics.close()
            del manager.registry[magics_class.__name__]
            for kind, names in magics.magics.items():
                for name in names:
                    manager.magics[kind].pop(name, None)
    transformers = shell.input_transformers_cleanup
    transformers[:] = [t for t in transformers if not isinstance(t, CellTransformer)]
