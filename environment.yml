# pyproject.toml is the one list of packages; this only supplies Python.
name: lcp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --editable .[all]
