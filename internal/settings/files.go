package settings

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
)

// settleTime is how long a file must stay the same before it is used. The first half of a YAML file that
// is still being written is often valid, and lacks the overrides of the second half.
const settleTime = 2 * time.Second

// files follows --config and --cloud-config.
type files struct {
	// initial is what the replica started with.
	initial       *policy.Settings
	config, cloud polledFile
	// lastGood is the last valid config file, with the initial discovery settings.
	lastGood                      policy.File
	configProblems, cloudProblems []Problem
}

func newFiles(sources policy.Sources, initial *policy.Settings) *files {
	return &files{
		initial:  initial,
		config:   newPolledFile(sources.File),
		cloud:    newPolledFile(sources.CloudConfig),
		lastGood: initial.File,
	}
}

func (f *files) problems() []Problem { return slices.Concat(f.configProblems, f.cloudProblems) }

// poll reads both files, and reports whether either has new content that has settled.
func (f *files) poll(now time.Time) (changed bool) {
	if f.config.poll(now) {
		changed, f.configProblems = true, f.reloadConfig()
	}
	if f.cloud.poll(now) {
		changed, f.cloudProblems = true, f.checkCloud()
	}
	return changed
}

func (f *files) reloadConfig() []Problem {
	file, err := parse(&f.config, policy.ParseFile)
	if err != nil {
		return invalidFile(err)
	}
	f.lastGood = file
	f.lastGood.Discovery = f.initial.File.Discovery
	if file.Discovery != f.initial.File.Discovery {
		const message = ": discovery has changed, which needs a restart; the rest of the file is in force"
		return []Problem{{RestartNeeded, f.config.path + message}}
	}
	return nil
}

func (f *files) checkCloud() []Problem {
	cloud, err := parse(&f.cloud, policy.ParseCloud)
	if err != nil {
		return invalidFile(err)
	}
	if !reflect.DeepEqual(cloud, f.initial.Cloud) {
		return []Problem{{RestartNeeded, f.cloud.path + ": the cloud config has changed, which needs a restart"}}
	}
	return nil
}

func invalidFile(err error) []Problem {
	return []Problem{{FileInvalid, err.Error() + "; the last good file stays in force"}}
}

// polledFile is the content of a path, or the error of reading it.
type polledFile struct {
	path string
	data []byte
	err  error
	// since is when that content was first read, and settled says that poll has returned true for it.
	since   time.Time
	settled bool
}

// newPolledFile follows only a regular file, since a pipe cannot be read twice.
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
	data, err := yamldoc.ReadFile(f.path)
	sameOutcome := (err == nil) == (f.err == nil)
	if f.since.IsZero() || !sameOutcome || !bytes.Equal(data, f.data) {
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
