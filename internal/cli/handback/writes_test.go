package handback

import (
	"slices"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/names"
)

func TestSelectorsSliceIsWrittenInTheRoundThatEmptiesTheOther(t *testing.T) {
	h := newTenant(served(cluster))
	own := h.twins[0].slices[0].Name
	h.twins[0].apply(h.nextRound().writes[0][0]) // adds the selector

	playRound := func() (made []string) {
		for _, w := range h.nextRound().writes[0] {
			verb := "delete "
			if slice, isUpdate := w.after.(*discoveryv1.EndpointSlice); isUpdate {
				verb = "write "
				if len(slice.Endpoints) == 0 {
					verb = "empty "
				}
			}
			made = append(made, verb+w.before.GetName())
			h.twins[0].apply(w)
		}
		return made
	}
	writeSelected := "write " + names.SelectorManager
	rounds := [][]string{{writeSelected, "empty " + own, writeSelected}, {"delete " + own}, {writeSelected}}
	for i, want := range rounds {
		if got := playRound(); !slices.Equal(got, want) {
			t.Fatalf("round %d: got %q, want %q", i+1, got, want)
		}
	}
}
