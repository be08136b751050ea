"""One module for each task. Each renders a labeled sample that depends only on its arguments."""
