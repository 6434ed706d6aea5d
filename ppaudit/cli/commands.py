"""The commands. Each imports what is slow to load when it runs, so that `--help` answers at once."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core

from ppaudit.cli.flags import Config, GroupedCommand, example, path_option, stated, with_flags
from ppaudit.cli.output import present, relative, say
from ppaudit.formats.options import CONFIG, ProtectOptions, ScanOptions
from ppaudit.formats.report import Comparison, Report
from ppaudit.formats.stored import read_any_report, read_report, report_file
from ppaudit.reports import renderings
from ppaudit.runtime import VERSION
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import check_outside_models

_group = partial(
    typer.Typer, rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True
)
_TRAIN_EXAMPLE = "train dp --base BASE --members train.csv --epsilon 8 --out dp"
_DATA = "--members train.csv --non-members holdout.csv"
_SCAN_EXAMPLE = f"scan model {_DATA} --base google-bert/bert-base-cased"
_STATUS = "Exit status: 0 pass, 1 fail, 2 could not audit, 3 inconclusive."
_FILES = ("members", "non_members", "population")
_COLUMNS = ("text_column", "pair_column", "encoding", "separator")
DEFAULT_OUT = Path("ppaudit-report")
_DEMO_OUT = Path("ppaudit-demo")

typer.core.HAS_RICH = False  # typer 0.20 escapes brackets for rich even in plain help
app = _group(context_settings={"help_option_names": ["-h", "--help"]}, epilog=example(f"scan model {_DATA}"))
train_app = _group(help="Train a model to share.", epilog=example(_TRAIN_EXAMPLE))
app.add_typer(train_app, name="train")

_ONLY_A_FORECAST = "These figures are confidential. No model was kept, and no budget was spent."
_MIN_RECORDS = typer.Option(min=1, metavar="K", help="Reset tokens in fewer records.  [default: chosen]")
Model = Annotated[str, typer.Argument(help="A model folder, a hub name, or a Flower checkpoint.")]
OptionalModel = Annotated[str | None, typer.Argument(help="The model that will be scanned.")]


def _version(asked: bool) -> None:
    if asked:
        say(f"ppaudit {VERSION}")
        raise typer.Exit


@app.callback(help=f"Audit what a fine-tuned text model reveals about its training records.\n\n{_STATUS}")
def root(version: bool = typer.Option(False, "--version", callback=_version, help="Show the version.")) -> None:
    pass


@app.command(cls=GroupedCommand, help=f"Audit a model, and write a report.\n\n{_STATUS}", epilog=example(_SCAN_EXAMPLE))
@with_flags(ScanOptions)
def scan(model: Model, config: Config = None, **given: Any) -> int:
    from ppaudit.commands.scan import scan_with

    options = ScanOptions.resolve(config, given)
    options = options.replace(out=options.out or DEFAULT_OUT)
    report = scan_with(model, options).report
    if options.dry_run:
        for line in [*report.reasons, "This is only the plan: nothing was audited or written."]:
            say(line)
        return 0
    present(report, options.out)
    return report.exit_status


@app.command(cls=GroupedCommand, epilog=example(f"protect model {_DATA} --proxy public.csv --out release"))
@with_flags(ProtectOptions, without=["run"])
def protect(
    model: Annotated[str | None, typer.Argument(help="A model that failed. It is only read.")] = None,
    out: Annotated[
        Path | None, path_option("New folder for the model and the reports. The same one again resumes.")
    ] = None,
    config: Config = None,
    **given: Any,
) -> int:
    """Train a model that passes by proof, and audit it. The exit status is that audit's, or 3 if it isn't useful."""
    options = ProtectOptions.resolve(config, given).replace(out=out)
    if out is None and not options.dry_run:
        raise InputError("--out is missing. Name a new folder for the model and the reports.")
    from ppaudit.commands.protect import forecast, protect

    if out is None or options.dry_run:
        for line in [*forecast(model, options.replace(dry_run=False)), _ONLY_A_FORECAST]:
            say(line)
        return 0
    result = protect(model, options)
    present(result, out)
    say(f"Model: {relative(out)}/model")
    return result.exit_status


@app.command(
    cls=GroupedCommand, epilog=example(f"compare study.toml --out study\n  ppaudit compare teacher student {_DATA}")
)
@with_flags(ScanOptions, without=["dry_run"])
def compare(
    models: Annotated[list[str], typer.Argument(help="A study file, or two or more models.")],
    config: Config = None,
    data: Annotated[Path | None, path_option("Folder that a study's paths start from.")] = None,
    **given: Any,
) -> int:
    """Set ways of sharing side by side. The exit status is that of the best verdict."""
    from ppaudit.commands.compare import compare, existing_models
    from ppaudit.commands.study import read_study

    if len(models) == 1 and models[0].lower().endswith(".toml"):
        out = given["out"] or DEFAULT_OUT
        entries = read_study(Path(models[0]), given, out, data, policy=ScanOptions.resolve(config, {}))
    else:
        entries = existing_models(models, ScanOptions.resolve(config, given))
        out = entries[0].scanning.out or DEFAULT_OUT
    comparison = compare(entries, out)
    present(comparison, out)
    return comparison.exit_status


@app.command(cls=GroupedCommand, epilog=example(f"harden model --out release --report report {_DATA}"))
@with_flags(ScanOptions, without=["dry_run"])
def harden(
    model: Model,
    out: Annotated[Path, path_option("New folder for the copy.")],
    report: Annotated[Path | None, path_option("Folder for the report.  [default: ppaudit-report]")] = None,
    min_records: Annotated[int | None, _MIN_RECORDS] = None,
    config: Config = None,
    **given: Any,
) -> int:
    """Write a release copy without the embedding rows of rare tokens, and audit it. The exit status is the copy's.

    What the layers learned of the records stays in them, so the copy may well fail too.
    """
    options = ScanOptions.resolve(config, given)
    options = options.replace(out=report or options.out or DEFAULT_OUT)
    from ppaudit.commands.harden import harden

    result = harden(model, out, options, min_records)
    present(result, options.out)
    say(f"Copy: {relative(out)}")
    return result.exit_status


@app.command(epilog=example("sign ppaudit-report/report.json --key private.pem"))
def sign(report: Path, key: Annotated[Path, path_option("Your private elliptic-curve key, as PEM.")]) -> None:
    """Sign a report and its pages, and through its digests the model. A key's password is $PPAUDIT_KEY_PASSWORD."""
    from ppaudit.release.signing import sign

    say(f"Signature: {relative(sign(report_file(report), key))}")


@app.command(epilog=example("verify ppaudit-report/report.json model --public-key public.pem"))
@with_flags(ScanOptions, only=["access", "members", "non_members", "cache", "ledger"])
def verify(
    report: Path,
    model: Path,
    public_key: Annotated[Path | None, path_option("Accept only a report that this key's owner signed.")] = None,
    config: Config = None,
    **given: Any,
) -> int:
    """Exit with a report's verdict if the folder is what was audited, and with 2 if not."""
    from ppaudit.release.signing import check_signature
    from ppaudit.release.verify import verify

    policy = ScanOptions.resolve(config, given | {"public_key": public_key})
    if config or CONFIG.is_file():  # a policy file speaks for the limits and waivers that it leaves out too
        policy = policy.replace(limits=policy.limits, waivers=policy.waivers)
    check_signature(report_file(report), policy.public_key)
    audited = read_report(report)
    changes = verify(audited, model, policy, folder=report_file(report).parent)
    said = f"{audited.verdict.upper()}: the {len(audited.files)} files are those audited on {audited.run.date}"
    say(" ".join([f"{said}, but for these.", *changes]) if changes else f"{said}.")
    if policy.public_key:
        say(f"The report is as the owner of {relative(policy.public_key)} signed it.")
    return audited.exit_status


@app.command(epilog=example("report ppaudit-report/report.json --out again --model-card model"))
@with_flags(ScanOptions, only=["members", "non_members", "cache"])
def report(
    report: Path,
    out: Annotated[Path | None, path_option("Folder to write to.  [default: the report's own]")] = None,
    model_card: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Folder whose README gets the results.")
    ] = None,
    **given: Any,
) -> None:
    """Render a stored report again, without the model. The exit status is no verdict: gate on `verify`."""
    from ppaudit.release.card import write_card_section
    from ppaudit.release.own_files import write_pages
    from ppaudit.release.signing import signature_of
    from ppaudit.release.verify import verify

    stored = read_any_report(report)
    folder = out or (report if report.is_dir() else report.parent)
    check_outside_models(folder, "--out", model_card or report / "-")
    if model_card:
        audit = read_report(report)
        policy = ScanOptions.parse(stated(given) | {"access": audit.access})
        verify(audit, model_card, policy, card=False, folder=report_file(report).parent)
        write_card_section(audit, model_card)
    files = renderings(stored)
    if out is None:
        del files["report.json"]
    if out or not signature_of(report_file(report)).exists():  # other pages would void the signature
        write_pages(folder, files, confidential=stored.confidential)
    present(stored, folder, as_stored=True)


@app.command(epilog=example("split notes.csv --out data"))
@with_flags(ScanOptions, only=[*_COLUMNS, "group_column", "seed"])
def split(
    file: Path,
    out: Annotated[Path, path_option("Folder for the two files.")],
    holdout: Annotated[float, typer.Option(min=0, max=1, metavar="X", help="Share to keep out of training.")] = 0.2,
    **given: Any,
) -> None:
    """Split a file into members and non-members by person, before training."""
    from ppaudit.commands.prepare import split_file

    written = split_file(file, out, holdout, ScanOptions.resolve(None, given))
    for path, count in written.items():
        say(f"{relative(path)}: {count:,} records")
    if min(written.values()) < 500:
        say("A pass takes about 500 records in each set, so an audit of these may be inconclusive.")


@app.command(epilog=example("swap train.csv --out swapped.csv --tagger terms:terms.csv"))
@with_flags(ScanOptions, only=[*_COLUMNS, "tagger", "seed"])
def swap(file: Path, out: Annotated[Path, path_option("New file for the copies.")], **given: Any) -> None:
    """Write look-alike records, with entities swapped for others of their type."""
    from ppaudit.commands.prepare import swap_file

    written, left_out = swap_file(file, out, ScanOptions.resolve(None, given))
    say(f"{relative(out)}: {written:,} records; {left_out:,} with nothing to swap were left out.")


@app.command(epilog=example("scrub train.csv --out scrubbed.csv"))
@with_flags(ScanOptions, only=["identifier_columns", "group_column", "tagger", "encoding", "separator"])
def scrub(file: Path, out: Annotated[Path, path_option("New file, of the same format.")], **given: Any) -> None:
    """Write the records again, with a made-up value for each identifier that is found."""
    from ppaudit.commands.scrub import scrub_file

    result = scrub_file(file, out, ScanOptions.parse(stated(given)))
    counts = ", ".join(f"{count:,} of the kind {kind}" for kind, count in result.counts.most_common()) or "none"
    say(f"{relative(out)}: {len(result.rows):,} records. Identifiers replaced: {counts}.")
    say(f"In {result.untouched:,} records, none was found. Read a sample: what isn't found stays as it is.")
    say("A model that is trained on these can still give away who was in the data. Scan it.")


@app.command(epilog=example("explain ppaudit-report/report.json --person P0042"))
def explain(
    report: Path,
    person: Annotated[str | None, typer.Option(metavar="ID", help="One person's id or, without people, row.")] = None,
) -> None:
    """Write a confidential page on who is exposed, by which words, and which identifiers come out."""
    from ppaudit.commands.explain import explain

    page, answer = explain(report, person)
    for sentence in answer:
        say(sentence)
    say(f"Confidential, for your team alone: {relative(page)}")


@app.command(epilog=example(f"init model {_DATA}"))
@with_flags(ScanOptions, only=[*_FILES, "base", *_COLUMNS, "label_column", "group_column", "access"])
def init(model: OptionalModel = None, config: Config = None, **given: Any) -> None:
    """Write a commented ppaudit.toml and a table of the classes, and say what the records hold."""
    from ppaudit.commands.starter import write_starter

    held = write_starter(config or CONFIG, model, ScanOptions.parse(stated(given)))
    if held:
        say("What the records hold. This is confidential.")
    for line in held:
        say(f"- {line}")
    say(f"Wrote {relative(config or CONFIG)}. Check it, then run `ppaudit scan`.")


@app.command(epilog=example("cache --clear"))
@with_flags(ScanOptions, only=["cache"])
def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False, **given: Any) -> None:
    """Show or clear the cache, which holds per-record figures and is as confidential as the records."""
    from ppaudit.runtime.cache import Cache

    entries = Cache.at(ScanOptions.resolve(None, given).cache).entries()
    for kind in sorted({path.name.lstrip(".").split("-")[0] for path in entries}):
        sizes = [path.stat().st_size for path in entries if path.name.lstrip(".").startswith(f"{kind}-")]
        say(f"{kind}: {len(sizes):,} entries, {sum(sizes) / 1e6:,.1f} MB")
    for path in entries if clear else ():
        path.unlink(missing_ok=True)
    say(f"{'Removed' if clear else 'In all'}: {len(entries):,} entries.")


@app.command(epilog=example("schema"))
def schema(comparison: Annotated[bool, typer.Option("--comparison", help="Of a comparison's report.")] = False) -> None:
    """Print the JSON Schema of report.json."""
    described = (Comparison if comparison else Report).model_json_schema()
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | described, indent=1))


@app.command(epilog=example("demo --out ppaudit-demo"))
def demo(
    out: Annotated[Path, path_option("Folder for its data, models and reports.")] = _DEMO_OUT,
    records: Annotated[int, typer.Option(min=50, max=100_000, metavar="N", help="Notes in each set.")] = 1000,
    comparison: Annotated[bool, typer.Option(help="Also compare four ways of sharing.")] = True,
) -> None:
    """Fine-tune a small model on synthetic notes, audit it, and protect it. The exit status is always 0."""
    from ppaudit.commands.compare import compare
    from ppaudit.demo.run import prepare, protect_teacher, scan_teacher

    entries = prepare(out, records)
    present(scan_teacher(entries, out / "report"), out / "report")
    if comparison:
        present(compare(entries, out / "comparison"), out / "comparison")
    present(protect_teacher(entries[0], out / "protected"), out / "protected")
    say(f"The teacher's report: {relative(out / 'report')}/report.html")
    say(f"The protected model: {relative(out / 'protected')}/model")
