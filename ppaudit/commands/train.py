"""Training a model with a provider, into an ordinary Hugging Face folder with a manifest."""

from collections.abc import Iterator
from pathlib import Path

from ppaudit.api.provider import Provider
from ppaudit.defenses.dp.provable import Provable
from ppaudit.defenses.preparation import canary_file, kept_file, prepare
from ppaudit.formats.options import TrainOptions
from ppaudit.models.devices import choose_device
from ppaudit.runtime.errors import Problems
from ppaudit.runtime.files import check_new_folder, check_outside_models, display_path, is_inside, path_error
from ppaudit.runtime.progress import log

_FOR_A_STUDENTS_CANARIES = "Plant them in the teacher, and give its list to the student's scan."


def train(provider: Provider, options: TrainOptions) -> None:
    _check(provider, options)
    assert options.out is not None
    prepared = prepare(provider, options, provider.read_inputs(options))
    learns_from = prepared.training.public if prepared.inputs.teacher else prepared.training.examples
    log.info("Training %s on %s records.", display_path(options.out), f"{len(learns_from):,}")
    release = prepared.release("Training")
    prepared.save(release, options.out)
    if isinstance(release.provider, Provable) and release.provider.why_no_proxy:
        log.info("The proxy wasn't used. %s", release.provider.why_no_proxy)


def _check(provider: Provider, options: TrainOptions) -> None:
    problems = Problems()
    for problem in (*_missing(provider, options), *_unusable(provider, options)):
        problems.add(problem)
    if options.out:
        problems.attempt(check_new_folder, options.out)
        if options.canaries:
            problems.attempt(_check_secret, canary_file(options), "--canary-file", options.out)
        if options.keep_rounds:
            problems.attempt(_check_secret, options.keep_rounds, "--keep-rounds", options.out)
        if options.label_file and provider.keeps_columns:
            problems.attempt(_check_secret, kept_file(options.out), "The file", options.out)
    problems.attempt(choose_device, options.device)
    problems.raise_any()


def _missing(provider: Provider, options: TrainOptions) -> Iterator[str]:
    needed = {
        "out": True,
        "members": True,
        "teacher": provider.is_student(),
        "base": not provider.needs_teacher,
        "proxy": provider.needs_public,
    }
    for name, is_needed in needed.items():
        if is_needed and getattr(options, name) is None:
            why = " The proxy is checked against them." if name == "members" and provider.is_student() else ""
            yield f"--{name} is missing. {TrainOptions.model_fields[name].description}{why}"


def _unusable(provider: Provider, options: TrainOptions) -> Iterator[str]:
    """The command line has no flags for these, but a study can set them."""
    for name in ("teacher", "canaries", "keep_rounds", "validation"):
        if name in provider.unused_options() and getattr(options, name):
            remedy = _FOR_A_STUDENTS_CANARIES if name == "canaries" else "Drop it."
            yield f"--{name.replace('_', '-')}: the {provider.name} provider has no use for it. {remedy}"


def _check_secret(path: Path, role: str, out: Path) -> None:
    """It is written beside the model, and must never ship."""
    check_outside_models(path, role, out)
    if is_inside(path, out) or path.is_file():
        raise path_error(path, "exists, or is inside --out and would ship. Name another.", role)
    check_new_folder(path, role)
