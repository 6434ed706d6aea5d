"""A report with the per-record figures behind it, which are confidential."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppaudit.formats.options import ScanOptions
from ppaudit.formats.report import Report
from ppaudit.reports.reasons import decided
from ppaudit.runtime.arrays import Array


@dataclass(frozen=True, repr=False)
class Outcome:
    report: Report
    columns: dict[str, Array] = field(default_factory=dict)  # is_member, row and cluster; members first, as filed
    scores: dict[str, Array] = field(default_factory=dict)  # by attack
    utility_draws: dict[str, Array] = field(default_factory=dict)  # resampled alike for all models, so they pair up
    complete: bool = True  # nothing was left out for lack of time
    by_record: dict[str, Array] = field(default_factory=dict)  # what other attacks say; NaN for nothing
    inputs: dict[str, str] = field(default_factory=dict)  # the digest of each input file
    scanned: tuple[str | Path, ScanOptions] | None = None  # the model and the options, for `explain` to open again

    def amended(self, **changes: Any) -> "Outcome":
        """The one way to change a finished report. Its verdict is decided again."""
        return replace(self, report=decided(self.report.model_copy(update=changes)))

    def arrays(self) -> dict[str, Array]:
        parts = {part: getattr(self, part) for part in ("columns", "scores", "utility_draws", "by_record")}
        flat = {f"{part}:{name}": values for part, arrays in parts.items() for name, values in arrays.items()}
        return flat | {"report": np.frombuffer(self.report.model_dump_json().encode(), dtype=np.uint8)}

    @staticmethod
    def from_arrays(stored: dict[str, Array]) -> "Outcome":
        outcome = Outcome(Report.model_validate_json(stored["report"].tobytes()))
        for part, name in (key.split(":", 1) for key in stored if ":" in key):
            getattr(outcome, part)[name] = stored[f"{part}:{name}"]
        return outcome
