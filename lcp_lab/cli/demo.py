"""`lcp demo`."""

from pathlib import Path

lazy from lcp_lab.demo import write_demo
lazy from lcp_lab.inference.estimator import Estimator


def demo(out: Path = Path("out/demo"), seed: int = 0) -> None:
    """Run the default model on synthetic grasps, and write an overlay, a 3D scene and the paper's Figure 1.

    Args:
        out: The output directory. Only an earlier demo's files in it are replaced.
        seed: The random seed of the rendered grasps.
    """
    write_demo(out, Estimator.load(), seed)
    print(f"Open {out / 'attention.jpg'} for poses and attention maps, and {out / 'scene.html'} for the 3D scene.")
