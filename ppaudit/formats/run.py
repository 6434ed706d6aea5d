"""A saved run: what a Trainer gave the model, and how it trained. Its examples lie beside `run.json`, as records."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from ppaudit.formats.settings import Settings
from ppaudit.runtime.files import display_path, path_error
from ppaudit.runtime.text import read_json

RUN = "run.json"
MEMBERS = "train.parquet"
NON_MEMBERS = "eval.parquet"
NO_EVALUATION_SET = (
    "The run has no evaluation set, so there are no non-members.",
    "Give the Trainer records of people whom it doesn't train on, as eval_dataset, and save the run again.",
)
Optimizer = Literal["adamw", "sgd", "adafactor"]


class SavedRun(Settings):
    format_version: Literal[1] = 1
    confidential: Literal[True] = True
    trainer: str  # its class
    files: dict[str, str]  # the SHA-256 of each file of examples
    task: str | None = None  # where the model's folder and the examples don't show it
    base: str  # a hub name, or an absolute path
    base_digest: str | None = None  # None where the base wasn't on that machine's disk
    base_precision: str
    adapter: dict[str, Any] | None = None  # peft's settings
    fingerprints: list[list[str]] = Field(min_length=1)  # of each trained tensor, in each precision
    merged_rows: dict[str, list[float]] = Field(default_factory=dict)  # what merging the adapter adds, in samples
    recipe: dict[str, Any]
    loss: str | None = None  # a preference's or an encoder's, by its library's name
    loss_is_known: bool = True  # references can train with it
    beta: float | None = Field(None, gt=0)
    scale: float | None = Field(None, gt=0)  # of an encoder's cosines
    group_column: str | None = None  # of the examples, where it was named
    continues_a_training: bool = False  # the model had been trained since it was loaded
    is_packed: bool = False
    padding_side: Literal["left", "right"] = "right"
    lost_its_people: bool = False  # the trainer dropped every column that could have named them
    unknown_share: float = Field(0.0, ge=0, le=1)  # of the examples, that training may never have got to
    checkpoints_compared: int = Field(0, ge=0)  # on the evaluation set, to choose the one that was kept


def read_run(folder: Path) -> SavedRun:
    if not (folder / RUN).is_file():
        raise path_error(folder, f"holds no {RUN}. Name the folder that ppaudit.save_run wrote.", "--run")
    name = f"{display_path(folder)}/{RUN}"
    stored = read_json(folder / RUN, name)
    if stored.get("format_version", 1) != 1:
        raise path_error(folder, "is from a newer ppaudit. Upgrade ppaudit.", "--run")
    return SavedRun.parse(stored, name)
