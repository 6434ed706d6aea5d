"""How much risk is acceptable."""

import datetime
import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StringConstraints

from ppaudit.formats.settings import Settings

POLICY_FPR = 0.01
_FILES_THAT_BLOCK = "unknown-files possible-records optimizer-state other-weights version-history unreadable-files"
_OF_FILES = (*_FILES_THAT_BLOCK.split(), "training-data", "data-files", "pickles", "user-paths")
WAIVABLE = (*_OF_FILES, "personal-tokens", "rare-added-tokens", "unused-tensors", "partly-inspected")
Auc = Annotated[float, Field(ge=0.5, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]


class RocLimits(Settings):
    auc: Auc = 0.60
    tpr: Rate = 0.05  # at 1% FPR

    def stricter_than(self, applied: "RocLimits | None") -> bool:
        return applied is None or self.auc < applied.auc or self.tpr < applied.tpr


class Limits(RocLimits):
    person: RocLimits | None = None
    subgroup: RocLimits | None = None
    threats: dict[str, Annotated[float, Field(ge=0, strict=True)]] = Field(
        default_factory=dict
    )  # on the excess over the baseline


class Waiver(Settings):
    finding: str
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    expires: datetime.date
    files: tuple[str, ...] = ()  # as the finding names them

    @property
    def expired(self) -> bool:
        return self.expires < datetime.date.today()

    def covers(self, finding: str, files: Sequence[str]) -> bool:
        """A file that fails takes a waiver for that very finding. Release 0.1 named files only in the reason."""
        named = self.files or [word.rstrip(".") for word in re.findall(r"[\w./-]+", self.reason)]
        alike = self.finding == finding or (finding in _FILES_THAT_BLOCK.split() and self.finding in _OF_FILES)
        folders = tuple(name for name in named if name.endswith("/"))
        listed = all(name in named or name.startswith(folders) for name in files)
        return finding in WAIVABLE and alike and listed and not self.expired
