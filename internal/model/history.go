package model

import (
	"slices"
	"time"
)

// CarryOver adds to a VMI what only its previous state shows: since when it reports each address, the last
// addresses of a family that has left its status, and the host that it has just left. The VMI was read at now,
// and previous is nil if there is no such state.
func (v *VMI) CarryOver(previous *VMI, now time.Time) {
	if previous == nil || previous.UID != v.UID {
		previous = &VMI{}
	} else {
		v.carryPreviousHost(previous)
	}
	for i := range v.Networks {
		network := &v.Networks[i]
		before := previous.Network(network.Name)
		if before == nil {
			before = &Network{}
		}
		network.dateAddresses(before, now)
		// Behind a Pod, the addresses stay with the launcher on the former host.
		leftBehind := network.BehindPod && previous.Host != v.Host
		if v.Running && !network.Garbled && !leftBehind {
			network.rememberMissingFamilies(before)
		}
	}
}

// carryPreviousHost keeps PreviousHost from a change of host until the status shows a new address.
func (v *VMI) carryPreviousHost(previous *VMI) {
	network, before := v.Network(""), previous.Network("")
	if network == nil || before == nil {
		return
	}
	isNew := func(address Address) bool { return !before.Has(address.IP) }
	switch {
	case slices.ContainsFunc(network.Addresses, isNew):
		v.PreviousHost = ""
	case previous.Host != v.Host && previous.Host != "":
		v.PreviousHost = previous.Host
	default:
		v.PreviousHost = previous.PreviousHost
	}
}

func (n *Network) dateAddresses(before *Network, now time.Time) {
	for i := range n.Addresses {
		address := &n.Addresses[i]
		address.Since = now.UnixNano()
		if earlier, found := before.Find(address.IP); found {
			address.Since = earlier.Since
		}
	}
}

// rememberMissingFamilies covers the gaps in a guest agent's reports.
func (n *Network) rememberMissingFamilies(before *Network) {
	var remembered []Address
	for _, address := range before.Addresses {
		if len(n.AddressesOf(FamilyOf(address.IP))) == 0 {
			address.Remembered = true
			remembered = append(remembered, address)
		}
	}
	n.Addresses = append(n.Addresses, remembered...)
}
