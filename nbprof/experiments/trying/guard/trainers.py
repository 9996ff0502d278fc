"""Keeping Transformers' Trainer and Lightning from saving checkpoints and reporting to trackers."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from nbprof.experiments.trying.state.reach import is_from
from nbprof.patching import Wrapper, set_items, wrap_by_name

_TRAINERS_SAVES = {
    "_save_checkpoint": "the Trainer's checkpoints",
    "save_model": "`save_model`",
    "init_hf_repo": "pushing to the Hub",
    "push_to_hub": "pushing to the Hub",
}
_REPORTERS = ("transformers.integrations",)
_LIGHTNINGS = "lightning.pytorch", "pytorch_lightning"


class Trainers:
    def __init__(self) -> None:
        self.skipped: dict[str, None] = {}
        """In words, in the order met."""

    def install(self, undo: ExitStack) -> None:
        wrappers: dict[str, Wrapper] = {
            f"transformers.trainer:Trainer.{name}": partial(self._skip, words)
            for name, words in _TRAINERS_SAVES.items()
        }
        wrappers["transformers.trainer_callback:CallbackHandler.call_event"] = self._call_event
        for package in _LIGHTNINGS:
            name = f"{package}.trainer.call:_call_and_handle_interrupt"
            wrappers[name] = partial(self._run_lightning, package)
        wrap_by_name(undo, wrappers)

    def _skip(self, words: str, *_args: Any, **_kwargs: Any) -> None:
        self.skipped[words] = None

    def _call_event(self, original: Any, handler: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as undo:
            kept = self._without(handler.callbacks, _REPORTERS)
            if len(kept) < len(handler.callbacks):
                set_items(undo, vars(handler), callbacks=kept)
            return original(handler, *args, **kwargs)

    def _run_lightning(
        self, package: str, original: Any, trainer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """With no logger at all, `LearningRateMonitor` would raise."""
        dummy = sys.modules[f"{package}.loggers.logger"].DummyLogger
        self._note(trainer.loggers)
        callbacks = self._without(trainer.callbacks, (f"{package}.callbacks.checkpoint",))
        with ExitStack() as undo:
            loggers = [dummy() for _ in trainer.loggers[:1]]
            set_items(undo, vars(trainer), callbacks=callbacks, _loggers=loggers)
            return original(trainer, *args, **kwargs)

    def _without(self, callbacks: list[Any], places: tuple[str, ...]) -> list[Any]:
        kept = [each for each in callbacks if not is_from(type(each), places)]
        self._note([each for each in callbacks if all(each is not other for other in kept)])
        return kept

    def _note(self, dropped: list[Any]) -> None:
        self.skipped |= {f"`{type(each).__name__}`": None for each in dropped}
