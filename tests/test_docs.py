import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages_with_examples():
    for page in PAGES:
        if EXAMPLE.search(page.read_text(encoding="utf-8")):
            yield pytest.param(page, id=page.name, marks=[pytest.mark.gpu] if page.stem == "gpu" else [])


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    if page.stem == "gpu":
        pytest.importorskip("cupy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, example.start(1))  # for tracebacks to point into the page
        exec(compile(lines_before + example[1], str(page), "exec"), names)
