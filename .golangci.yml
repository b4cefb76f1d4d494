version: "2"
run:
  build-tags: [e2e, kernel]
  allow-serial-runners: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/platter-csi/platter]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocognit, intrange, lll, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      # These packages are test fixtures that several packages' tests share.
      - {linters: [revive], text: '^exported:', path: '(statetest|operatortest)/'}
      # controller-gen reads a marker from one line.
      - {linters: [lll], source: '^\s*// \+kubebuilder:'}
  settings:
    gocognit:
      min-complexity: 25
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way; docs/contributing/architecture.md has the order.
    depguard:
      rules:
        compute-library:
          files: ["!**/pkg/cloud/gce/**", "!$test"]
          deny:
            - {pkg: cloud.google.com/go/compute/apiv1, desc: only pkg/cloud/gce uses the Compute library}
        emulator-stays-out:
          files: ["**/pkg/**", "**/internal/**", "**/cmd/**", "!**/pkg/emulator/**", "!**/internal/sandbox/**", "!**/cmd/platter-sandbox/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/pkg/emulator, desc: the product does not know that it is emulated}
            - {pkg: github.com/platter-csi/platter/internal/sandbox, desc: the product does not know that it is emulated}
            - {pkg: github.com/platter-csi/platter/test, desc: the product does not import its tests}
        emulator:
          files: ["**/pkg/emulator/**", "!$test"]
          list-mode: lax
          allow: [github.com/platter-csi/platter/pkg/emulator]
          deny:
            - {pkg: github.com/platter-csi/platter, desc: the emulator must not share the driver's mistakes}
        below-csi:
          files: ["**/pkg/cloud/**", "**/internal/host/**", "**/internal/placement/**", "**/internal/filesystem/**", "**/internal/keyed/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/platter-csi/platter/pkg/cloud$
            - github.com/platter-csi/platter/internal/filesystem
            - github.com/platter-csi/platter/internal/keyed
            - github.com/platter-csi/platter/internal/version
          deny:
            - {pkg: github.com/platter-csi/platter, desc: imports point down}
            - {pkg: github.com/container-storage-interface, desc: these packages know no CSI}
            - {pkg: google.golang.org/grpc, desc: these packages know no gRPC}
        driver:
          files: ["**/pkg/driver/**", "**/cmd/platter-controller/**", "**/cmd/platter-node/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/api, desc: imports point down}
            - {pkg: github.com/platter-csi/platter/internal/state, desc: imports point down}
            - {pkg: github.com/platter-csi/platter/internal/operator, desc: imports point down}
            - {pkg: github.com/platter-csi/platter/internal/cli, desc: imports point down}
            - {pkg: sigs.k8s.io/controller-runtime, desc: too heavy for the driver}
            - {pkg: k8s.io/client-go/kubernetes, desc: the typed clients are too heavy for the driver}
        node:
          files: ["**/pkg/driver/*.go", "**/pkg/driver/node/**", "**/cmd/platter-node/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/pkg/cloud/gce, desc: the node runs on every machine and must stay small}
            - {pkg: github.com/platter-csi/platter/pkg/driver/controller, desc: the node runs on every machine and must stay small}
        controller:
          files: ["**/pkg/driver/*.go", "**/pkg/driver/controller/**", "**/cmd/platter-controller/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/pkg/driver/node, desc: only the node touches devices}
            - {pkg: github.com/platter-csi/platter/internal/host, desc: only the node touches devices}
        api:
          files: ["**/api/**", "!$test"]
          list-mode: lax
          allow: [github.com/platter-csi/platter/pkg/cloud$]
          deny:
            - {pkg: github.com/platter-csi/platter, desc: imports point down}
        state:
          files: ["**/internal/{kube,state,scheduling,drain,inventory,usage,resize,claimtemplate}/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/internal/operator, desc: imports point down}
            - {pkg: github.com/platter-csi/platter/internal/cli, desc: imports point down}
        recovery:
          files: ["**/internal/{operator,doctor}/**", "!$test"]
          deny:
            - {pkg: github.com/platter-csi/platter/internal/cli, desc: imports point down}
