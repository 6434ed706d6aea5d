"""Telling which kind of model a folder holds. Where that is in doubt, the user is asked."""

from typing import Any

from transformers.models.auto import modeling_auto

from ppaudit.records.reading import NamedId
from ppaudit.records.table import as_text
from ppaudit.runtime.errors import InputError
from ppaudit.tasks.answering import Answering
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.classification import Binary, Classification
from ppaudit.tasks.embedding import Embedding
from ppaudit.tasks.language import MaskedLM, SequenceToSequence
from ppaudit.tasks.multi_label import MultiLabel
from ppaudit.tasks.preference import Preference
from ppaudit.tasks.regression import Regression
from ppaudit.tasks.retrieval import Retrieval
from ppaudit.tasks.similarity import Similarity
from ppaudit.tasks.tagging import Tagging
from ppaudit.tasks.task import Records, Task

_LABELLING: tuple[type[Task], ...] = (Classification, Binary, MultiLabel, Regression, Tagging)
_OTHERS: tuple[type[Task], ...] = (MaskedLM, CausalLM, Preference, Answering, SequenceToSequence)
_ENCODING: tuple[type[Task], ...] = (Embedding, Similarity, Retrieval)
KINDS = {kind.name: kind for kind in _LABELLING + _OTHERS + _ENCODING}
# Each head, with its table of architectures in transformers and its task type in peft.
HEADS: dict[type[Task], tuple[str, str | None]] = {
    Classification: ("SEQUENCE_CLASSIFICATION", "SEQ_CLS"),
    Tagging: ("TOKEN_CLASSIFICATION", "TOKEN_CLS"),
    Answering: ("QUESTION_ANSWERING", "QUESTION_ANS"),
    SequenceToSequence: ("SEQ_TO_SEQ_CAUSAL_LM", "SEQ_2_SEQ_LM"),
    MaskedLM: ("MASKED_LM", None),
    CausalLM: ("CAUSAL_LM", "CAUSAL_LM"),
    Embedding: ("", "FEATURE_EXTRACTION"),
}
SUPPORTED = f"Supported kinds: {', '.join(KINDS)}."


def kind_named(name: str) -> type[Task]:
    if name not in KINDS:
        raise InputError(f"--task {name}: is no kind of model that ppaudit knows. {SUPPORTED}")
    return KINDS[name]


def architectures(kind: type[Task]) -> dict[str, str]:
    """The class that has this head, for each model type."""
    table = next(table for head, (table, _) in HEADS.items() if head.auto_class == kind.auto_class)
    return dict(getattr(modeling_auto, f"MODEL_FOR_{table}_MAPPING_NAMES" if table else "MODEL_MAPPING_NAMES"))


def adapter_task(task: Task) -> str | None:
    """peft's name for it."""
    return next(name for head, (_, name) in HEADS.items() if head.auto_class == task.auto_class)


def head_of(config: Any) -> type[Task] | None:
    """A body with no head may as well be a classifier that was saved without it."""
    heads = (head for head in HEADS if head is not Embedding)
    return next((head for head in heads if architectures(head).get(config.model_type) in config.architectures), None)


def classifier_kind(outputs: int | None, problem_type: str | None, records: Records) -> type[Task]:
    """Which of the kinds that share the sequence-classification head."""
    if outputs == 1:
        labels = {"0" if isinstance(r.label, NamedId) else as_text(r.label).strip().lower() for r in records}
        return Binary if labels and labels <= {"0", "1", "0.0", "1.0", "false", "true"} else Regression
    if problem_type == "regression":
        return Regression
    several = problem_type is None and any(isinstance(record.label, list) for record in records)
    return MultiLabel if several or problem_type == "multi_label_classification" else Classification
