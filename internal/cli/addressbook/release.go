package addressbook

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
	"github.com/kvfleet/kvfleet/internal/writer"
)

// Outcome is what Reserve or Release did. Scripts read its JSON, so fields may be added but not changed.
type Outcome struct {
	Addresses []Entry  `json:"addresses"`
	Warnings  []string `json:"warnings"`
}

// Release deletes the target's parked twins, reservations included.
func Release(ctx context.Context, c *fleetclient.Client, target Target) (Outcome, error) {
	done := Outcome{Addresses: []Entry{}, Warnings: []string{}}
	parked, served, err := target.find(ctx, c)
	if err != nil {
		return done, err
	}
	if len(parked) == 0 {
		return done, target.errServed(served[0], "an address can be released only while no Service uses it")
	}
	for _, twin := range parked {
		if err := ReleaseTwin(ctx, c, twin, "the operator has run `kvfleet addresses release`"); err != nil {
			return done, err
		}
		e := Describe(twin)
		e.Problems = []desired.Cause{} // a deleted twin has none
		done.Addresses = append(done.Addresses, e)
	}
	for _, twin := range served {
		warning := fmt.Sprintf("the load balancer of the Service %s is served, and stays", Describe(twin).Service)
		done.Warnings = append(done.Warnings, warning)
	}
	return done, nil
}

// ReleaseTwin deletes a parked twin unless it has changed since it was read, as when a Service inherits it.
func ReleaseTwin(ctx context.Context, c *fleetclient.Client, twin *corev1.Service, why string) error {
	writer := writer.Writer{Client: c.Infra, Target: kube.Infra}
	if err := writer.DeleteUnchanged(ctx, twin.DeepCopy()); err != nil {
		return raced(err)
	}
	record(ctx, writer, names.AddressReleased, twin, why)
	return nil
}

func raced(err error) error {
	if kube.Raced(err) {
		return fmt.Errorf("the twin has just changed, and is left alone; run the command again: %w", err)
	}
	return err
}

// record leaves the Event that the controller would. The user may lack the right, which is no reason to fail:
// the controller logs each assignment and release.
func record(ctx context.Context, writer writer.Writer, what names.Reason, twin *corev1.Service, why string) {
	if len(twin.Status.LoadBalancer.Ingress) > 0 {
		event := events.Event{
			About: parking.Reference(twin), Type: corev1.EventTypeNormal, Reason: what,
			Message: parking.Describe(what, twin, why),
		}
		_ = writer.Create(ctx, event.Object())
	}
}
