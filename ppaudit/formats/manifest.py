"""`ppaudit.json`: how a model was made. It ships with the model, so it holds no record, path or noise seed."""

from typing import Any, Literal

from pydantic import Field

from ppaudit.formats.guarantee import Guarantee
from ppaudit.formats.options import LossOn
from ppaudit.formats.settings import Settings

MANIFEST = "ppaudit.json"


class Manifest(Settings):
    format_version: Literal[1] = 1
    weights_digest: str | None = None  # of the weights that it describes
    base: str | None = None  # a hub name, or the last part of a folder's path
    base_digest: str | None = None
    task: str | None = None
    max_length: int | None = Field(None, ge=1)
    max_target_length: int | None = Field(None, ge=1)
    loss_on: LossOn | None = None
    form: str | None = None  # in which conversations were written out
    records: int | None = None  # under a guarantee, only its accounts tell, with noise
    provider: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    estimated: bool = False  # an audit found the settings by search
    seed: int | None = None  # of initialisation and client splits; DP noise and sampling don't come from it
    ensemble: str | None = None  # the rule by which its parts are combined
    privacy: Guarantee | None = None
    canaries: int | None = None
    hardened_from: int | None = Field(None, ge=1)  # rows of tokens in fewer records were reset
    stale: bool = Field(False, exclude=True)

    @property
    def fewest_records(self) -> int:
        accounts = self.privacy.accounts if self.privacy else ()
        counted = sum((each.count or 0) - 5 * (each.count_noise or 0) for each in accounts)
        return self.records or round(counted) - (self.canaries or 0)

    @property
    def is_of_our_training(self) -> bool:
        """And not one that `harden` wrote for another trainer's model."""
        return bool(self.provider) and self.seed is not None

    def text(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"
