package remote

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const mebibyte = 1 << 20

// testBudget is a memoryBudget whose heap the test sets. It records the tenants that it refuses.
type testBudget struct {
	*memoryBudget
	heap    heapSample
	refused []string
}

func newTestBudget(limit int64) *testBudget {
	b := &testBudget{heap: heapSample{limit: limit}}
	b.memoryBudget = newMemoryBudget(func() heapSample { return b.heap })
	return b
}

// connect opens an account, and lets it grow to the size.
func (b *testBudget) connect(name string, mebibytes int) *memoryAccount {
	account := b.open(tenant.ID{Name: name}, func(error) { b.refused = append(b.refused, name) })
	for range mebibytes {
		account.add(mebibyte)
	}
	account.synced()
	return account
}

func (b *testBudget) collect(liveMebibytes int64) {
	b.heap.live = liveMebibytes * mebibyte
	b.heap.collections++
}

func TestMemoryBudget(t *testing.T) {
	for _, test := range []struct {
		name string
		// play runs under a limit of 800 MiB, of which tenants may hold from 100 to 400 MiB.
		play    func(b *testBudget)
		refused []string
	}{
		{
			name: "tenants that fit are left alone",
			play: func(b *testBudget) {
				b.connect("a", 200)
				b.connect("b", 200)
			},
		},
		{
			name: "the largest is refused, not the one that grows",
			play: func(b *testBudget) {
				b.connect("medium", 150)
				b.connect("large", 245)
				b.connect("small", 10)
			},
			refused: []string{"large"},
		},
		{
			name: "a closed connection makes room",
			play: func(b *testBudget) {
				b.connect("a", 300).close()
				b.connect("b", 300)
			},
		},
		{
			name: "a refused tenant that tries again displaces nobody",
			play: func(b *testBudget) {
				for _, name := range []string{"a", "b", "c"} {
					b.connect(name, 120)
				}
				b.connect("large", 30).add(100 * mebibyte)
				b.connect("large", 130)
				b.connect("large", 130)
			},
			refused: []string{"large", "large", "large"},
		},
		{
			name: "a refused tenant that has shrunk counts with its new size",
			play: func(b *testBudget) {
				b.connect("shrunk", 500)
				b.connect("shrunk", 10)
				b.connect("other", 395)
			},
			refused: []string{"shrunk", "other"},
		},
		{
			name: "memory outside the tenants leaves them less",
			play: func(b *testBudget) {
				b.collect(400)
				b.connect("a", 150)
				b.connect("b", 60)
			},
			refused: []string{"a"},
		},
		{
			name: "small tenants are not refused because something else fills the memory",
			play: func(b *testBudget) {
				b.collect(790)
				b.connect("a", 50)
				b.connect("b", 50)
			},
		},
		{
			name: "a refused tenant that has not been freed yet is not counted again",
			play: func(b *testBudget) {
				b.connect("large", 240)
				medium := b.connect("medium", 170)
				b.collect(410 + 200)
				medium.add(100 * mebibyte)
			},
			refused: []string{"large"},
		},
		{
			name: "with no memory limit nobody is refused",
			play: func(b *testBudget) {
				b.heap.limit = math.MaxInt64
				b.connect("a", 5000)
			},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newTestBudget(800 * mebibyte)
			test.play(b)
			if !slices.Equal(b.refused, test.refused) {
				t.Errorf("refused %v, want %v", b.refused, test.refused)
			}
		})
	}
}

func TestTheLargestTenantsConnectionIsClosedNearTheMemoryLimit(t *testing.T) {
	withFixture(t, func(small *fixture) {
		budget := newTestBudget(4 * mebibyte).memoryBudget
		large := &fixture{T: small.T, budget: budget}
		small.budget = budget
		grow := func(f *fixture, nodes int) {
			for i := range nodes {
				n := node(fmt.Sprint("node-", i))
				n.Spec = corev1.NodeSpec{ProviderID: strings.Repeat("x", 100<<10)}
				f.Put(n)
			}
		}
		grow(large, 15)
		large.mustConnect()
		small.mustConnect()
		grow(small, 8)
		time.Sleep(time.Second)
		synctest.Wait()
		if !errors.Is(large.conn.Err(), ErrLimit) || small.conn.Err() != nil {
			small.Fatalf("the large tenant's error is %v, and the small one's %v", large.conn.Err(), small.conn.Err())
		}
		if budget.used != small.conn.cachedBytes.Load() {
			small.Errorf("the budget counts %d bytes, and the cache %d", budget.used, small.conn.cachedBytes.Load())
		}
	})
}

func TestAnEventThatIsStillBeingReadCountsTowardsTheMemoryLimit(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.budget = newTestBudget(2 * mebibyte).memoryBudget
		const lengthOf3MiB = "\x00\x30\x00\x00"
		f.Inject(apitest.Fault(func(request apitest.Request) *http.Response {
			stalled := apitest.Silence(request)
			beginning := strings.NewReader(lengthOf3MiB + strings.Repeat("x", 2*mebibyte))
			stalled.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(beginning, stalled.Body), stalled.Body}
			return stalled
		}).On("watch", "nodes"))
		_ = f.connect() // the refusal may come before or after the sync
		time.Sleep(time.Second)
		if !errors.Is(f.conn.Err(), ErrLimit) {
			f.Errorf("got %v", f.conn.Err())
		}
	})
}
