"""Taking the signals that attacks and checks ask for, and gathering them as evidence."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.attack import Evidence, Need
from ppaudit.api.signal import OUTPUTS, Observation, Queries, Signal, Specimen
from ppaudit.api.subject import Subject
from ppaudit.attacks import membership_attacks
from ppaudit.attacks.vocabulary import tokens_of
from ppaudit.checks import all_checks
from ppaudit.references.plan import ReferenceSet
from ppaudit.runtime.arrays import Array
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import heartbeat
from ppaudit.stats.folds import out_of_fold_scores
from ppaudit.tasks.outputs import Outputs

_OTHER_KIND = "It doesn't apply to this kind of model."
_NOTHING = "It found nothing to measure in this model."
_IN_OUTPUTS: tuple[Need, ...] = ("correct", "entropy", "least_likely", "by_token")


def _asked_for() -> list[Signal]:
    wishes = [wish for attack in membership_attacks() for wish in (*attack.needs, *attack.uses)]
    wishes += [signal for check in all_checks() for signal in check.uses]
    signals = list(dict.fromkeys(wish for wish in (OUTPUTS, *wishes) if isinstance(wish, Signal)))
    if len({signal.name for signal in signals}) < len(signals):
        raise InputError(f"Two signals have one name: {', '.join(signal.name for signal in signals)}. Rename yours.")
    return signals


def signals_for(subject: Subject) -> list[Signal]:
    return [signal for signal in _asked_for() if not signal.why_missing(subject)]


def observe(
    subject: Subject, cache: Cache, signals: Sequence[Signal], queries: Queries, *, of_base: bool = False
) -> Observation:
    model, arrays = subject.model, dict[str, Array]()
    network, base = model.base_network if of_base else model.network, None if model.why_no_base else model.base_network
    layers = subject.provider.private_layers(network) if subject.provider else ()
    # The base's precision follows the model's.
    weights = (of_base, model.folder.weights_digest(), model.manifest.ensemble, layers)
    key = content_key(weights, model.factory or model.config.to_dict(), model.task, queries, subject.device)
    for signal in signals:
        entry = content_key(key, signal.name, code_version())
        if (taken := cache.get("signals", entry)) is None:
            cache.create()
            with heartbeat(lambda: f"measuring the {'base' if of_base else 'model'}: {signal.name}"):  # noqa: B023
                taken = signal.arrays(
                    Specimen(network, base, model.task, queries, subject.device, layers, cache.folder)
                )
            cache.put("signals", entry, taken)
        arrays |= taken
    network.cpu()
    return Observation(arrays)


def base_outputs(subject: Subject, cache: Cache) -> Outputs | None:
    if subject.model.why_no_base:
        return None
    return observe(subject, cache, [OUTPUTS], Queries(subject.examples), of_base=True).outputs


def gather_evidence(subject: Subject, cache: Cache, base: Outputs | None) -> Evidence:
    """The evidence that needs no reference model."""
    model, audited, seed, examples = subject.model, subject.audited, subject.options.seed, subject.examples
    target, tokens = observe(subject, cache, signals_for(subject), subject.queries), tokens_of(subject)
    reasons: dict[Need | Signal, object] = {
        signal: signal.why_missing(subject) or (target.get(signal) is None and _NOTHING) for signal in _asked_for()
    }
    reasons |= {need: getattr(target.outputs, need) is None and _OTHER_KIND for need in _IN_OUTPUTS}
    reasons |= {
        "references": "No reference models were trained.",
        "tokens": tokens,
        "weights": not subject.ships_weights and "The recipient gets no weights (--access api).",
        "variants": not subject.queries.variants.examples and "No entities were swapped. Pass a --tagger that suits.",
        "base": (base is None and (model.why_no_base or _OTHER_KIND)) if model.task.base_is_reference else _OTHER_KIND,
    }
    missing = {need: reason for need, reason in reasons.items() if isinstance(reason, str)}
    pairs = zip(audited.records, examples, strict=True)
    read = (r.whole_text[: len(r.whole_text) * len(e.ids) // e.full_length].encode() for r, e in pairs)
    return Evidence(
        target=target,
        lengths=np.array([len(example.ids) for example in examples]),
        classes=model.task.class_ids(examples),
        seed=seed,
        out_of_fold=lambda features: out_of_fold_scores(features, audited.is_member, audited.clusters, seed),
        tokens=None if isinstance(tokens, str) else tokens,
        base=None if "base" in missing else base,
        compressed_sizes=None if "least_likely" in missing else np.array([len(zlib.compress(text)) for text in read]),
        missing=missing,
    )


def with_references(subject: Subject, evidence: Evidence, trained: ReferenceSet) -> Evidence:
    if not trained.references:
        return replace(evidence, missing={**evidence.missing, "references": trained.why_missing})
    halves = [subject.audited.reference_half(at, evidence.seed) for at in range(len(trained.references))]
    return replace(
        evidence,
        references=[reference.observation for reference in trained.references],
        trained_on=np.stack(halves),
        missing={need: reason for need, reason in evidence.missing.items() if need != "references"},
    )
