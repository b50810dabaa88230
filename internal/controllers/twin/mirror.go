package twin

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/model"
)

// stopMirroringTimeout is short, because the twin's own write waits for that of the label.
const stopMirroringTimeout = time.Second

// +kubebuilder:rbac:groups="",resources=endpoints,verbs=patch

// stopMirroring labels the Endpoints object, which may be nil, of a twin that is about to lose its selector.
// Kubernetes would otherwise copy the object into a second slice, and Cilium has a short gap in its backends when
// that slice goes. A failure costs only that gap, so it does not hold up the twin.
func stopMirroring(ctx context.Context, w *controller.Work, object *model.EndpointsObject) {
	if object == nil || object.SkipsMirroring || object.Foreign {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stopMirroringTimeout)
	defer cancel()
	key := object.Key
	before := &model.CoreEndpoints{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	after := before.DeepCopy()
	after.Labels = map[string]string{discoveryv1.LabelSkipMirror: "true"}
	if err := w.ToInfra.Patch(ctx, after, client.MergeFrom(before)); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot keep Kubernetes from mirroring an Endpoints object")
	}
}
