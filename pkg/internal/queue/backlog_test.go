package queue

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlySomeOfTheBacklogIsInWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(2 * backlogAtOnce)
		var names []string
		for i := range backlogAtOnce + 3 {
			names = append(names, fmt.Sprint("a", i))
			q.AddBacklog(req(names[i]))
		}
		expect := taker(t, q)
		expect(strings.Join(names[:backlogAtOnce], " "))

		q.Add(req("b1"))
		expect("b1")
		q.Done(req("b1"))
		expect("")

		q.Done(req("a0"))
		expect(names[backlogAtOnce])

		time.Sleep(backlogPatience - time.Millisecond)
		expect("")
		time.Sleep(time.Millisecond) // the rest hang
		expect(strings.Join(names[backlogAtOnce+1:], " "))

		for _, name := range names[1:] {
			q.Done(req(name))
		}
		if q.admitted != 0 {
			t.Errorf("%d requests still count, want none", q.admitted)
		}
	})
}
