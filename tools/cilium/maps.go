package main

import (
	"encoding/json"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cilium/cilium/pkg/loadbalancer"
	"github.com/cilium/cilium/pkg/loadbalancer/maps"
)

// change says where a node sends new connections from outside the cluster, from Time on.
type change struct {
	Time time.Time `json:"time"`
	// Frontend and Backends are host:port.
	Frontend string   `json:"frontend"`
	Backends []string `json:"backends"`
}

// reportingMaps are Cilium's in-memory maps. They report every write that takes effect for a frontend.
//
// In the map of services, slot 0 of a frontend holds the number of backends to choose from, and the slots from 1
// hold their IDs. Cilium writes slot 0 after the others.
type reportingMaps struct {
	maps.LBMaps

	mu       sync.Mutex
	out      *json.Encoder
	slots    map[slot]loadbalancer.BackendID
	backends map[loadbalancer.BackendID]string
}

type slot struct {
	frontend string
	index    int
}

func newReportingMaps(out io.Writer) *reportingMaps {
	return &reportingMaps{
		LBMaps: maps.NewFakeLBMaps(), out: json.NewEncoder(out),
		slots: map[slot]loadbalancer.BackendID{}, backends: map[loadbalancer.BackendID]string{},
	}
}

func (m *reportingMaps) UpdateBackend(key maps.BackendKey, value maps.BackendValue) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	backend := value.ToHost()
	m.backends[key.GetID()] = hostPort(backend.GetAddress().Addr().String(), backend.GetPort())
	return m.LBMaps.UpdateBackend(key, value)
}

func (m *reportingMaps) UpdateService(key maps.ServiceKey, value maps.ServiceValue) error {
	if err := m.LBMaps.UpdateService(key, value); err != nil {
		return err
	}
	return m.record(key.ToHost(), value.ToHost().GetBackendID(), value.ToHost().GetCount())
}

func (m *reportingMaps) DeleteService(key maps.ServiceKey) error {
	if err := m.LBMaps.DeleteService(key); err != nil {
		return err
	}
	return m.record(key.ToHost(), 0, 0)
}

func (m *reportingMaps) record(key maps.ServiceKey, backend loadbalancer.BackendID, count int) error {
	if key.GetScope() != loadbalancer.ScopeExternal {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	frontend := hostPort(key.GetAddress().String(), key.GetPort())
	if index := key.GetBackendSlot(); index > 0 {
		m.slots[slot{frontend, index}] = backend
		return nil
	}
	backends := make([]string, count)
	for i := range backends {
		backends[i] = m.backends[m.slots[slot{frontend, i + 1}]]
	}
	slices.Sort(backends)
	return m.out.Encode(change{Time: time.Now(), Frontend: frontend, Backends: backends})
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
