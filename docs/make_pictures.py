"""Remakes docs/report.png from a real recording, and the README's summary. It needs Playwright and chromium."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
SUMMARISED = DOCS.parent / "sample_traces" / "moe_8rank_simulated"  # by the README's first command
PICTURED = DOCS.parent / "sample_traces" / "gloo_4rank"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WIDTH = 1180


def analyze(sample: Path, folder: Path) -> str:
    """Leaves the report in `folder`, and returns the terminal summary."""
    command = [sys.executable, "-m", "commscope", "analyze", str(sample)]
    environment = os.environ | {"COLUMNS": "80", "NO_COLOR": "1", "PYTHONUTF8": "1"}
    output = subprocess.check_output(command, cwd=folder, env=environment, encoding="utf-8")
    return "".join(line.rstrip() + "\n" for line in output.splitlines())


def photograph(report: Path, picture: Path) -> None:
    """From the top of the page to the end of its tree of sites."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": WIDTH, "height": 1800}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        bottom = page.locator("#sites .card").evaluate("card => card.getBoundingClientRect().bottom")
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 12})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        summary, readme = analyze(SUMMARISED, Path(folder)), DOCS.parent / "README.md"
        text = re.sub(r"(?s)(?<=```text\n).*?(?=```)", lambda _: summary, readme.read_text(encoding="utf-8"), count=1)
        readme.write_text(text, encoding="utf-8")
        analyze(PICTURED, Path(folder))
        photograph(Path(folder) / "commscope-report.html", DOCS / "report.png")


if __name__ == "__main__":
    main()
