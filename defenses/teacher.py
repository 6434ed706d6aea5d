"""Plain fine-tuning on the private records."""

from typing import Any

from pydantic import Field

from ppaudit.api.provider import Provider, Release, Training


class Teacher(Provider):
    """Fine-tune the base on the private records."""

    name = "teacher"
    example = "--epochs 3 --validation dev.csv"
    takes = ("validation",)

    eval_every: int = Field(20, ge=1, description="With --validation: steps between looks for the best checkpoint.")

    def train(self, training: Training) -> Release:
        network = training.fresh_network()
        if training.validation:
            return Release(network, self.replace(stop_at=self._fit_best(training, network)))
        if training.cache is None:
            training.fit(network, training.examples, self)
        else:
            self._fit_shared(training, network)
        return Release(network)

    def _fit_best(self, training: Training, network: Any) -> float:
        """Keep the checkpoint that does best on the validation set, and say how far along it was."""
        from ppaudit.defenses.federated.aggregation import flat_weights, set_flat_weights
        from ppaudit.models.batch import all_windows
        from ppaudit.tasks.scoring import read_outputs
        from ppaudit.training.loop import TrainingLoop, frozen

        task = training.task
        best: tuple[float, float, Any] = (float("-inf"), 1.0, None)

        def after_step(step: int, steps: int) -> None:
            nonlocal best
            if training.progress:
                training.progress(step, steps)
            if step % self.eval_every == 0 or step == steps:
                utility = task.utility(read_outputs(network, task, training.validation, training.device).utility_stats)
                quality = utility.get("macro_f1", task.quality(utility))
                if quality > best[0]:
                    best = (quality, step / steps, flat_weights(network))

        examples = all_windows(training.examples)
        with frozen(network, self):
            TrainingLoop(network, task, examples, self, training.seed, training.device, all_rows=True).run(after_step)
            set_flat_weights(network, best[2])
        return best[1]

    def _fit_shared(self, training: Training, network: Any) -> None:
        """The references of a study's students all start from the teacher's own references."""
        import torch

        from ppaudit.defenses.federated.aggregation import flat_weights, set_flat_weights
        from ppaudit.runtime.cache import code_version, content_key

        assert training.cache is not None
        key = content_key(training.factory, training.examples, self.recipe(), training.seed, code_version())
        stored = training.cache.get("teacher", key)
        if stored:
            set_flat_weights(network, torch.from_numpy(stored["weights"]))
        else:
            training.fit(network, training.examples, self)
            training.cache.put("teacher", key, {"weights": flat_weights(network).numpy()})
