"""Each option's one definition, shared by the command line, `ppaudit.toml` and Python."""

import tomllib
from collections.abc import Mapping
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.fields import FieldInfo

from ppaudit.formats.policy import Limits, Rate, ReleaseContext, Waiver
from ppaudit.formats.run import MEMBERS, NON_MEMBERS
from ppaudit.formats.settings import Settings
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path, path_error
from ppaudit.runtime.text import text_of

CONFIG = Path("ppaudit.toml")
NO_COLUMN = "none"
_SETTLED_BY_A_RUN = (
    "members", "non_members", "text_column", "pair_column", "label_column", "ignore_columns", "identifier_columns",
    "label_file", "encoding", "separator", "max_length", "max_target_length", "loss_on", "stride", "tagger",
    "epochs", "learning_rate", "batch_size", "preference_loss", "beta",
)  # fmt: skip
ModelName = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, Path) else name)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: names.replace(",", " ").split() if isinstance(names, str) else names)
]


def _between_commas(names: Any) -> Any:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_between_commas)]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("is no encoding that Python knows, such as utf-8 or cp1251") from None
    return name


LossOn = Literal["all", "completion", "assistant"]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Separator = Annotated[
    str, BeforeValidator(lambda mark: "\t" if mark in ("tab", "\\t") else mark), Field(pattern='^[^"\\r\\n]$')
]


class Tag(Flag):
    """What an option bears on. Caches, `verify`, advised commands and the groups of --help follow from these."""

    RECORDS = auto()  # which records there are, and how their files are read
    MODEL = auto()  # what kind of model it is, and how it reads a record
    RECIPE = auto()  # how references are trained, which a scan checks against the model
    ONE_TRAINING = auto()  # it holds for this model, and for no other of the same records
    STRENGTH = auto()  # how much the audit tries
    POLICY = auto()  # what is acceptable
    THIS_RUN = auto()  # it may differ between two runs of one audit
    NO_EFFECT = auto()  # it changes no figure
    USUAL = auto()  # --help lists it first


def setting(tags: Tag, **field: Any) -> Any:
    """An option that only the config file and Python can give."""
    info = Field(**field)
    info.metadata.append(tags)
    return info


def option(tags: Tag, description: str, default: Any = None, **limits: Any) -> Any:
    """An option that is also a flag."""
    return setting(tags, default=default, description=description, **limits)


def tags_of(field: FieldInfo) -> Tag:
    return next((each for each in field.metadata if isinstance(each, Tag)), Tag(0))


class ModelOptions(Settings):
    """What training and auditing share."""

    text_column: str | None = option(Tag.RECORDS, "Column with the text. Obvious names are found.")
    pair_column: str | None = option(Tag.RECORDS, "Column with the second text of a pair, or none.")
    label_column: str | None = option(Tag.RECORDS, "Column with the label, as names or ids.")
    group_column: str | None = option(
        Tag.RECORDS, "Column that says whose a record is, or none. Obvious names are found."
    )
    ignore_columns: ColumnNames = option(
        Tag.RECORDS, "Columns, or keys of messages, that training never saw, as in A,B.", ()
    )
    label_file: Path | None = option(
        Tag.RECORDS, "Another party's file with the labels and any further columns, by id."
    )
    id_column: str | None = option(Tag.RECORDS, "Column that it shares with the files of texts.  [default: id]")
    vectors: Path | None = option(
        Tag.RECORDS, "For retrieval: a .npy file with the members' vectors, in order or by row number."
    )
    encoding: Encoding | None = option(
        Tag.RECORDS, "Encoding of the files of records.  [default: UTF-8, UTF-16 or Windows-1252]"
    )
    separator: Separator | None = option(Tag.RECORDS, "Character between their cells, or tab.  [default: , ; tab or |]")
    seed: int = option(Tag.STRENGTH, "Seed of every random choice.", 0, ge=0, lt=2**31)
    members: Path | None = option(
        Tag.RECORDS | Tag.USUAL, "Records that the model is trained on: a file, or a folder with one a site."
    )
    base: ModelName | None = option(
        Tag.MODEL | Tag.USUAL, "The pretrained model that training starts from: a folder or hub name."
    )
    public_base: bool = option(Tag.MODEL, "Declare that a local base or encoder never saw private records.", False)
    labels: Path | None = option(
        Tag.MODEL, 'The classes: a table of label, id or description, or JSON such as {"no": 0, "yes": 1}.'
    )
    task: str | None = option(
        Tag.MODEL | Tag.ONE_TRAINING, "Kind of model, such as classification, regression, masked-lm or causal-lm."
    )
    proxy: Path | None = option(Tag.RECORDS, "Public texts that training uses too: a proxy or warm-up set.")
    site_column: str | None = option(
        Tag.RECORDS, "Column that names a record's site; site-file takes a folder's file names."
    )
    max_length: int | None = option(Tag.MODEL, "Tokens at which training cuts a record off.", ge=4)
    max_target_length: int | None = option(
        Tag.MODEL, "Tokens at which training cuts a sequence-to-sequence target off.", ge=2
    )
    loss_on: LossOn | None = option(Tag.MODEL, "Tokens that carry a causal model's loss.  [default: as its fit shows]")
    device: str = option(Tag.THIS_RUN, "auto, cpu, cuda or mps.", "auto")

    @classmethod
    def tagged(cls, tags: Tag) -> list[str]:
        """The names of the options that have any of these."""
        return [name for name, field in cls.model_fields.items() if tags_of(field) & tags]

    def input_files(self) -> dict[str, Path]:
        """The files and folders that are read, by option."""
        only_places = self.tagged(Tag.NO_EFFECT)
        return {name: path for name, path in self if isinstance(path, Path) and name not in only_places}

    @property
    def person_column(self) -> str | None:
        return None if (self.group_column or "").casefold() == NO_COLUMN else self.group_column


class ScanOptions(ModelOptions):
    run: Path | None = option(
        Tag.RECORDS | Tag.ONE_TRAINING | Tag.USUAL,
        "What `ppaudit.save_run` wrote. It gives the records, base and recipe.",
    )
    non_members: Path | None = option(Tag.RECORDS | Tag.USUAL, "Like records that the model never saw.")
    non_member_vectors: Path | None = option(Tag.RECORDS, "For retrieval: a .npy file with their vectors.")
    population: Path | None = option(Tag.RECORDS, "Further unseen records, which sharpen some attacks.")
    slice_column: str | None = option(Tag.STRENGTH, "Column whose subgroups get figures of their own.")
    sensitive_column: str | None = option(Tag.STRENGTH, "Column that attribute inference tries to read from the model.")
    identifier_columns: ColumnNames = option(
        Tag.STRENGTH, "Columns with each record's identifiers, as in name,phone.  [default: found in the texts]", ()
    )
    tagger: str | None = option(
        Tag.STRENGTH, "Finds entities and names: stanza[:DIR], hf:MODEL or terms:FILE.  [default: stanza]"
    )
    stride: int | None = option(Tag.STRENGTH, "Score long texts by windows that overlap by this many tokens.", ge=0)
    threats: Names = option(Tag.STRENGTH, "Further attacks to run, with commas between them.", ())
    canaries: Path | None = option(Tag.ONE_TRAINING, "The secret list that `train --canaries` wrote.")
    rounds: Path | None = option(Tag.ONE_TRAINING, "The folder that `train federated --keep-rounds` wrote.")
    updates: Path | None = option(
        Tag.ONE_TRAINING, "Folder of the clients' updates that a federation, such as Flower, saved."
    )
    baseline: Path | None = option(
        Tag.THIS_RUN | Tag.ONE_TRAINING, "An earlier report.json; a significant rise in risk is flagged."
    )
    references: int = option(
        Tag.STRENGTH,
        "Reference models to train, in pairs. Unless it is given, a model that fails first gets none.",
        4,
        ge=0,
        le=256,
        multiple_of=2,
    )
    epochs: float | None = option(
        Tag.RECIPE | Tag.ONE_TRAINING, "Epochs that the model was trained for.", gt=0, le=10_000
    )
    learning_rate: float | None = option(
        Tag.RECIPE | Tag.ONE_TRAINING, "Learning rate that it was trained with.", gt=0, le=10
    )
    batch_size: int | None = option(Tag.RECIPE | Tag.ONE_TRAINING, "Batch size that it was trained with.", ge=1)
    preference_loss: Literal["dpo", "orpo"] | None = option(
        Tag.RECIPE | Tag.ONE_TRAINING,
        "Loss by which it learned pairs of answers.  [default: as its folder shows, or dpo]",
    )
    beta: float | None = option(Tag.RECIPE | Tag.ONE_TRAINING, "The β of that loss, or of KTO's.  [default: 0.1]", gt=0)
    train_command: str | None = option(
        Tag.RECIPE | Tag.ONE_TRAINING, 'Your script, to train references: "python train.py {records} {out} {seed}".'
    )
    train_timeout: float = option(
        Tag.RECIPE | Tag.ONE_TRAINING, "Minutes after which one run of it is stopped.", 120.0, gt=0
    )
    loader: str | None = option(
        Tag.MODEL | Tag.ONE_TRAINING, "MODULE:FUNCTION of yours that loads a custom head.", pattern=r"^[\w.]+:\w+$"
    )
    provider: str | None = option(
        Tag.RECIPE | Tag.ONE_TRAINING, "The provider, such as a plugin's, that imitates the model's training."
    )
    dp_noise: float | None = option(Tag.ONE_TRAINING, "Noise multiplier of your own run of DP-SGD.", ge=0.05)
    dp_sampling_rate: float | None = option(Tag.ONE_TRAINING, "Its Poisson sampling rate.", gt=0, le=1)
    dp_steps: int | None = option(Tag.ONE_TRAINING, "Its steps.", ge=1, le=10**7)
    dp_delta: float | None = option(
        Tag.ONE_TRAINING, "Its δ.  [default: a tenth of 1/records, at most 1e-5]", gt=0, lt=1
    )
    access: Literal["weights", "api"] = option(Tag.POLICY | Tag.USUAL, "What the recipient gets.", "weights")
    max_records: int = option(
        Tag.STRENGTH, "Audit a seeded sample of at most this many records of each set.", 10_000, ge=8
    )
    out: Path | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT | Tag.USUAL, "Folder for the report.  [default: ppaudit-report]"
    )
    cache: Path | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT, "Private folder for results that can be reused.  [default: ~/.cache/ppaudit]"
    )
    ledger: Path | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT, "Confidential list of the models handed over.  [default: in your data folder]"
    )
    workers: int | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT, "Reference models to train at once.  [default: one a core]", ge=1
    )
    scheduler: str | None = option(Tag.THIS_RUN | Tag.NO_EFFECT, "Address of a Dask scheduler to train references on.")
    time_budget: float | None = option(Tag.THIS_RUN, "Minutes to spend; the report says what didn't fit.", gt=0)
    fail_fast: bool = option(Tag.THIS_RUN, "Take a quick look first, and stop at the first fail.", False)
    dry_run: bool = option(Tag.THIS_RUN, "Print the plan and a measured time estimate, and audit nothing.", False)
    show_text: bool = option(
        Tag.THIS_RUN, "Quote the most exposed records, which makes the report confidential.", False
    )
    limits: Limits = setting(Tag.POLICY, default_factory=Limits)
    waivers: tuple[Waiver, ...] = setting(Tag.POLICY, default=())
    release: ReleaseContext = setting(Tag.THIS_RUN | Tag.NO_EFFECT, default_factory=ReleaseContext)
    public_key: Path | None = setting(
        Tag.THIS_RUN | Tag.NO_EFFECT, default=None
    )  # without whose signature `verify` accepts no report
    # By class or type of entity. Only `protect` is held to it, as to --min-utility.
    min_recall: dict[str, Rate] = setting(Tag.THIS_RUN | Tag.NO_EFFECT, default_factory=dict)
    trust_declared_dp: bool = setting(Tag.POLICY, default=False)  # so that it can pass by proof
    provider_settings: dict[str, Any] = setting(Tag.RECIPE | Tag.ONE_TRAINING, default_factory=dict)

    @classmethod
    def resolve(cls, config: str | Path | None, given: Mapping[str, Any]) -> Self:
        """The options of the config file (./ppaudit.toml unless one is named), overridden by those given."""
        path = Path(config) if config else CONFIG
        stored = read_config(path) if config or path.is_file() else {}
        if cls.parse(stored, display_path(path)).dry_run:  # it exits with 0, which a gate would take for a pass
            raise path_error(path, "dry_run can only be a flag.")
        stated = {name: value for name, value in given.items() if value is not None}
        if "run" in stated and stated.keys() & {"members", "non_members"}:
            raise InputError("--run: has the members and the non-members. Drop --members and --non-members.")
        if "members" in stated:
            stored.pop("run", None)
        return cls.parse(stored | stated).with_run()

    def with_run(self) -> Self:
        """What a saved run records takes the place of what a flag or the config says of the same."""
        if self.run is None:
            return self
        stated = {name: getattr(self, name) for name in self.model_fields_set if name not in _SETTLED_BY_A_RUN}
        stated["members"] = self.run / MEMBERS
        if (self.run / NON_MEMBERS).exists():
            stated["non_members"] = self.run / NON_MEMBERS
        return type(self)(**stated)


def read_config(path: Path, anchor: Path | None = None) -> dict[str, Any]:
    try:
        content = tomllib.loads(text_of(path.read_bytes()).text)
    except OSError as error:
        raise path_error(path, f"can't be read ({error.strerror}). Check the path.") from None
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise path_error(path, f"isn't valid TOML: {error}") from None
    if content.pop("format_version", 1) != 1:
        raise path_error(path, "is for a newer ppaudit. Upgrade ppaudit.")
    runs_code = {key.replace("-", "_") for key in content} & {"train_command", "loader"}
    if runs_code and any(
        any(path.parent.glob(weights)) for weights in ("*.safetensors", "*model*.bin", "checkpoint-*")
    ):
        raise path_error(path, f"lies in a model's folder, so its {min(runs_code)} isn't run. Pass that as a flag.")
    return anchored(content, anchor or path.parent)


def anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a file are relative to that file."""
    fields = TrainOptions.model_fields | ScanOptions.model_fields
    paths = {name for name, field in fields.items() if field.annotation == Path | None}
    result = {key.replace("-", "_"): value for key, value in values.items()}
    for key, value in result.items():
        if isinstance(value, str) and (key in paths or (key in ("base", "folder") and (folder / value).is_dir())):
            result[key] = str(folder / Path(value).expanduser())
        elif isinstance(value, str) and key == "tagger":
            kind, _, place = value.partition(":")
            if place and (kind != "hf" or (folder / place).is_dir()):
                result[key] = f"{kind}:{folder / place}"
    return result


class TrainOptions(ModelOptions):
    out: Path | None = option(Tag.THIS_RUN | Tag.NO_EFFECT | Tag.USUAL, "New folder for the model.")
    validation: Path | None = option(Tag.RECORDS, "Records by which the teacher's best checkpoint is chosen.")
    teacher: ModelName | None = option(Tag.MODEL, "The model to learn from.")
    canaries: int = option(
        Tag.ONE_TRAINING, "Canaries to make for a one-run audit; about half get planted.", 0, ge=0, le=1_000_000
    )
    canary_file: Path | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT, "Where their secret list goes.  [default: OUT.canaries.json]"
    )
    keep_rounds: Path | None = option(Tag.THIS_RUN | Tag.NO_EFFECT, "New folder for the global model of each round.")


class ProtectOptions(ScanOptions):
    encoder: ModelName | None = option(Tag.MODEL, "Frozen encoder under a private head.  [default: by the task]")
    min_utility: float | None = option(
        Tag.POLICY | Tag.USUAL, "The least accuracy, F1 or R², as a fraction; or the most perplexity."
    )

    dry_run: bool = option(Tag.THIS_RUN | Tag.USUAL, "Print the usefulness to expect, and keep no model.", False)
    replaces: Path | None = option(
        Tag.THIS_RUN | Tag.NO_EFFECT, "The --out of an earlier run, whose model you declare was never shared."
    )
    releases: int = option(
        Tag.POLICY | Tag.USUAL,
        "Models of these people that are planned in all. They share the limits.",
        1,
        ge=1,
        le=1000,
    )

    def with_run(self) -> Self:
        """A run is of the model that failed. `protect` trains from the texts."""
        return self.replace(run=None) if self.run else self

    def for_scan(self, *, without: Tag | None = None, **changes: Any) -> ScanOptions:
        stated = self.model_fields_set & ScanOptions.model_fields.keys()
        if without:
            stated -= set(self.tagged(without))
        return ScanOptions(**{name: getattr(self, name) for name in stated} | changes)
