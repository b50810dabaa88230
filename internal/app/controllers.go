package app

import (
	"context"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/controllers/endpoints"
	"github.com/kvfleet/kvfleet/internal/controllers/finalizer"
	"github.com/kvfleet/kvfleet/internal/controllers/node"
	"github.com/kvfleet/kvfleet/internal/controllers/offboard"
	"github.com/kvfleet/kvfleet/internal/controllers/release"
	"github.com/kvfleet/kvfleet/internal/controllers/service"
	"github.com/kvfleet/kvfleet/internal/controllers/slice"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/controllers/twin"
	"github.com/kvfleet/kvfleet/internal/fleet"
)

// setUpControllers adds the controllers that --controllers asks for. It returns the load of the slice
// controller, or nil if the installation writes no slices.
func setUpControllers(ctx context.Context, f *fleet.Fleet, o Options) (sliceLoad controller.Load, err error) {
	on := triggers.Setup(ctx, f)
	if o.Twins || o.Slices {
		sliceLoad = slice.Setup(ctx, f, on) // first, so that it is the first to hear of each change
		endpoints.Setup(ctx, f, sliceLoad)
		service.Setup(ctx, f, on, sliceLoad)
	}
	if o.Nodes {
		node.Setup(f, on)
	}
	if !o.Twins {
		return sliceLoad, nil
	}
	twin.Setup(f, on)
	finalizer.Setup(ctx, f, on, o.Grace)
	release.Setup(f, on, o.Grace)
	offboard.Setup(ctx, f, o.Grace)
	return sliceLoad, address.Setup(ctx, f)
}
