"""Runs each Python program of the manual, and compares its output with the block that follows."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, needs_own_network

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)

PROGRAMS = [
    pytest.param(
        source, output, id=f"{page.stem}-{number}", marks=[needs_own_network] * ("dask" in source)
    )
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, (source, output) in enumerate(BLOCK.findall(page.read_text()), 1)
]


@pytest.mark.parametrize(("source", "output"), PROGRAMS)
def test_program_prints_what_the_page_says(source, output, tmp_path):
    (tmp_path / "program.py").write_text(source)
    result = subprocess.run(
        [sys.executable, "program.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
    assert (result.stdout, result.stderr, result.returncode) == (output, "", 0)


def test_the_guide_has_programs():
    assert sum(program.id.startswith("python-") for program in PROGRAMS) >= 4
