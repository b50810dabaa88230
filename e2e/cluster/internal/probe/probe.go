// Package probe sends the steady requests of the cluster suite. It imports only the standard
// library, so that the program around it is small enough to copy into a Pod.
package probe

import (
	"encoding/json"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// Interval is the time between two requests to one target.
	Interval = 50 * time.Millisecond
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

// Targets are what to probe, each as host:port.
type Targets struct {
	// Fixed get a request at every interval.
	Fixed []string
	// Launchers lead straight to one guest. While one of them answers the others get no requests,
	// which would queue there and slow the guest down when it arrives.
	Launchers []string
}

// prober sends requests and writes each one as JSON.
type prober struct {
	mu      sync.Mutex
	output  *json.Encoder
	targets Targets
	// direct is the latest request that a launcher answered.
	direct Request
}

// Run reads Targets as JSON, and probes the latest until its input ends.
func Run(input io.Reader, output io.Writer) error {
	p := &prober{output: json.NewEncoder(output)}
	go func() {
		for range time.Tick(Interval) {
			for _, target := range p.due() {
				go p.send(target)
			}
		}
	}()
	for decoder := json.NewDecoder(input); decoder.More(); {
		var targets Targets
		if err := decoder.Decode(&targets); err != nil {
			return err
		}
		p.mu.Lock()
		p.targets = targets
		p.mu.Unlock()
	}
	return nil
}

func (p *prober) due() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.direct.End) < 2*Interval && slices.Contains(p.targets.Launchers, p.direct.Target) {
		return slices.Concat(p.targets.Fixed, []string{p.direct.Target})
	}
	return slices.Concat(p.targets.Fixed, p.targets.Launchers)
}

func (p *prober) send(target string) {
	request := Request{Target: target, Start: time.Now()}
	request.Answer = ask(target, request.Start.Add(Timeout))
	request.End = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if request.Answer != "" && slices.Contains(p.targets.Launchers, target) {
		p.direct = request
	}
	_ = p.output.Encode(request) // When the reader is gone, the input ends too.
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
