"""The preflight: everything is read and checked before any long work, and every problem is told at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ppaudit.api.provider import Provider
from ppaudit.api.subject import Data, Origin, Subject
from ppaudit.attacks import threat_attacks
from ppaudit.attacks.swap.taggers import open_tagger
from ppaudit.audit.inputs import ROLES, as_read, check_files_for_any_kind, read_files
from ppaudit.audit.saved_run import bound_to, open_run, with_its_settings
from ppaudit.audit.training import command_of, provider_of, with_declared_guarantee
from ppaudit.defenses.dp.guarantee import proof_of, why_no_proof
from ppaudit.defenses.preparation import read_proxy
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import READ_BACK, Report
from ppaudit.formats.run import NO_EVALUATION_SET
from ppaudit.formats.stored import read_report
from ppaudit.models.devices import choose_device
from ppaudit.models.folder import ModelFolder, locate
from ppaudit.models.publicity import base_origin
from ppaudit.models.updates import SavedRound, saved_rounds
from ppaudit.records.fields import Unread, unread_fields, unread_parts
from ppaudit.records.reading import RecordFile
from ppaudit.records.record import Record
from ppaudit.records.tokenized import with_texts
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import path_error
from ppaudit.targets.as_trained import Readings
from ppaudit.targets.base_knowledge import how_base_knows
from ppaudit.targets.description import Description, describe
from ppaudit.targets.footprint import refuse_what_cannot_fit
from ppaudit.targets.length import Length, find_length
from ppaudit.targets.model import Model, open_model
from ppaudit.tasks.causal import CausalLM
from ppaudit.tasks.chat import unwritten_fields
from ppaudit.tasks.preference import Preference, with_objective
from ppaudit.training.canaries import CanaryList, read_canaries
from ppaudit.training.inputs import with_targets

_MOST_UNKNOWN = 0.2  # of the tokens
_MOST_ROUNDS = 10
_NO_SWAPS = "Entities can't be swapped in token ids. Pass --non-members."
_SWAPS_INSTEAD = "Without --non-members, negatives are made by swapping entities."


def preflight(name: str | Path, options: ScanOptions) -> Subject:
    """The subject of a scan, with no sample drawn yet."""
    problems = Problems()
    device = problems.attempt(choose_device, options.device) or "cpu"
    run = open_run(options.run, locate(name)) if options.run else None
    if run:
        options = with_its_settings(options, run)
    described = problems.attempt(lambda: describe(locate(name), options))
    files = _read(described, options, problems)
    if "members" in files:
        options = options.replace(group_column=files["members"].person_column or options.group_column)
    records = _records_by_role(files, options)
    command = problems.attempt(command_of, options, files)

    model = None
    provider = None
    if described:
        model = problems.attempt(_open, described, options, records["members"], device)
        provider = problems.attempt(provider_of, described, options, len(records["members"]))
    _check_combinations(options, files, problems)
    tagger = problems.attempt(open_tagger, options.tagger, device) if options.tagger and options.members else None
    if model is None:
        raise problems.error()

    if run and described and options.run:
        model = bound_to(run, model, described, options.run)
    records = problems.attempt(_with_texts, records, model) or {role: [] for role in ROLES}
    length = problems.attempt(find_length, model, options.max_length) or Length(model.window, "window")
    if records["members"] and records["members"][0].tokens and not options.max_length:
        length = _length_of_tokens(records, model, "saved run" if run else "tokens")
    with problems.gathered():
        model, provider = with_declared_guarantee(model, provider)
    data = replace(_data(model, provider, options, files, records, problems), tagger=tagger)
    origin = Origin(
        provider=provider,
        command=command,
        run=run,
        canaries=problems.attempt(_canaries, options.canaries, model, provider),
        rounds=problems.attempt(_rounds, options.rounds) or (),
        updates=problems.attempt(_updates, options.updates, model) or (),
    )
    sets = [data.members, data.non_members, data.population]
    readings = Readings.of(model, sets, length.tokens, device, kind_is_named=bool(options.task))
    with problems.gathered():
        model = model.with_task(readings.first())
        unread = [*data.unread_fields, *_unread_of_messages(model, data.members)]
        data = replace(data, unread_fields=unread, readings=readings, reading_count=readings.count(model.task))
    problems.raise_any()

    subject = Subject(model, options, device, length, data, origin)
    return _with_default_tagger(_with_base_examined(_with_proof(subject)))


def _read(described: Description | None, options: ScanOptions, problems: Problems) -> dict[str, RecordFile]:
    if described is None:
        check_files_for_any_kind(options, problems)
        return {}
    claim = described.manifest.privacy
    return read_files(options, described.layout(), problems, claim.group_column if claim else None)


def _records_by_role(files: dict[str, RecordFile], options: ScanOptions) -> dict[str, list[Record]]:
    needs_whole_rows = options.train_command or options.label_file
    records: dict[str, list[Record]] = {role: [] for role in ROLES}
    for role, file in files.items():
        records[role] = file.with_cells() if needs_whole_rows else file.records
    return records


def _open(described: Description, options: ScanOptions, members: Sequence[Record], device: str) -> Model:
    refuse_what_cannot_fit(described, device)
    model = open_model(described, options, members)
    model = model.with_task(with_objective(model.task, options.preference_loss or _recorded_loss(model), options.beta))
    _ = model.base_network  # a base that doesn't load is one of the problems to tell now
    return model


def _recorded_loss(model: Model) -> str | None:
    """TRL names it in the card, and by the class of its arguments. Their pickle is only searched, and never loaded."""
    for name, mark in (("README.md", b"\n- orpo\n"), ("training_args.bin", b"ORPOConfig")):
        path = model.folder.loaded / name
        if path.is_file() and mark in path.read_bytes():
            return "orpo"
    return None


def _with_texts(records: dict[str, list[Record]], model: Model) -> dict[str, list[Record]]:
    if not any(each and each[0].tokens for each in records.values()):
        return records
    sets = with_texts(list(records.values()), model.tokenizer, decodes_labels=model.task.labels_are_text)
    return dict(zip(records, sets, strict=True))


def _length_of_tokens(records: dict[str, list[Record]], model: Model, source: str) -> Length:
    longest = max(len(tokens.ids) for each in records.values() for record in each for tokens in record.tokens)
    return Length(min(max(longest, 4), model.window), source)


def _unread_of_messages(model: Model, members: Sequence[Record]) -> list[Unread]:
    task = model.task
    if not isinstance(task, CausalLM):
        return []
    names = unwritten_fields(members, task.form, model.tokenizer)
    if members and members[0].rejected and not isinstance(task, Preference):
        names.add("rejected")
    return unread_parts(names)


def _data(
    model: Model,
    provider: Provider | None,
    options: ScanOptions,
    files: dict[str, RecordFile],
    records: dict[str, list[Record]],
    problems: Problems,
) -> Data:
    usable = {}
    for role in ROLES:
        usable[role] = problems.attempt(with_targets, model.task, records[role], getattr(options, role)) or []
    problems.attempt(_check_tokenizer, model, records["members"])
    members_file = files.get("members")
    return Data(
        members=usable["members"],
        non_members=usable["non_members"],
        population=usable["population"],
        public=problems.attempt(read_proxy, model.task, options, provider, records["members"]) or (),
        files=[as_read(role, file, usable[role]) for role, file in files.items()],
        unread_fields=unread_fields(members_file) if members_file else (),
        repeating_ids=members_file.repeating_ids if members_file else None,
        baseline=problems.attempt(_baseline, options.baseline),
    )


def _with_proof(subject: Subject) -> Subject:
    manifest = subject.model.manifest
    proof = proof_of(manifest, subject.provider, subject.options.person_column, subject.members)
    origin = replace(subject.origin, proof=proof)
    if subject.members:
        origin = replace(origin, why_no_proof=why_no_proof(manifest, subject.provider, proof, subject.options))
    return replace(subject, origin=origin)


def _with_base_examined(subject: Subject) -> Subject:
    """Why the base counts as public. Where that is only the team's word, the records test it."""
    model = subject.model
    if model.base is None:
        return subject
    origin = replace(subject.origin, base_is_public=base_origin(model.base, declared=subject.options.public_base))
    if origin.base_is_public == "declared" and model.factory and subject.members:
        others = subject.data.non_members or subject.data.population
        unseen = [record for record in others if record.origin is None]
        knows = how_base_knows(model.factory, model.tokenizer, subject.members, unseen, subject.device)
        origin = replace(origin, base_knows=knows)
    return replace(subject, origin=origin)


def _with_default_tagger(subject: Subject) -> Subject:
    """Only a scan that has nothing else to attack with needs one."""
    data = subject.data
    if data.tagger or data.non_members or subject.by_proof or not data.members:
        return subject
    if data.members[0].tokens:
        return subject.with_data(why_no_tagger=" ".join(NO_EVALUATION_SET) if subject.origin.run else _NO_SWAPS)
    try:
        return subject.with_data(tagger=open_tagger(None, subject.device))
    except InputError as error:
        return subject.with_data(why_no_tagger=f"{_SWAPS_INSTEAD} {error}")


def _check_tokenizer(model: Model, members: Sequence[Record]) -> None:
    """With the wrong tokenizer every text looks alike, and the model looks safe."""
    tokenizer = model.tokenizer
    texts = [record.whole_text[:2000] for record in members[:: len(members) // 300 + 1]]
    if not texts or tokenizer.unk_token_id is None:
        return
    rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    ids = [token for row in rows for token in row]
    share = ids.count(tokenizer.unk_token_id) / max(len(ids), 1)
    if share > _MOST_UNKNOWN:
        problem = f"{model.folder.name}: its tokenizer doesn't know {share:.0%} of the members' tokens"
        raise InputError(f"{problem}. Save the tokenizer that training used, and check --text-column.")


def _check_combinations(options: ScanOptions, files: dict[str, RecordFile], problems: Problems) -> None:
    if options.members is None and (options.non_members or options.population or options.canaries):
        problems.add("--members is missing. Name the file of records that the model was trained on.")
    may_name_people = options.members and "members" not in files  # the file wasn't read
    if options.limits.person and not options.person_column and not may_name_people:
        problems.add("limits.person needs --group-column.")
    if options.tagger and "members" in files and files["members"].records[0].tokens:
        problems.add(f"--tagger: {_NO_SWAPS}")
    if options.limits.subgroup and not options.slice_column:
        problems.add("limits.subgroup needs --slice-column.")

    attacks = threat_attacks()
    for name in options.threats:
        if name not in attacks:
            problems.add(f"--threats {name}: is unknown. There are: {', '.join(attacks)}.")
    results = [name for attack in attacks.values() for name in attack.results]
    for name in options.limits.threats:
        if name not in results and name.partition("/")[0] != READ_BACK:
            problems.add(f"limits.threats: '{name}' is unknown. There are: {', '.join(results)}.")


def _baseline(path: Path | None) -> Report | None:
    if path is None:
        return None
    baseline = read_report(path)
    if baseline.provisional:
        raise InputError("--baseline: is the report of an unfinished scan. Name a final one.")
    return baseline


def _canaries(path: Path | None, model: Model, provider: Provider | None) -> CanaryList | None:
    if path is None:
        return None
    listed = read_canaries(path)
    # A student or a hardened copy comes from the model that the canaries went into.
    is_derived = model.manifest.hardened_from or (provider and provider.is_student())
    if not is_derived and listed.weights_digest != model.folder.weights_digest():
        raise path_error(path, "is the list of another model.", "--canaries")
    return listed


def _rounds(folder: Path | None) -> list[ModelFolder]:
    """Evenly spaced, and the last among them."""
    if folder is None:
        return []
    latest_first = sorted(folder.glob("round-*"), reverse=True)
    if not latest_first:
        raise path_error(folder, "holds no rounds. Name the folder of --keep-rounds.", "--rounds")
    step = math.ceil(len(latest_first) / _MOST_ROUNDS)
    return [locate(path) for path in reversed(latest_first[::step])]


def _updates(folder: Path | None, model: Model) -> Sequence[SavedRound]:
    rounds = saved_rounds(folder) if folder else []
    for saved in rounds:
        for path in (saved.sent, *saved.returned):
            saved.network(path, model.network)  # raises where it isn't of this model
    return rounds
