"""Partial parameter sharing (Youssef et al. 2023)."""

from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from ppaudit.api.provider import CLASSIFIERS, Provider, Release, Training
from ppaudit.runtime.errors import InputError
from ppaudit.training.recipe import Epochs

if TYPE_CHECKING:
    from ppaudit.formats.options import TrainOptions
    from ppaudit.tasks.factory import ModelFactory
    from ppaudit.training.inputs import TrainingInputs


_NO_STACK = "The teacher has no single stack of layers to graft from."


def _listed(given: Any) -> Any:
    return [*filter(None, given.split(","))] if isinstance(given, str) and "," in given else given


Layers = Annotated[int | tuple[int, ...], BeforeValidator(_listed)]


class Graft(Provider):
    """Copy some of a teacher's layers into the base, and train the rest on public text that the teacher labels."""

    name = "graft"
    example = "--teacher teacher --proxy public.csv --layers 3"
    tasks = CLASSIFIERS
    needs_teacher = True
    needs_public: ClassVar[bool] = True
    embeds_every_record: ClassVar[bool] = False

    epochs: Epochs = 1
    layers: Layers = Field(3, description="How many layers to share (0, 2, 4, ...), or which: 1,5,9.")
    soft_labels: bool = Field(False, description="Learn the teacher's probabilities, not only its answers.")
    balance: bool = Field(False, description="Resample the proxy so that the teacher's classes are equally common.")
    # How the teacher was made, so that references can go through the whole pipeline.
    teacher_provider: str = "teacher"
    teacher_settings: dict[str, Any] = Field(default_factory=dict)

    def fitted_to(self, inputs: "TrainingInputs", options: "TrainOptions") -> Self:
        """With how the teacher was made."""
        from ppaudit.training.trainer_state import from_trainer_state

        teacher = inputs.teacher
        assert teacher is not None and teacher.lineage is not None
        if not teacher.is_one_network:
            raise InputError(_NO_STACK)
        guessed = from_trainer_state(teacher.folder.json("trainer_state.json"), len(inputs.members))
        settings = teacher.manifest.settings or guessed | {"frozen": list(teacher.lineage.frozen)}
        return self.replace(teacher_provider=teacher.manifest.provider or "teacher", teacher_settings=settings)

    def private_recipe(self) -> dict[str, Any]:
        return self.teacher_settings

    def with_private_recipe(self, **changes: Any) -> Self:
        return self.replace(teacher_settings=self.teacher_settings | changes)

    def teacher(self) -> Provider:
        from ppaudit.defenses import provider_named

        return provider_named(self.teacher_provider).parse(self.teacher_settings, "the teacher's settings")

    def records_seen(self, private: int, public: int) -> float:
        return self.teacher().records_seen(private, public) + (self.epochs + 1 / 3) * public

    def settled(self, factory: "ModelFactory") -> Self:
        settled = super().settled(factory)
        stated = "learning_rate" in self.model_fields_set
        return settled if stated else settled.replace(learning_rate=self.teacher().learning_rate)

    def positions(self, depth: int) -> list[int]:
        if isinstance(self.layers, int):
            most = (depth + 1) // 2
            if not 0 <= self.layers <= most:
                raise InputError(f"--layers {self.layers}: {depth} layers hold 0 to {most} non-adjacent ones.")
            return list(range(0, 2 * self.layers, 2))
        positions = sorted(self.layers)
        if not set(positions) <= set(range(depth)) or any(after - before < 2 for before, after in pairwise(positions)):
            raise InputError(f"--layers: name distinct, non-adjacent layers from 0 to {depth - 1}.")
        return positions

    def private_layers(self, network: Any) -> tuple[str, ...]:
        from ppaudit.models.weights import layer_stack

        stack = layer_stack(network)
        return tuple(f"{stack[0]}.{position}" for position in self.positions(stack[1])) if stack else ()

    def train(self, training: Training) -> Release:
        from ppaudit.models.weights import layer_stack
        from ppaudit.targets.adapter import merged
        from ppaudit.targets.target import Target
        from ppaudit.training.distillation import answered, balanced

        # Another seed, so that not even the head's starting point is the teacher's.
        student = training.factory.untouched(training.seed + 1)
        if layer_stack(student) is None:
            raise InputError(_NO_STACK)
        shared = self.private_layers(student)
        teacher = training.teacher or merged(self.teacher().train(training).network)
        for layer in shared:
            student.get_submodule(layer).load_state_dict(teacher.get_submodule(layer).state_dict())
        proxy = answered(Target(teacher, training.task, training.device), training.public, soft=self.soft_labels)
        held = [name for layer in shared for name, _ in student.get_submodule(layer).named_parameters(layer)]
        recipe = self.recipe().replace(frozen=(*self.frozen, *held))
        training.fit(student, balanced(proxy, training.seed) if self.balance else proxy, recipe)
        return Release(student)
