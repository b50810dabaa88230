package fleet

import (
	"context"

	"github.com/go-logr/logr"

	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Describe returns the context for a write. In a dry run its logger adds what the write would change,
// in the words of `kvfleet plan`. Otherwise differences is not called.
func (w *Work) Describe(ctx context.Context, differences func() []diff.Difference) context.Context {
	if !w.ToInfra.DryRun {
		return ctx
	}
	var changes []string
	for _, d := range differences() {
		changes = append(changes, text.Plain(d.Field+": "+d.Transition(), maxChange))
	}
	return logr.NewContext(ctx, logr.FromContextOrDiscard(ctx).WithValues("changes", changes))
}

// maxChange bounds what a tenant's annotation adds to a line of the log.
const maxChange = 500
