package desired_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

func (w *world) judge(failure desired.Cause) servicestatus.Status {
	return servicestatus.Compute(w.View, twinplan.Compute(w.View), sliceplan.Compute(w.View), failure)
}

func TestVerdict(t *testing.T) {
	exceeded := errors.New("exceeded quota: green, used: 7")
	quota := servicestatus.Failure(apierrors.NewForbidden(corev1.Resource("services"), "x", exceeded))
	for _, test := range []struct {
		name            string
		change          func(*world)
		failure         desired.Cause
		ready, degraded names.Reason
		says            string
	}{
		{name: "pending", change: func(*world) {}, ready: names.AddressPending},
		{name: "served", change: (*world).assignAddress, ready: names.Served},
		{name: "withheld annotations are named", ready: names.Served, says: "example.com/x", change: func(w *world) {
			w.assignAddress()
			w.Service.Balancer.Annotations["example.com/x"] = "y"
		}},
		{
			name:  "MetalLB's reason names no neighbour",
			ready: names.AllocationFailed,
			says:  `for "shop/web": address also in use by another Service`,
			change: func(w *world) {
				const format = `Failed to allocate IP for "infra/%s": address also in use by green/db`
				w.AllocationEvent = fmt.Sprintf(format, w.Twin.Name)
			},
		},
		{name: "Cilium's reason", ready: names.AllocationFailed, says: "ran out of IPs", change: func(w *world) {
			w.Twin.Status.Conditions = []metav1.Condition{{
				Type:    "cilium.io/IPAMRequestSatisfied",
				Status:  metav1.ConditionFalse,
				Message: "ran out of IPs",
			}}
		}},
		{name: "an older Cilium's", ready: names.AllocationFailed, says: "no pool", change: func(w *world) {
			w.Twin.Status.Conditions = []metav1.Condition{{
				Type:    "io.cilium/lb-ipam-request-satisfied",
				Status:  metav1.ConditionFalse,
				Message: "no pool",
			}}
		}},
		{
			name:  "keys, ranges and ports are no Services",
			ready: names.AllocationFailed,
			says:  "metallb.io/loadBalancerIPs, io.cilium/lb-ipam-ips, fd00::1/64, TCP/80, another Service.",
			change: func(w *world) {
				w.AllocationEvent = "metallb.io/loadBalancerIPs, io.cilium/lb-ipam-ips, fd00::1/64, TCP/80, green/1st."
			},
		},
		{
			name:  "nor is a neighbour's sharing key shown",
			ready: names.AllocationFailed,
			says:  `"a" does not match existing sharing key`,
			change: func(w *world) {
				w.AllocationEvent = `sharing key "a" does not match existing sharing key "green"`
			},
		},
		{
			name:    "a full quota counts no neighbour",
			change:  func(w *world) { w.Twin = nil },
			failure: quota,
			ready:   names.InfraQuotaExceeded,
		},
		{
			name:     "a refusal only degrades a served Service",
			ready:    names.Served,
			degraded: names.AddressNotAllowed,
			says:     `"\x1b[2J"`,
			change: func(w *world) {
				w.assignAddress()
				w.Service.Balancer.RequestedIP = "\x1b[2J"
			},
		},
		{
			name:     "a skipped VM is told, an unready pod is not",
			ready:    names.Served,
			degraded: names.EndpointsSkipped,
			says:     `traffic: Node b\a matches none`,
			change: func(w *world) {
				w.assignAddress()
				w.place(unready("a"), ready("b\a"))
			},
		},
		{name: "a conflict shows nothing of the other twin", ready: names.NameConflict, change: func(w *world) {
			w.assignAddress()
			w.Twin.Labels[names.ClusterLabel] = "green"
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.writeTwin()
			test.change(w)
			v := w.judge(test.failure)
			check(t, "Ready", v.Ready.Reason, test.ready)
			check(t, "Degraded", v.Degraded.Reason, test.degraded)
			check(t, "has an address", len(v.Ingress) > 0, test.ready == names.Served)
			said := v.Ready.Message + v.Degraded.Message
			if !strings.Contains(said, test.says) || strings.Contains(said, "green") {
				t.Errorf("the Service is told %q, want %q in it and no word of the neighbour", said, test.says)
			}
		})
	}
}

func TestFailureShowsNoTextOfAnAdmissionRule(t *testing.T) {
	invalid := func(path, value string) *apierrors.StatusError {
		problems := field.ErrorList{field.Invalid(field.NewPath(path), value, "no")}
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "x", problems)
	}
	behind := func(start string, err *apierrors.StatusError) error {
		err.ErrStatus.Message = start + err.ErrStatus.Message
		return err
	}
	const (
		webhook = `admission webhook "w" denied the request: `
		policy  = `services "x" is forbidden: ValidatingAdmissionPolicy 'p' denied request: `
	)
	fullQuota := apierrors.NewForbidden(corev1.Resource("services"), "x", errors.New("exceeded quota: green"))
	for name, test := range map[string]struct {
		err  error
		want names.Reason
		says string
	}{
		"the tenant's own field": {
			err:  fmt.Errorf("create: %w", invalid("spec.ports[0].name", "Web")),
			want: names.InvalidService,
			says: `spec.ports[0].name: Invalid value: "Web"`,
		},
		"a field that a webhook may have set": {
			err:  invalid("metadata.labels[green]", "green"),
			want: names.InvalidService,
			says: "metadata.labels is invalid",
		},
		"a webhook that sounds like validation": {
			err:  behind(webhook, invalid("spec.ports", "green")),
			want: names.InfraError,
			says: "admission rule",
		},
		"a policy that does": {
			err:  behind(policy, invalid("spec.ports", "green")),
			want: names.InfraError,
			says: "admission rule",
		},
		"a webhook that sounds like a quota": {
			err:  behind(webhook, fullQuota),
			want: names.InfraError,
			says: "admission rule",
		},
		"an unknown kind of denial": {
			err:  behind("green says: ", invalid("spec.ports", "green")),
			want: names.InfraError,
			says: "did not accept",
		},
	} {
		got := servicestatus.Failure(test.err)
		namesNeighbour := strings.Contains(got.Message, "green")
		if got.Reason != test.want || !strings.Contains(got.Message, test.says) || namesNeighbour {
			t.Errorf("%s: got %v, want %s with %q and no word of the neighbour", name, got, test.want, test.says)
		}
	}
}

func TestStatusIsWrittenAndToldOnce(t *testing.T) {
	w := newWorld()
	w.writeTwin()
	write := func(what string, wantReady, wantNews names.Reason) {
		t.Helper()
		status, news := w.judge(desired.Cause{}).Apply(w.Service)
		w.Service.Conditions, w.Service.Balancer.Ingress = status.Conditions, status.LoadBalancer.Ingress
		check(t, what+": Ready", names.Reason(status.Conditions[0].Reason), wantReady)
		check(t, what+": Event", firstReason(news), wantNews)
	}
	write("pending", names.AddressPending, names.AddressPending)
	write("still pending", names.AddressPending, "")
	w.AllocationEvent = "no available IPs"
	write("exhausted", names.AllocationFailed, names.AllocationFailed)
	write("still exhausted", names.AllocationFailed, "")
	w.AllocationEvent = ""
	write("the allocator's Event has expired", names.AllocationFailed, "")
	w.assignAddress()
	write("served", names.Served, names.Served)
	write("still served", names.Served, "")

	w.Service.Balancer.Ingress = []corev1.LoadBalancerIngress{{
		IP:     "198.51.100.1",
		IPMode: new(corev1.LoadBalancerIPModeVIP),
	}}
	status, _ := w.judge(desired.Cause{}).Apply(w.Service)
	check(t, "status after the server's defaults", status, servicestatus.Current(w.Service))

	w.Twin.Labels[names.ClusterLabel] = "kubernetes"
	write("a twin under KCCM's default name", names.NameConflict, names.NameConflict)
	check(t, "addresses left after the conflict", len(w.Service.Balancer.Ingress), 1)
}

// Each row starts with a served Service that has a pod on the VM a.
func TestNoEndpoints(t *testing.T) {
	selected := func(w *world) {
		w.Service.Balancer.Local, w.Written = false, nil
		w.writeTwin()
	}
	for _, test := range []struct {
		name   string
		change func(*world)
		says   string
	}{
		{name: "a ready endpoint", change: func(*world) {}},
		{name: "no pod", change: func(w *world) { w.place() }, says: "no ready pod"},
		{name: "only a draining one", change: func(w *world) { w.place(draining("a")) }, says: "no ready pod"},
		{
			name:   "other findings come after it",
			change: func(w *world) { w.vmis["a"].Paused = true },
			says:   "its traffic. Also, some pods get no traffic: VM a is paused",
		},
		{name: "no address yet", change: func(w *world) { w.place(); w.Twin.Status = corev1.ServiceStatus{} }},
		{
			name: "a silent kubelet's endpoint stays",
			change: func(w *world) {
				w.place(unready("a"))
				w.nodes["a"].Ready = corev1.ConditionUnknown
			},
		},
		{
			name: "a selector finds a worker",
			change: func(w *world) {
				selected(w)
				w.addSlice("x", names.SelectorManager)
			},
		},
		{name: "a selector finds none", change: selected, says: "worker VMs"},
		{
			name: "workers, but no pod",
			change: func(w *world) {
				selected(w)
				w.addSlice("x", names.SelectorManager)
				w.place()
			},
			says: "no ready pod",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1", "10.0.0.1")
			w.place(ready("a"))
			w.settle()
			w.assignAddress()
			test.change(w)
			first := w.judge(desired.Cause{})
			check(t, "told at once", first.Degraded.Reason == names.NoEndpoints, false)
			check(t, "asks for a recheck", first.Recheck(w.Now) > 0, test.says != "")

			w.EmptySince, w.Now = first.EmptySince, w.Now.Add(first.Recheck(w.Now))
			later := w.judge(desired.Cause{})
			told := later.Degraded.Reason == names.NoEndpoints
			if told != (test.says != "") || !strings.Contains(later.Degraded.Message, test.says) {
				t.Errorf("the Service is told %v, want %q", later.Degraded, test.says)
			}
			check(t, "a further recheck", later.Recheck(w.Now), 0)

			status, _ := later.Apply(w.Service)
			w.Service.Conditions, w.EmptySince = status.Conditions, time.Time{}
			check(t, "after a restart", w.judge(desired.Cause{}).Degraded, later.Degraded)
		})
	}
}

func TestARefusalBehindNoEndpointsIsToldOnce(t *testing.T) {
	w := newWorld()
	w.run("a", "host-1", "10.0.0.1")
	w.settle()
	w.assignAddress()
	write := func(what string, want names.Reason) {
		t.Helper()
		status, news := w.judge(desired.Cause{}).Apply(w.Service)
		w.Service.Conditions = status.Conditions
		check(t, what, firstReason(news), want)
	}
	write("an address", names.Served)
	w.EmptySince = w.Now.Add(-time.Minute)
	write("no pod", names.NoEndpoints)
	w.Service.Balancer.RequestedIP = "203.0.113.7"
	write("a refused request", names.AddressNotAllowed)
	write("no change", "")
	w.place(ready("a"))
	write("a pod", "")
}

func TestARecoveryAndWithheldAnnotationsEachGetOneNormalEvent(t *testing.T) {
	w := newWorld()
	w.run("a", "host-1", "10.0.0.1")
	w.settle()
	w.assignAddress()
	write := func(what string, want ...names.Reason) {
		t.Helper()
		status, news := w.judge(desired.Cause{}).Apply(w.Service)
		w.Service.Conditions = status.Conditions
		var got []names.Reason
		for _, cause := range news {
			got = append(got, cause.Reason)
		}
		check(t, what, got, want)
	}
	w.EmptySince = w.Now.Add(-time.Minute)
	write("no pod", names.Served, names.NoEndpoints)
	w.place(ready("a"))
	write("a pod", names.Recovered)
	w.Service.Balancer.Annotations = map[string]string{"example.com/dns": "shop"}
	write("an annotation", names.AnnotationsWithheld)
	write("no change")
	for _, reason := range []names.Reason{names.Recovered, names.AnnotationsWithheld} {
		check(t, string(reason), servicestatus.EventType(reason), corev1.EventTypeNormal)
	}
}
