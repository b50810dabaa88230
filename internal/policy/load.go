package policy

import (
	"cmp"
	"fmt"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
)

// Sources names where settings come from. Each is optional.
type Sources struct {
	// File and CloudConfig are the paths given to --config and --cloud-config.
	File, CloudConfig string
	// AllowAnnotations are globs that join the file's defaults.services.allowedAnnotations.
	AllowAnnotations []string
}

// FileErrors says why the config file or the cloud config cannot be used. A good file has a nil error.
type FileErrors struct {
	File, CloudConfig error
}

// First returns nil if both files are good.
func (e FileErrors) First() error { return cmp.Or(e.CloudConfig, e.File) }

// Load reads and checks the sources.
func Load(sources Sources) (*Settings, error) {
	settings, fileErrors, err := LoadGoodFiles(sources)
	if err := cmp.Or(err, fileErrors.First()); err != nil {
		return nil, err
	}
	return settings, nil
}

// LoadGoodFiles is Load for a caller that can do without a bad file. It fails only for a bad flag.
func LoadGoodFiles(sources Sources) (*Settings, FileErrors, error) {
	for _, pattern := range sources.AllowAnnotations {
		if _, err := ParseGlob(pattern); err != nil {
			return nil, FileErrors{}, fmt.Errorf("--allow-annotation: %w", err)
		}
	}
	settings := &Settings{AllowAnnotations: sources.AllowAnnotations}
	var fileErrors FileErrors
	settings.Cloud, fileErrors.CloudConfig = parsePath(sources.CloudConfig, ParseCloud)
	settings.File, fileErrors.File = parsePath(sources.File, ParseFile)
	return settings, fileErrors, nil
}

func parsePath[T any](path string, parse func(string, []byte) (T, error)) (none T, err error) {
	if path == "" {
		return none, nil
	}
	data, err := yamldoc.ReadFile(path)
	if err != nil {
		return none, err
	}
	return parse(path, data)
}
