# Each target first builds .venv, with every extra, if it is missing or older than pyproject.toml.
PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
UV := .uv/$(SCRIPTS)/uv

.PHONY: demo lab test gpu-check figures weights detector-weights tiny-weights starter-weights two-hand-weights ablations

demo: .venv/ready
	$(BIN)/lcp demo --out out/demo

lab: .venv/ready
	$(BIN)/jupyter lab notebooks/00_quickstart.ipynb --LabApp.news_url=None \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --nbmake

# Check and time training on this machine's GPU, or at a small size on its CPU.
gpu-check: .venv/ready
	$(BIN)/python -m benchmarks.gpu_check --out out/gpu-check.md

# Run the notebooks, store their outputs, and regenerate figures/. The animation needs Chromium.
figures: .venv/ready
	$(BIN)/python -m tools.make_figures

# The backgrounds come from Debian 12's packages.
stores/backgrounds.ready: | .venv/ready
	$(BIN)/python tools/fetch_backgrounds.py --out stores/backgrounds
	touch $@

stores/photos: | .venv/ready
	$(BIN)/python -m tools.import_photos "$(PHOTOS)" --out $@

# One more stage of the default model, from its pretrained weights (docs/model-card.md). The same command resumes it.
# PHOTOS and YCB are optional directories. On a GPU, add RECIPE=lcp-plus-dino-long.
RECIPE ?= lcp-plus-dino
STAGE ?= 4
MINUTES ?= 150
STREAM_FLAGS = --backgrounds stores/backgrounds $(if $(YCB),--ycb "$(YCB)") $(if $(PHOTOS),--data stores/photos)
STREAM_INPUTS = .venv/ready stores/backgrounds.ready $(if $(PHOTOS),stores/photos)
weights: $(STREAM_INPUTS)
	$(BIN)/lcp train $(RECIPE) $(STREAM_FLAGS) --init lcp-plus-dino --seed $(STAGE) --minutes $(MINUTES) \
		--out runs/$(RECIPE)-$(STAGE) $(FLAGS)

detector-weights: $(STREAM_INPUTS)
	$(BIN)/lcp train hand-detector-dino $(STREAM_FLAGS) --out runs/detector-dino $(FLAGS)

# The real-time model and its detector, from scratch.
tiny-weights: .venv/ready stores/backgrounds.ready
	$(BIN)/lcp-prep synthetic --task wild --count 136000 --seed 2027001 --backgrounds stores/backgrounds --out stores/wild
	$(BIN)/lcp-prep synthetic --count 20000 --seed 2027005 --out stores/general
	$(BIN)/lcp train lcp-plus-tiny --data stores/wild stores/general --out runs/plus --processes 2
	$(BIN)/lcp train hand-detector --data stores/wild --out runs/detector
	$(BIN)/python tools/package_weights.py runs/plus/weights.safetensors
	$(BIN)/python tools/package_weights.py runs/detector/weights.safetensors

# lcp-tiny, the small model with the paper's architecture, from scratch.
starter-weights: .venv/ready
	$(BIN)/lcp-prep synthetic --count 120000 --seed 2024001 --out stores/train
	$(BIN)/lcp-prep synthetic --count 1000 --seed 1 --out stores/val
	$(BIN)/lcp train lcp-tiny --processes 2 \
		--data stores/train --val stores/val --out runs/lcp-tiny --checkpoint-every 1000
	$(BIN)/python tools/package_weights.py runs/lcp-tiny/weights.safetensors

# lcp-box-free-tiny, fine-tuned from lcp-tiny.
two-hand-weights: .venv/ready
	$(BIN)/lcp-prep synthetic --task two-hands --size 160 --count 10000 --seed 200 --out stores/pairs/train
	$(BIN)/lcp-prep synthetic --task two-hands --size 160 --count 250 --seed 201 --out stores/pairs/val
	$(BIN)/lcp train lcp-box-free-tiny --init lcp-tiny \
		--data stores/pairs/train --val stores/pairs/val --out runs/box-free --checkpoint-every 250
	$(BIN)/python tools/package_weights.py runs/box-free/weights.safetensors

# The packaged ablation results, from scratch: Table 1's five rows and Table 3 on the classroom task, at two seeds.
ablations: .venv/ready
	$(BIN)/lcp-prep synthetic --task classroom --count 12000 --seed 100 --out stores/classroom/train
	$(BIN)/lcp-prep synthetic --task classroom --count 1000 --seed 101 --out stores/classroom/test
	$(BIN)/lcp ablate classroom --data stores/classroom/train --test stores/classroom/test --out runs/classroom \
		--rows baseline with-context with-mask lcp lcp-cfm no-joint-queries --seeds 0 1 --jobs 2
	$(BIN)/python tools/package_classroom.py runs/classroom

# uv has a separate environment, so any Python 3 can install it. It downloads Python 3.15 if necessary.
.venv/ready: pyproject.toml .python-version
	$(PYTHON) -m venv .uv
	.uv/$(SCRIPTS)/python -m pip install --quiet --upgrade uv
	$(UV) venv --allow-existing .venv
	$(UV) pip install --python .venv --compile-bytecode --editable ".[all]"
	touch $@
