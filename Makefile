PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
NOTEBOOKS := $(wildcard nbs/0*.ipynb)
# An executed copy of a notebook under nbs/ must never regenerate a module.
EXPORT := $(BIN)/nbdev-export --file-glob '0*.ipynb'

.PHONY: run test lint lab export outputs bench gpu-check results docs

run: $(INSTALLED)
	$(BIN)/papermill nbs/02_rsna_pe.ipynb out.ipynb -p fold 0
	@echo "Done. The executed notebook is out.ipynb; the report is under outputs/rsna_pe/."

# pytest also runs every notebook through papermill, and checks that the modules match their notebooks.
test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Hours on two cores. `make bench ONLY="box_fusion prediction"` runs some.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

# Minutes on a GPU. `make gpu-check ONLY="food --precision float16"` runs some.
gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check $(ONLY)

# Hours on two cores, with the real samples. `make results ONLY="retina_fast"` runs some.
results: $(INSTALLED)
	$(BIN)/python -m benchmarks.results $(ONLY)

lab: $(INSTALLED)
	$(BIN)/jupyter lab nbs

docs: $(INSTALLED)
	$(BIN)/python tools/build_site.py

export: $(INSTALLED)
	$(BIN)/ruff format nbs
	$(EXPORT)

# Refresh the demo outputs that are committed in the notebooks, also of the cells that batch runs skip.
outputs: export
	TQDM_DISABLE=1 $(BIN)/jupyter execute --inplace --NbClientApp.skip_cells_with_tag=none $(NOTEBOOKS) nbs/index.ipynb
	$(BIN)/nbdev-clean

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("medai_nb needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,heic]'
	touch $@
