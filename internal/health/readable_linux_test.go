package health

import (
	"net"
	"sync/atomic"
	"testing"
)

func TestAnIDIsNotReusedWhileItsConnectionIsIdle(t *testing.T) {
	g := newGuest(t, healthy)
	set, err := idleSockets()
	if err != nil {
		t.Fatal(err)
	}
	var called atomic.Int32
	for range 2 {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", g.target.String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		whenReadable(conn, func() { called.Add(1) })
		set.mu.Lock()
		set.lastID-- // as if the IDs had wrapped around
		set.mu.Unlock()
	}
	eventually(t, "the guest has both connections", func() bool { return g.connections.Load() == 2 })
	g.CloseClientConnections()
	eventually(t, "both ends are noticed", func() bool { return called.Load() == 2 })
}
