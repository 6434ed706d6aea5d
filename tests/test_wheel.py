import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

SOURCES = {"ppaudit": "ppaudit", **{name: f"ppaudit/{name}" for name in ("attacks", "defenses", "reports")}}


def test_the_wheel_holds_every_source_file(repository):
    """An editable install, which all other tests use, also finds what the wheel leaves out."""
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, name)
    expected = set()
    for folder, inside in SOURCES.items():
        shutil.copytree(repository / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{inside}/{path.relative_to(folder).as_posix()}" for path in Path(folder).rglob("*.*")}
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as packed:
        assert expected - set(packed.namelist()) == set()
