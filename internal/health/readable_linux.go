package health

import (
	"cmp"
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// idleSockets has one epoll instance and one goroutine wait for all idle connections. A goroutine for each would
// take 6 KiB for every guest.
var idleSockets = sync.OnceValues(func() (*socketSet, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	set := &socketSet{epoll: epoll, callbacks: map[int32]func(){}}
	go set.dispatch()
	return set, nil
})

type socketSet struct {
	epoll int

	mu sync.Mutex
	// callbacks are by ID and not by file descriptor, since an event may come after its descriptor was reused.
	callbacks map[int32]func()
	lastID    int32
}

// whenReadable calls f on a goroutine of its own once a read from conn would return, or possibly before. conn must
// stay open until f is called or stopped.
func whenReadable(conn net.Conn, f func()) (stop stopFunc) {
	set, err := idleSockets()
	if err == nil {
		stop, err = set.add(conn.(syscall.Conn), f)
	}
	if err != nil {
		return afterInterval(f)
	}
	return stop
}

func (s *socketSet) add(conn syscall.Conn, f func()) (stop stopFunc, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	for s.callbacks[s.lastID] != nil { // the IDs wrap around, and a connection can be idle for months
		s.lastID++
	}
	id := s.lastID
	controlErr := raw.Control(func(fd uintptr) {
		// A one-shot socket stays in the set, disabled, after its event. Closing it removes it.
		event := &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: id}
		if err = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, int(fd), event); errors.Is(err, unix.EEXIST) {
			err = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_MOD, int(fd), event)
		}
	})
	if err = cmp.Or(controlErr, err); err != nil {
		return nil, err
	}
	s.callbacks[id] = f
	return func() bool { return s.take(id) != nil }, nil
}

// take removes a callback, and returns it unless it was taken before.
func (s *socketSet) take(id int32) func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.callbacks[id]
	delete(s.callbacks, id)
	return f
}

func (s *socketSet) dispatch() {
	events := make([]unix.EpollEvent, 64)
	for {
		n, err := unix.EpollWait(s.epoll, events, -1)
		if err != nil {
			continue // with these arguments, it fails only if a signal interrupts it
		}
		for _, event := range events[:n] {
			if f := s.take(event.Fd); f != nil {
				go f()
			}
		}
	}
}
