//go:build linux && traffic

package traffic

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// brokenHops breaks the path at each hop in turn. While no request is answered, explain must name
// that hop; once all are answered again, it must find nothing.
func brokenHops(s *site) {
	pool := s.newPool(1)
	s.runWithPool(pool, "")
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()
	vm, service := pod.vm, tenant.newService("web")
	web := s.serve(service, pod)
	s.Eventually(s.explains(service, "", vm.host.Name))

	setHostReady := func(status corev1.ConditionStatus) {
		lab.EditStatus(s.Fleet, s.Lab.Infra, "", vm.host.Name, setReady(status))
	}
	allowOnly := func(client netip.Addr) {
		service.Edit(func(service *corev1.Service) {
			service.Spec.LoadBalancerSourceRanges = []string{netip.PrefixFrom(client, client.BitLen()).String()}
		})
	}
	for _, step := range []struct {
		hop   string
		cause func() (mend func())
	}{
		{"host", func() func() {
			thaw := vm.host.Freeze(s.t)
			setHostReady(corev1.ConditionUnknown)
			return func() {
				thaw()
				setHostReady(corev1.ConditionTrue)
			}
		}},
		{"pod", func() func() {
			pod.setReady(corev1.ConditionFalse)
			return func() { pod.setReady(corev1.ConditionTrue) }
		}},
		{"Node", func() func() {
			// Kubernetes marks the pods of a Node that is not ready.
			vm.SetNodeReady(corev1.ConditionFalse)
			pod.setReady(corev1.ConditionFalse)
			return func() {
				vm.SetNodeReady(corev1.ConditionTrue)
				pod.setReady(corev1.ConditionTrue)
			}
		}},
		{"VM", vm.pause},
		{"address", func() func() {
			s.Delete(s.Lab.Infra, pool.object())
			return func() { s.Create(s.Lab.Infra, pool.object()) }
		}},
		{"source range", func() func() {
			allowOnly(netip.MustParseAddr("192.0.2.1"))
			return func() { allowOnly(s.client.Addrs[0]) }
		}},
	} {
		s.t.Log("breaking the hop:", step.hop)
		mend := step.cause()
		s.Eventually(web.isDark, s.explains(service, step.hop, ""))
		mend()
		s.Eventually(web.reaches(pod), s.explains(service, "", vm.host.Name))
		if step.hop == "host" {
			s.t.Parallel() // the other hops are this scenario's own
		}
	}
}

// explains holds when explain exits with 2 and names the hop and no other. With no hop, it holds
// when explain exits with 0 and names the host that announces.
func (s *site) explains(service *lab.Service, hop, announcer string) lab.Check {
	return func() error {
		result := s.Exec(slices.Concat([]string{
			"explain", service.Tenant.ID(), service.Namespace + "/" + service.Name,
			"--from=" + s.client.Addrs[0].String(), "-o=json",
			"--lease-namespace=" + lab.SystemNamespace,
		}, s.Flags(), []string{"--kubeconfig=" + s.Lab.Infra.Kubeconfig})...)
		var explained struct {
			Services []struct {
				Announcers []struct{ Host string }
				Problems   []struct{ Hop string }
			}
		}
		if err := json.Unmarshal([]byte(result.Stdout), &explained); err != nil || len(explained.Services) != 1 {
			return fmt.Errorf("explain gave %+v", result)
		}
		found := explained.Services[0]
		var hops []string
		for _, problem := range found.Problems {
			hops = append(hops, problem.Hop)
		}
		err := lab.Equal[any]("exit code and hops", []any{result.ExitCode, slices.Compact(hops)},
			[]any{2, []string{hop}})
		if hop == "" {
			err = lab.Equal[any]("exit code, hops and announcers", []any{result.ExitCode, hops, found.Announcers},
				[]any{0, []string{}, []struct{ Host string }{{announcer}}})
		}
		if err != nil {
			return fmt.Errorf("%w\n%s", err, result.Stdout)
		}
		return nil
	}
}
