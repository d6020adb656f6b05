VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
NODES   ?= 3
SEEDS   ?= 20
FAULTS  ?= 10
RELEASE ?= 9cf38a6
ARCHES  ?= amd64 arm64
CLIENTS ?= darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
TOOLS   := $(CURDIR)/.tools
LDFLAGS := -s -w -X github.com/skeg-project/skeg/internal/pkg/buildinfo.version=$(VERSION)
# For code that is compiled only to check it.
UNOPTIMISED := -trimpath -gcflags 'all=-N -l -dwarf=false'
# These packages start no goroutine, so the race detector would only make their long tests ten times as slow.
SEQUENTIAL := /internal/(cluster/rollout|model/configdoc|node/handback|node/kubeadm|pkg/scrub)$$
GENERATED := api internal/cluster/peerpb internal/app/talos/talospb schema docs/reference

export CGO_ENABLED := 0
export PATH := $(TOOLS)/bin:$(PATH)

.PHONY: help build cross dist run down test test-unit test-e2e test-faults-short test-faults test-faults-rotation test-race test-long test-sweep test-mixed test-versions test-machines bench lint generate check-generated need-tmux

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Write bin/skegd and bin/skegctl
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

# macOS has no file of its own: each is Linux's or Windows' too. `make dist` builds for it.
cross: ## Check that skegctl compiles for Windows
	GOOS=windows GOARCH=amd64 go build $(UNOPTIMISED) ./internal/app/cli

dist: $(TOOLS)/bin/nfpm ## Write archives, .deb and .rpm packages to dist/; ARCHES=amd64 limits Linux's, CLIENTS= skips macOS and Windows
	VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' ARCHES='$(ARCHES)' CLIENTS='$(CLIENTS)' packaging/dist.sh

run: build ## Start a local cluster in .skeg, with the example add-on
	bin/skegctl local up --nodes $(NODES) -f examples/cluster.yaml

down: build ## Stop that cluster and delete it
	bin/skegctl local down --destroy

test: test-unit test-e2e test-faults-short ## Run the tests, on real etcd and Kubernetes

test-unit: ## Only the packages' own tests, most under the race detector; needs gcc
	go test -timeout 15m $$(go list ./... | grep -E '$(SEQUENTIAL)')
	CGO_ENABLED=1 go test -race -timeout 15m $$(go list ./... | grep -Ev '/test/|$(SEQUENTIAL)') ./test/probe

test-e2e: need-tmux build $(TOOLS)/bin/talosctl $(TOOLS)/bin/grpcurl ## Only the tests that drive the built binaries
	go test -count 1 -timeout 30m -skip ^TestLong ./test/e2e

test-faults-short: build ## One seed of the fault suite, with four faults
	go test -count 1 -timeout 15m ./test/faults

test-faults: build ## Check the invariants under faults; SEEDS=N or SEED=N, FAULTS=N for each
	go test -count 1 ./internal/node/balancer -timed
	go test -count 1 -timeout 0 ./internal/cluster/rollout -seeds 120
	go test -count 1 -timeout 0 -v ./test/faults -run TestFaults -timed -faults $(FAULTS) $(if $(SEED),-seed $(SEED),-seeds $(SEEDS))

test-faults-rotation: build ## Check the invariants while keys are rotated under faults; SEEDS=N or SEED=N
	go test -count 1 -timeout 0 -v -tags long ./test/faults -run TestRotationsUnderFaults $(if $(SEED),-seed $(SEED),-seeds $(SEEDS))

test-race: need-tmux $(TOOLS)/bin/talosctl $(TOOLS)/bin/grpcurl ## The end-to-end tests on binaries that detect races; needs gcc; RUN=REGEXP picks tests
	CGO_ENABLED=1 go build -race -o bin/ ./cmd/...
	rm -f bin/race.*
	GORACE='log_path=$(CURDIR)/bin/race exitcode=0 atexit_sleep_ms=0' go test -count 1 -timeout 40m -run '$(RUN)' ./test/e2e
	@! cat bin/race.* 2>/dev/null | grep ''

test-long: need-tmux build $(TOOLS)/bin/talosctl $(TOOLS)/bin/grpcurl $(TOOLS)/bin/helm $(TOOLS)/bin/weed ## The end-to-end tests that are too slow for CI; ADDONS=DIR and CHARTS=DIR name real add-ons; RUN=REGEXP picks tests
	go test -count 1 -timeout 120m -tags long -run 'Long.*$(RUN)' ./test/e2e

test-sweep: build ## Apply over 100 harmful values of the components' flags, and check the cluster after each; RUN=REGEXP picks values
	go test -v -count 1 -timeout 0 -tags long -run 'Sweep/$(RUN)' ./test/e2e

test-mixed: build $(TOOLS)/release/$(RELEASE)/bin ## Replace the daemons of an earlier release one by one, with changes in between; RELEASE=COMMIT
	go test -v -count 1 -timeout 30m -tags long -run Mixed ./test/e2e -release $(TOOLS)/release/$(RELEASE)/bin

$(TOOLS)/release/%/bin:
	rm -rf $(@D) && mkdir -p $(@D) && git archive $* | tar --extract --directory $(@D)
	$(MAKE) -C $(@D) build VERSION=$*

test-versions: build ## Start each accepted minor that can be had, and upgrade between the current ones; RUN=REGEXP picks tests
	upstream=$$(test/upstream/build.sh) && go test -v -count 1 -timeout 60m -tags versions -run '$(or $(RUN),TestVersions)' ./test/e2e -upstream "$$upstream"

test-machines: ARCHES = amd64
test-machines: CLIENTS =
test-machines: build dist $(TOOLS)/bin/helm ## Test the package on guests with real kubelets, as root; takes UML_KERNEL=FILE, RUN=REGEXP and CONFORMANCE=DURATION
	prepared=$$(test/machines/prepare.sh) && SKEG_MACHINES=$$prepared go test -v -count 1 -timeout 0 -tags machines -exec 'unshare --net' ./test/machines \
		$(if $(RUN),-run '$(RUN)',-skip Kubeadm) $(if $(CONFORMANCE),-conformance $(CONFORMANCE))

bench: build $(TOOLS)/bin/helm $(TOOLS)/bin/weed $(TOOLS)/release/$(RELEASE)/bin ## Measure skeg against its peers; RUN=REGEXP picks benchmarks, ADDONS=DIR and CHARTS=DIR name real add-ons
	go run ./test/bench -run '$(RUN)' -release $(TOOLS)/release/$(RELEASE)/bin

lint: $(TOOLS)/bin/golangci-lint ## Run go vet and golangci-lint
	go vet -tags long,versions,machines,guest ./...
	golangci-lint run

generate: $(TOOLS)/bin/buf $(TOOLS)/bin/protoc-gen-go $(TOOLS)/bin/protoc-gen-go-grpc ## Generate the API's code, the schema and the references
	cd api && buf generate
	cd internal/cluster/peerpb && buf generate --template $(CURDIR)/api/buf.gen.yaml
	cd internal/app/talos && buf generate --template $(CURDIR)/api/buf.gen.yaml
	go run ./internal/model/configdoc/gen
	go run ./internal/app/cli/gen

check-generated: generate ## Fail if generated code or go.mod is stale
	git diff --exit-code -- $(GENERATED)
	! git ls-files --others --exclude-standard -- $(GENERATED) | sed 's/$$/ is generated, and not in git/' | grep .
	go mod tidy -diff

$(TOOLS)/bin/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(TOOLS)/bin/nfpm:
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

$(TOOLS)/bin/protoc-gen-go:
	GOBIN=$(@D) go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12

$(TOOLS)/bin/protoc-gen-go-grpc:
	GOBIN=$(@D) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

# A program on PATH is used if it has the pinned version. Otherwise it comes from conda-forge.
$(TOOLS)/bin/buf:      PIN = 1.66.0
$(TOOLS)/bin/grpcurl:  PIN = 1.9.3
$(TOOLS)/bin/helm:     PIN = 4.2.0
$(TOOLS)/bin/talosctl: PIN = 1.12.6
$(TOOLS)/bin/weed:     PIN = 4.18
$(TOOLS)/bin/buf $(TOOLS)/bin/grpcurl: ASK = --version
$(TOOLS)/bin/talosctl: ASK = version --client --short
$(TOOLS)/bin/helm:     ASK = version --template '{{.Version}}'
$(TOOLS)/bin/helm:     PACKAGE = kubernetes-helm
$(TOOLS)/bin/weed:     ASK = version 2>&1 | awk '/^version/ {print $$3}'
$(TOOLS)/bin/weed:     PACKAGE = seaweedfs
$(TOOLS)/bin/buf $(TOOLS)/bin/grpcurl $(TOOLS)/bin/helm $(TOOLS)/bin/talosctl $(TOOLS)/bin/weed:
	@mkdir -p $(@D) && rm -f $@
	@if found=$$(command -v $(@F)) && "$$found" $(ASK) 2>&1 | grep -Eq '(^|v)$(PIN)$$'; then ln -s "$$found" $@; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(TOOLS)/$(@F) --channel conda-forge $(or $(PACKAGE),$(@F))=$(PIN) && ln -s ../$(@F)/bin/$(@F) $@; \
	else echo "install $(@F) $(PIN), or micromamba so that make can" >&2; exit 1; fi

need-tmux:
	@command -v tmux >/dev/null || { echo "install tmux: the dashboard is tested in a real terminal" >&2; exit 1; }
