// Package cli is kvfleet's command line: flags and output.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kvfleet/kvfleet/internal/text"
)

// Exit codes.
const (
	exitOK = iota
	// exitFailure is for a command that could not do its job, a wrong flag included.
	exitFailure
	// exitFinding is for a command that did its job and found something wrong.
	exitFinding
)

// errFinding makes a command end with exitFinding. It has already printed what it found.
var errFinding = errors.New("found a problem")

// Execute runs the command line and returns the exit code. An empty version is looked up.
func Execute(ctx context.Context, version string, args []string, stdout, stderr io.Writer) int {
	root := newRoot(cmp.Or(version, builtVersion()))
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return exitOK
	case errors.Is(err, errFinding):
		return exitFinding
	default:
		fmt.Fprintln(stderr, "kvfleet:", text.Plain(err.Error(), maxLine))
		return exitFailure
	}
}

func newRoot(version string) *cobra.Command {
	root := &cobra.Command{
		Use:                "kvfleet",
		Short:              "Load balancers and Nodes for every tenant cluster of a KubeVirt infra cluster",
		Version:            version,
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true, // they would take more than one line
	}
	var shared sharedFlags
	shared.register(root.PersistentFlags())
	root.AddCommand(
		newRun(&shared, version),
		newStatus(&shared),
		newServices(&shared),
		newExplain(&shared),
		newAddresses(&shared),
		newPlan(&shared),
		newTakeover(&shared),
		newHandback(&shared),
		newCleanup(&shared),
		newConfig(&shared),
		newVersion(version),
	)
	return root
}
