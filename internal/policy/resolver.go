package policy

import (
	"iter"
	"maps"
	"slices"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// errorFunc adds to an error where a dotted key was written.
type errorFunc func(key string, cause error) error

// below returns the errorFunc for keys that are relative to parent.
func (errorAt errorFunc) below(parent string) errorFunc {
	return func(key string, cause error) error { return errorAt(yamldoc.Join(parent, key), cause) }
}

// resolver checks and converts the keys of one policy for one tenant, and keeps the first error.
// It replaces each template with its result, so it must be given a copy of the policy.
type resolver struct {
	renderer
	errorAt errorFunc
	err     error
}

func newResolver(id tenant.ID, errorAt errorFunc) *resolver {
	return &resolver{renderer: renderer{id: id}, errorAt: errorAt}
}

// fail records an error, unless it is nil or is not the first.
func (r *resolver) fail(key string, err error) {
	if r.err == nil && err != nil {
		r.err = r.errorAt(key, err)
	}
}

func (r *resolver) text(key string, in *string, valid check) string {
	return value(r, key, in, func(text string) (string, error) { return text, valid(text) })
}

func (r *resolver) template(key string, in *string, valid check) string {
	if in == nil || r.err != nil {
		return ""
	}
	result, err := r.render(*in, valid)
	r.fail(key, err)
	*in = result
	return result
}

// value converts a key that is set. It returns the zero value for one that is not, and after any error.
func value[In, Out any](r *resolver, key string, in *In, parse func(In) (Out, error)) (out Out) {
	if in == nil || r.err != nil {
		return out
	}
	out, err := parse(*in)
	r.fail(key, err)
	return out
}

func list[Out any](r *resolver, key string, in []string, parse func(string) (Out, error)) (out []Out) {
	r.fail(key, atMost(maxListItems, len(in)))
	for i := range in {
		out = append(out, value(r, yamldoc.Index(key, i), &in[i], parse))
	}
	return out
}

// sorted iterates in the order of the keys, so that a config always gives the same first error.
func sorted[V any](entries map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !yield(key, entries[key]) {
				return
			}
		}
	}
}
