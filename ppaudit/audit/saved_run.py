"""What a scan takes from a saved run, once that is shown to be this model's."""

from dataclasses import replace
from pathlib import Path

from ppaudit.formats.options import ScanOptions
from ppaudit.formats.run import SavedRun, read_run
from ppaudit.models.fingerprints import count_missing, is_merged_from
from ppaudit.models.folder import ModelFolder, looks_like_hub_name
from ppaudit.runtime.files import check_outside_models, file_digest, path_error
from ppaudit.targets.description import Description
from ppaudit.targets.model import Model
from ppaudit.tasks.embedding import Embedding

_RESET_BY_HARDENING = 2  # tensors: the token table, and any output table


def open_run(folder: Path, model: ModelFolder) -> SavedRun:
    check_outside_models(folder, "--run", model.root)
    run = read_run(folder)
    present = {path.name: file_digest(path) for path in folder.glob("*.parquet")}
    if present != run.files:
        raise path_error(folder, "its examples changed since it was saved. Save or copy the run again.", "--run")
    return run


def with_its_settings(options: ScanOptions, run: SavedRun) -> ScanOptions:
    """On another machine, the run's base may lie elsewhere. The folder's own record or --base then names it."""
    is_at_hand = looks_like_hub_name(run.base) or Path(run.base).is_dir()
    return options.replace(
        base=options.base or (run.base if is_at_hand else None),
        group_column=options.group_column or run.group_column,
        task=run.task or options.task,
        preference_loss="orpo" if run.loss == "orpo" else None,
        beta=run.beta,
    )


def bound_to(run: SavedRun, model: Model, described: Description, folder: Path) -> Model:
    """The model with the run's loss. Its weights must be those that the run ended with."""
    tensors = [*model.network.parameters(), *(described.loose_state or {}).values()]
    allowed = _RESET_BY_HARDENING if model.manifest.hardened_from else 0
    is_same = count_missing(run.fingerprints, tensors) <= allowed
    may_be_merged = run.adapter and model.base and not model.folder.is_adapter
    if not (is_same or (may_be_merged and is_merged_from(run.merged_rows, model.network, model.base_network))):
        problem = f"is of other weights than {model.folder.name} has. Scan the model that this training ended with."
        remedy = "For a checkpoint or a quantized copy, give the run's two files as --members and --non-members."
        raise path_error(folder, f"{problem} {remedy}", "--run")
    if run.scale and isinstance(model.task, Embedding):
        return model.with_task(replace(model.task, scale=run.scale))
    return model
