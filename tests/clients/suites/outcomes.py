"""Writes which tests passed and failed to the file named by OUTCOMES. It is also a pytest plugin."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def save(passed: int, failed: Iterable[str]) -> None:
    Path(os.environ["OUTCOMES"]).write_text(json.dumps({"passed": passed, "failed": sorted(set(failed))}))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = terminalreporter.stats
    failed = {report.nodeid for kind in ["failed", "error"] for report in reports.get(kind, [])}
    save(len({report.nodeid for report in reports.get("passed", [])} - failed), failed)
