package watchdog_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
)

func TestHowToGoOn(t *testing.T) {
	for name, test := range map[string]struct {
		// watch lets the time of one watch pass, which was asked to live for life.
		watch func(dog *watchdog.Watchdog, life time.Duration)
		// want has a step for each such watch.
		want []watchdog.Step
	}{
		"ended on time": {func(_ *watchdog.Watchdog, life time.Duration) { time.Sleep(life) }, []watchdog.Step{watchdog.Resume, watchdog.Resume}},
		"never ended":   {func(dog *watchdog.Watchdog, _ time.Duration) { time.Sleep(dog.Patience()) }, []watchdog.Step{watchdog.ReplaceSilent}},
		"late, but still delivering": {
			func(dog *watchdog.Watchdog, _ time.Duration) { time.Sleep(dog.Patience()); dog.Heard() }, []watchdog.Step{watchdog.Resume},
		},
		"cut short with nothing delivered": {
			func(*watchdog.Watchdog, time.Duration) { time.Sleep(time.Minute) }, []watchdog.Step{watchdog.CheckVersion, watchdog.Relist},
		},
		"cut short after an event": {
			func(dog *watchdog.Watchdog, _ time.Duration) { dog.Heard(); time.Sleep(time.Minute) }, []watchdog.Step{watchdog.CheckVersion, watchdog.CheckVersion},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var dog watchdog.Watchdog
			dog.Listed()
			for i, want := range test.want {
				test.watch(&dog, time.Duration(dog.Open())*time.Second)
				if got := dog.Ended(); got != want || dog.Silent() != (want == watchdog.ReplaceSilent) {
					t.Errorf("%s, watch %d: step %d and silent %v, want step %d", name, i, got, dog.Silent(), want)
				}
			}
		})
	}
}
