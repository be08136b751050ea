"""Run under torchrun by `test_distributed.py`: saves one step's gradient and the scores on a store."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from data_prep import open_store
from lcp_core.hand.open_hand import open_hand
from lcp_lab import evaluate
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.batch_source import LoaderBatchSource
from lcp_lab.training.distributed import open_distributed_context
from lcp_lab.training.recipes import LCP_TINY_RECIPE
from lcp_lab.training.step import TrainStep


def compute_gradient(store, context, micro_batch_size=None):
    recipe = replace(LCP_TINY_RECIPE, batch_size=8, micro_batch_size=micro_batch_size, precision="float32")
    model = Weights.load("lcp-tiny").model
    source = LoaderBatchSource(recipe, recipe.build_crop_dataset([store]), context)
    train_step = TrainStep(model, recipe.build_loss(model, open_hand()), recipe, context)
    model.eval()  # makes batch norm independent of how the batch is split
    with source.open_loader(range(1)) as loader:
        source.prepare_step(0, next(loader))
    train_step.accumulate_gradients(source)
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad])


if __name__ == "__main__":
    store, output_directory = open_store(sys.argv[1]), Path(sys.argv[2])
    with open_distributed_context("cpu") as context:
        gradients = {"single": compute_gradient(store, context), "accumulated": compute_gradient(store, context, 2)}
        save_file(gradients, output_directory / f"{context.rank}.safetensors")
        scores = evaluate(store, limit=11, device="cpu", distributed=True)
        (output_directory / f"{context.rank}.json").write_text(json.dumps(scores))
