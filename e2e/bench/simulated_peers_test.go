//go:build bench

package bench

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/internal/standin"
)

const (
	instanceLabel, roleLabel = "kvfleet.io/instance", "kvfleet.io/lease"
	// shardsPerReplica makes the shares equal, which ten replicas with the default 16 shards are not.
	shardsPerReplica = 4
)

// peers play the replicas of an installation by renewing their Leases. Replica i has the shards whose
// number leaves i when divided by the number of replicas.
type peers struct {
	infra    *standin.Cluster
	instance string
	replicas int
	began    metav1.Time

	mu sync.Mutex
	// absent is the replica that a real one stands for, and released says whether it has let go of its shards.
	absent   int
	released bool
}

func playPeers(b *testing.B, infra *standin.Cluster, instance string, replicas int) *peers {
	p := &peers{infra: infra, instance: instance, replicas: replicas, began: metav1.Now(), absent: -1}
	go func() {
		for ticks := time.Tick(2 * time.Second); b.Context().Err() == nil; <-ticks {
			p.mu.Lock()
			p.renew()
			p.mu.Unlock()
		}
	}()
	return p
}

func (p *peers) shards() int { return p.replicas * shardsPerReplica }

// replicaOf says whose share a namespace is, by the hash that all releases agree on.
func (p *peers) replicaOf(namespace string) int {
	sum := sha256.Sum256([]byte(namespace))
	return int(binary.BigEndian.Uint32(sum[:])) % p.shards() % p.replicas
}

// leave takes a replica off the members, so that a real one is given its shards. It still holds them.
func (p *peers) leave(replica int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.absent, p.released = replica, false
	p.infra.Delete(p.membership(replica))
	p.renew()
}

// release lets go of the shards of the replica that has left, as its shutdown would.
func (p *peers) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
	for shard := p.absent; shard < p.shards(); shard += p.replicas {
		p.infra.Put(p.ownership(shard, ""))
	}
}

func (p *peers) renew() {
	for replica := range p.replicas {
		if replica != p.absent {
			p.infra.Put(p.membership(replica))
		}
	}
	for shard := range p.shards() {
		if replica := shard % p.replicas; replica != p.absent || !p.released {
			p.infra.Put(p.ownership(shard, peerIdentity(replica)))
		}
	}
}

func peerIdentity(replica int) string { return fmt.Sprintf("peer-%d_played", replica) }

func (p *peers) membership(replica int) *coordinationv1.Lease {
	return p.lease("replica", fmt.Sprint("peer-", replica), peerIdentity(replica))
}

func (p *peers) ownership(shard int, holder string) *coordinationv1.Lease {
	lease := p.lease("shard", fmt.Sprint(shard, "-of-", p.shards()), holder)
	lease.Labels["kvfleet.io/shard"] = strconv.Itoa(shard)
	return lease
}

func (p *peers) lease(role, suffix, holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: lab.SystemNamespace, Name: p.instance + "-" + role + "-" + suffix, CreationTimestamp: p.began,
			Labels: map[string]string{
				instanceLabel: p.instance, roleLabel: role, "kvfleet.io/shards": strconv.Itoa(p.shards()),
			},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(15)),
		},
	}
}
