"""The recipe that a Trainer's trainer_state.json shows."""

import math
from typing import Any

from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Recipe


def from_trainer_state(state: dict[str, Any], records: int) -> dict[str, Any]:
    """Empty where the state is absent or makes no sense: the recipe is then searched for."""
    try:
        steps = state["max_steps"]
        epochs = state["epoch"] * state["max_steps"] / state["global_step"]
        settings = {"epochs": epochs, "stop_at": min(1.0, state["global_step"] / steps)}
        # The stated batch size leaves out gradient accumulation and further devices; the step count doesn't.
        stated = state.get("train_batch_size") or 1
        per_epoch = steps / epochs
        settings["batch_size"] = stated * max(1, round(records / per_epoch / stated))
        logged = [(log["step"] - 1, log["learning_rate"]) for log in state["log_history"] if "learning_rate" in log]
        settings |= _schedule(logged, steps)
        Recipe.parse(settings)
    except (KeyError, TypeError, ValueError, ZeroDivisionError, OverflowError, InputError):
        return {}
    return settings


def _schedule(logged: list[tuple[int, float]], steps: int) -> dict[str, Any]:
    """The peak rate and the schedule's shape, from the rates at a few steps."""
    if not logged:
        return {}
    top = max(range(len(logged)), key=lambda index: logged[index][1])
    (step, rate) = logged[top]
    (first_step, first_rate) = logged[0]
    if len(logged) > 1 and top < len(logged) - 1 and math.isclose(logged[-1][1], rate):
        return {"learning_rate": rate, "schedule": "constant", "warmup": step / steps if top else 0.0}
    if top == 0:
        return {"learning_rate": rate * steps / (steps - step)}
    step, rate = logged[min(top + 1, len(logged) - 1)]  # the highest may itself still be on the way up
    fall = rate / (steps - step)
    rise = first_rate / first_step if first_step else logged[1][1] / logged[1][0]
    peak = steps * fall / (rise + fall)  # where the rising and the falling line meet
    return {"learning_rate": rise * peak, "warmup": peak / steps}
