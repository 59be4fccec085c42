PREFIX ?= /usr/local
# The release, then the commit where there is one: 0.1.0+57.g1a2b3c4. It is also a Debian version.
VERSION ?= 0.1.0$(shell git rev-list --count HEAD 2>/dev/null | sed 's/^/+/')$(shell git rev-parse --short HEAD 2>/dev/null | sed 's/^/.g/')
LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# It ends by listing the tests that were skipped, each with its reason.
GOTESTSUM := gotest.tools/gotestsum@v1.13.0

# The concurrent packages, which run a second time under the race detector.
RACE_PACKAGES := ./capture/ring ./capture/store ./internal/parallel ./daemon ./daemon/client ./daemon/measure ./daemon/metrics

# Debian packages: what a campaign needs, and the independent programs that tests compare with.
RUN_PACKAGES := gcc-arm-none-eabi
TEST_PACKAGES := $(RUN_PACKAGES) gcc libc6-dev stm32flash python3-numpy python3-h5py python3-unicorn \
	prometheus systemd chromium poppler-utils cmake

.PHONY: build demo test lint install
build:
	CGO_ENABLED=0 go build -ldflags '-X main.release=$(VERSION)' -o bin/leakloop ./cmd/leakloop

demo: build
	scripts/need $(RUN_PACKAGES)
	rm -rf build/demo
	bin/leakloop run configs/demo.yaml --out build/demo

test:
	scripts/need $(TEST_PACKAGES)
	go run $(GOTESTSUM) --hide-summary skipped -- -race $(RACE_PACKAGES)
	go run $(GOTESTSUM) -- ./...

lint:
	go vet ./...
	go run $(LINT) run

install: build
	scripts/need $(RUN_PACKAGES)
	install -D bin/leakloop $(DESTDIR)$(PREFIX)/bin/leakloop

# The peers need PyTorch and Numba. Set PEER_PYTHON to use an interpreter that has them.
PEER_PYTHON ?= $(CURDIR)/.tools/peers/bin/python
$(CURDIR)/.tools/peers/bin/python:
	micromamba create -y -q -p $(CURDIR)/.tools/peers -c conda-forge pytorch-cpu numpy numba scikit-learn

# The last release, which some benchmarks run beside this tree.
RELEASED := eb35e37
.tools/$(RELEASED)/leakloop:
	mkdir -p $(@D) && git archive $(RELEASED) | tar -xC $(@D)
	CGO_ENABLED=0 go build -C $(@D) -o leakloop ./cmd/leakloop

.PHONY: bench
bench: $(PEER_PYTHON) .tools/$(RELEASED)/leakloop
	scripts/need $(TEST_PACKAGES)
	PEER_PYTHON=$(PEER_PYTHON) RELEASED_LEAKLOOP=$(CURDIR)/.tools/$(RELEASED)/leakloop \
		go test ./internal/bench -bench . -benchtime 1x -timeout 2h

# The checks at full size, which take about 40 minutes on two cores.
.PHONY: accept
accept: $(PEER_PYTHON)
	scripts/need $(TEST_PACKAGES)
	LEAKLOOP_SLOW=1 PEER_PYTHON=$(PEER_PYTHON) go test -timeout 6h ./...

# Reruns the papers' experiments and draws them in docs/img. FULL=1 takes the papers' own sizes.
PAPERS := advmask noise
.PHONY: papers
papers:
	set -e; for paper in $(PAPERS); do go run ./internal/papers/$$paper $(if $(filter 1,$(FULL)),-full); done

# Every fuzz target in turn. FUZZ picks some by name; FUZZMEMORY caps each process, in MiB.
FUZZTIME ?= 1m
FUZZMEMORY ?= 1024
.PHONY: fuzz
fuzz:
	scripts/need $(TEST_PACKAGES)
	FUZZ='$(FUZZ)' FUZZTIME=$(FUZZTIME) FUZZMEMORY=$(FUZZMEMORY) scripts/fuzz

.PHONY: deb
deb: build
	scripts/deb $(VERSION)
