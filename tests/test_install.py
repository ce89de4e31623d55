"""What someone gets who has only the wheel and the manual."""

import re
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from tests.corpus import ROOT
from tests.lab.daemon import RAILD
from tests.lab.programs import run


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def test_wheel_has_every_file_and_init_writes_the_same_from_it(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("raild", *(link.name for link in (ROOT / "raild/shipped").iterdir())):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {name for name in files(source / "raild") if not name.startswith("shipped/")} <= files(site / "raild").keys()
    assert files(site / "raild/shipped/docs") == files(ROOT / "docs")

    program = f"import raild.cli; assert raild.__file__.startswith('{site}'); raild.cli.main()"
    run(sys.executable, "-c", program, "init", "--blank", tmp_path / "from-wheel", cwd=site)
    shutil.copytree(tmp_path / "from-wheel/secrets", tmp_path / "from-checkout/secrets")
    run(*RAILD, "init", "--blank", tmp_path / "from-checkout")
    assert files(tmp_path / "from-wheel") == files(tmp_path / "from-checkout")
    assert (tmp_path / "from-wheel/secrets/id_ed25519").stat().st_mode & 0o777 == 0o600


def test_every_imported_package_is_declared_and_pinned():
    def names(requirements):
        return {re.match(r"[\w-]*", line)[0].lower().replace("_", "-") for line in requirements}

    code = "".join(path.read_text() for path in (ROOT / "raild").rglob("*.py"))
    imported = set(re.findall(r"(?m)^ *(?:import|from(?= [\w.]+ import )) (\w+)", code))
    owners = packages_distributions()
    needed = names(owners[module][0] for module in imported - sys.stdlib_module_names - {"raild"})
    assert needed <= names(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert needed <= names((ROOT / "constraints.txt").read_text().splitlines())
