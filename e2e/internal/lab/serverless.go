package lab

import (
	"context"
	"io"
	"log"
	"os"
	"sync"
)

// NewFleetWithoutServers returns a Fleet that only runs replicas and writes files, for a test that
// brings its own API server. Pass that server's --kubeconfig to Run.
func NewFleetWithoutServers(t T) *Fleet {
	l := &Lab{progress: log.New(io.Discard, "", 0)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.kvfleet = sync.OnceValues(l.buildKvfleet)
	f := &Fleet{T: t, Lab: l, Instance: l.Unique("kvfleet"), ClusterWide: true}
	var err error
	l.Dir, err = os.MkdirTemp("", "kvfleet-lab-")
	f.Must(err)
	t.Cleanup(func() {
		f.tearDown()
		f.Must(l.Stop())
	})
	f.Must(l.findRoot())
	return f
}
