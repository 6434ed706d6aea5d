import os
import random
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "TOKENIZERS_PARALLELISM": "false",
}
for name in ("GITHUB_STEP_SUMMARY", "PPAUDIT_DEBUG"):
    os.environ.pop(name, None)

import hypothesis
import pytest

from ppaudit.runtime.heap import keep_freed_memory

keep_freed_memory()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """Shared by xdist's workers, so that a model or a reference is trained by only one of them."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def world(run_folder):
    from world import World

    (run_folder / "world").mkdir(exist_ok=True)
    return World(run_folder / "world")


@pytest.fixture(scope="session", autouse=True)
def own_cache(run_folder):
    """With a hub cache of its own, in which the tests' bases count as public."""
    from huggingface_hub import constants

    os.environ["XDG_CACHE_HOME"] = str(run_folder / "cache")
    os.environ["HF_HUB_CACHE"] = constants.HF_HUB_CACHE = str(run_folder / "hub")
    os.environ["HF_TOKEN_PATH"] = constants.HF_TOKEN_PATH = str(run_folder / "no-token")
    os.environ.pop("HF_TOKEN", None)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_torch():
    """Fresh heads are then the same whichever test ran before."""
    import torch

    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    """What is measured on a private model then doesn't vary from run to run."""
    monkeypatch.setattr("ppaudit.defenses.dp.noise.os", SimpleNamespace(urandom=random.Random(0).randbytes))


@pytest.fixture
def cli(capsys):
    from world import flags

    from ppaudit.cli.main import main
    from ppaudit.runtime.progress import log

    def run(*words, **options):
        capsys.readouterr()
        return Ran(main([*map(str, words), *flags(options)]), *capsys.readouterr())

    yield run
    log.handlers.clear()
    log.setLevel(0)


@pytest.fixture(scope="session")
def leaky_report(world):
    from world import LEAKY_RECIPE

    import ppaudit
    from ppaudit.formats.stored import read_report

    with world.alone("report") as out:
        if out.exists():
            return read_report(out)
        return ppaudit.scan(
            world.model(), **world.data(population=world.population, out=out, references=4), **LEAKY_RECIPE
        )


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data(repository):
    folder = repository.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets aren't beside the checkout")
    return folder
