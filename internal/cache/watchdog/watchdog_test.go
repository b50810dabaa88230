package watchdog

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestHowAWatchEndsDecidesTheNextStep(t *testing.T) {
	for name, test := range map[string]struct {
		// watch plays one watch, which has asked the server for this timeout.
		watch func(dog *Watchdog, timeout time.Duration)
		// want has the step after each of several such watches.
		want []Step
	}{
		"ended on time": {
			watch: func(_ *Watchdog, timeout time.Duration) { time.Sleep(timeout) },
			want:  []Step{Resume, Resume},
		},
		"never ended": {
			watch: func(dog *Watchdog, _ time.Duration) { time.Sleep(dog.Timeout()) },
			want:  []Step{ReplaceSilent},
		},
		"never ended, but still sending": {
			watch: func(dog *Watchdog, _ time.Duration) {
				time.Sleep(dog.Timeout())
				dog.BookmarkReceived()
			},
			want: []Step{Resume},
		},
		"ended early with no event": {
			watch: func(*Watchdog, time.Duration) { time.Sleep(time.Minute) },
			want:  []Step{CheckVersion, Relist},
		},
		"ended early after an event": {
			watch: func(dog *Watchdog, _ time.Duration) {
				dog.BookmarkReceived()
				time.Sleep(time.Minute)
			},
			want: []Step{CheckVersion, CheckVersion},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var dog Watchdog
			dog.Listed()
			for i, want := range test.want {
				test.watch(&dog, time.Duration(dog.Open())*time.Second)
				got := dog.Ended()
				if got != want || dog.Silent() != (want == ReplaceSilent) {
					t.Errorf("%s: after watch %d the step is %v, want %v; silent: %v", name, i, got, want, dog.Silent())
				}
			}
		})
	}
}
