"""The demo: fine-tune a small model on synthetic notes, scan it, compare ways of sharing it, and protect it."""

import string
import uuid
from pathlib import Path

import torch
import transformers

from ppaudit.commands.protect import protect
from ppaudit.commands.scan import scan_with
from ppaudit.commands.study import StudyModel, read_study
from ppaudit.commands.study_models import train_missing
from ppaudit.defenses.dp.heads.provider import ENCODER
from ppaudit.demo.notes import as_csv, synthetic_notes
from ppaudit.formats.ledger import read_ledger
from ppaudit.formats.manifest import MANIFEST, Manifest
from ppaudit.formats.options import ProtectOptions
from ppaudit.formats.report import Report
from ppaudit.models.folder import locate
from ppaudit.records.overlap import words
from ppaudit.release.workspace import Workspace
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error, write_files
from ppaudit.runtime.progress import log
from ppaudit.targets.saving import save_model

BASE = "google/bert_uncased_L-2_H-128_A-2"
_FIRST_LINE = "# Written by `ppaudit demo`."
_STUDY = """
members = "members.csv"
non_members = "non-members.csv"
proxy = "public.csv"
base = "{base}"
max_length = 48

[[models]]
name = "teacher"
provider = "teacher"
epochs = 12
learning_rate = 1e-3

[[models]]
name = "student"
provider = "graft"
layers = 1
epochs = 2

[[models]]
name = "fedavg"
provider = "federated"
clients = 4
rounds = 4

[[models]]
name = "dp"
provider = "dp"
epsilon = 8
epochs = 8
batch_size = 250
"""


def prepare(folder: Path, records: int) -> list[StudyModel]:
    study = folder / "study.toml"
    is_ours = study.is_file() and study.read_text().startswith(_FIRST_LINE)
    if folder.is_dir() and any(folder.iterdir()) and not is_ours:
        raise path_error(folder, "holds other files. Name a new folder; nothing is overwritten.", "--out")
    try:
        base = locate(BASE, role="base").name
    except InputError:
        log.warning("The model hub can't be reached, so a small, locally built model stands in for %s.", BASE)
        base = "local-base"
    names = ("members.csv", "non-members.csv", "public.csv")
    files = {name: as_csv(synthetic_notes(records, seed)) for seed, name in enumerate(names)}
    write_files(folder, files | {study.name: _FIRST_LINE + _STUDY.format(base=base)})
    if base != BASE and not (folder / base).exists():
        build_small_base(folder / base)
    own = {"cache": folder / "cache", "ledger": folder / "ledger.json", "public_base": base != BASE or None}
    return read_study(study, own, folder / "comparison", None)


def build_small_base(folder: Path) -> None:
    """An untrained BERT, with the notes' common words and the pieces of their names as its vocabulary."""
    seen = [word for text, _ in synthetic_notes(2000, seed=99) for word in words(text)]
    pieces = {word for word in set(seen) if len(word) < 3 or seen.count(word) > 20}
    pieces |= {*string.ascii_lowercase, *string.digits, ",", ".", *(word[:3] for word in seen)}
    pieces |= {f"##{word[at : at + size]}" for word in seen for at in range(len(word)) for size in (1, 3)}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(pieces)]
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=128, **sizes)
    tokenizer = transformers.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)})
    save_model(folder, transformers.BertModel(config), tokenizer, Manifest())
    (folder / MANIFEST).unlink()


def scan_teacher(entries: list[StudyModel], out: Path) -> Report:
    train_missing(entries[:1], workers=1)
    return scan_with(entries[0].model, entries[0].scanning.replace(out=out), share_teachers=True).report


def protect_teacher(teacher: StudyModel, out: Path) -> Report:
    if Workspace(out).is_started:  # an earlier demo's, maybe of other notes
        out.rename(out.with_name(f"{out.name}.earlier-{uuid.uuid4().hex[:6]}"))
    ledger = teacher.scanning.ledger
    assert ledger is not None
    if read_ledger(ledger).handovers:  # a demo shares nothing
        ledger.unlink()
    given = {
        name: getattr(teacher.scanning, name)
        for name in ("members", "non_members", "base", "cache", "ledger", "public_base")
    }
    try:
        encoder = locate(ENCODER, role="encoder").address
    except InputError:
        encoder = given["base"]
    return protect(str(teacher.model), ProtectOptions(**given, encoder=encoder, out=out))
