"""Signs that the model was trained before this run, on records that the run doesn't hold."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from ppaudit.models.folder import ModelFolder

_MOST_A_STEP = 4.0  # learning rates. Adam's usual settings allow 3.2 (Kingma and Ba 2015, section 2.1).
_ROUNDING = 2**-7  # of a weight, in bfloat16
_MATRICES = 8


def continues_a_training(trainer: Any, network: Any, base: ModelFolder | None, recipe: dict[str, Any]) -> bool:
    """Give a `base` only where this process holds the whole weights."""
    has_kept_an_adapter = any(weight.any() for name, weight in network.named_parameters() if ".lora_B.ref." in name)
    states = getattr(trainer.optimizer, "state", {}).values()
    has_stepped_before = any(float(state.get("step", 0)) > trainer.state.global_step for state in states)
    return has_kept_an_adapter or has_stepped_before or bool(base and _moved_too_far(trainer, network, base, recipe))


def _moved_too_far(trainer: Any, network: Any, base: ModelFolder, recipe: dict[str, Any]) -> bool:
    """Adam moves no weight by much more than its learning rate a step."""
    if "adam" not in str(trainer.args.optim).lower():
        return False
    groups = getattr(trainer.optimizer, "param_groups", ())
    highest = max([recipe["learning_rate"], *(float(group.get("initial_lr", 0)) for group in groups)])
    summed_rates = highest * float(np.mean(recipe["rates"])) * trainer.state.global_step
    for weight, start in islice(_with_starts(network, base), _MATRICES):
        allowed = _MOST_A_STEP * summed_rates + start.abs() * (_ROUNDING + recipe["weight_decay"] * summed_rates)
        if ((weight.detach().float().cpu() - start).abs() > allowed).any():
            return True
    return False


def _with_starts(network: Any, base: ModelFolder) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Trained matrices of the body, each with its value before any training."""
    trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad and weight.ndim == 2}
    configs = getattr(network, "peft_config", None)
    if configs:
        if all(getattr(config, "init_lora_weights", None) in (True, "gaussian") for config in configs.values()):
            yield from ((each, torch.zeros(each.shape)) for name, each in trained.items() if ".lora_B." in name)
        return
    prefix = f"{network.base_model_prefix}."
    body = {name.removeprefix(prefix): weight for name, weight in trained.items() if name.startswith(prefix)}
    layers = {name: weight for name, weight in body.items() if any(map(str.isdecimal, name.split(".")))}
    for path in (path for path in base.weight_files() if path.suffix == ".safetensors"):
        with safe_open(path, "pt") as stored:
            for key in stored.keys():  # noqa: SIM118
                weight = layers.get(key.removeprefix(prefix))
                if weight is not None and tuple(stored.get_slice(key).get_shape()) == weight.shape:
                    yield weight, stored.get_tensor(key).float()
