"""One HTML file that needs no server and no network."""

import base64
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrpipe.errors import InputError, check_version
from asrpipe.files import read_json
from asrpipe.report.gather import REPORT_VERSION

STORED = "scoring/report.json"


def read_experiments(folders: Sequence[Path]) -> dict[str, Any]:
    """By the shortest names that tell them apart."""
    paths, experiments = list(dict.fromkeys(map(os.path.abspath, folders))), {}
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    for path in map(Path, paths):
        if not ((path / STORED).is_file() and (path / "results.json").is_file()):
            raise InputError(
                f"{path} has no finished results. Name an experiment's folder, and run it through stage 7."
            )
        stored = read_json(path / STORED)
        check_version(stored["version"], REPORT_VERSION, path / STORED)
        experiments[str(path.relative_to(top))] = stored
    return experiments


def report_page(experiments: Mapping[str, Any]) -> str:
    """Users' text travels as JSON without a '<', and the script only ever sets it as text. No other script may run."""
    page, style, charts, script = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.css", "charts.js", "page.js")
    )
    script = f'"use strict";\n{charts}{script}'
    named = [stored | {"name": name} for name, stored in experiments.items()]
    data = json.dumps(named, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return page.format(style=style, script=script, script_hash=script_hash, data=data)
