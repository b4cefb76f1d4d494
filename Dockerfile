# One image holds the controller, the node plugin and the recovery controller.
#   docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=v0.1.0 -t REGISTRY/platter:v0.1.0 --push .
ARG BUILD_IMAGE=docker.io/library/golang:1.26-bookworm
# A newer mkfs turns on features that the kernels of older nodes cannot mount.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY api api
COPY internal internal
COPY pkg pkg
# grpcnotrace leaves out gRPC's debug pages, and with them some MiB of memory on every node.
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -tags grpcnotrace -o /out/ \
    -ldflags "-s -w -X github.com/platter-csi/platter/internal/version.stamp=$VERSION" \
    ./cmd/platter-controller ./cmd/platter-node ./cmd/platter-recovery

FROM $BASE_IMAGE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        btrfs-progs ca-certificates e2fsprogs mount util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
# Without this file, mount takes SELinux to be off and drops a volume's label.
RUN mkdir -p /etc/selinux && touch /etc/selinux/config
COPY LICENSE /usr/share/doc/platter/
COPY --from=build /out/ /usr/local/bin/
# The node's pod asks for root itself.
USER 65532:65532
CMD ["platter-controller", "--help"]
