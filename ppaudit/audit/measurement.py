"""Taking the signals that attacks and checks ask for, and gathering them as evidence."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppaudit.api.attack import Evidence, Need
from ppaudit.api.signal import OUTPUTS, Observation, Queries, Signal, SignalInput
from ppaudit.api.subject import Subject
from ppaudit.attacks import membership_attacks
from ppaudit.attacks.vocabulary import tokens_of
from ppaudit.checks import all_checks
from ppaudit.references.plan import ReferenceSet
from ppaudit.runtime.arrays import Array, Ints
from ppaudit.runtime.cache import Cache, code_version, content_key
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.progress import working_on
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
    return [signal for signal in _asked_for() if not signal.unmet(subject)]


def observe(
    subject: Subject, cache: Cache, signals: Sequence[Signal], queries: Queries, *, of_base: bool = False
) -> Observation:
    """These signals of the model or its base, each from the cache if it is there."""
    model = subject.model
    target = subject.target.base if of_base else subject.target
    assert target is not None
    private_layers = target.weights.private_layers if target.weights else ()
    # Even the base's entry names the model, since its precision follows the model's.
    weights = (of_base, model.folder.weights_digest(), model.manifest.ensemble, private_layers)
    key = content_key(weights, model.factory or model.config.to_dict(), model.task, subject.device)
    of_examples = content_key(queries.examples)
    of_queries = content_key(of_examples, replace(queries, examples=()))
    arrays: dict[str, Array] = {}
    for signal in signals:
        # Any other signal may look at all queries, and at whatever the recipient has.
        looked_at = of_examples if signal is OUTPUTS else (of_queries, sorted(target.lacking))
        entry = content_key(key, signal.name, looked_at, code_version())
        taken = cache.get("signals", entry)
        if taken is None:
            cache.create()
            with working_on(f"Measuring the {'base' if of_base else 'model'}: {signal.name}"):
                taken = signal.arrays(SignalInput(target, queries, cache.folder))
            cache.put("signals", entry, taken)
        arrays |= taken
    target.network.cpu()
    return Observation(arrays)


def base_outputs(subject: Subject, cache: Cache) -> Outputs | None:
    if subject.target.base is None:
        return None
    return observe(subject, cache, [OUTPUTS], Queries(subject.examples), of_base=True).outputs


def gather_evidence(subject: Subject, cache: Cache, base: Outputs | None, *, for_a_pass: bool = True) -> Evidence:
    """The evidence that needs no reference model."""
    audited = subject.audited
    seed = subject.options.seed
    signals = [signal for signal in signals_for(subject) if for_a_pass or not signal.is_for_a_pass]
    target = observe(subject, cache, signals, subject.queries)
    tokens = tokens_of(subject)
    missing = _unmet_needs(subject, target, base)
    if isinstance(tokens, str):
        missing["tokens"] = tokens
    return Evidence(
        target=target,
        lengths=np.array([len(example.ids) for example in subject.examples]),
        classes=subject.model.task.class_ids(subject.examples),
        seed=seed,
        out_of_fold=lambda features: out_of_fold_scores(features, audited.is_member, audited.clusters, seed),
        tokens=None if isinstance(tokens, str) else tokens,
        base=None if "base" in missing else base,
        compressed_sizes=None if "least_likely" in missing else _compressed_sizes(subject),
        missing=missing,
    )


def _unmet_needs(subject: Subject, target: Observation, base: Outputs | None) -> dict[Need | Signal, str]:
    reasons: dict[Need | Signal, str | None] = {"references": "No reference models were trained."}
    for signal in _asked_for():
        reasons[signal] = signal.unmet(subject) or (_NOTHING if target.get(signal) is None else None)
    for need in _IN_OUTPUTS:
        if getattr(target.outputs, need) is None:
            reasons[need] = _OTHER_KIND
    reasons["weights"] = subject.target.why_not("weights")
    if not subject.queries.variants.examples:
        reasons["variants"] = "No entities were swapped. Pass a --tagger that suits."
    if not subject.model.task.base_is_reference:
        reasons["base"] = _OTHER_KIND
    elif base is None:
        reasons["base"] = subject.target.why_not("base") or _OTHER_KIND
    return {need: reason for need, reason in reasons.items() if reason}


def _compressed_sizes(subject: Subject) -> Ints:
    """Of as much of each text as the model reads."""
    sizes = []
    for record, example in zip(subject.audited.records, subject.examples, strict=True):
        characters = len(record.whole_text) * len(example.ids) // example.full_length
        sizes.append(len(zlib.compress(record.whole_text[:characters].encode())))
    return np.array(sizes)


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
