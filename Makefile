PYTHON ?= python3
BIN := .venv/bin
# The lab needs root. Its caches stay in root's home.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -H --preserve-env)

# Each worker has a lab of its own, and much of a lab test is waiting.
LAB_OPTIONS ?= --numprocesses=4 --dist=worksteal --durations=20
LAB_TESTS = $(AS_ROOT) $(BIN)/python -B -m pytest -p no:cacheprovider $(LAB_OPTIONS) tests/lab \
	--ignore=tests/lab/test_faults.py --ignore=tests/lab/proofs
PROVE := $(AS_ROOT) $(BIN)/python -B -m pytest -p no:cacheprovider -v

.PHONY: demo test test-long bench faults proof-clients proof-docker proof-webui proof-sglang proof-gpu
.PHONY: lint unit install constraints lab-packages lab-image

demo: install lab-packages
	$(AS_ROOT) $(BIN)/python -B -m sparkform lab demo

# Neither of the first two keeps more than one core busy.
test: lab-packages
	$(MAKE) --jobs=2 --output-sync lint lab-image
	$(MAKE) unit
	$(LAB_TESTS) -m 'not long'

test-long: lab-packages
	$(LAB_TESTS) -m long

bench: install lab-packages
	$(AS_ROOT) $(BIN)/python -B benchmarks/run.py $(BENCH_OPTIONS)

faults: install lab-packages
	SPARKFORM_SEQUENCES=10000 $(BIN)/pytest -q --numprocesses=auto tests/unit/resources/workloads/apps/test_sequences.py
	$(AS_ROOT) env SPARKFORM_FAULTS=all SPARKFORM_WALK=200 SPARKFORM_GATE=all SPARKFORM_SWAPS=500 \
		$(BIN)/python -B -m pytest -p no:cacheprovider $(LAB_OPTIONS) \
		tests/lab/test_walk.py tests/lab/test_gate.py tests/lab/test_on_demand.py \
		tests/lab/test_faults.py

proof-clients: lab-packages
	@AS_ROOT="$(AS_ROOT)" .ci/apt-install chromium
	$(PROVE) tests/lab/proofs/test_clients.py

proof-docker: lab-packages
	$(PROVE) tests/lab/proofs/test_docker.py

proof-webui: lab-packages
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[proofs]'
	@AS_ROOT="$(AS_ROOT)" .ci/apt-install chromium
	$(PROVE) tests/lab/proofs/test_webui.py

proof-sglang: lab-packages
	$(PROVE) tests/lab/proofs/test_sglang.py

# Only packs, since the proof itself runs on another machine.
proof-gpu: install
	$(BIN)/python tests/gpu/host.py pack build/gpu-proof
	@echo "Copy this checkout to the GPU machine, and as root: python3 tests/gpu/host.py run build/gpu-proof"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

unit: lab-packages
	$(BIN)/pytest -q --numprocesses=3 --dist=worksteal tests/unit

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || AS_ROOT="$(AS_ROOT)" .ci/apt-install python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[lab,dev]'
	$(BIN)/python -m compileall -q src roles
	touch $@

constraints:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/pip install --quiet --editable '.[lab,dev]'
	echo '# The versions that the tests run with. `make constraints` writes this file.' > constraints.txt
	build/newest/bin/pip freeze --exclude-editable >> constraints.txt

lab-packages: install .venv/servers/unpacked
	@AS_ROOT="$(AS_ROOT)" .ci/apt-install git openssl rsync \
		$$($(BIN)/python -c 'import sparkform.lab as lab; print(*lab.REQUIRED_PACKAGES)')

lab-image: install
	$(AS_ROOT) $(BIN)/python -B -c 'import sparkform.lab.image as lab; lab.image(print)'

# The tests start their own.
.venv/servers/unpacked: | .venv/installed
	AS_ROOT="$(AS_ROOT)" .ci/apt-unpack $(@D) docker-registry haproxy 'promtool|prometheus'
	touch $@
