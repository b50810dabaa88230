package controller

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/model"
)

// releaseUnwanted releases the twins labelled for the request's Service, which may be nil, that it
// does not want. It returns how long the next one has yet to wait.
func (p *pass) releaseUnwanted(service *model.Service) (wait time.Duration, err error) {
	for _, twin := range p.Infra.TwinsOf(p.infraID, p.request.NamespacedName) {
		if !p.tenant.Keeps(twin) || twin.DeletionTimestamp != nil || p.wants(service, twin) {
			p.session.orphans.forget(twin.Name)
			continue
		}
		// A Service that is simply not there looks the same as an API server that is being restored.
		if asked := service != nil && service.Twin == twin.Name && (service.Deleting || !service.HasNodePorts()); !asked {
			since, known := p.session.orphans.get(twin.Name)
			if !known {
				since = time.Now()
				p.session.orphans.set(twin.Name, since)
			}
			if left := p.Grace - time.Since(since); left > 0 {
				if wait == 0 || left < wait {
					wait = left
				}
				continue
			}
		}
		live, err := p.readLive()
		if err != nil {
			return wait, err
		}
		if p.wants(live, twin) {
			wait = time.Second // the cache is behind
		} else if err := p.release(twin); err != nil {
			return wait, err
		}
	}
	return wait, nil
}

// wants is false for a Service that has given up its node ports, which may be another Service's by now.
func (p *pass) wants(service *model.Service, twin *corev1.Service) bool {
	return service != nil && service.Twin == twin.Name && service.HasNodePorts() && service.WantsTwin(p.tenant.Policy.Services.TenantClass)
}

// readLive returns the request's Service, or nil if the API server itself says that there is none.
func (p *pass) readLive() (service *model.Service, err error) {
	var live corev1.Service
	switch err := p.session.conn.GetAPIReader().Get(p.ctx, p.request.NamespacedName, &live); {
	case err == nil && client.ObjectKeyFromObject(&live) == p.request.NamespacedName:
		service = model.NewService(&live)
	case err == nil:
		return nil, fmt.Errorf("read the Service before a release: the answer is another object")
	case !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err):
		return nil, fmt.Errorf("read the Service before a release: %v", err) //nolint:errorlint // a proxy's 404 must not pass for NotFound
	}
	return service, nil
}

// +kubebuilder:rbac:groups="",resources=services,verbs=delete

// release deletes a twin and then its slices, which the garbage collector would get to only later.
func (p *pass) release(twin *corev1.Service) error {
	if err := p.toInfra.DeleteUnchanged(p.ctx, twin.DeepCopy()); err != nil {
		return err
	}
	for _, slice := range p.Infra.SlicesOf(client.ObjectKeyFromObject(twin)) {
		if p.Manages(slice) {
			if err := p.toInfra.Delete(p.ctx, slice.DeepCopy()); err != nil {
				return err
			}
		}
	}
	return nil
}
