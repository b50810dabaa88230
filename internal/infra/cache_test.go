package infra

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// rig is a Cache of a server. The namespace "a" is in shard 0, "b" in shard 1, and each has the tenant "t".
type rig struct {
	*testing.T
	apitest.Server
	*Cache
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		r.Cache = NewCache(r.Client(), nil)
		r.Divide(func(namespace string) int { return int(namespace[0] - 'a') })
		test(r)
	})
}

// start holds shard 0.
func (r *rig) start() {
	go func() { _ = r.Start(r.Context()) }()
	if err := r.Wait(r.Context(), time.Time{}); err != nil {
		r.Fatal(err)
	}
	r.Hold(r.Context(), 0)
}

func (r *rig) put(objects ...client.Object) {
	for _, object := range objects {
		r.Put(object)
	}
	synctest.Wait()
}

func tenantIn(namespace string) tenant.ID { return tenant.ID{Namespace: namespace, Name: "t"} }

func twin(namespace string, n int) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: fmt.Sprintf("a%031d", n),
		Labels: names.Origin{
			InfraID: tenantIn(namespace),
			Service: store.Key{Namespace: "default", Name: fmt.Sprint("web-", n)},
		}.Labels("kvfleet"),
	}}
}

// sliceOf names one VM for each address, by that address.
func sliceOf(twin *corev1.Service, manager string, addresses ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  *twin.ObjectMeta.DeepCopy(),
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	slice.Name += "-ipv4-0"
	slice.Labels[discoveryv1.LabelManagedBy] = manager
	for _, ip := range addresses {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{ip}, TargetRef: &corev1.ObjectReference{Name: ip, UID: types.UID(twin.Namespace + ip)},
		})
	}
	return slice
}

func vmi(namespace, ip string) *unstructured.Unstructured {
	data, err := json.Marshal(&kubevirtv1.VirtualMachineInstance{
		TypeMeta:   metav1.TypeMeta{APIVersion: kube.VMIKind.GroupVersion().String(), Kind: kube.VMIKind.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: ip, UID: types.UID(namespace + ip)},
		Spec: kubevirtv1.VirtualMachineInstanceSpec{
			Networks: []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()},
		},
		Status: kubevirtv1.VirtualMachineInstanceStatus{
			Phase:      kubevirtv1.Running,
			NodeName:   "host",
			Interfaces: []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", IP: ip}},
		},
	})
	object := &unstructured.Unstructured{}
	if err = errors.Join(err, object.UnmarshalJSON(data)); err != nil {
		panic(err)
	}
	return object
}

func (r *rig) vmi(namespace, name string) *model.VMI {
	return r.VMIs.Get(store.Key{Namespace: namespace, Name: name})
}

func TestOnlyHeldShardsAreKept(t *testing.T) {
	withRig(t, func(r *rig) {
		has := func(when string, want int) {
			t.Helper()
			twins, slices := r.Services.Len(), r.Slices.Len()
			if twins != want || slices != want {
				t.Errorf("%s: %d twins and %d slices, want %d", when, twins, slices, want)
			}
			if r.vmi("b", "10.0.0.2") == nil {
				t.Errorf("%s: the other shard's VMI is missing", when)
			}
		}
		r.put(twin("a", 1), sliceOf(twin("a", 1), names.SliceManager))
		r.put(twin("b", 2), sliceOf(twin("b", 2), names.SliceManager, "10.0.0.2"), vmi("b", "10.0.0.2"))
		r.start()
		has("with one shard", 1)
		held, release := context.WithCancel(r.Context())
		r.Hold(held, 1)
		has("with both", 2)

		release()
		held, release = context.WithCancel(r.Context())
		r.Hold(held, 1)
		time.Sleep(time.Minute)
		has("after taking one again at once", 2)

		release()
		time.Sleep(time.Minute)
		has("after giving it up", 1)
		if own, other := r.Weight(tenantIn("a")), r.Weight(tenantIn("b")); own == 0 || other != 0 {
			t.Errorf("the tenants weigh %d and %d", own, other)
		}
	})
}

func TestAnotherShardsSliceStillSaysWhoHadAnAddressFirst(t *testing.T) {
	withRig(t, func(r *rig) {
		const ip = "10.0.0.1"
		r.put(vmi("a", ip), vmi("b", ip), sliceOf(twin("b", 1), names.SliceManager, ip))
		r.start()
		r.sweep()
		own := r.Published(r.vmi("a", ip), netip.MustParseAddr(ip))
		other := r.Published(r.vmi("b", ip), netip.MustParseAddr(ip))
		if own || !other {
			t.Errorf("published for the own VMI: %v, and for the other: %v", own, other)
		}
	})
}

func TestOneVMIThatDoesNotDecodeSpoilsNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		listed, watched := vmi("a", "10.0.0.1"), vmi("a", "10.0.0.2")
		listed.Object["status"], watched.Object["spec"] = "garbled", int64(7)
		r.put(listed, vmi("a", "10.0.0.3"))
		r.start()
		r.put(watched, vmi("a", "10.0.0.4"))
		for i, unreadable := range []bool{true, true, false, false} {
			got := r.vmi("a", fmt.Sprint("10.0.0.", i+1))
			if got == nil || got.Unreadable != unreadable || got.Running == unreadable {
				t.Errorf("VMI %d is %+v", i+1, got)
			}
		}
	})
}

func TestAddressesAreDatedOnlyAfterTheFirstList(t *testing.T) {
	withRig(t, func(r *rig) {
		r.put(vmi("a", "10.0.0.1"))
		r.start()
		r.put(vmi("a", "10.0.0.2"))
		since := func(name string) int64 { return r.vmi("a", name).Networks[0].Addresses[0].Since }
		if since("10.0.0.1") != 0 || since("10.0.0.2") != time.Now().UnixNano() {
			t.Errorf("got %d and %d", since("10.0.0.1"), since("10.0.0.2"))
		}
	})
}

func TestSelectorPeers(t *testing.T) {
	withRig(t, func(r *rig) {
		at := func(twin *corev1.Service, policy corev1.ServiceExternalTrafficPolicy, ips ...string) *corev1.Service {
			twin.Spec.Selector, twin.Spec.ExternalTrafficPolicy = map[string]string{"any": "thing"}, policy
			for _, ip := range ips {
				twin.Status.LoadBalancer.Ingress = append(twin.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{
					IP: ip,
				})
			}
			return twin
		}
		own, neighbours := at(twin("a", 1), "Local", "192.0.2.1", "2001:db8::1"), at(twin("a", 5), "Local", "192.0.2.1")
		neighbours.Labels[names.ClusterLabel] = "other"
		r.put(
			own,
			at(twin("a", 2), "Local", "2001:db8::1"),
			at(twin("a", 3), "Cluster", "192.0.2.1"),
			at(twin("a", 4), "Local", "192.0.2.2"),
			neighbours,
		)
		r.start()
		if peers := r.SelectorPeers(own); len(peers) != 1 || peers[0].Name != twin("a", 2).Name {
			t.Errorf("got %v", peers)
		}
	})
}

// BenchmarkDecodeVMI compares the two ways to read a VMI with 40 volumes, which makes 10 KiB of JSON.
func BenchmarkDecodeVMI(b *testing.B) {
	object := vmi("a", "10.0.0.1")
	volume := map[string]any{"name": "disk", "persistentVolumeClaimInfo": map[string]any{
		"accessModes": []any{"ReadWriteMany"},
		"capacity":    map[string]any{"storage": "32Gi"},
		"claimName":   strings.Repeat("x", 100),
		"volumeMode":  "Block",
	}}
	object.Object["status"].(map[string]any)["volumeStatus"] = slices.Repeat([]any{volume}, 40)
	data, err := json.Marshal(object)
	for name, decode := range map[string]func() error{
		"partial": func() error { return json.Unmarshal(data, &partial[model.VMIBody]{}) },
		"unstructured": func() error {
			var object unstructured.Unstructured
			if err := json.Unmarshal(data, &object); err != nil {
				return err
			}
			return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &model.VMIBody{})
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() && err == nil {
				err = decode()
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
