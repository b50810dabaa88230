package metrics

import (
	"fmt"
	"runtime/debug"
)

// Contain runs work. It counts a panic in it and returns that as an error, so that one tenant's
// object cannot end the process.
func Contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			Panics.Inc()
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}
