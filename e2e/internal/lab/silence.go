package lab

import "net/http"

// Silence makes every open watch deliver nothing more and never end, as behind a middlebox that has
// lost its state. The connection stays healthy, and later watches work.
func (p *Proxy) Silence() { p.silences.Add(1) }

// silenceable passes requests on to server, and lets Silence reach the watches among them.
func (p *Proxy) silenceable(server http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ParseRequest(r).Verb == "watch" {
			before := p.silences.Load()
			silent := func() bool { return p.silences.Load() != before }
			w = silenceableWriter{w, silent}
			defer func() {
				if silent() {
					<-r.Context().Done()
				}
			}()
		}
		server.ServeHTTP(w, r)
	})
}

type silenceableWriter struct {
	http.ResponseWriter
	silent func() bool
}

func (w silenceableWriter) Write(data []byte) (int, error) {
	if w.silent() {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}

// Unwrap lets the proxy flush each event of a watch.
func (w silenceableWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
