package lab

import (
	"net/http"
	"slices"
	"strings"
)

// Request is an API request in the terms of RBAC.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb string
	// Resource is a plural such as "services" or "services/status". It is empty for discovery.
	Resource        string
	Namespace, Name string
}

// ParseRequest reads the verb and the target of r.
func ParseRequest(r *http.Request) Request {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	prefix := map[string]int{"api": 2, "apis": 3}[parts[0]]
	if prefix == 0 || len(parts) <= prefix {
		return Request{Verb: "get", Name: r.URL.Path}
	}
	var request Request
	parts = parts[prefix:]
	if len(parts) > 2 && parts[0] == "namespaces" {
		request.Namespace, parts = parts[1], parts[2:]
	}
	if len(parts) > 1 {
		request.Name = parts[1]
		parts = slices.Delete(parts, 1, 2)
	}
	request.Resource = strings.Join(parts, "/")
	switch {
	case r.Method == http.MethodPost:
		request.Verb = "create"
	case r.Method == http.MethodPut:
		request.Verb = "update"
	case r.URL.Query().Get("watch") == "true":
		request.Verb = "watch"
	case r.Method == http.MethodGet && request.Name == "":
		request.Verb = "list"
	default:
		request.Verb = strings.ToLower(r.Method)
	}
	return request
}

// IsWrite says whether the request can change an object.
func (r Request) IsWrite() bool { return !r.IsRead() && r.Verb != "watch" }

// IsRead says whether the request is a get or a list.
func (r Request) IsRead() bool { return r.Verb == "get" || r.Verb == "list" }

// Requests is a log of requests, oldest first.
type Requests []Request

// Where returns the requests that match.
func (rs Requests) Where(match func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r Request) bool { return !match(r) })
}

// Without leaves out the requests for some resources, such as "leases".
func (rs Requests) Without(resources ...string) Requests {
	return rs.Where(func(r Request) bool { return !slices.Contains(resources, r.Resource) })
}

// Unscheduled leaves out the requests that a timer sends: those for Leases and TenantReports, and the
// looks for optional CRDs that the lab lacks.
func (rs Requests) Unscheduled() Requests {
	return rs.Without("leases", "tenantreports", "tenantreports/status",
		"tenantpolicies", "ciliumloadbalancerippools", "ipaddresspools")
}

// Reads returns the gets and lists.
func (rs Requests) Reads() Requests { return rs.Where(Request.IsRead) }

// Writes returns the requests that can change an object.
func (rs Requests) Writes() Requests { return rs.Where(Request.IsWrite) }

// Summary returns "verb resource" for each request.
func (rs Requests) Summary() []string {
	summary := make([]string, len(rs))
	for i, r := range rs {
		summary[i] = r.Verb + " " + r.Resource
	}
	return summary
}
