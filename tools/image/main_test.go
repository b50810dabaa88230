package main

import (
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build runs the command on two new files, and returns the digest that it prints and its archive.
func build(t *testing.T, flags ...string) (digest string, archive []byte) {
	t.Helper()
	dir := t.TempDir()
	output := filepath.Join(dir, "image.tar")
	args := append(flags, "-output", output)
	for _, architecture := range []string{"amd64", "arm64"} {
		path := filepath.Join(dir, architecture)
		must(t, os.WriteFile(path, []byte("a program for "+architecture), 0o600))
		args = append(args, architecture+"="+path)
	}
	var stdout strings.Builder
	must(t, run(args, &stdout))
	archive, err := os.ReadFile(output)
	must(t, err)
	return strings.TrimSpace(stdout.String()), archive
}

func TestTwoBuildsGiveTheSameBytes(t *testing.T) {
	firstDigest, first := build(t)
	_, second := build(t)
	if !bytes.Equal(first, second) {
		t.Error("the archives differ")
	}
	if otherDigest, _ := build(t, "-version", "v2.0.0"); otherDigest == firstDigest {
		t.Error("another version has the same digest")
	}
}

func TestThePushedImageIsValidAndHasThePrintedDigest(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	target := server.Listener.Addr().String() + "/kvfleet:v1"
	printed, _ := build(t, "-push", target)

	tag, err := name.NewTag(target)
	must(t, err)
	index, err := remote.Index(tag)
	must(t, err)
	must(t, validate.Index(index))
	pushed, err := index.Digest()
	must(t, err)
	if pushed.String() != printed {
		t.Errorf("the registry has %s, and the command printed %s", pushed, printed)
	}
}
