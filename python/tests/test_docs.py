"""Runs the Python in the manual. A page's blocks are one script, in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ["README.md", "docs/how-to/budgets.md", "docs/how-to/sequences.md", "docs/how-to/testing.md"]
PAGES = [*(ROOT / page for page in SHARED), *sorted(ROOT.glob("docs/how-to/python*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_of_a_page_runs(page, tmp_path):
    script = ""
    for is_not_run, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if is_not_run:
            compile(code, page.name, "exec")
        else:
            script += code
    assert script
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    command = [sys.executable, "page.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
