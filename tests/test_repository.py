"""Checks of the tracked notebooks and docs."""

import re
from pathlib import Path

import jupytext
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_notebook_matches_paired_source(source):
    script, notebook = (jupytext.read(path) for path in (source, source.with_suffix(".ipynb")))
    assert [(c.cell_type, c.source) for c in script.cells] == [(c.cell_type, c.source) for c in notebook.cells]
    assert "widgets" not in notebook.metadata


def test_stored_notebooks_have_static_outputs():
    paths = sorted(ROOT.glob("notebooks/*.ipynb"))
    assert [path.stem for path in paths] == [path.stem for path in sorted(ROOT.glob("notebooks/*.py"))]
    assert len(paths) >= 12 and sum(path.stat().st_size for path in paths) < 10_000_000
    for path in paths:
        cells = [cell for cell in jupytext.read(path).cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)), path.name
        outputs = [output for cell in cells for output in cell.outputs]
        assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
        mime_types = {mime_type for output in outputs for mime_type in output.get("data", {})}
        assert mime_types & {"image/png", "image/jpeg"}, path.name
        assert mime_types <= {"image/png", "image/jpeg", "text/plain", "text/markdown"}, path.name


def test_relative_links_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.py")]:
        for target, anchor in re.findall(r"\]\(([\w./-]+\.\w+)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, target, anchor)
