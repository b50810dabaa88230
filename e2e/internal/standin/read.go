package standin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// selection is the objects that a list or a watch asks for. Its zero value is all of them.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func parseSelection(namespace string, query url.Values) (selection, error) {
	byLabels, labelsErr := labels.Parse(query.Get("labelSelector"))
	byFields, fieldsErr := fields.ParseSelector(query.Get("fieldSelector"))
	return selection{namespace, byLabels, byFields}, errors.Join(labelsErr, fieldsErr)
}

// has takes every field but the name for empty.
func (s selection) has(object *stored) bool {
	inNamespace := s.namespace == "" || s.namespace == object.namespace
	hasLabels := s.labels == nil || s.labels.Matches(object.labels)
	if !inNamespace || !hasLabels {
		return false
	}
	return s.fields == nil || s.fields.Empty() || s.fields.Matches(fields.Set{metav1.ObjectNameField: object.name})
}

// page returns up to limit objects from the key from on, and the key of the next. A limit of 0 is none.
func (c *Cluster) page(k *kind, wanted selection, from string, limit int) (found []*stored, next string, version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	namespace, name := wanted.namespace, ""
	if from != "" {
		namespace, name, _ = strings.Cut(from, "/")
	}
	r := c.resource(k)
	first, _ := r.search(namespace, name)
	for _, object := range r.objects[first:] {
		switch {
		case wanted.namespace != "" && object.namespace != wanted.namespace:
			return found, "", c.version
		case !wanted.has(object):
		case len(found) == limit && limit > 0:
			return found, object.key(), c.version
		default:
			found = append(found, object)
		}
	}
	return found, "", c.version
}

// list gives every page the version of the first. A later page may be newer than that, which a watch
// from that version makes good.
func (c *Cluster) list(w http.ResponseWriter, query url.Values, wanted selection, as format) {
	limit, _ := strconv.Atoi(query.Get("limit")) // 0 if there is none
	version, from, _ := strings.Cut(query.Get("continue"), " ")
	objects, next, now := c.page(as.kind, wanted, from, limit)
	if version == "" {
		version = strconv.Itoa(now)
	}
	list := metav1.ListMeta{ResourceVersion: version}
	if next != "" {
		list.Continue = version + " " + next
	}
	as.answer(w, http.StatusOK, as.list(list, objects))
}

func (c *Cluster) watch(w http.ResponseWriter, r *http.Request, wanted selection, as format) error {
	sent, versionErr := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	seconds, timeoutErr := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	if versionErr != nil || timeoutErr != nil {
		return errors.New("a watch needs a resourceVersion and timeoutSeconds")
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	c.countWatch(1)
	defer c.countWatch(-1)
	as.answer(w, http.StatusOK, nil)
	for ctx.Err() == nil {
		news, changed := c.since(as.kind, sent)
		for _, next := range news {
			sent = next.object.version
			if wanted.has(next.object) {
				_, _ = w.Write(as.event(next)) // a failure ends ctx
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return nil
}

func (c *Cluster) countWatch(more int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watches += more
}

// since returns the changes after a version, and a channel that is closed when there are more.
func (c *Cluster) since(k *kind, version int) ([]change, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.resource(k)
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	first, _ := slices.BinarySearchFunc(r.history, version+1, func(c change, version int) int {
		return c.object.version - version
	})
	return r.history[first:], r.changed
}
