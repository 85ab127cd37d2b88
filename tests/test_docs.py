"""The manual names only things that exist, and its Python examples run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_equation_has_a_function_and_a_test():
    files = [path for top in ("rhucrl", "rlspi", "tests") for path in (ROOT / top).glob("**/*.py")]
    source = "".join(path.read_text() for path in files)
    defined = set(re.findall(r"(?:def|class) (\w+)", source))
    rows = re.findall(r"\| (`.*`) \| (`test_.*`) \|", (ROOT / "docs/equations.md").read_text())
    named = set(re.findall(r"[`.](\w+)(?=[`.(])", " ".join(map(" ".join, rows))))
    assert len(rows) > 20
    assert named - defined == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in slugs


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    """A page's examples form one script, which fails the test by raising."""
    examples = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("examples.py").write_text("\n".join(examples))
    runpy.run_path("examples.py", run_name="examples")
