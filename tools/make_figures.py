"""`make figures`: run the notebooks, store their outputs, and regenerate everything in figures/."""

import base64
import re
import tempfile
from pathlib import Path

import jupytext
import nbformat
import tyro
from nbclient import NotebookClient
from PIL import Image

from data_prep.io import files
from lcp_core.errors import require_choice
lazy from lcp_lab import Estimator, classroom
lazy from lcp_lab.analysis.ablation_report import format_ablation_report
lazy from lcp_lab.demo import write_demo
lazy from lcp_lab.viz import diagrams
lazy from tools import make_animation

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "figures"
SAVE_FIGURE_COMMENT = re.compile(r"# kept as figures/([\w-]+\.(png|jpg))$")
"""A cell that ends in this comment has its output image saved under that name."""
PNG, JPEG = "image/png", "image/jpeg"
INTERACTIVE_MIME_TYPES = {"application/vnd.jupyter.widget-view+json", "application/vnd.plotly.v1+json"}


def execute_notebook(source: Path) -> None:
    notebook = jupytext.read(source)
    notebook.metadata["kernelspec"] = {"display_name": "Python 3", "language": "python", "name": "python3"}
    NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True).execute(
        cwd=source.parent
    )
    for index, cell in enumerate(notebook.cells):
        cell["id"] = f"cell-{index}"
        if cell.cell_type != "code":
            continue
        if match := SAVE_FIGURE_COMMENT.search(cell.source):
            content = cell.outputs[-1]["data"][PNG if match[2] == "png" else JPEG]
            files.write_bytes(FIGURES / match[1], base64.b64decode(content))
        # GitHub runs no scripts, so each widget and 3D scene is accompanied by a static figure.
        cell.outputs = [output for output in cell.outputs if INTERACTIVE_MIME_TYPES.isdisjoint(output.get("data", {}))]
        for data in (output.get("data", {}) for output in cell.outputs):
            if PNG in data and JPEG in data:  # PNG is about as small for a plot, and much larger for a photo
                del data[JPEG if len(data[PNG]) < 2.5 * len(data[JPEG]) else PNG]
    files.write_bytes(source.with_suffix(".ipynb"), (nbformat.writes(notebook) + "\n").encode())


def write_static_figures() -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_demo(Path(directory), Estimator.load())
        for name in ("attention.jpg", "scene.jpg"):
            with Image.open(Path(directory, name)) as image, files.write_atomically(FIGURES / name) as temporary_path:
                image.save(temporary_path, "JPEG", quality=60, optimize=True, progressive=True)
    diagram_plotters = {
        "architecture.png": diagrams.plot_architecture,
        "customised-feature-maps.png": diagrams.plot_customized_feature_maps,
    }
    for name, plot_diagram in diagram_plotters.items():
        with files.write_atomically(FIGURES / name) as temporary_path:
            plot_diagram().savefig(temporary_path, dpi=130)
    files.write_bytes(FIGURES / "ablations.md", format_ablation_report(classroom.load_ablation_results()).encode())


def main(only: tuple[str, ...] = (), /) -> None:
    """Regenerate everything, or only the named notebooks (such as 04_cameras_and_pnp), `stills` or `animation`."""
    notebooks = {source.stem: source for source in sorted(ROOT.glob("notebooks/*.py"))}
    other_jobs = {"stills": write_static_figures, "animation": make_animation.main}
    for name in only:
        require_choice("job", name, [*other_jobs, *notebooks])
    for name in only or [*other_jobs, *notebooks]:
        print(name, flush=True)
        if name in other_jobs:
            other_jobs[name]()
        else:
            execute_notebook(notebooks[name])


if __name__ == "__main__":
    tyro.cli(main)
