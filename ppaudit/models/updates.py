"""Client updates that a federation saved: a folder a round, with the weights sent out and those that came back."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from ppaudit.models.checkpoint import fill, read_checkpoint
from ppaudit.models.loading import refuse_non_finite
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import path_error

_ENDINGS = (".npz", ".safetensors", ".pt", ".pth", ".bin")
_LAYOUT = "Save each round as round-N/global.npz, with one more file for each client."


class SavedRound(NamedTuple):
    number: int
    sent: Path
    returned: list[Path]

    def network(self, path: Path, like: Any) -> Any:
        """A client's file may be named after its owner."""
        name = (
            "global weights" if path == self.sent else f"client {self.returned.index(path) + 1} in alphabetical order"
        )
        name = f"--updates, round {self.number}, {name}"
        network = deepcopy(like).cpu()
        try:
            state = read_checkpoint(path)
        except InputError as error:
            raise InputError(name + str(error).removeprefix(path.name)) from None
        fill(network, state, name)
        refuse_non_finite(name, network)
        return network


def saved_rounds(folder: Path) -> list[SavedRound]:
    """The first and the last, which show most."""
    rounds = []
    for path in folder.glob("*/"):
        numbered = re.fullmatch(r"round[-_ ]?(\d+)", path.name, re.IGNORECASE)
        if numbered:
            files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _ENDINGS)
            sent = [file for file in files if file.stem.lower() == "global"]
            if len(sent) != 1 or len(files) < 2:
                raise path_error(
                    folder, f"{path.name} lacks the global weights or the clients'. {_LAYOUT}", "--updates"
                )
            rounds.append(SavedRound(int(numbered[1]), sent[0], [file for file in files if file not in sent]))
    if not rounds:
        raise path_error(folder, f"holds no rounds. {_LAYOUT}", "--updates")
    return sorted(rounds)[:: max(len(rounds) - 1, 1)]
