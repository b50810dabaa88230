package selection

import (
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// parallelism bounds how many tenants are worked on at once.
const parallelism = 8

// Each calls work for every item, a few at a time, and returns the errors in the items' order.
func Each[T any](items []T, work func(index int, item T) error) []error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = work(i, item)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// FirstError returns the first error that is not nil, and counts the others.
func FirstError(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	switch len(errs) {
	case 0:
		return nil
	case 1:
		return errs[0]
	default:
		return fmt.Errorf("%w (and %d more failed)", errs[0], len(errs)-1)
	}
}
