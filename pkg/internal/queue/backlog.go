package queue

import "time"

// Slow work goes on without its worker, so a start would send its whole backlog to a server that is
// already slow, ahead of every live change, and hold the memory for all of it. Only backlogAtOnce
// requests of backlog are therefore in work. One stops counting after backlogPatience, so that writes
// which hang for some tenants do not hold up the start of the others.
const backlogAtOnce, backlogPatience = 64, 2 * time.Second

func (q *Fair) admit(it *item) {
	var timer *time.Timer
	timer = time.AfterFunc(backlogPatience, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if it.admitted == timer {
			q.discharge(it)
		}
	})
	it.admitted = timer
	q.admitted++
}

func (q *Fair) discharge(it *item) {
	if it.admitted != nil {
		it.admitted.Stop()
		it.admitted = nil
		q.admitted--
		q.ready.Signal()
	}
}

// nextTurn returns the first priority in which a lane may have its turn.
func (q *Fair) nextTurn() (p priority, found bool) {
	for p := range priorities {
		if len(q.turns[p]) > 0 && (p != backlog || q.admitted < backlogAtOnce) {
			return p, true
		}
	}
	return 0, false
}
