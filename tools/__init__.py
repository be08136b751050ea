"""Scripts that generate the repository's assets, figures and packaged weights."""
