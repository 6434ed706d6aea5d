"""Writing a release copy without the traces of rare tokens, and auditing it against an attacker who knows that."""

from pathlib import Path

from ppaudit.api.subject import Subject
from ppaudit.attacks.vocabulary import token_scores, tokens_of
from ppaudit.audit.preflight import preflight
from ppaudit.audit.sample import with_sample
from ppaudit.commands.scan import checked_places, scan_with
from ppaudit.defenses import providers
from ppaudit.defenses.harden import choose_min_records
from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import Figures, Hardening, Report
from ppaudit.records.overlap import without_repeats
from ppaudit.release.report_folder import save_outcome
from ppaudit.release.stale_reports import with_out_cleared
from ppaudit.runtime.errors import InputError, Problems
from ppaudit.runtime.files import check_new_folder, check_outside_models, display_path, is_inside
from ppaudit.runtime.progress import log
from ppaudit.targets.saving import save_copy


def harden(name: str, copy: Path, options: ScanOptions, min_records: int | None) -> Report:
    """`options.out` is the report's folder."""
    cache = checked_places(name, options)
    problems = Problems()
    with problems.gathered():
        check_new_folder(copy)
        check_outside_models(copy, "--out", Path(name))
    for role, folder in (("--report", options.out), ("--cache", cache.folder)):
        if folder and is_inside(folder, copy):
            problems.add(f"{role} {display_path(folder)}: is inside --out, and would ship with the copy. Name another.")
    if options.members is None or options.non_members is None:
        problems.add("harden audits the copy, so it needs --members and --non-members.")
    with problems.gathered():
        options = with_out_cleared(options)
        subject = preflight(name, options)
        reason = subject.model.why_no_base
        if reason:
            raise InputError(f"Rows go back to the base's values. {reason}")
        if subject.model.folder.quantization:
            raise InputError(f"{subject.model.folder.name}: is quantized. Harden the model from before quantization.")
        if subject.model.other_base:  # the copy would record this base as its own
            raise InputError(subject.model.other_base)
    problems.raise_any()
    before = scan_with(name, options.replace(out=None)).report
    min_records = _write_copy(with_sample(subject, options.max_records), before, copy, min_records)
    base = subject.model.base
    assert base is not None
    after = scan_with(copy, options.replace(out=None, base=base.address))
    figures = {attack.name: Figures(**dict(attack.judged)) for attack in before.attacks}
    hardening = Hardening(
        min_records=min_records or 0,
        verdict_before=before.verdict,
        utility_before=before.utility,
        attacks_before=figures,
    )
    outcome = after.amended(hardening=hardening)
    if options.out:
        save_outcome(outcome, options.out, cache)
    return outcome.report


def _write_copy(subject: Subject, before: Report, copy: Path, min_records: int | None) -> int | None:
    model = subject.model
    options = subject.options
    assert model.factory is not None
    tokens = tokens_of(subject)
    if isinstance(tokens, str) or not model.can_reset_rows or (subject.provider and subject.provider.needs_teacher):
        log.info("No rows are reset. %s", tokens if isinstance(tokens, str) else "No private token moved them.")
        min_records = model.manifest.hardened_from
    else:
        if not min_records:
            min_records = choose_min_records(token_scores, tokens, subject.audited, options.limits.tpr, options.seed)
        min_records = max(min_records, model.manifest.hardened_from or 1)
        log.info("Resetting the rows of tokens in under %d records. The layers keep what they learned.", min_records)
        distinct = subject.encode(without_repeats(subject.members))
        model.weights().reset_rare_rows(distinct, min_records)
    target_length = options.max_target_length or model.manifest.max_target_length
    manifest = model.manifest.replace(base=model.factory.base.name, base_digest=model.factory.base_digest)
    manifest = manifest.replace(task=model.task.name, hardened_from=min_records, max_target_length=target_length)
    if subject.length.source != "window":
        manifest = manifest.replace(max_length=subject.length.tokens)
    found = before.references
    if found and found.matched and not manifest.provider and found.provider in providers():
        manifest = manifest.replace(provider=found.provider, settings=found.recipe, estimated=found.trials > 0)
    save_copy(copy, model, manifest)
    return min_records
