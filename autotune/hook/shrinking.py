"""Turns a job into its small copy, by changing its trainer's config before the model is built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from . import runtime
from .depth import text_config


def install(copy: Mapping[str, Any]) -> None:
    """`copy` names the `trainer`, the job's own `layers`, and the fields of the `model` and of the `job`."""
    _TRAINERS[copy["trainer"]](copy)


def _megatron(copy: Mapping[str, Any]) -> None:
    def shrink(args: Any, *_: Any, **__: Any) -> None:
        _set(args, {**copy["model"], **copy["job"]})

    _before("megatron.training.arguments", "validate_args", shrink)


def _bridge(copy: Mapping[str, Any]) -> None:
    def shrink(config: Any, *_: Any, **__: Any) -> None:
        _set(config.model, copy["model"])
        _set(config, copy["job"])

    def load_nothing(setup: Any) -> None:  # PEFT insists on the path of its base model, so that stays
        setup._load_checkpoint_from_path = lambda *_, **__: None

    _before("megatron.bridge.training.pretrain", "pretrain", shrink)
    runtime.after_import("megatron.bridge.training.setup", load_nothing)


def _torchtitan(copy: Mapping[str, Any]) -> None:
    def shrink(trainer: Any, config: Any, *_: Any, **__: Any) -> None:
        _set(
            getattr(config, "model_spec", None) or config, {f"model.{k}": v for k, v in copy["model"].items()}
        )
        _set(config, copy["job"])

    def shrink_flavor(model_args: Any, config: Any, *_: Any, **__: Any) -> None:
        _set(model_args, copy["model"])
        _set(config, copy["job"])

    def watch_flavors(protocol: Any) -> None:
        """Before 0.3 the trainer is `__main__`, and a flavor first meets the job's config in this method."""

        def watch(kind: Any) -> None:
            if "update_from_config" in vars(kind):
                _precede(kind, "update_from_config", shrink_flavor)

        if hasattr(protocol, "BaseModelArgs"):
            protocol.BaseModelArgs.__init_subclass__ = classmethod(watch)

    _before("torchtitan.trainer", "Trainer.__init__", shrink)
    runtime.after_import("torchtitan.protocols.model", watch_flavors)


def _hugging_face(copy: Mapping[str, Any]) -> None:
    def shrink(model: Any, config: Any, *_: Any, **__: Any) -> None:
        if getattr(text_config(config), "num_hidden_layers", None) == copy["layers"]:
            _set(text_config(config), copy["model"])

    def start_afresh(module: Any) -> None:
        train = module.Trainer.train

        @functools.wraps(train)
        def afresh(trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
            return train(trainer, None, *args, **kwargs)

        module.Trainer.train = afresh

    _before("transformers.modeling_utils", "PreTrainedModel.__init__", shrink)
    runtime.after_import("transformers.trainer", start_afresh)


_TRAINERS = {
    "megatron": _megatron,
    "megatron-bridge": _bridge,
    "torchtitan": _torchtitan,
    "hugging-face": _hugging_face,
}


def _before(module: str, path: str, call: Callable[..., None]) -> None:
    runtime.after_import(module, lambda imported: _precede(*_owner(imported, path), call))


def _precede(owner: Any, name: str, call: Callable[..., None]) -> None:
    if not (function := getattr(owner, name, None)):  # the ranks then report the job's own depth
        return

    @functools.wraps(function)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        call(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, preceded)


def _set(config: Any, fields: Mapping[str, Any]) -> None:
    """Set those of the dotted fields that this release has. A list stands for so many of the config's own."""
    for path, value in fields.items():
        owner, name = _owner(config, path)
        if hasattr(owner, name):
            own = getattr(owner, name)
            is_cut = isinstance(value, list) and isinstance(own, (list, tuple))
            setattr(owner, name, own[: len(value)] if is_cut else value)


def _owner(root: Any, path: str) -> tuple[Any, str]:
    *sections, name = path.split(".")
    return functools.reduce(lambda owner, section: getattr(owner, section, None), sections, root), name
