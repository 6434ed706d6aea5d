"""Reports of release 0.1 name their checks and threats, and lack the plain words that later ones store with them."""

from ppaudit.formats.report import Report, Threat

_LABELS = {
    "base": "The model's origin is known",
    "baseline": "Compared with an earlier audit",
    "controls": "The comparison was fair",
    "coverage": "Every record's text was examined",
    "effort": "No shortcut eased the verdict",
    "epsilon": "No test disproves its guarantee",
    "folder": "The files hold no records",
    "length": "Long records were fully tested",
    "manifest": "Its build log fits the model",
    "members": "The right records were tested",
    "proof": "A proof keeps it within the limits",
    "references": "The attacks were tuned to this model",
    "tokenizer": "Its dictionary holds no names",
    "utility": "Its usefulness was measured",
    "weights": "All of the model was examined",
}
_MEANINGS = {
    "extraction": "The model writes parts of training records back.",
    "extraction-by-sampling": "The model writes parts of training records back.",
    "attribute-inference": "Missing details are easier to guess for people in the training data.",
    "sensitive-column": "Missing details are easier to guess for people in the training data.",
    "model-inversion": "Some people's own words, such as names, can be recovered from its answers.",
    "word-recovery": "Some people's own words, such as names, can be recovered from the model.",
    "client-update": "During training, the server could tell which records a site holds.",
    "secure-aggregation": "During training, the server could tell which records the sites hold between them.",
    "label-inference": "During training, the holder of the texts could work out the labels.",
    "token-recovery": "During training, the holder of the labels could recover words of the texts.",
    "every-member": "A test of all training records finds more than the limits allow.",
    "reconstruction": "During training, the server could rebuild records from a site's update.",
    "model-extraction": "The model can be copied through its answers.",
    "membership-through-copy": "A copy made through its answers gives away who was in the data.",
    "canary-exposure": "Test records that were planted in its training can be picked out.",
    "label-flipping": "During training, a dishonest site could spoil the model.",
    "backdoor": "During training, a dishonest site could plant a hidden trigger.",
}
_ABUSES = ("label-flipping", "backdoor", "model-extraction")


def migrated(report: Report) -> Report:
    if not report.run.versions.get("ppaudit", "").startswith("0.1."):
        return report
    checks = [check.model_copy(update={"label": _LABELS.get(check.id, "")}) for check in report.checks]
    return report.model_copy(update={"checks": checks, "threats": list(map(_with_words, report.threats))})


def _with_words(threat: Threat) -> Threat:
    words = {"meaning": _MEANINGS.get(threat.name, ""), "shows_leak": threat.name not in _ABUSES}
    return threat.model_copy(update=words)
