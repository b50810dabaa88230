package sliceplan

import (
	"hash/crc32"
	"strconv"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

// When a VM starts again, its Node and pods stay ready for most of a minute, although they are from the earlier
// boot. So the slices record in which VMI each boot ran, and keep that record while the VM has no VMI.

// longestBoot ends the hold if the record is wrong. By then Kubernetes has marked a Node that does not report.
const longestBoot = 10 * time.Minute

// shortHash is stored on slices, so its result for a given text must never change.
func shortHash(text string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(text))), 36)
}

func bootOf(node *model.Node) string { return shortHash(node.Name + "/" + node.BootID) }

// keepBoot carries over the record of a Node that should be an endpoint, whether or not it becomes one.
func (s *endpointSet) keepBoot(node *model.Node) {
	if s.wasServed(node) {
		boot := bootOf(node)
		s.plan.annotations.boots[boot] = s.stored.boots[boot]
	}
}

// wasServed reports whether the Node, which may be nil, has been an endpoint in its present boot.
func (s *endpointSet) wasServed(node *model.Node) bool {
	return node != nil && s.stored.boots[bootOf(node)] != ""
}

// ranInAnotherVMI reports whether the Node, which may be nil, last reported from an earlier VMI than this one.
func (s *endpointSet) ranInAnotherVMI(node *model.Node, vmi *model.VMI) bool {
	return s.wasServed(node) && s.stored.boots[bootOf(node)] != shortHash(string(vmi.UID))
}

// holdAfterRestart holds back a new VMI until its Node reports from the new boot, or a health check passes.
func (s *endpointSet) holdAfterRestart(c *choice) hold {
	isRestarted := s.storedHold(c) == restarted
	if c.node != nil {
		isRestarted = c.node.BootID != "" && s.ranInAnotherVMI(c.node, c.vmi)
	}
	isHeld := isRestarted && s.startupAnswer(c) != model.OK && !s.hasPassed(time.Unix(c.vmi.Created, 0), longestBoot)
	if c.node != nil {
		boot := bootOf(c.node)
		put(&s.plan.annotations.bootOfVM, c.VM, boot)
		if !isHeld {
			s.plan.annotations.boots[boot] = shortHash(string(c.UID))
		}
	}
	if !isHeld {
		return notHeld
	}
	s.wantStartupProbe(c)
	return restarted
}
