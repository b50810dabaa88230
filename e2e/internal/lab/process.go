package lab

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// Process is a running program that cannot outlive the lab's own process.
type Process struct {
	// LogPath holds what the program wrote to stdout and stderr.
	LogPath string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts a program, which ends with the lab at the latest.
func (l *Lab) Spawn(name, program string, args ...string) (*Process, error) {
	return l.SpawnCommand(name, exec.Command(program, args...))
}

// SpawnCommand is Spawn for a command with an environment or a directory of its own.
func (l *Lab) SpawnCommand(name string, cmd *exec.Cmd) (*Process, error) {
	p := &Process{LogPath: filepath.Join(l.Dir, l.Unique(name)+".log"), cmd: cmd, exited: make(chan struct{})}
	log, err := os.Create(p.LogPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := startDetached(cmd); err != nil {
		return nil, err
	}

	// The pipe closes when this process dies, however it dies. Unlike Pdeathsig, that works on macOS.
	reaper := exec.Command("sh", "-c", `read -r _; kill -KILL "$0"`, strconv.Itoa(p.PID()))
	if _, err = reaper.StdinPipe(); err == nil {
		err = startDetached(reaper)
	}
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill())
	}
	go func() {
		_ = cmd.Wait()
		_ = reaper.Process.Kill()
		_ = reaper.Wait()
		close(p.exited)
	}()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p, nil
}

// startDetached keeps the terminal's Ctrl-C from cmd, so that the lab decides the order of the end.
func startDetached(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd.Start()
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process at once and waits for that.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.exited }

// Exited returns how the process ended, or nil while it runs.
func (p *Process) Exited() *os.ProcessState {
	select {
	case <-p.exited:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// Log returns the process's output so far.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Logged holds when one line of the log contains all the fragments.
func (p *Process) Logged(fragments ...string) Check {
	return func() error {
		for line := range strings.Lines(p.Log()) {
			isMissing := func(fragment string) bool { return !strings.Contains(line, fragment) }
			if !slices.ContainsFunc(fragments, isMissing) {
				return nil
			}
		}
		return fmt.Errorf("no line of the log has %q", fragments)
	}
}

func (p *Process) logTail() string {
	log := p.Log()
	return log[max(0, len(log)-4000):]
}

// Ports are picked below the ephemeral range, where no connection can take one before the program
// that it was picked for binds it. The random start keeps labs that run side by side apart.
const firstPort, portCount = 12000, 20000

var (
	portOffset  = rand.Int64N(portCount)
	portsPicked atomic.Int64
)

// FreeAddress returns a loopback host:port that nothing listens on.
func FreeAddress() string { return net.JoinHostPort("127.0.0.1", freePort()) }

func freePort() string {
	for {
		port := strconv.FormatInt(firstPort+(portOffset+portsPicked.Add(1))%portCount, 10)
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
		if err == nil {
			_ = listener.Close()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return port
		}
	}
}

func awaitListener(ctx context.Context, address string) error {
	return Poll(ctx, startLimit, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return fmt.Errorf("waiting for a listener: %w", err)
		}
		return conn.Close()
	})
}
