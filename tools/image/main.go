// Command image packs kvfleet's static binaries into one OCI image for several architectures. It needs
// no container engine and no base image, and the same arguments always give the same bytes.
//
//	image -version v1.2.3 -output image.tar -push example.com/kvfleet:v1.2.3 amd64=FILE arm64=FILE
//
// It prints the digest of the image.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("image", flag.ExitOnError)
	version := flags.String("version", "dev", "the version in the image's labels, and its tag in the archive")
	created := flags.Int64("created", 0, "the image's creation time, in seconds since 1970")
	output := flags.String("output", "", "write an OCI archive to this `file`")
	pushTo := flags.String("push", "", "push to this `REGISTRY/NAME:TAG`, with the credentials of docker login")
	if err := flags.Parse(args); err != nil {
		return err
	}
	binaries, err := readBinaries(flags.Args())
	if err != nil {
		return err
	}
	index, err := buildIndex(binaries, *version, time.Unix(*created, 0).UTC())
	if err != nil {
		return err
	}
	if *output != "" {
		if err := writeArchive(*output, index, *version); err != nil {
			return fmt.Errorf("writing %s: %w", *output, err)
		}
	}
	if *pushTo != "" {
		if err := push(*pushTo, index); err != nil {
			return fmt.Errorf("pushing %s: %w", *pushTo, err)
		}
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(stdout, digest)
	return err
}

// readBinaries reads the files that arguments of the form ARCH=FILE name.
func readBinaries(args []string) ([]binary, error) {
	if len(args) == 0 {
		return nil, errors.New("name at least one binary, as ARCH=FILE")
	}
	var binaries []binary
	for _, arg := range args {
		architecture, path, found := strings.Cut(arg, "=")
		if !found {
			return nil, fmt.Errorf("%q is not of the form ARCH=FILE", arg)
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, binary{architecture: architecture, content: content})
	}
	return binaries, nil
}

func push(target string, index v1.ImageIndex) error {
	// Strict validation refuses a name without a registry or a tag, so that none is guessed.
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return err
	}
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
