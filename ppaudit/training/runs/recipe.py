"""How a Trainer trained: its steps, rates, optimizer and loss, and which examples it got to."""

import copy
import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import SequentialSampler

_MOST_REPLAYS = 10  # epochs
_FEW = 0.02
_USUAL_LOSS_TYPES = (None, "nll", "chunked_nll")
_RATES = 200  # points of the schedule
_IN_BATCH_LOSSES = ("MultipleNegativesRankingLoss", "CachedMultipleNegativesRankingLoss")
_KNOWN_LOSSES = ("sigmoid", "kto", "orpo", "CosineSimilarityLoss", *_IN_BATCH_LOSSES)


def kept_step(trainer: Any) -> int:
    """The step after which the model was as it is now."""
    state = trainer.state
    is_best = trainer.args.load_best_model_at_end and state.best_global_step
    return int(state.best_global_step if is_best else state.global_step)


def items_a_step(trainer: Any) -> int:
    arguments = trainer.args
    batch_size = trainer.state.train_batch_size or arguments.train_batch_size
    return int(batch_size * arguments.gradient_accumulation_steps * arguments.world_size)


def epochs_done(trainer: Any) -> float:
    return float(trainer.state.epoch * kept_step(trainer) / trainer.state.global_step)


def checkpoints_compared(trainer: Any) -> int:
    stops_early = any("EarlyStopping" in type(each).__name__ for each in trainer.callback_handler.callbacks)
    if not (trainer.args.load_best_model_at_end or stops_early):
        return 0
    return len({log["step"] for log in trainer.state.log_history if any(key.startswith("eval_") for key in log)})


def items_seen(trainer: Any, loader: Any) -> Sequence[int] | None:
    """Where training ended in its first epoch: the positions that it got to, if its order can be drawn again."""
    sampler = loader.batch_sampler
    while hasattr(sampler, "batch_sampler") or hasattr(sampler, "sampler"):
        sampler = getattr(sampler, "batch_sampler", None) or sampler.sampler
    is_plain = type(getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)).__name__ == "BatchSampler"
    if not (is_plain and (isinstance(sampler, SequentialSampler) or type(sampler).__name__ == "SeedableRandomSampler")):
        return None
    if not isinstance(sampler, SequentialSampler):
        sampler = copy.copy(sampler)
        sampler.set_epoch(0)
    return sorted(islice(sampler, kept_step(trainer) * items_a_step(trainer)))


def share_left_out(loader: Any, epochs: float) -> float:
    """Of the items, that a sampler never draws in about so many epochs, as one with weights does."""
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    drawn: set[int] = set()
    for _ in range(min(round(epochs), _MOST_REPLAYS)):
        drawn.update(int(position) for batch in batches for position in batch)
    left_out = len(loader.dataset) - len(drawn)
    may_be_dropped = max(getattr(batches, "batch_size", 0) or 0, _FEW * len(loader.dataset))  # with the last batch
    return left_out / len(loader.dataset) if left_out > may_be_dropped else 0.0


def recipe_of(trainer: Any, records: int, epochs: float) -> dict[str, Any]:
    """For so many `records`, which training went through `epochs` times."""
    arguments = trainer.args
    steps = kept_step(trainer)
    rates = _rates(trainer, steps)
    optimizer = str(getattr(arguments.optim, "value", arguments.optim))
    trained = next(weight for weight in trainer.model.parameters() if weight.requires_grad)
    batch_size = items_a_step(trainer)
    if math.ceil(records / batch_size) * epochs > steps * 1.01:  # an item holds several records
        batch_size = max(round(records * epochs / steps), 1)
    return {
        "epochs": steps / math.ceil(records / batch_size),
        "batch_size": batch_size,
        "learning_rate": max(rates) or arguments.learning_rate,
        "rates": [rate / (max(rates) or 1) for rate in rates],
        "weight_decay": arguments.weight_decay,
        "optimizer": optimizer if optimizer in ("sgd", "adafactor") else "adamw",
        "betas": (arguments.adam_beta1, arguments.adam_beta2),
        "epsilon": arguments.adam_epsilon,
        "max_grad_norm": arguments.max_grad_norm or 0.0,
        "dropout": _uses_dropout(trainer.model),
        "precision": str(trained.dtype).removeprefix("torch."),
    }


def _rates(trainer: Any, steps: int) -> list[float]:
    """At evenly spaced steps: from the scheduler's own formula or, where it has none, from the log."""
    points = np.linspace(0, steps - 1, min(steps, _RATES)).round().astype(int).tolist()
    scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)
    if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
        return [float(scheduler.base_lrs[0] * scheduler.lr_lambdas[0](step)) for step in points]
    logged = [(log["step"] - 1, log["learning_rate"]) for log in trainer.state.log_history if "learning_rate" in log]
    at, rates = zip(*logged or [(0, trainer.args.learning_rate)], strict=True)
    return [float(rate) for rate in np.interp(points, at, rates)]


def _uses_dropout(network: Any) -> bool:
    """TRL sets every such module to 0. Some architectures have none, but a rate in their config."""
    rates = [module.p for module in network.modules() if isinstance(module, torch.nn.Dropout)]
    return not rates or any(rates)


def loss_of(trainer: Any, loader: Any, *, is_encoder: bool, is_preference: bool) -> dict[str, Any]:
    """The fields of a `SavedRun` that describe it."""
    if is_encoder:
        losses = list(trainer.loss.values()) if isinstance(trainer.loss, dict) else [trainer.loss]
        name = " and ".join(sorted({type(loss).__name__ for loss in losses}))
        scale = getattr(losses[0], "scale", None) if name in _IN_BATCH_LOSSES else None
        return {"loss": name, "loss_is_known": name in _KNOWN_LOSSES, "scale": scale}
    if not is_preference:
        return {} if _is_the_model_s_loss(trainer, loader) else {"loss": "one of its own", "loss_is_known": False}
    named = getattr(trainer, "loss_type", None) or ("orpo" if "ORPO" in type(trainer).__name__ else None)
    named = getattr(trainer, "loss_types", named) or getattr(trainer.args, "loss_type", "unknown")
    name = " and ".join([named] if isinstance(named, str) else named)
    name = "kto" if name == "sigmoid" and "KTO" in type(trainer).__name__ else name
    beta = getattr(trainer, "beta", None) or getattr(trainer.args, "beta", None)
    return {"loss": name, "loss_is_known": name in _KNOWN_LOSSES, "beta": beta}


def _is_the_model_s_loss(trainer: Any, loader: Any) -> bool:
    """Many trainers override `compute_loss` only to log, so a batch decides."""
    arguments = trainer.args
    is_usual = getattr(arguments, "loss_type", None) in _USUAL_LOSS_TYPES and not arguments.label_smoothing_factor
    if not is_usual or trainer.compute_loss_func:
        return False
    if trainer.compute_loss.__module__.partition(".")[0] in ("transformers", "trl"):
        return True
    if arguments.world_size > 1:  # the other processes would have to take part
        return False
    batch = next(iter(loader))
    was_training = trainer.model.training
    trainer.model.eval()
    with torch.no_grad():
        theirs = trainer.compute_loss(trainer.model, dict(batch))
        plain = trainer.model(**batch).loss
    trainer.model.train(was_training)
    return plain is not None and math.isclose(float(theirs), float(plain), rel_tol=1e-3)
