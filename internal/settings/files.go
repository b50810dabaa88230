package settings

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// settleTime is how long a file must stay the same to count. Half of a YAML file is often valid, and
// would drop the overrides in its other half.
const settleTime = 2 * time.Second

// files follows --config and --cloud-config.
type files struct {
	loaded        *policy.Settings
	config, cloud polledFile
	// good is the last valid config file, with the discovery of the start.
	good                          policy.File
	configProblems, cloudProblems []Problem
}

func newFiles(sources policy.Sources, loaded *policy.Settings) *files {
	return &files{loaded: loaded, good: loaded.File, config: newPolledFile(sources.File), cloud: newPolledFile(sources.CloudConfig)}
}

func (f *files) problems() []Problem { return slices.Concat(f.configProblems, f.cloudProblems) }

// poll reports whether a file has settled on new content.
func (f *files) poll(now time.Time) (changed bool) {
	if f.config.poll(now) {
		changed, f.configProblems = true, f.reloadConfig()
	}
	if f.cloud.poll(now) {
		changed, f.cloudProblems = true, f.checkCloud()
	}
	return changed
}

func (f *files) reloadConfig() (problems []Problem) {
	file, err := parse(&f.config, policy.ParseFile)
	if err != nil {
		return []Problem{{FileInvalid, fmt.Sprintf("%v; the last good file stays in force, but no replica can start", err)}}
	}
	if file.Discovery != f.loaded.File.Discovery {
		file.Discovery = f.loaded.File.Discovery
		problems = []Problem{{RestartNeeded, f.config.path + ": discovery has changed, which needs a restart; the rest of the file is in force"}}
	}
	f.good = file
	return problems
}

func (f *files) checkCloud() []Problem {
	switch cloud, err := parse(&f.cloud, policy.ParseCloud); {
	case err != nil:
		return []Problem{{FileInvalid, fmt.Sprintf("%v; the file of the start stays in force, but no replica can start", err)}}
	case !reflect.DeepEqual(cloud, f.loaded.Cloud):
		return []Problem{{RestartNeeded, f.cloud.path + ": the cloud config has changed, which needs a restart"}}
	default:
		return nil
	}
}

// polledFile is what a path last held, and since when.
type polledFile struct {
	path    string
	data    []byte
	err     error
	since   time.Time
	settled bool
}

// newPolledFile follows only a regular file: a pipe cannot be read twice.
func newPolledFile(path string) polledFile {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return polledFile{}
	}
	return polledFile{path: path}
}

// poll returns true once for each content, or failure to read, that has lasted for settleTime.
func (f *polledFile) poll(now time.Time) bool {
	if f.path == "" {
		return false
	}
	data, err := policy.ReadFile(f.path)
	if f.since.IsZero() || !bytes.Equal(data, f.data) || (err == nil) != (f.err == nil) {
		f.data, f.err, f.since, f.settled = data, err, now, false
	}
	if f.settled || now.Sub(f.since) < settleTime {
		return false
	}
	f.settled = true
	return true
}

func parse[T any](f *polledFile, read func(string, []byte) (T, error)) (none T, err error) {
	if f.err != nil {
		return none, f.err
	}
	return read(f.path, f.data)
}
