"""Building the report: one HTML file that needs no server and no network."""

import base64
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrpipe.errors import InputError, check_version
from asrpipe.files import read_json
from asrpipe.layout import ExperimentFolder
from asrpipe.report.gather import REPORT_VERSION

_SCRIPTS = (  # joined into one script, in this order
    *("elements.js", "charts.js", "data.js", "results.js", "robustness.js", "settings.js", "curves.js"),
    *("search.js", "utterances.js", "breakdown.js", "training.js", "page.js"),
)


def read_experiments(folders: Sequence[Path]) -> dict[str, Any]:
    """The stored report of each experiment, named by its path below the folder that they all share."""
    paths = list(dict.fromkeys(os.path.abspath(folder) for folder in folders))
    common_folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    experiments = {}
    for path in map(Path, paths):
        folder = ExperimentFolder(path)
        report_file = folder.report_data
        if not (report_file.is_file() and folder.results_json.is_file()):
            raise InputError(
                f"{path} has no finished results. Name an experiment's folder, and run it through stage 7."
            )
        report = read_json(report_file)
        check_version(report["version"], REPORT_VERSION, report_file)
        if report["version"] == 1:
            report = _from_version_1(report)
        experiments[str(path.relative_to(common_folder))] = report
    return experiments


def _from_version_1(report: dict[str, Any]) -> dict[str, Any]:
    """It has no advice, causes, durations or training utterances. Where MMI began follows from its settings."""
    config = report["config"]
    mmi_epochs = config.get("train.mmi.epochs")
    return report | {
        "advice": [],
        "training": None,
        "first_mmi_epoch": mmi_epochs and max(1, config["train.epochs"] - mmi_epochs + 1),
        "decodes": [decode | {"causes": {}, "tuned_on": "wer"} for decode in report["decodes"]],
    }


def report_page(experiments: Mapping[str, Any]) -> str:
    """The HTML of the page. `experiments` has the stored report of each experiment, by its name.

    Users' text cannot become markup: it is embedded as JSON with every '<' escaped, and the script only ever inserts
    it as text. The page's Content-Security-Policy names the script by its hash, so no other script may run.
    """
    script = '"use strict";\n' + "".join(_read_asset(name) for name in _SCRIPTS)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    reports = [report | {"name": name} for name, report in experiments.items()]
    data = json.dumps(reports, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    template = _read_asset("page.html")
    return template.format(style=_read_asset("page.css"), script=script, script_hash=script_hash, data=data)


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
