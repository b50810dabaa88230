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
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /kvfleet \
    -ldflags "-s -w -X main.version=$VERSION" ./cmd/kvfleet

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /kvfleet /kvfleet
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/kvfleet"]
