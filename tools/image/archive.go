package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// writeArchive writes a tar file of an OCI image layout, in which the index has the given tag.
func writeArchive(path string, index v1.ImageIndex, tag string) (err error) {
	dir, err := os.MkdirTemp("", "kvfleet-image")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	imageLayout, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	annotations := map[string]string{"org.opencontainers.image.ref.name": tag}
	if err := imageLayout.AppendIndex(index, layout.WithAnnotations(annotations)); err != nil {
		return err
	}
	content, err := tarOf(os.DirFS(dir))
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}

// tarOf archives the files in the order of their names. It leaves out their times, owners and modes,
// which differ from one build to the next.
func tarOf(files fs.FS) ([]byte, error) {
	var result bytes.Buffer
	archive := tar.NewWriter(&result)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		return addFile(archive, &tar.Header{Name: name, Mode: 0o644}, content)
	})
	err = errors.Join(err, archive.Close())
	return result.Bytes(), err
}
