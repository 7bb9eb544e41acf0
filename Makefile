# Each target builds the environment that it needs.

PYTHON ?= python3
STACK ?= current
WORKERS ?= 2
ARGS ?=
VERL_CLONE ?= ../verl
LAB_PYTHON ?= 3.12
LAB_ARCH ?= aarch64

# Many images set this. Each of a run's processes would then compile the project and its tests again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
STACK_BIN := $(if $(filter current,$(STACK)),.venv,.venv-$(STACK))/bin

.PHONY: quick sim rehearse test test-slow test-long lint report gate lab bench faults fixes reproducers regressions mutate matrix margins must-pass reach environment

quick: environment  ## a first look: level quick on simulated A2, A3 and A5, and the reports
	@$(PYTHON) -m tools.sim $(STACK_BIN) --stack=$(STACK) -n $(WORKERS) --level=quick $(ARGS)

sim: environment  ## the same at level standard
	@$(PYTHON) -m tools.sim $(STACK_BIN) --stack=$(STACK) -n $(WORKERS) $(ARGS)

rehearse: environment  ## run a lab's commands on the real torch_npu, over a fake CANN; ARGS=--quick is the short form
	$(BIN)/python -m tools.rehearse $(ARGS)

test: environment  ## test ascend-hil itself
	$(BIN)/pytest tests -n $(WORKERS) -m "not slow" $(ARGS)

test-slow: environment  ## its tests that start verl, pip, Node or Ray
	$(BIN)/pytest tests -n $(WORKERS) -m "slow and not long" $(ARGS)

test-long: environment  ## those that make several whole runs of recipe, review, vLLM or a cluster
	$(BIN)/pytest tests -n $(WORKERS) -m long $(ARGS)

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

report: environment  ## render the latest run again
	$(BIN)/ascend-hil report --install-allure reports/latest

gate: environment
	$(BIN)/ascend-hil gate reports/latest --policy ci $(ARGS)

lab: environment  ## one archive for an air-gapped node
	$(BIN)/python -m tools.lab --python=$(LAB_PYTHON) --arch=$(LAB_ARCH)

bench: environment
	$(BIN)/python -m tools.bench $(ARGS)

faults: environment  ## plant the listed faults in copies of the subjects
	$(STACK_BIN)/python -m tools.faults --jobs=$(WORKERS) $(ARGS)

fixes: environment  ## apply the fixes of known defects to a copy of verl, and see that the checks pass
	$(STACK_BIN)/python -m tools.fixes $(ARGS)

reproducers: environment  ## see that each known defect's script shows it
	$(STACK_BIN)/python -m tools.reproducers $(ARGS)

regressions: environment  ## undo real fixes of verl's, one at a time, and count those that a check notices
	$(STACK_BIN)/python -m tools.faults regressions "$(VERL_CLONE)" $(ARGS)

mutate: environment  ## plant seeded, mechanical faults
	$(BIN)/python -m tools.faults mutants --jobs=$(WORKERS) $(ARGS)

matrix: environment  ## hold the known defects to older releases
	$(BIN)/python -m tools.matrix $(ARGS)

margins: environment  ## how close healthy bf16 runs come to their limits, over ten seeds
	$(STACK_BIN)/python -m tools.margins $(ARGS)

must-pass: environment  ## refresh the gate's list after adding or renaming a check
	$(BIN)/python -m tools.must_pass

reach: environment  ## trace which checks run which of verl's functions, for `ascend-hil review`
	$(STACK_BIN)/python -m tools.reach $(ARGS)

environment:
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is missing. Install Python 3.11 or 3.12, or name it with PYTHON=." >&2; exit 1; }
	@$(PYTHON) -m tools.install --venv .venv --stack $(STACK)
