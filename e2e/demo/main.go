// Command demo shows kvfleet at work on real API servers. Run it with `make demo`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func main() {
	stay := flag.Bool("stay", false, "stay up after the demo until Ctrl-C")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *stay)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, stay bool) error {
	// The demo's one Service has no selector, so it needs no kube-controller-manager; playing may.
	options := lab.Options{NoAllocator: true, Progress: os.Stderr}
	if !stay {
		options.InfraControllers = []string{}
	}
	l, err := lab.Start(ctx, options)
	if err != nil {
		return err
	}
	err = supervise(func(t lab.T) {
		s := newStory(l.NewFleet(t), os.Stdout)
		s.tell()
		if stay {
			s.play(ctx)
		}
	})
	fmt.Fprintln(os.Stderr, "\nStopping the servers and removing their files")
	return errors.Join(err, l.Stop())
}

// supervisor does for the story what package testing does for a test.
type supervisor struct {
	failures []error
	cleanups []func()
}

// supervise runs story and then its clean-ups, and returns what they reported.
func supervise(story func(lab.T)) error {
	s, done := &supervisor{}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(s.cleanups) {
				cleanup()
			}
		}()
		story(s)
	}()
	<-done
	return errors.Join(s.failures...)
}

func (s *supervisor) Helper()                {}
func (s *supervisor) Failed() bool           { return len(s.failures) > 0 }
func (s *supervisor) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// Logf joins the failures, since the lab logs only to explain one.
func (s *supervisor) Logf(format string, args ...any) { s.Errorf(format, args...) }

func (s *supervisor) Errorf(format string, args ...any) {
	s.failures = append(s.failures, fmt.Errorf(format, args...))
}

func (s *supervisor) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
