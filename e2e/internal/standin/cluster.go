// Package standin is a light API server, for simulations of more clusters than real servers fit on
// one machine. It lists, watches and writes the kinds that kvfleet uses, from memory. It has no
// authorisation, validation, defaulting, garbage collection or bookmarks. It forgets no change, and an
// object that stops matching a watch's selector is not reported as deleted.
package standin

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// Cluster is the objects of one cluster. Its zero value is empty.
type Cluster struct {
	// Created, if set, is called with each object that a client has created, as a controller would be.
	Created func(client.Object)

	mu        sync.Mutex
	version   int
	resources map[*kind]*resource
	requests  lab.Requests
	watches   int
}

type resource struct {
	// objects are sorted by key, and history by version.
	objects []*stored
	history []change
	// changed is closed at the next change. It is nil while no watch waits.
	changed chan struct{}
}

// stored is one version of an object. It is kept encoded, which spares the garbage collector.
type stored struct {
	namespace, name string
	labels          labels.Set
	version         int
	data            []byte
}

func (s *stored) key() string { return s.namespace + "/" + s.name }

type change struct {
	what   watch.EventType
	object *stored
}

func (c *Cluster) resource(k *kind) *resource {
	if c.resources[k] == nil {
		if c.resources == nil {
			c.resources = map[*kind]*resource{}
		}
		c.resources[k] = &resource{}
	}
	return c.resources[k]
}

// search returns where an object is, or would be.
func (r *resource) search(namespace, name string) (index int, found bool) {
	return slices.BinarySearchFunc(r.objects, name, func(s *stored, name string) int {
		if order := strings.Compare(s.namespace, namespace); order != 0 {
			return order
		}
		return strings.Compare(s.name, name)
	})
}

// Put creates or replaces an object, whatever version is there. It fills in what a server would.
func (c *Cluster) Put(object client.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(kindOf(object), object)
}

func (c *Cluster) put(k *kind, object client.Object) *stored {
	if object.GetUID() == "" {
		object.SetUID(uuid.NewUUID())
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(metav1.Now())
	}
	r, next := c.resource(k), c.nextVersion(k, object)
	if index, found := r.search(next.namespace, next.name); found {
		r.objects[index] = next
		r.record(watch.Modified, next)
	} else {
		r.objects = slices.Insert(r.objects, index, next)
		r.record(watch.Added, next)
	}
	return next
}

func (c *Cluster) nextVersion(k *kind, object client.Object) *stored {
	c.version++
	object.SetResourceVersion(strconv.Itoa(c.version))
	return &stored{
		namespace: object.GetNamespace(), name: object.GetName(), labels: object.GetLabels(), version: c.version,
		data: k.encode(object),
	}
}

func (r *resource) record(what watch.EventType, object *stored) {
	r.history = append(r.history, change{what, object})
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Delete removes an object if it exists, whatever its finalizers.
func (c *Cluster) Delete(object client.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.delete(kindOf(object), object.GetNamespace(), object.GetName()) // it can only be missing
}

func (c *Cluster) delete(k *kind, namespace, name string) (*stored, error) {
	r := c.resource(k)
	index, found := r.search(namespace, name)
	if !found {
		return nil, apierrors.NewNotFound(k.groupResource(), name)
	}
	last := c.nextVersion(k, k.decode(r.objects[index].data))
	r.objects = slices.Delete(r.objects, index, index+1)
	r.record(watch.Deleted, last)
	return last, nil
}

func (c *Cluster) get(k *kind, namespace, name string) (*stored, error) {
	r := c.resource(k)
	if index, found := r.search(namespace, name); found {
		return r.objects[index], nil
	}
	return nil, apierrors.NewNotFound(k.groupResource(), name)
}

func (c *Cluster) create(k *kind, object client.Object) (*stored, error) {
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + strconv.Itoa(c.version))
	}
	if _, err := c.get(k, object.GetNamespace(), object.GetName()); err == nil {
		return nil, apierrors.NewAlreadyExists(k.groupResource(), object.GetName())
	}
	return c.put(k, object), nil
}

// update refuses an object that names another version than the stored one.
func (c *Cluster) update(k *kind, object client.Object) (*stored, error) {
	current, err := c.get(k, object.GetNamespace(), object.GetName())
	if err != nil {
		return nil, err
	}
	if version := object.GetResourceVersion(); version != "" && version != strconv.Itoa(current.version) {
		return nil, apierrors.NewConflict(k.groupResource(), object.GetName(),
			errors.New("the object has been modified"))
	}
	before := k.decode(current.data)
	object.SetUID(before.GetUID())
	object.SetCreationTimestamp(before.GetCreationTimestamp())
	return c.put(k, object), nil
}

// List returns the objects of type O in a namespace.
func List[O any, P lab.Pointer[O]](c *Cluster, namespace string) (found []P) {
	k := kindOf(P(new(O)))
	objects, _, _ := c.page(k, selection{namespace: namespace}, "", 0)
	for _, object := range objects {
		found = append(found, k.decode(object.data).(P))
	}
	return found
}

// TakeRequests returns the requests since the last call.
func (c *Cluster) TakeRequests() (requests lab.Requests) {
	c.mu.Lock()
	defer c.mu.Unlock()
	requests, c.requests = c.requests, nil
	return requests
}

// Watches returns the number of open watches.
func (c *Cluster) Watches() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watches
}
