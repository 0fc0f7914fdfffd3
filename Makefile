VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# The tag leaves out parts of gRPC that Google's storage client links and never uses here.
BUILD := CGO_ENABLED=0 go build -tags disable_grpc_modules -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
BENCH ?= .
BENCHFLAGS ?=
FUZZTIME ?= 30s
SEED ?= 1

.PHONY: test test-short test-full lint typecheck fuzz bench bench-commands chaos order soak build dist

# Starts the servers that it needs, and ends with a list of what it had to skip.
test:
	@skips=$$(mktemp); \
	CLAIMBUS_TEST_SKIPS=$$skips RAPID_SEED=$${RAPID_SEED:-1} go test -race -count=1 -p 3 -timeout 18m ./...; status=$$?; \
	go -C internal/testrig/external test -race -count=1 ./... || status=1; \
	if [ -s $$skips ]; then echo; echo 'Skipped for want of a server:'; sort -u $$skips; fi; \
	rm -f $$skips; exit $$status

# Needs no server.
test-short:
	go test -short ./...
	go -C internal/testrig/external test ./...

# The long proofs at their full size: gigabytes, 3,000 simulations, a minute's outage.
test-full:
	CLAIMBUS_TEST_FULL=1 go test -count=1 -p 1 -timeout 2h ./...

lint:
	golangci-lint run ./...
	cd internal/testrig/bench && golangci-lint run ./...
	cd internal/testrig/external && golangci-lint run ./...

typecheck:
	go build ./...
	go vet ./...
	go -C internal/testrig/bench vet ./...

fuzz:
	@grep -rE '^func Fuzz' --include='*_test.go' . | sed -E 's|/[^/]*:func (Fuzz[A-Za-z]*).*| \1|' | \
	while read -r package name; do go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$package" || exit; done

bench:
	go -C internal/testrig/bench test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h $(BENCHFLAGS)

# Needs 15 GiB free in TMPDIR.
bench-commands:
	CLAIMBUS_BENCH_SIZE=5GiB go test ./cmd/claimbus -run '^$$' -bench File -benchtime 2x -timeout 1h
	CLAIMBUS_BENCH_SIZE=5GiB go test ./cmd/claimbus -run '^$$' -bench Stream -benchtime 1x -timeout 1h

build:
	$(BUILD) -o bin/ ./cmd/...

dist:
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		system=$${platform%/*}; name=claimbus_$(VERSION)_$${system}_$${platform#*/}; \
		echo $$name; \
		GOOS=$$system GOARCH=$${platform#*/} $(BUILD) -o dist/$$name/ ./cmd/...; \
		cp -R README.md CHANGELOG.md docs dist/$$name/; \
		if [ $$system = windows ]; then (cd dist && zip -qr $$name.zip $$name); else tar -C dist -czf dist/$$name.tar.gz $$name; fi; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 claimbus_* > SHA256SUMS

# RIG=SQLite runs that rig alone.
chaos:
	go test ./internal/testrig/chaos -count=1 -v -timeout 2h -run 'TestFaults/$(RIG)' -full -seed $(SEED)

# 100,000 messages in 1,000 groups, on PostgreSQL, NATS and RabbitMQ, with each process killed 20 times.
order:
	CLAIMBUS_TEST_FULL=1 go test ./internal/testrig/ordering -count=1 -v -timeout 30m

soak:
	go test ./internal/testrig/chaos -count=1 -v -timeout 1h -run TestSoak -soak 20m
