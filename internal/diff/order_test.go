package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/names"
)

// layout has the addresses of each slice by its name, with one character for an address.
type layout map[string]string

func endpoints(addresses string) (list []discoveryv1.Endpoint) {
	for _, address := range addresses {
		list = append(list, discoveryv1.Endpoint{Addresses: []string{string(address)}})
	}
	return list
}

// storedSlices is what an API server would hold, by name.
type storedSlices map[string]*discoveryv1.EndpointSlice

func store(written layout) storedSlices {
	stored := storedSlices{}
	for name, addresses := range written {
		stored[name] = &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"},
			Endpoints:  endpoints(addresses),
		}
	}
	return stored
}

func (s storedSlices) nextWrites(wanted layout) []Change {
	var kept []revision
	var removed []*discoveryv1.EndpointSlice
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		written := s[name]
		if written == nil {
			written = &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
		next := written.DeepCopy()
		next.Endpoints = endpoints(wanted[name])
		changed := !slices.Equal(addressesOf(written), addressesOf(next))
		kept = append(kept, revision{written: written, next: next, changed: changed})
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, stays := wanted[name]; !stays {
			removed = append(removed, s[name])
		}
	}
	return inSafeOrder(kept, removed)
}

// settle makes up to perRound of the next writes until none is left, and returns each as "verb name=addresses".
func (s storedSlices) settle(wanted layout, perRound int) (writes []string) {
	const endless = 50
	for changes := s.nextWrites(wanted); len(changes) > 0 && len(writes) < endless; changes = s.nextWrites(wanted) {
		for _, change := range changes[:min(len(changes), perRound)] {
			slice := change.Slice.DeepCopy()
			slice.ResourceVersion += "1"
			s[slice.Name] = slice
			if change.Verb == Delete {
				delete(s, slice.Name)
			}
			addresses := strings.Join(addressesOf(slice), "")
			writes = append(writes, fmt.Sprintf("%s %s=%s", change.Verb, slice.Name, addresses))
		}
	}
	return writes
}

func TestOrderOfWrites(t *testing.T) {
	for _, test := range []struct {
		name            string
		written, wanted layout
		want            []string
	}{
		{name: "no change, no write", written: layout{"a": "12", "b": "3"}, wanted: layout{"a": "12", "b": "3"}},
		{
			name:    "one change, one write",
			written: layout{"a": "12", "b": "3"},
			wanted:  layout{"a": "12", "b": "4"},
			want:    []string{"update b=4"},
		},
		{
			name:    "a new slice leaves the others alone",
			written: layout{"a": "12"},
			wanted:  layout{"a": "12", "b": "3"},
			want:    []string{"create b=3"},
		},
		{
			name:    "a slice is emptied before it is deleted",
			written: layout{"a": "12"},
			want:    []string{"update a=", "delete a="},
		},
		{
			name:    "a slice that stays is written after each write of one that goes",
			written: layout{"a": "", "b": "1", "c": "2"},
			wanted:  layout{"a": "", "b": "1"},
			want:    []string{"update b=1", "update c=", "update b=1", "delete c=", "update b=1"},
		},
		{
			name:    "the receiver of an address is written first and last",
			written: layout{"a": "12", "b": "3"},
			wanted:  layout{"a": "1", "b": "32"},
			want:    []string{"update b=32", "update a=1", "update b=32"},
		},
		{
			name:    "so is a new slice that takes the place of another",
			written: layout{"a": "1", "old": "2"},
			wanted:  layout{"a": "1", "new": "2"},
			want:    []string{"create new=2", "update old=", "update new=2", "delete old=", "update new=2"},
		},
	} {
		// A replica that restarts after each write knows only what the slices say, and must make the same writes.
		for _, perRound := range []int{100, 1} {
			stored := store(test.written)
			if difference := cmp.Diff(test.want, stored.settle(test.wanted, perRound)); difference != "" {
				t.Errorf("%s, with up to %d writes a round (-want +got):\n%s", test.name, perRound, difference)
			}
			for _, slice := range stored {
				if len(slice.Annotations) > 0 {
					t.Errorf("%s: %s is left with %v", test.name, slice.Name, slice.Annotations)
				}
			}
		}
	}
}

func TestASliceThatAFinalizerHoldsIsNotDeletedAgain(t *testing.T) {
	stored := store(layout{"a": "1", "b": ""})
	stored["b"].DeletionTimestamp = new(metav1.Now())
	if changes := stored.nextWrites(layout{"a": "1"}); len(changes) > 0 {
		t.Errorf("got %v", changes)
	}
}

func TestOnlyAnUpdateThatEndsTheWorkIsFinal(t *testing.T) {
	stored := store(layout{"a": "1", "b": "2"})
	for _, slice := range stored {
		slice.Labels = map[string]string{discoveryv1.LabelManagedBy: names.SliceManager}
	}
	if change := stored.nextWrites(layout{"a": "3", "b": "2"})[0]; !change.IsFinal() {
		t.Error("a pod's move asks for another round")
	}
	for _, change := range stored.nextWrites(layout{"a": "12"}) {
		if change.IsFinal() {
			t.Errorf("the first write of %s is final, though b is still to be deleted", change.Slice.Name)
		}
	}
}
