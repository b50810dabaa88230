package writer

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func succeed() error { return nil }

// contest writes one state as often as it may be undone.
func contest(t *testing.T, c *Contests, object, state string) {
	t.Helper()
	for range maxUndone {
		if err := c.Write(object, []byte(state), succeed); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAWriteThatIsUndoneThreeTimesIsRepeatedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Contests
		var sent []time.Duration
		start := time.Now()
		for range 130 {
			err := c.Write("slice", []byte("a"), func() error {
				sent = append(sent, time.Since(start))
				return nil
			})
			if contested, is := errors.AsType[*Contested](err); is {
				next := sent[len(sent)-1] + time.Minute
				if want := next - time.Since(start); contested.Wait != want {
					t.Fatalf("told to wait %v, want %v", contested.Wait, want)
				}
			}
			time.Sleep(time.Second)
		}
		if fmt.Sprint(sent) != "[0s 1s 2s 1m2s 2m2s]" || !c.Active() {
			t.Errorf("sent at %v; active: %v", sent, c.Active())
		}

		time.Sleep(2 * forgetWriteAfter)
		synctest.Wait()
		if c.Active() || c.lastWrites != nil {
			t.Errorf("at rest, %d writes are remembered; active: %v", len(c.lastWrites), c.Active())
		}
	})
}

func TestAContestHoldsBackNoOtherObjectOrState(t *testing.T) {
	var c Contests
	defer c.Stop()
	contest(t, &c, "slice", "a")
	for _, write := range []struct{ object, state string }{{"other", "a"}, {"slice", "b"}, {"slice", "a"}} {
		if err := c.Write(write.object, []byte(write.state), succeed); err != nil {
			t.Errorf("%v: %v", write, err)
		}
	}
}

func TestAWriteThatFailsWasNotUndone(t *testing.T) {
	var c Contests
	defer c.Stop()
	failure := errors.New("failure")
	for range 2 * maxUndone {
		if err := c.Write("slice", nil, func() error { return failure }); !errors.Is(err, failure) {
			t.Fatalf("got %v", err)
		}
		// Its answer may only have been lost, so going back to the state before it repeats nothing.
		if err := c.Write("slice", []byte("before"), succeed); err != nil {
			t.Fatalf("the way back is held up: %v", err)
		}
	}
}

func TestARareRepeatIsNoContest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Contests
		for range 3 {
			contest(t, &c, "slice", "a")
			time.Sleep(forgetWriteAfter)
		}
	})
}

func TestAWriteAfterStopStartsNoTimer(t *testing.T) {
	var c Contests
	contest(t, &c, "slice", "a")
	c.Stop()
	contest(t, &c, "slice", "a")
	if c.cleanup != nil || c.lastWrites != nil {
		t.Errorf("%d writes are remembered; has a timer: %v", len(c.lastWrites), c.cleanup != nil)
	}
}
