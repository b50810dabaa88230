package headroom

import "testing"

func TestPercent(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		name            string
		live, allocated uint64
		want            int
	}{
		{"before the first collection", 0, 0, 50},
		{"a small replica at rest", 10 * mib, 0, 50},
		{"a larger one keeps room for a burst", 80 * mib, mib, 30},
		{"a large one at rest", 500 * mib, mib, 20},
		{"a large one that is busy", 100 * mib, 80 * mib, 40},
		{"a large one in a handover", 100 * mib, 200 * mib, 50},
	} {
		if got := percent(test.live, test.allocated); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}
