"""Only files that are understood pass. Any other blocks, and fails the model only if it is shown to hold records."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from ppaudit.api.check import Answer, Check, blocker, does_not_apply, failure, note, warning
from ppaudit.api.subject import Subject
from ppaudit.models.contents import PICKLES
from ppaudit.models.folder import unfetched_files
from ppaudit.records.traces import Content, Traces
from ppaudit.runtime.files import files_under, links_out_of

_WEIGHTS = (".safetensors", ".h5", ".msgpack", ".onnx", ".gguf", ".ot", ".tflite", ".npz", *PICKLES)
_USER_PATH = re.compile(r"(/home/|/Users/|/root/|[A-Za-z]:\\+Users\\+)[\w.-]+")
_MOST_NAMED = 12  # files of a sub-folder; more may be one a patient, so only the folder is named
_KINDS = {
    "training-data": (failure, "Private records, as text or token ids, are in"),
    "data-files": (failure, "A value for each record, or people's ids, are in"),
    "possible-records": (blocker, "Phrases or figures that may be of private records are in"),
    "optimizer-state": (blocker, "Optimizer state, which holds recent gradients and wasn't audited, is in"),
    "other-weights": (blocker, "Further weights or checkpoints, which weren't audited, are in"),
    "version-history": (blocker, "Version history, which may hold earlier files, is in"),
    "unknown-files": (blocker, "Content that ppaudit doesn't understand, and so can't clear, is in"),
    "outside-links": (blocker, "Links that lead out of the folder are in"),
    "pickles": (warning, "Pickles, which can run code when opened and hide paths, are in"),
    "user-paths": (note, "Paths that name a user are in"),
}


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def _kinds_of(subject: Subject, path: Path, traces: Traces) -> Iterator[str]:
    model = subject.model
    name = path.name.lower()
    content = Content.of(path, is_weights=path in model.weight_files)
    understood = model.is_understood(path)
    if traces.quoted_in(content) == "surely" or traces.token_ids_in(content):
        yield "training-data"
    elif traces.people_in(content) or (not understood and traces.value_for_each_in(content)):
        yield "data-files"
    elif not understood and name.endswith(_WEIGHTS) and re.search("optim|model|weights|checkpoint", name):
        yield "optimizer-state" if "optim" in name else "other-weights"
    elif not understood:
        yield "unknown-files"
    elif traces.may_be_in(content, name):
        yield "possible-records"
    if name.endswith(PICKLES):
        yield "pickles"
    if _USER_PATH.search(content.text):
        yield "user-paths"


def run(subject: Subject, results: object) -> Answer:
    folder = subject.model.folder
    waivers = subject.options.waivers
    if subject.target.files is None:
        return does_not_apply("The folder doesn't ship (--access api).")
    files = files_under(folder.root)
    tokenizer = subject.model.tokenizer
    sets = (subject.members, subject.data.non_members, subject.audited.records)
    traces = Traces(sets, lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])
    by_name = {
        name: ["version-history"] if name.startswith(".git/") else list(_kinds_of(subject, path, traces))
        for name, path in files.items()
    }
    for name in () if folder.from_hub else links_out_of(folder.root):
        by_name.setdefault(name, []).append("outside-links")
    tops = {name: name.partition("/")[0] + "/" for name in by_name if "/" in name}
    unnamed = {top for top, count in Counter(tops.values()).items() if count > _MOST_NAMED or top == ".git/"}
    unnamed |= {top for name, top in tops.items() if {"training-data", "data-files"} & {*by_name[name]}}
    groups = defaultdict[tuple[str, object], dict[str, None]](dict)
    for name, kinds in by_name.items():
        name = tops[name] if tops.get(name) in unnamed else name
        for kind in kinds:  # apart by waiver, so that each finding is waived whole or not at all
            groups[kind, next((w for w in waivers if w.covers(kind, [name])), None)][name] = None
    findings = []
    remedy = "Remove them, ship the copy that `ppaudit harden` writes, or read them and add a waiver."
    for (kind, _), names in groups.items():
        with_severity, opening = _KINDS[kind]
        finding = with_severity(kind, f"{opening} {_listed([*names])}.", remedy)
        findings.append(finding.model_copy(update={"files": [*names]}))
    unseen = unfetched_files(folder) if folder.from_hub else []
    if unseen is None or unseen:
        message = f"Of the hub repository, these weren't fetched or inspected: {_listed(unseen or ['unknown files'])}."
        findings.append(blocker("partly-inspected", message, "Scan a full local copy."))
    return Answer(f"All {len(files):,} files are understood, and none holds a record.", findings)


CHECK = Check(
    "folder",
    "The files hold no records",
    "Every file is of a kind that is understood, and holds no record.",
    run,
    needs_records=False,
)
