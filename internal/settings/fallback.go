package settings

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// ReplaceBadFiles lets a replica start while a file is bad. It returns the loaded settings, with each bad
// file replaced by the last good one that a replica published. It fails if that is not known in full, since
// a part of a policy may allow more than the whole.
func ReplaceBadFiles(
	ctx context.Context, c client.Reader, namespace, instance string, loaded policy.Settings, bad policy.FileErrors,
) (*policy.Settings, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	published, err := Read(ctx, c, namespace, instance)
	if err != nil {
		return nil, err
	}
	if published == nil {
		return nil, errors.New("no replica has published any")
	}
	for _, part := range published.Missing {
		ofConfigFile := bad.File != nil && slices.Contains([]Part{FileOverrides, FileDefaults}, part)
		if ofConfigFile || part == OtherSettings {
			return nil, fmt.Errorf("%s did not fit in the Lease %s", part, LeaseName(instance))
		}
	}
	if bad.CloudConfig != nil {
		loaded.Cloud = published.Settings.Cloud
	}
	if bad.File != nil {
		loaded.File = published.Settings.File
		if err := loaded.File.Check(); err != nil { // another release may have published it
			return nil, fmt.Errorf("the published config file is not valid either: %w", err)
		}
	}
	return &loaded, nil
}
