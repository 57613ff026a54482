GO       ?= go
FUZZTIME ?= 10s
BENCH    ?=

LINT_VERSION := 2.12.2
LINT_HOME    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fenceproxy/golangci-lint-$(LINT_VERSION)
LINT         := $(LINT_HOME)/bin/golangci-lint

# What all connections share. make test runs these with the race detector, which is too slow for the rest.
CONCURRENT := ./wire ./internal/budget ./internal/cache ./internal/catalog

# macOS has strchrnul from 15.4 on, and PostgreSQL's parser must not define its own.
ifeq ($(shell uname -s),Darwin)
ifeq ($(shell sw_vers -productVersion | awk -F. '{print ($$1 * 100 + $$2 >= 1504)}'),1)
export CGO_CFLAGS := -O2 -g -DHAVE_STRCHRNUL $(CGO_CFLAGS)
endif
endif

.PHONY: fenceproxy test test-plain test-concurrent test-race test-versions test-cluster test-orms test-apps test-drivers test-install lint lint-deploy fuzz demo bench dist clean

fenceproxy:
	$(GO) build -o $@ ./cmd/fenceproxy

# Tests find or install their servers, and start them on free loopback ports.
test: test-plain test-concurrent

test-plain:
	@$(GO) test -timeout 30m $(filter-out $(shell $(GO) list $(CONCURRENT)),$(shell $(GO) list ./...))

test-concurrent:
	$(GO) test -timeout 30m -race $(CONCURRENT)

test-race:
	$(GO) test -timeout 60m -race ./...

# The case files on every major version that the testbed can install, two servers at a time. It needs micromamba,
# and mmdebstrap for the MariaDB of other Debian releases.
test-versions:
	CI=1 TESTBED_FLAVORS=all $(GO) test -count 1 -timeout 60m -p 1 -parallel 2 ./integration/postgres ./integration/mysql -run TestCases
	CI=1 TESTBED_FLAVORS=all $(GO) test -count 1 -timeout 60m -parallel 2 ./integration/postgres -run 'TestCases|Hot|Lifted' -hot

# Tenants race over two Galera nodes. With FENCEPROXY_CITUS set to a coordinator's URL, Citus is tested too.
test-cluster:
	$(GO) test -count 1 -timeout 20m -v ./integration/cluster -galera

# Real ORMs, unchanged, against another tenant's row. It installs them, and needs micromamba.
test-orms:
	$(GO) test -count 1 -timeout 20m ./integration/ecosystem -run TestORMs -orms

# WordPress and MediaWiki, from Debian's packages, directly and through each step of a rollout.
test-apps:
	$(GO) test -count 1 -timeout 40m -v ./integration/apps -apps

# The drivers' own test suites, directly and through the proxy.
test-drivers:
	$(GO) test -count 1 -timeout 40m -v ./integration/ecosystem -run TestDrivers -drivers

# Builds the packages, and a clone of HEAD, and has each fence an upsert outside the checkout.
test-install:
	$(GO) test -count 1 -timeout 20m ./deploy -run TestInstall -install

lint: $(LINT)
	$(GO) vet ./...
	$(LINT) run

# conda-forge has it built, which saves minutes.
$(LINT):
	micromamba create --quiet --yes --prefix $(LINT_HOME) --override-channels --channel conda-forge golangci-lint=$(LINT_VERSION) || \
		GOBIN=$(LINT_HOME)/bin $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

# The linter is large, so it is not part of lint. The manifest's image is the user's own, and a sidecar has no policy of its own for the network.
lint-deploy:
	$(GO) run github.com/zegl/kube-score/cmd/kube-score@v1.20.0 score --ignore-test pod-networkpolicy deploy/sidecar.yaml

# go test fuzzes one target at a time.
fuzz:
	@set -e; for package in $$($(GO) list ./...); do \
		tests=$$($(GO) test -list '^Fuzz' $$package); \
		for target in $$(echo "$$tests" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$package; \
		done; \
	done

demo: fenceproxy
	@$(GO) run ./internal/demo -bin ./fenceproxy

# make bench BENCH='-help' lists the options.
bench: fenceproxy
	$(GO) run ./bench -bin ./fenceproxy $(BENCH)

dist:
	GO=$(GO) deploy/dist.sh dist

clean:
	rm -rf fenceproxy dist
