PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-quick test-slow lint figures install check-package check-lowest clean

demo: $(INSTALLED)
	$(BIN)/ppl-compare run

# Two workers fill two cores, and their libraries' threads would only wait on each other.
test test-quick test-slow check-lowest: export OMP_NUM_THREADS = 1

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow

# The model, the readers, the store, the distances, and each method against its closed forms.
test-quick: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow' tests/methods/test_closed_forms.py \
		tests/model/test_model.py tests/data tests/posterior tests/reference tests/store/test_folder.py \
		tests/checks/test_fidelity.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: $(INSTALLED)
	$(BIN)/python paper_figures/redraw.py

install: $(INSTALLED)

check-package:
	PYTHON=$(PYTHON) scripts/check_package.sh

check-lowest:
	PYTHON=$(PYTHON) scripts/check_lowest.sh

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) scripts/check_platform.py
	@echo "Installing into $(VENV). The first time, this takes a few minutes."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) build dist
