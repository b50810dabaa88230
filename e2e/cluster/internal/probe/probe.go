// Package probe sends the steady requests of the cluster suite. It imports only the standard
// library, so that the program around it is small enough to copy into a Pod.
package probe

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Interval is the time between two requests to one target.
	Interval = 25 * time.Millisecond
	// Timeout ends a request before TCP would repeat its first packet, and so hide a loss.
	Timeout = 900 * time.Millisecond
)

// Request is one new connection, on which a guest sends its name.
type Request struct {
	Target     string
	Start, End time.Time
	// Answer is empty if the request failed.
	Answer string
}

// Run reads JSON lists of host:port targets, and probes the latest list until its input ends.
// It writes each Request as JSON.
func Run(input io.Reader, output io.Writer) error {
	var targets atomic.Pointer[[]string]
	targets.Store(&[]string{})
	ended := make(chan error, 1)
	go func() {
		for decoder := json.NewDecoder(input); ; {
			var next []string
			if err := decoder.Decode(&next); err != nil {
				ended <- err
				return
			}
			targets.Store(&next)
		}
	}()

	var writing sync.Mutex
	encoder := json.NewEncoder(output)
	for ticks := time.Tick(Interval); ; {
		select {
		case err := <-ended:
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		case <-ticks:
		}
		for _, target := range *targets.Load() {
			go func() {
				request := Request{Target: target, Start: time.Now()}
				request.Answer = ask(target, request.Start.Add(Timeout))
				request.End = time.Now()
				writing.Lock()
				defer writing.Unlock()
				_ = encoder.Encode(request) // When the reader is gone, the input ends too.
			}()
		}
	}
}

func ask(target string, deadline time.Time) string {
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", target)
	if err != nil {
		return ""
	}
	defer conn.Close()
	if conn.SetDeadline(deadline) != nil {
		return ""
	}
	answer, err := io.ReadAll(io.LimitReader(conn, 256))
	if err != nil {
		return ""
	}
	return string(answer)
}
