# One setting for every build, so that they share Go's cache. The race detector overrides it.
export CGO_ENABLED ?= 0

.PHONY: test lint build dist generate image-test e2e conformance upgrade-test cluster kernel-test contract bench

test: ## Unit, contract, simulation and sanity tests; as root also on real mounts
	go test $(TESTFLAGS) ./...

# The linter's cache holds absolute paths. Shared, it reports on the files of another checkout.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/.lint-cache
lint: ## go vet and golangci-lint
	go vet -tags e2e,kernel ./...
	golangci-lint run
	@# The other linters would analyse all of Kubernetes for these two short files.
	cd test/tools/conformance && go vet ./... && golangci-lint run --fast-only

build: ## The programs, into bin/
	go build -tags grpcnotrace -o bin/ ./cmd/...

dist: ## Release archives, into dist/
	hack/dist

generate: ## Write the deep copies, the CRDs, deploy/manifests and the reference pages
	hack/api
	hack/manifests
	go run ./hack/references
	go test ./pkg/driver/controller/params -update

image-test: ## Build the Dockerfile with buildah and run the result (root)
	hack/image-test

e2e: ## Tests on a real Kubernetes cluster (root)
	test/e2e/run

conformance: ## Kubernetes's External Storage suite on that cluster (root)
	test/e2e/run conformance $(CONFORMANCEFLAGS)

upgrade-test: ## Upgrade that cluster from the last release, with moves under way (root)
	test/e2e/run -v ./test/upgrade

cluster: ## Leave that cluster up (root)
	test/e2e/run cluster

kernel-test: ## The node service on a real kernel, under QEMU
	test/kernel/run

contract: ## What Platter assumes of Compute Engine; INSTANCE=... checks the real one (root)
	hack/contract "$(INSTANCE)" $(ONLY)

bench: ## Benchmarks; INCUMBENT=path adds that driver's binary (root)
	go mod download
	go run ./test/bench $(if $(INCUMBENT),-incumbent $(INCUMBENT)) $(BENCHFLAGS)
