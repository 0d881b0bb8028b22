"""Finds whether a framework's job gets the same gradients from another split of its batch.

The Hugging Face Trainer is tested before its first step: a copy of it computes the gradients of the same
samples in two splits, with dropout off. The weights, their gradients and the generators stay as they were.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any

from .fingerprints import generator_states
from .first_update import is_coarse, some_weights
from .forked import in_copy

_SAMPLES = 16
_LARGEST_BUFFER = 2**20


def megatron_is_unpadded() -> bool:
    """Return whether this is Megatron's pre-training, in which every token weighs the same in any split."""
    args = vars(sys.modules["megatron.training.global_vars"].get_args())
    kind = sys.modules["megatron.core.datasets.gpt_dataset"].GPTDataset
    is_masked = args.get("sft") or args.get("eod_mask_loss")
    balances = args.get("num_experts") and args.get("moe_aux_loss_coeff")
    if balances or (is_masked and not args.get("calculate_per_token_loss")):
        return False
    return any(issubclass(type(found), kind) for found in gc.get_objects())


def counts_tokens(trainer: Any, items: Any) -> bool:
    """Return whether a stock causal language model divides its loss by the tokens of the whole update."""
    model = trainer.model.get_base_model() if hasattr(trainer.model, "get_base_model") else trainer.model
    kinds = [kind for kind in type(model).__mro__ if "forward" in vars(kind)]
    code = (type(trainer).compute_loss.__module__, type(trainer).training_step.__module__)
    return bool(
        items is not None
        and trainer.compute_loss_func is None
        and not _is_patched(trainer)
        and set(code) <= {"transformers.trainer", "trl.trainer.sft_trainer"}
        and kinds[0].__module__.startswith("transformers.models.")
        and kinds[0].__name__.endswith(("ForCausalLM", "LMHeadModel"))
        and not getattr(model.config, "output_router_logits", False)
    )


def compare_splits(trainer: Any, loader: Any) -> dict[str, Any]:
    """Return the relative `distance` between two splits' gradients, or nothing if it cannot be measured."""
    torch, size = sys.modules["torch"], trainer.args.per_device_train_batch_size
    is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or trainer.args.n_gpu > 1
    generates = type(trainer)._prepare_inputs.__module__ != "transformers.trainer"
    if is_sharded or generates or _is_patched(trainer) or "lomo" in str(trainer.args.optim).lower():
        return {}
    sizes = (max(n for n in range(1, size) if size % n == 0), size) if size > 1 else (1, 2)
    splits, is_random = [], False
    with contextlib.suppress(Exception):
        splits, is_random = in_copy(lambda: _collated(torch, loader, sizes))
    ready = torch.tensor([bool(splits)], dtype=torch.int32, device=trainer.args.device)
    if not trainer.accelerator.gather(ready).all():  # the passes may hold collectives, so all ranks or none
        return {}
    weights = some_weights(list(trainer.model.parameters()))
    with _undisturbed(torch, trainer.model):
        before = generator_states()
        one, other = (_gradients(torch, trainer, weights, *split) for split in zip(sizes, splits))
        is_random |= before != generator_states()
    gap = sum(float((a - b).square().sum()) for a, b in zip(one, other))
    return {
        "distance": (gap / sum(float(gradient.square().sum()) for gradient in one)) ** 0.5,
        "is_random": is_random,
        "is_coarse": is_coarse(torch, weights) or trainer.accelerator.mixed_precision != "no",
    }


def _is_patched(trainer: Any) -> bool:
    """Return whether the job has replaced a step's method on its trainer, which a copy would share."""
    return not vars(trainer).keys().isdisjoint(("training_step", "compute_loss", "_prepare_inputs"))


def _collated(torch: Any, loader: Any, sizes: tuple[int, int]) -> tuple[list[list[Any]], bool]:
    """Return the same samples in batches of each size, and whether collating them drew random numbers."""
    torch.set_num_threads(1)
    data, count = loader.dataset, sizes[1] * max(2, _SAMPLES // sizes[1])
    if isinstance(data, torch.utils.data.IterableDataset):
        samples = list(itertools.islice(data, count))
    else:
        samples = [data[index] for index in random.Random(0).choices(range(len(data)), k=count)]
    before = generator_states()
    splits = [
        [dict(loader.collate_fn(copy.deepcopy(samples[at : at + size]))) for at in range(0, count, size)]
        for size in sizes
    ]
    return splits, before != generator_states()


def _gradients(torch: Any, trainer: Any, weights: list[Any], size: int, batches: list[Any]) -> list[Any]:
    totals = [torch.zeros(weight.shape) for weight in weights]

    def backward(loss: Any, **_: Any) -> None:
        scaled = loss * len(batches) ** -(trainer.accelerator.gradient_accumulation_steps > 1)
        for total, gradient in zip(totals, torch.autograd.grad(scaled, weights, allow_unused=True)):
            total += 0 if gradient is None else gradient.to_dense().float().cpu()

    twin = copy.copy(trainer)
    twin.args, twin.accelerator = copy.copy(trainer.args), copy.copy(trainer.accelerator)
    twin.optimizer, twin.accelerator.backward = None, backward
    twin.args.per_device_train_batch_size = size
    twin.args.gradient_accumulation_steps = twin.current_gradient_accumulation_steps = len(batches)
    if hasattr(trainer, "_metrics"):  # TRL's, which its next log would show
        twin._metrics = copy.deepcopy(trainer._metrics)
    batches, items = twin.get_batch_samples(iter(batches), len(batches), trainer.args.device)
    for batch in batches:
        twin.training_step(trainer.model, batch, items)
    return totals


@contextlib.contextmanager
def _undisturbed(torch: Any, model: Any) -> Iterator[None]:
    """Turn dropout and compilation off, and afterwards put back what forward passes change."""
    with contextlib.ExitStack() as undo:

        def swap(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        if gpus:  # the memory of these passes is not the job's
            undo.callback(torch.cuda.reset_accumulated_memory_stats)
            undo.callback(torch.cuda.reset_peak_memory_stats)
            undo.callback(torch.cuda.empty_cache)
        undo.callback(model.zero_grad)
        undo.callback(random.setstate, random.getstate())
        undo.callback(sys.modules["numpy"].random.set_state, sys.modules["numpy"].random.get_state())
        undo.enter_context(torch.random.fork_rng(gpus))
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        swap(torch.nn.functional, "dropout", lambda input, *args, **kwargs: input)
        for module in model.modules():
            for name, value in list(vars(module).items()):
                is_rate = "drop" in name or (name == "p" and "Drop" in type(module).__name__)
                if is_rate and isinstance(value, float):
                    swap(module, name, 0.0)
            for name, buffer in module.named_buffers(recurse=False):
                if buffer.numel() <= _LARGEST_BUFFER:
                    swap(module, name, buffer.clone())
        yield
