# Both TVMs own `import tvm`, so each gets a venv of its own.
PYTHON ?= python3
EXTRAS_relay := relay,bench
EXTRAS_relax := relax,bench
TEST_EXTRAS_relay := mxnet,boards,dev
TEST_EXTRAS_relax := qnn,boards,dev

# The TVM that `make bench` uses: relay or relax.
TVM ?= relay
SUITE ?= main

.PHONY: test test-relay test-relax lint bench clean
.PRECIOUS: .venv-%/for-bench .venv-%/for-tests

# The venvs are built in turn, as both installs write the checkout's egg-info.
test:
	$(MAKE) -j1 .venv-relay/for-tests .venv-relax/for-tests
	$(MAKE) -j2 --keep-going --output-sync=target test-relay test-relax

test-relay test-relax: test-%: .venv-%/for-tests
	.venv-$*/bin/python -m pytest -q -p no:cacheprovider $(ARGS)

lint: .venv-relax/for-tests
	.venv-relax/bin/ruff check
	.venv-relax/bin/ruff format --check
	.venv-relax/bin/mypy
	.venv-relax/bin/lint-imports --no-cache

bench: .venv-$(TVM)/for-bench
	.venv-$(TVM)/bin/python -m benchmarks $(SUITE) $(ARGS)

install = $(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install \
	--quiet --disable-pip-version-check --editable ".[$(1)]"

.venv-%/for-bench: pyproject.toml setup.py
	$(call install,$(EXTRAS_$*))
	touch $@

.venv-%/for-tests: pyproject.toml setup.py
	$(call install,$(EXTRAS_$*)$(comma)$(TEST_EXTRAS_$*))
	touch $@ $(@D)/for-bench

comma := ,

clean:
	rm -rf .venv-relay .venv-relax build dist
