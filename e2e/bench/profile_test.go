//go:build bench

package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// profile starts a CPU profile of each replica if PROFILES names a folder. save ends them, and stores
// each with a heap profile. It must be called while the replicas still run.
func (w *world) profile(part string) (save func()) {
	if os.Getenv("PROFILES") == "" {
		return func() {}
	}
	replicas, conns := w.replicas, make([]net.Conn, len(w.replicas))
	for i, r := range replicas {
		w.Eventually(func() (err error) {
			conns[i], err = net.Dial("tcp", r.pprofAddress)
			return err
		})
		_, err := fmt.Fprint(conns[i], "GET /debug/pprof/profile?seconds=7200 HTTP/1.0\r\n\r\n")
		w.Must(err)
	}
	return func() {
		for i, r := range replicas {
			// The server ends a profile early when the client stops sending, and still answers with it.
			w.Must(conns[i].(*net.TCPConn).CloseWrite())
			response, err := http.ReadResponse(bufio.NewReader(conns[i]), nil)
			w.Must(err)
			w.saveProfile(r, part+".cpu", w.readProfile(response))
			w.Must(conns[i].Close())
			w.saveProfile(r, part+".heap", w.fetchProfile(r, "heap"))
		}
	}
}

func (w *world) fetchProfile(r replica, target string) []byte {
	response, err := http.Get("http://" + r.pprofAddress + "/debug/pprof/" + target)
	w.Must(err)
	return w.readProfile(response)
}

func (w *world) readProfile(response *http.Response) []byte {
	profile, err := io.ReadAll(response.Body)
	w.Must(errors.Join(err, response.Body.Close(),
		lab.Equal("status of the profile", response.StatusCode, http.StatusOK)))
	return profile
}

// saveProfile names the file after the benchmark and the replica.
func (w *world) saveProfile(r replica, suffix string, profile []byte) {
	folder := os.Getenv("PROFILES")
	if folder == "" {
		return
	}
	shorten := strings.NewReplacer("Benchmark", "", "controller=kvfleet/", "", "/", "_")
	benchmark := shorten.Replace(w.T.(testing.TB).Name())
	w.Must(os.MkdirAll(folder, 0o750))
	w.Must(os.WriteFile(filepath.Join(folder, benchmark+"_"+r.ID+"_"+suffix), profile, 0o600))
}
