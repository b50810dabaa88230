# `make image` builds an image with the same contents, and needs no container engine.

# The build runs on the builder's own architecture and cross-compiles, so it needs no emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
COPY providers providers
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$VERSION" -o /kvfleet ./cmd/kvfleet

# The binary is static and has the public CA certificates built in, so it needs no other file.
FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.source=https://github.com/kvfleet/kvfleet
LABEL org.opencontainers.image.version=$VERSION
COPY --from=build /kvfleet /kvfleet
ENV PATH=/
# The user is a number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/kvfleet"]
