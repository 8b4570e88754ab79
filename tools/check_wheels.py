"""Checks that every dependency publishes a wheel for Windows on x86-64 and for macOS on arm64.

    python tools/check_wheels.py [REQUIREMENT ...]

It takes `install_requires` from setup.cfg, and any further requirements from its arguments. pip reads the index's lists
of files for the Python version that runs this, and downloads no package. Dependencies of dependencies are not checked.
"""

import re
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

from packaging.requirements import Requirement

SETUP = Path(__file__).parents[1] / "setup.cfg"
PLATFORMS = ("win_amd64", "macosx_14_0_arm64")  # for the second, pip also accepts wheels for earlier systems


def declared_requirements() -> list[str]:
    setup = ConfigParser()
    setup.read(SETUP, encoding="utf-8")
    return setup["options"]["install_requires"].strip().splitlines()


def newest_wheel(requirement: Requirement, platform: str) -> str | None:
    """The newest allowed version that has a wheel for the platform, or None if there is none."""
    query = ["index", "versions", requirement.name, "--only-binary", ":all:", "--platform", platform]
    answer = subprocess.run([sys.executable, "-m", "pip", *query], capture_output=True, text=True)
    listed = re.search(r"^Available versions: (.*)", answer.stdout, re.MULTILINE)
    if listed is None:
        print(answer.stderr, file=sys.stderr)  # it tells a missing wheel from an index that cannot be reached
        return None
    newest_first = listed[1].split(", ")
    return next(iter(requirement.specifier.filter(newest_first)), None)


def main() -> int:
    status = 0
    print(f"{'':20}", *(f"{platform:20}" for platform in PLATFORMS))
    for requirement in map(Requirement, [*declared_requirements(), *sys.argv[1:]]):
        versions = [newest_wheel(requirement, platform) for platform in PLATFORMS]
        print(f"{requirement.name:20}", *(f"{version or 'MISSING':20}" for version in versions), flush=True)
        if None in versions:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
