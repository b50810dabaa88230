package lab

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (s *Server) events(namespace, objectName string) ([]corev1.Event, error) {
	var list corev1.EventList
	onObject := client.MatchingFields{"involvedObject.name": objectName}
	err := s.List(s.lab.ctx, &list, client.InNamespace(namespace), onObject)
	return list.Items, err
}

func hasEvent(list func() ([]corev1.Event, error), reason, fragment string) Check {
	return func() error {
		events, err := list()
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range events {
			if event.Reason == reason && strings.Contains(event.Message, fragment) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("no Event %s with %q among %q", reason, fragment, seen)
	}
}

// NodeHasEvent holds when the VM's Node has an Event with this reason whose message contains fragment.
func (vm *VM) NodeHasEvent(reason, fragment string) Check {
	events := func() ([]corev1.Event, error) { return vm.Tenant.Server.events("default", vm.Node) }
	return hasEvent(events, reason, fragment)
}
