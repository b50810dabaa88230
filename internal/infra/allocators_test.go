package infra

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func TestPoolsAreRead(t *testing.T) {
	for _, test := range []struct {
		read       func(poolSpec) *model.AddressPool
		spec, want string
	}{
		{
			readCiliumPool,
			`{"blocks": [{"cidr": "192.0.2.9/29"},
			             {"start": "192.0.2.20"},
			             {"start": "2001:db8::1", "stop": "2001:db8::5"}],
			  "serviceSelector": {"matchLabels": {"pool": "public"}}}`,
			"[{192.0.2.8 192.0.2.15} {192.0.2.20 192.0.2.20} {2001:db8::1 2001:db8::5}] [pool=public]",
		},
		{
			readMetalLBPool,
			`{"addresses": ["192.0.2.1 - 192.0.2.4", "2001:db8::/119", "junk"], "serviceAllocation":
			  {"serviceSelectors": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]},
			                        {"matchLabels": {"b": "c"}}]}}`,
			"[{192.0.2.1 192.0.2.4} {2001:db8:: 2001:db8::1ff}] [a b=c]",
		},
	} {
		var spec poolSpec
		if err := json.Unmarshal([]byte(test.spec), &spec); err != nil {
			t.Fatal(err)
		}
		pool := test.read(spec)
		if got := fmt.Sprint(pool.Ranges, pool.Selectors); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

// putTwin stores a Local twin that was created at the second that its digit says.
func putTwin(c *Cache, digit int, tenantName, ip string, annotations map[string]string) store.Key {
	origin := names.Origin{
		InfraID: tenant.ID{Name: tenantName},
		Service: types.NamespacedName{Namespace: "n", Name: "s"},
	}
	key := store.Key{Namespace: "team-a", Name: "a" + strings.Repeat(fmt.Sprint(digit), 31)}
	twin := &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: key.Namespace, Name: key.Name, Labels: origin.Labels("kvfleet"), Annotations: annotations,
		CreationTimestamp: metav1.Unix(int64(digit), 0),
	}}
	twin.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: ip}}
	c.Services.Set(key, store.Entry[corev1.Service]{Value: twin})
	c.TwinAddresses.Set(key, store.Entry[TwinAddresses]{Value: readTwinAddresses(twin)})
	return key
}

func TestAnAddressBelongsToTheTenantThatHadItFirst(t *testing.T) {
	const ip = "192.0.2.1"
	c := NewCache(nil, nil)
	requestedLater := map[string]string{names.AddressRequestedAt: time.Unix(9, 0).Format(time.RFC3339)}
	want := map[store.Key][]string{
		putTwin(c, 1, "red", ip, requestedLater): {ip},
		putTwin(c, 2, "blue", ip, nil):           nil,
		putTwin(c, 3, "green", ip, nil):          {ip},
		putTwin(c, 4, "blue", ip, nil):           nil,
		putTwin(c, 5, "green", "192.0.2.2", nil): nil,
	}
	for twin, taken := range want {
		if got := c.TakenAddresses(twin); !slices.Equal(got, taken) {
			t.Errorf("%s: got %v, want %v", twin, got, taken)
		}
	}
}

func TestAHostThatAnnouncesWithoutAnEndpointIsReportedAtTheSecondPoll(t *testing.T) {
	for _, separator := range []string{"-", "."} {
		c := NewCache(nil, nil)
		poller, twin := &AnnouncerPoller{Cache: c}, putTwin(c, 1, "blue", "192.0.2.1", nil)
		runOn := func(host string) {
			slice := &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Namespace: twin.Namespace, Name: twin.Name + "-ipv4-0"},
				Endpoints:  []discoveryv1.Endpoint{{NodeName: &host}},
			}
			c.Slices.Set(store.Key{Namespace: slice.Namespace, Name: slice.Name},
				store.Entry[discoveryv1.EndpointSlice]{Value: slice})
		}
		var got []string
		look := func() {
			now, lasting := c.AnnouncedWithoutEndpoint(twin)
			switch {
			case lasting:
				got = append(got, "lasting")
			case now:
				got = append(got, "now")
			default:
				got = append(got, "no")
			}
		}
		poll := func(announcer string) {
			poller.update([]coordinationv1.Lease{{
				ObjectMeta: metav1.ObjectMeta{Name: "cilium-l2announce-" + twin.Namespace + separator + twin.Name},
				Spec:       coordinationv1.LeaseSpec{HolderIdentity: &announcer},
			}})
			look()
		}
		runOn("host-1")
		for _, announcer := range []string{"host-1", "host-1", "host-2", "host-3", "host-3"} {
			poll(announcer)
		}
		runOn("host-3")
		look()
		if want := []string{"no", "no", "now", "now", "lasting", "no"}; !slices.Equal(got, want) {
			t.Errorf("with %q: got %v, want %v", separator, got, want)
		}
	}
}
