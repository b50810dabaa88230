package metrics

import (
	"fmt"
	"runtime/debug"
)

// Contain runs work, and turns a panic in it into a counted error, so that one tenant's object
// cannot end the process.
func Contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			Panics.Inc()
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}
