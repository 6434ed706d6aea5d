"""How much risk is acceptable."""

import datetime
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

from ppaudit.formats.settings import Settings
from ppaudit.runtime.progress import log

POLICY_FPR = 0.01
_UNREAD = ("unknown-files", "optimizer-state", "other-weights", "version-history", "unreadable-files")
_HOLD_RECORDS = ("training-data", "data-files", "possible-records")
_OTHERS = ("pickles", "user-paths", "personal-tokens", "rare-added-tokens", "unused-tensors", "partly-inspected")
OF_STRAY_FILES = (*_UNREAD, *_HOLD_RECORDS)
WAIVABLE = (*OF_STRAY_FILES, *_OTHERS)
Auc = Annotated[float, Field(ge=0.5, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Excess = Annotated[float, Field(ge=0, strict=True)]  # over an attack's baseline

# The kinds of attack in paragraph 55 of the EDPB's Opinion 28/2024.
Kind = Literal[
    "membership-inference", "attribute-inference", "exfiltration", "regurgitation", "model-inversion", "reconstruction"
]


class KindTest(NamedTuple):
    threat: str  # as --threats names it
    results: tuple[str, ...]
    held: tuple[str, ...]  # those that a requirement holds to the TPR limit, since they are shares of members


_ATTRIBUTES = ("attribute-inference", "sensitive-column")
_EXTRACTIONS = ("extraction", "extraction-by-sampling")
KIND_TESTS: dict[Kind, KindTest] = {
    "attribute-inference": KindTest("attribute-inference", _ATTRIBUTES, _ATTRIBUTES),
    "exfiltration": KindTest("model-extraction", ("model-extraction", "membership-through-copy"), ()),
    "regurgitation": KindTest("extraction", _EXTRACTIONS, _EXTRACTIONS),
    "model-inversion": KindTest("model-inversion", ("model-inversion", "read-back"), ("model-inversion", "read-back")),
    "reconstruction": KindTest(
        "reconstruction", ("word-recovery", "reconstruction", "read-back"), ("word-recovery", "read-back")
    ),
}


class RocLimits(Settings):
    auc: Auc = 0.60
    tpr: Rate = 0.05  # at 1% FPR

    def stricter_than(self, applied: "RocLimits | None") -> bool:
        return applied is None or self.auc < applied.auc or self.tpr < applied.tpr


class Limits(RocLimits):
    person: RocLimits | None = None
    subgroup: RocLimits | None = None
    threats: dict[str, Excess] = Field(default_factory=dict)
    require: tuple[Kind, ...] = ()  # there is no pass unless these were tested

    def required_tests(self, access: str) -> list[KindTest]:
        """Whoever gets the weights needn't copy the model, so exfiltration is then a matter of the folder's checks."""
        kinds = (kind for kind in self.require if (kind, access) != ("exfiltration", "weights"))
        return [KIND_TESTS[kind] for kind in kinds if kind in KIND_TESTS]

    def warn_if_void(self) -> None:
        if any(limits and limits.tpr == 1 for limits in (self, self.person, self.subgroup)):
            log.warning("warning: a limit of tpr = 1 means 100%, which no attack can exceed. For 1%, write 0.01.")


Statement = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000)] | None


class ReleaseContext(Settings):
    """The `[release]` table: what only the team can say. It is printed as it stands, and changes no figure."""

    data: Statement = None  # whose records they are, and what is in them
    recipient: Statement = None
    purpose: Statement = None
    controller: Statement = None  # who answers for the release
    safeguards: Statement = None  # beyond the model, such as a contract
    why_these_limits: Statement = None

    @property
    def unstated(self) -> list[str]:
        """Those of the three without which an annex doesn't say what was approved."""
        return [name for name in ("data", "recipient", "purpose") if not getattr(self, name)]


class Waiver(Settings):
    finding: str
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    expires: datetime.date
    files: tuple[str, ...] = ()  # as the finding names them

    @property
    def expired(self) -> bool:
        return self.expires < datetime.date.today()

    def covers(self, finding: str, files: Sequence[str]) -> bool:
        """A file that may hold records takes a waiver for that very finding. Release 0.1 named it in the reason."""
        named = self.files or [word.rstrip(".") for word in re.findall(r"[\w./-]+", self.reason)]
        # Release 0.1 had no `files` and sorted files otherwise. Whoever waives unknown files accepts nothing worse.
        milder = ("unknown-files",) if self.files or self.finding == "unknown-files" else _UNREAD
        alike = self.finding == finding or (finding in milder and self.finding in OF_STRAY_FILES)
        folders = tuple(name for name in named if name.endswith("/"))
        listed = all(name in named or name.startswith(folders) for name in files)
        return finding in WAIVABLE and alike and listed and not self.expired
