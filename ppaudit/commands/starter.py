"""A commented ppaudit.toml, from the folder and the data at hand."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from ppaudit.commands.overview import class_holders, overview
from ppaudit.defenses.dp.public_parts import FEWEST_HOLDERS
from ppaudit.formats.options import ScanOptions
from ppaudit.models.folder import locate
from ppaudit.models.origin import find_base, read_manifest
from ppaudit.records.formats import READERS
from ppaudit.records.people import may_name_people
from ppaudit.records.reading import Columns, Layout, RecordFile, read_records
from ppaudit.records.table import Table
from ppaudit.records.writing import encoded
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error, write_file
from ppaudit.runtime.progress import log

_FILE_NAMES = {"members": "members?|train.*", "non_members": "non.?members?|hold.?out|test", "population": "population"}
_FILES = {"members": "train.csv", "non_members": "holdout.csv", "population": "population.csv"}
_LABELS = "labels.csv"
_COLUMNS = {"text_column": "text", "label_column": "label", "group_column": "patient_id", "slice_column": "age_band"}
_RECIPE = {"epochs": 3, "learning_rate": 5e-5, "references": 4}
_EXAMPLES = {**_FILES, "base": "google-bert/bert-base-cased", **_COLUMNS, **_RECIPE, "access": "weights"}
_POLICY = """
# The report and its annex print these as they stand. Quote no record.
[release]
# data = "Whose records they are, and what is in them"
# recipient = "Who gets the model"
# purpose = "What for"
# controller = "Who answers for the release"
# safeguards = "What else protects the people, such as a contract"
# why_these_limits = "Why the limits below suit this release"

# The model fails if an attack is shown to be over either limit.
[limits]
auc = {limits.auc}  # 0.5 is a coin flip
tpr = {limits.tpr}  # share of members found when 1% of outsiders are wrongly flagged
# require = ["attribute-inference", "model-inversion", "reconstruction"]  # no pass unless these were tested

# [limits.person]  # where the records name people
# auc = 0.65

# [limits.subgroup]  # needs slice_column
# auc = 0.7
# tpr = 0.15

# [min_recall]  # `protect` holds back a model that finds less of a class
# ALLERGY = 0.5

# [[waivers]]
# finding = "unknown-files"
# files = ["confusion-matrix.png"]
# reason = "Why this is acceptable"
# expires = 2030-01-31
"""


def write_starter(path: Path, model: str | None, given: ScanOptions) -> list[str]:
    """Returns what the records hold, which is confidential, and what else was written."""
    if path.exists():
        raise path_error(path, "exists. Edit it, or remove it first; nothing is overwritten.")
    found = _found_files(path.parent) | {name: getattr(given, name) for name in given.model_fields_set}
    if model and "base" not in found:
        folder = locate(model)
        base = find_base(folder, read_manifest(folder), None)
        if not isinstance(base, str):
            found["base"] = base.name if base.from_hub else base.root
    members = found.get("members")
    file = _read(members, given) if isinstance(members, Path) else None
    if file:
        found = _found_columns(file) | found
    lines = ["# Options of `ppaudit scan`. Flags win over them, and paths start from this file.", "format_version = 1"]
    for name, example in (_EXAMPLES | found).items():
        value = Path(os.path.relpath(example, path.parent)).as_posix() if isinstance(example, Path) else example
        comment = str(ScanOptions.model_fields[name].description).split("  [")[0]
        lines.append(f"\n# {comment}\n{'' if name in found else '# '}{name} = {json.dumps(value, ensure_ascii=False)}")
    others = found.get("non_members")
    held_out = _read(others, given) if file and isinstance(others, Path) and others.exists() else None
    write_file(path, "\n".join(lines) + "\n" + _POLICY.format(limits=given.limits))
    if file is None:
        return []
    said = overview(file.records, held_out.records if held_out else None, file.person_column)
    return [*said, *_write_labels(path.with_name(_LABELS), file)]


def _write_labels(path: Path, file: RecordFile) -> list[str]:
    """To list a class there is to declare its name public. So the config doesn't name it, and it has no rare class."""
    holders = class_holders(file.records)
    names = sorted(name for name, count in holders.items() if count >= FEWEST_HOLDERS)
    if not names:
        return []
    table = Table(["label", "description", "example"], [])
    has_formula = any(name.startswith(("=", "@")) or re.match(r"[+-].*[^\d.,]", name) for name in names)
    path = path.with_suffix(".xlsx") if has_formula else path  # a spreadsheet would run it from a CSV file
    if path.exists():
        return []
    write_file(path, encoded(table, [[name, "", ""] for name in names], path.suffix), private=True)
    fill = "Say there in plain words what each class means, and check that its names may be public."
    said = [f"{path.name} now lists the classes. {fill} Then give it to `protect` as --labels."]
    if len(names) < len(holders):
        left_out = (
            f"Classes that under {FEWEST_HOLDERS} hold, whom their names would give away: {len(holders) - len(names)}."
        )
        said.append(
            f"{left_out} Add those that you would list whoever was in the records, and relabel or drop the rest."
        )
    return said


def _found_files(folder: Path) -> dict[str, object]:
    files = [path for path in sorted([*folder.glob("*"), *folder.glob("data/*")]) if path.suffix.lower() in READERS]
    matches = {role: [f for f in files if re.fullmatch(name, f.stem.lower())] for role, name in _FILE_NAMES.items()}
    return {role: paths[0] for role, paths in matches.items() if len(paths) == 1}


def _read(path: Path, given: ScanOptions) -> RecordFile | None:
    if not path.exists():
        raise path_error(path, "no such file. Check the path.")
    for layout in (Layout(), Layout(labels=(), chats=True)):
        with suppress(InputError):  # the scan will say what is wrong, once it knows the kind of model
            return read_records(path, layout, Columns.of(given).without_subgroups(), optional=["group"])
    return None


def _found_columns(file: RecordFile) -> dict[str, object]:
    roles = [role for role in ("text", "pair", "label") if role in file.positions]
    found = {f"{role}_column": file.table.columns[file.positions[role]] for role in roles}
    if file.repeating_ids:
        log.warning("warning: %s %s", *may_name_people(file.repeating_ids))
    return {**found, **({"group_column": file.person_column} if file.person_column else {})}
