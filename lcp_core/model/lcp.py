"""Learning Context with Priors (Figure 2): a backbone, and the branches that attend to its feature maps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor, nn

from lcp_core.model.backbones import FeatureMaps, ImageNetwork
from lcp_core.model.branch import Boxes, Branch, BranchOutput


@dataclass(frozen=True)
class Output:
    branches: dict[str, BranchOutput]
    maps: FeatureMaps

    def __getitem__(self, branch: str) -> BranchOutput:
        return self.branches[branch]


class LCPNetwork(ImageNetwork):
    """The network of Figure 2. Its subclass `lcp_core.LCP` adds construction from a config or a preset."""

    def __init__(self, backbone: nn.Module, branches: Sequence[Branch]) -> None:
        super().__init__()
        self.backbone, self.branches = backbone, nn.ModuleDict({branch.name: branch for branch in branches})

    def get_runnable_branches(self, boxes: Collection[str], branches: Collection[str] | None = None) -> tuple[str, ...]:
        """Return those of `branches` (default: all) that are named in `boxes` or predict their own box."""
        runnable = (name for name, branch in self.branches.items() if name in boxes or branch.box_predictor)
        return tuple(name for name in runnable if branches is None or name in branches)

    def compute_feature_maps(self, image: Tensor, branches: Collection[str]) -> FeatureMaps:
        """Run the backbone on the normalized `image`. A subclass may skip the maps that `branches` do not read."""
        return self.backbone(image)

    def forward(
        self,
        image: Float[Tensor, "batch 3 height width"],
        boxes_px: Boxes | None = None,
        need_weights: bool = False,
        branches: Collection[str] | None = None,
    ) -> Output:
        """Run each runnable branch on `image`, RGB from 0 to 1. `need_weights` also returns the attention weights."""
        boxes_px = boxes_px or {}
        names = self.get_runnable_branches(boxes_px, branches)
        maps = self.compute_feature_maps(self.normalize_image(image), names)
        return Output({name: self.branches[name](maps, boxes_px, need_weights) for name in names}, maps)
