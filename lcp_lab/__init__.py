"""What one does with a model: predict, score, train and draw."""

lazy from lcp_lab import classroom, demo, explore, your_photos
lazy from lcp_lab.evaluation.evaluate import evaluate
lazy from lcp_lab.inference.estimator import Estimator
lazy from lcp_lab.training.ablate import ablate
lazy from lcp_lab.training.train import train

__all__ = ["Estimator", "ablate", "classroom", "demo", "evaluate", "explore", "train", "your_photos"]
