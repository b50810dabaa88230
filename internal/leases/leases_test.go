package leases

import (
	"slices"
	"testing"
)

// Replicas of two releases run side by side during an upgrade, and must agree on these.
func TestStoredLayout(t *testing.T) {
	layout := Layout{Instance: "kvfleet", Count: 16}
	got := []int{layout.Of("default"), layout.Of("tenant-a"), layout.Of("tenant-b")}
	if !slices.Equal(got, []int{1, 15, 15}) {
		t.Errorf("the shards are %v", got)
	}
	if got := layout.Name(Ownership, 3); got != "kvfleet-shard-3-of-16" {
		t.Errorf("the Lease is called %s", got)
	}
}
