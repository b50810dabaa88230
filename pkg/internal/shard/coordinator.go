package shard

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// requestTimeout leaves room for a second try within the write window.
const requestTimeout = 4 * time.Second

// Options configure a Coordinator.
type Options struct {
	Layout
	Namespace, Replica string
	// DryRun serves every shard and takes no Lease.
	DryRun bool
	// Fresh waits until the caches that all shards share were read after the given moment.
	Fresh func(ctx context.Context, moment time.Time) error
	// Serve starts the work of a shard, which must stop when the term's context ends.
	Serve func(*Term)
}

// Coordinator takes, keeps and gives up this replica's shards.
type Coordinator struct {
	Options
	// Leases has a connection of its own, so that renewals never queue behind other requests.
	Leases   coordinationclient.LeaseInterface
	identity string
	electors []*elector
	member   *coordinationv1.Lease
	// lapse is when the replica last found that it had been frozen or cut off.
	lapse  atomic.Pointer[time.Time]
	census atomic.Pointer[census]
}

// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=kvfleet-system,resources=leases,verbs=get;list;create;update;delete

// NewCoordinator does nothing until it is started.
func NewCoordinator(config *rest.Config, options Options) (*Coordinator, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Dial = -1, (&net.Dialer{Timeout: requestTimeout}).DialContext
	config.Wrap(kube.Fence)
	client, err := coordinationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// Two processes with one --replica-id, such as a container and its restart, must not pass for one.
	c := &Coordinator{Options: options, Leases: client.Leases(options.Namespace), identity: options.Replica + "_" + rand.Text()[:8]}
	c.lapse.Store(&time.Time{})
	c.census.Store(&census{})
	for index := range options.Count {
		c.electors = append(c.electors, &elector{index: index, serve: c.serve, onLapse: c.noteLapse, Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: options.Namespace, Name: options.Name(Ownership, index)},
			Labels:     options.Labels(Ownership, index),
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: c.identity},
		}})
	}
	metrics.Shards.Set(float64(options.Count))
	return c, nil
}

// Start returns when ctx has ended and every shard is drained and released. It fails only if the
// very first Lease cannot be written, which is a mistake in the set-up.
func (c *Coordinator) Start(ctx context.Context) error {
	if !c.waitUntilFresh(ctx) {
		return nil
	}
	if c.DryRun {
		for index := range c.Count {
			term := newTerm(ctx, index, time.Now())
			term.forever = true
			c.Serve(term)
		}
		return nil
	}
	if err := c.balance(ctx); apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("--lease-namespace %s: %w", c.Namespace, err)
	}
	var running sync.WaitGroup
	for _, e := range c.electors {
		running.Go(func() { e.run(ctx) })
	}
	log, failing := logr.FromContextOrDiscard(ctx), false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := c.balance(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Error(err, "Cannot reach the Leases")
		} else if err == nil && failing {
			log.Info("Reached the Leases again")
		}
		failing = err != nil
	}, time.Second)

	// A last look may have come after the electors were told to stop.
	for _, e := range c.electors {
		e.want(false, true)
	}
	running.Wait()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	_ = c.Leases.Delete(leaving, c.memberName(), metav1.DeleteOptions{}) // failing that, it expires
	return nil
}

// balance renews the membership, looks at all Leases, and tells each elector whether to compete.
func (c *Coordinator) balance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.renewMembership(ctx); err != nil {
		return err
	}
	asked := time.Now()
	list, err := c.Leases.List(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("%s=%s,%s!=%s", names.InstanceLabel, c.Instance, RoleLabel, Report)})
	if err != nil {
		return err
	}
	now := c.census.Load().next(list.Items, asked)
	c.census.Store(now)
	owners := assign(c.Count, now.live)
	for index, e := range c.electors {
		free := !slices.ContainsFunc(now.held, func(l Lease) bool { return l.Count == c.Count && l.Index == index })
		e.want(owners[index] == c.identity, free && owners[index] == c.identity)
	}
	if owners[0] == c.identity {
		c.sweep(ctx, now.abandoned(c.Count))
	}
	return nil
}

func (c *Coordinator) memberName() string {
	return fmt.Sprintf("%s-%s-%.5x", c.Instance, Membership, sha256.Sum256([]byte(c.identity)))
}

func (c *Coordinator) renewMembership(ctx context.Context) (err error) {
	now := metav1.NowMicro()
	if c.member != nil && now.Sub(c.member.Spec.RenewTime.Time) < renewPeriod {
		return nil
	}
	labels := c.Labels(Membership, 0)
	delete(labels, IndexLabel)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: c.memberName(), Labels: labels},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &c.identity, RenewTime: &now, LeaseDurationSeconds: new(int32(LeaseDuration / time.Second))},
	}
	if lease, err = Put(ctx, c.Leases, lease, c.member); err != nil {
		return err
	}
	if c.member != nil && time.Since(c.member.Spec.RenewTime.Time) > writeWindow {
		c.noteLapse()
	}
	c.member = lease
	return nil
}

// Put writes a Lease that has one writer, whatever is there. last is what Put returned before, or nil.
func Put(ctx context.Context, leases coordinationclient.LeaseInterface, lease, last *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	if last != nil {
		lease.ResourceVersion = last.ResourceVersion
		if written, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); !kube.Raced(err) {
			return written, err
		}
	}
	current, err := leases.Get(ctx, lease.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease.ResourceVersion = ""
		return leases.Create(ctx, lease, metav1.CreateOptions{})
	} else if err != nil {
		return nil, err
	}
	lease.ResourceVersion = current.ResourceVersion
	return leases.Update(ctx, lease, metav1.UpdateOptions{})
}

// sweep deletes Leases that nobody will use again. A failure is tried again at the next look.
func (c *Coordinator) sweep(ctx context.Context, abandoned []*coordinationv1.Lease) {
	for _, lease := range abandoned {
		if read := ReadLease(lease); read.Role == Ownership {
			_ = c.Leases.Delete(ctx, Layout{c.Instance, read.Count}.Name(Report, read.Index), metav1.DeleteOptions{})
		}
		_ = c.Leases.Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
	}
}

func (c *Coordinator) noteLapse() { c.lapse.Store(new(time.Now())) }

// serve hands a term on once that is safe. Holding the Lease first and looking at the others second
// means that of two replicas with different shard counts, at least one sees the other.
func (c *Coordinator) serve(term *Term) {
	ctx, began := term.Context(), time.Now()
	alone := func(context.Context) (bool, error) {
		now := c.census.Load()
		return now.asked.After(began) && !slices.ContainsFunc(now.live, func(l Lease) bool { return l.Role == Ownership && l.Count != c.Count }), nil
	}
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, alone) != nil || !c.waitUntilFresh(ctx) {
		return
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("shard", term.Index)
	log.Info("Serving a shard")
	metrics.ShardsOwned.Inc()
	c.Serve(term)
	<-ctx.Done()
	metrics.ShardsOwned.Dec()
	log.Info("No longer serving a shard")
}

func (c *Coordinator) waitUntilFresh(ctx context.Context) bool {
	return wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return c.Fresh(ctx, *c.lapse.Load()) == nil, nil // the feeds log their own failures
	}) == nil
}
