package fleet

import "sync"

// Quota lets several of a tenant's twins be created at once without passing its limit.
type Quota struct {
	// Mutex is held while a new twin is counted and decided on, and never during a request.
	sync.Mutex
	// Creating are the twins whose creation was sent, and may not be in the cache yet.
	Creating Notes[string, struct{}]
	// Waiting are the twins that were refused for the limit.
	Waiting Notes[string, struct{}]
}
