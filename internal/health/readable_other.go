//go:build !linux

package health

import "net"

// whenReadable only lets time pass here. Linux's version waits for the connection.
func whenReadable(_ net.Conn, f func()) stopFunc { return afterInterval(f) }
