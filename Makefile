PYTHON ?= python3
BIN := .venv/bin
PLOT := build/wing_rock/wing_rock.png

.PHONY: demo test lint bench figures plot generated

demo: .venv/installed-core
	$(BIN)/adaptgen build wing_rock
	@if [ "$$(uname)" = Darwin ]; then open $(PLOT) || true; \
	elif [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then xdg-open $(PLOT) >/dev/null 2>&1 & \
	else echo "There is no display to show it on, so open $(PLOT) to see the plot."; fi

test: .venv/installed-test
	$(BIN)/pytest -n auto

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	for script in matrix cortex_step simulation sweep replay commands; do $(BIN)/python benchmarks/$$script.py || exit 1; done

figures: .venv/installed-core
	$(BIN)/python reproduction/paper_figures.py

# For the README.
plot: .venv/installed-core
	$(BIN)/adaptgen simulate mrac --plot docs/mrac.svg

# The committed examples, which a test compares with what the models give now.
generated: .venv/installed-core
	for model in mrac wing_rock; do for target in c numpy; do \
		$(BIN)/adaptgen generate $$model --target $$target --out generated/$$model || exit 1; \
	done; done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "adaptgen needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	@touch $@
