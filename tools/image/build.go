package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// binary is kvfleet, built for Linux on one architecture.
type binary struct {
	architecture string
	content      []byte
}

// containerConfig must say the same as the last stage of the Dockerfile.
func containerConfig(version string) v1.Config {
	return v1.Config{
		// The user is a number, so that the kubelet can verify runAsNonRoot.
		User:       "65532:65532",
		Entrypoint: []string{"/kvfleet"},
		Env:        []string{"PATH=/"},
		Labels: map[string]string{
			"org.opencontainers.image.source":  "https://github.com/kvfleet/kvfleet",
			"org.opencontainers.image.version": version,
		},
	}
}

// buildIndex returns the index that holds one image for each binary.
func buildIndex(binaries []binary, version string, created time.Time) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, program := range binaries {
		image, err := buildImage(program, version, created)
		if err != nil {
			return nil, fmt.Errorf("building the image for %s: %w", program.architecture, err)
		}
		platform := &v1.Platform{OS: "linux", Architecture: program.architecture}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: platform},
		})
	}
	return index, nil
}

func buildImage(program binary, version string, created time.Time) (v1.Image, error) {
	layer, err := buildLayer(program.content, created)
	if err != nil {
		return nil, err
	}
	image := mutate.MediaType(empty.Image, types.OCIManifestSchema1)
	image = mutate.ConfigMediaType(image, types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: program.architecture,
		Created:      v1.Time{Time: created},
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       containerConfig(version),
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: created}}})
}

// buildLayer returns a layer whose only file is /kvfleet, owned by root.
func buildLayer(content []byte, created time.Time) (v1.Layer, error) {
	// The layer is compressed here, once. The library would compress it again each time it is read.
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	archive := tar.NewWriter(zipper)
	header := &tar.Header{Name: "kvfleet", Mode: 0o755, ModTime: created}
	if err := errors.Join(addFile(archive, header, content), archive.Close(), zipper.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

func addFile(archive *tar.Writer, header *tar.Header, content []byte) error {
	header.Size = int64(len(content))
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}
