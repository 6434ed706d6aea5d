"""The preflight: everything is read and checked before any long work, and every problem is told at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppaudit.api.provider import Provider
from ppaudit.api.subject import Subject
from ppaudit.attacks import threat_attacks
from ppaudit.attacks.swap.taggers import Tagger, open_tagger
from ppaudit.audit.base_knowledge import with_base_examined
from ppaudit.audit.inputs import ROLES, as_read, read_files
from ppaudit.audit.training import command_of, provider_of
from ppaudit.checks.proof import proof_of, why_no_proof
from ppaudit.defenses.dp.declared import Declared
from ppaudit.formats.options import ModelOptions, ScanOptions
from ppaudit.formats.report import Report
from ppaudit.formats.stored import read_report
from ppaudit.models.devices import choose_device
from ppaudit.models.folder import ModelFolder, locate
from ppaudit.models.updates import saved_rounds
from ppaudit.records.fields import unread_fields
from ppaudit.records.public import read_public
from ppaudit.records.reading import Columns, Layout
from ppaudit.records.record import Record
from ppaudit.references.canaries import WORST_OFF
from ppaudit.runtime.errors import InputError, Problems, errors_of
from ppaudit.runtime.files import display_path, path_error
from ppaudit.tasks.as_trained import as_trained
from ppaudit.tasks.length import Length, find_length
from ppaudit.tasks.model import Model, describe, open_model
from ppaudit.tasks.task import Task
from ppaudit.training.canaries import CanaryList, read_canaries

_MOST_UNKNOWN = 0.2  # of the tokens
_MOST_ROUNDS = 10


def with_targets(task: Task, records: Sequence[Record], path: Path | None) -> list[Record]:
    with errors_of(display_path(path or "")):
        if records and not (records := task.labelled(records)):
            raise InputError("no row has an agreed label. Check --label-column.")
        return task.with_targets(records) if records else []


def preflight(name: str | Path, options: ScanOptions) -> tuple[Subject, Tagger | None]:
    problems, described, model, given = Problems(), None, None, dict[str, Any]()
    with problems.gathered():
        given["device"] = choose_device(options.device)
    with problems.gathered():
        described = describe(locate(name), options)
    # A model that doesn't open leaves the kind of records open too, but most faults of a file still show.
    layout = described.kind().layout if described else Layout(labels=())
    claim = described.manifest.privacy if described else None
    read = read_files(options, layout, problems, claim.group_column if claim else None)
    if "members" in read:
        options = options.replace(group_column=read["members"].person_column or options.group_column)
        given["repeating_ids"] = read["members"].repeating_ids
        given["unread_fields"] = unread_fields(read["members"])
    files: dict[str, list[Record]] = {role: [] for role in ROLES}
    whole_rows = options.train_command or options.label_file
    files |= {role: file.with_cells() if whole_rows else file.records for role, file in read.items()}
    with problems.gathered():
        given["command"] = command_of(options, read)
    if described:
        with problems.gathered():
            model = open_model(described, options, files["members"])
            given["length"] = find_length(model, options.max_length)
            _ = model.base_network
        with problems.gathered():
            given["provider"] = provider_of(described, options, len(files["members"]))
            if model and isinstance(declared := given["provider"], Declared):
                model = replace(model, manifest=model.manifest.replace(privacy=declared.guarantee()))
                frozen = model.lineage.frozen if model.lineage and not model.folder.is_adapter else ()
                given["provider"] = declared.replace(frozen=frozen)
    _check_combinations(options, problems)
    with problems.gathered():
        tagger = _tagger(options) if options.tagger else None
    if model is None:
        problems.raise_any()
    assert model is not None
    for role, records in files.items():
        with problems.gathered():
            given[role] = with_targets(model.task, records, getattr(options, role))
    with problems.gathered():
        _check_tokenizer(model, files["members"])
    with problems.gathered():
        given["public"] = read_proxy(model.task, options, given.get("provider"), files["members"])
    with problems.gathered():
        given["baseline"] = options.baseline and _baseline(options.baseline)
    with problems.gathered():
        given["canaries"] = options.canaries and _canaries(options.canaries, model, given.get("provider"))
    with problems.gathered():
        given["rounds"] = _rounds(options.rounds) if options.rounds else []
    with problems.gathered():
        given["updates"] = saved_rounds(options.updates) if options.updates else []
        for saved in given["updates"]:
            for path in (saved.sent, *saved.returned):
                saved.network(path, model.network)
    given["inputs"] = [as_read(role, file, given.get(role, ())) for role, file in read.items()]
    given = {"device": "cpu", "length": Length(model.window, "window"), **given}
    with problems.gathered():
        model = as_trained(model, [given.get(role, ()) for role in ROLES], given["length"].tokens, given["device"])
    subject = Subject(model, options, **given)
    subject = replace(subject, proof=proof_of(subject))
    subject = replace(subject, by_proof=bool(subject.members) and why_no_proof(subject) is None)
    problems.raise_any()
    subject = with_base_examined(subject)
    try:
        return subject, tagger or (None if subject.by_proof else _tagger(options))
    except InputError as error:
        return replace(subject, why_no_tagger=str(error)), None


def _check_tokenizer(model: Model, members: Sequence[Record]) -> None:
    """With the wrong tokenizer every text looks alike, and the model looks safe."""
    tokenizer, texts = model.tokenizer, [record.whole_text[:2000] for record in members[:: len(members) // 300 + 1]]
    # GPT-2 calls its end-of-text token unknown, but never needs it for that.
    if texts and tokenizer.unk_token_id is not None:
        ids = [token for row in tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] for token in row]
        if (share := ids.count(tokenizer.unk_token_id) / max(len(ids), 1)) > _MOST_UNKNOWN:
            problem = f"{model.folder.name}: its tokenizer doesn't know {share:.0%} of the members' tokens"
            raise InputError(f"{problem}. Save the tokenizer that training used, and check --text-column.")


def read_proxy(task: Task, options: ModelOptions, provider: Provider | None, members: list[Record]) -> list[Record]:
    if options.proxy is None or not members:
        return []
    labelled, whole = bool(provider and provider.labels_public), bool(provider and provider.is_private)
    records = read_public(options.proxy, task.layout, Columns.of(options), members, labelled=labelled, whole=whole)
    return with_targets(task, records, options.proxy) if labelled else records


def _check_combinations(options: ScanOptions, problems: Problems) -> None:
    if options.members is None and (options.non_members or options.population or options.canaries):
        problems.add("--members is missing. Name the file of records that the model was trained on.")
    if options.limits.person and not options.person_column:
        problems.add("limits.person needs --group-column.")
    if options.limits.subgroup and not options.slice_column:
        problems.add("limits.subgroup needs --slice-column.")
    known = {name: attack.results or (name,) for name, attack in threat_attacks().items()} | {WORST_OFF: (WORST_OFF,)}
    if unknown := [name for name in options.threats if name not in known]:
        problems.add(f"--threats {unknown[0]}: is unknown. There are: {', '.join(known)}.")
    results = [name for names in known.values() for name in names]
    if unknown := [name for name in options.limits.threats if name not in results]:
        problems.add(f"limits.threats: '{unknown[0]}' is unknown. There are: {', '.join(results)}.")


def _tagger(options: ScanOptions) -> Tagger | None:
    try:
        return open_tagger(options.tagger) if options.members and (options.tagger or not options.non_members) else None
    except InputError as error:
        why = "" if options.non_members else "Without --non-members, negatives are made by swapping entities. "
        raise InputError(f"{why}{error}") from None


def _baseline(path: Path) -> Report:
    if (baseline := read_report(path)).provisional:
        raise InputError("--baseline: is the report of an unfinished scan. Name a final one.")
    return baseline


def _canaries(path: Path, model: Model, provider: Provider | None) -> CanaryList:
    # A student or a hardened copy comes from the model that the canaries went into.
    listed, derived = (
        read_canaries(path),
        model.manifest.hardened_from or (provider and (provider.needs_teacher or provider.needs_private_teacher)),
    )
    if not derived and listed.weights_digest != model.folder.weights_digest():
        raise path_error(path, "is the list of another model.", "--canaries")
    return listed


def _rounds(folder: Path) -> list[ModelFolder]:
    if not (kept := sorted(folder.glob("round-*"))):
        raise path_error(folder, "holds no rounds. Name the folder of --keep-rounds.", "--rounds")
    return [locate(path) for path in kept[::-1][:: -(-len(kept) // _MOST_ROUNDS)][::-1]]
