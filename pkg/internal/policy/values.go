package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// These are the kinds of text in the schema. Those checked by checkUnlessEmpty may be set to "", so
// that an override can undo an inherited value.
type (
	fileVersion       string
	fileKind          string
	namespaceName     string
	optionalNamespace string
	tenantName        string
	secretName        string
	secretKey         string
	serverURL         string
	className         string
	poolName          string
	labelKey          string
	labelValue        string
	forcedKey         string
	annotationText    string
	localBackends     string
	clusterBackends   string
)

func (v fileVersion) validate() error   { return oneOf(v, apiVersion) }
func (v fileKind) validate() error      { return oneOf(v, kind) }
func (v namespaceName) validate() error { return check(v, "namespace", validation.IsDNS1123Label) }
func (v labelKey) validate() error      { return check(v, "key", validation.IsQualifiedName) }
func (v labelValue) validate() error    { return check(v, "label value", validation.IsValidLabelValue) }
func (v poolName) validate() error      { return check(v, "pool name", validation.IsDNS1123Subdomain) }
func (annotationText) validate() error  { return nil }

func (v optionalNamespace) validate() error {
	return checkUnlessEmpty(v, "namespace", validation.IsDNS1123Label)
}

func (v secretName) validate() error {
	return checkUnlessEmpty(v, "Secret name", validation.IsDNS1123Subdomain)
}

func (v secretKey) validate() error {
	return checkUnlessEmpty(v, "Secret key", validation.IsConfigMapKey)
}

func (v className) validate() error {
	return checkUnlessEmpty(v, "loadBalancerClass", validation.IsQualifiedName)
}

func (v tenantName) validate() error {
	if v == "" {
		return errors.New("a tenant's name must not be empty")
	}
	return check(v, "tenant name", validation.IsValidLabelValue)
}

func (v serverURL) validate() error {
	return checkUnlessEmpty(v, "server", func(text string) []string {
		if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
			return []string{"want https://HOST or https://HOST:PORT"}
		}
		return nil
	})
}

func (v forcedKey) validate() error {
	identifiesTwin := []forcedKey{names.ClusterLabel, names.ServiceNameLabel, names.ServiceNamespaceLabel}
	if strings.HasPrefix(string(v), names.Prefix) || slices.Contains(identifiesTwin, v) {
		return fmt.Errorf("%q cannot be forced, because kvfleet sets it itself", v)
	}
	return labelKey(v).validate()
}

func (v localBackends) validate() error {
	return oneOf(Backends(v), ByPods, External)
}

func (v clusterBackends) validate() error {
	return oneOf(Backends(v), BySelector, ByNodes, External)
}

func oneOf[T ~string](value T, allowed ...T) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("%q is not one of %q", value, allowed)
	}
	return nil
}

func check[T ~string](value T, what string, problemsOf func(string) []string) error {
	if problems := problemsOf(string(value)); len(problems) > 0 {
		problem, _, _ := strings.Cut(problems[0], " (e.g. ")
		return fmt.Errorf("%q is not a valid %s: %s", value, what, problem)
	}
	return nil
}

func checkUnlessEmpty[T ~string](value T, what string, problemsOf func(string) []string) error {
	if value == "" {
		return nil
	}
	return check(value, what, problemsOf)
}

type (
	count int
	limit int
)

func (v count) validate() error { return atLeast(int(v), 0) }
func (v limit) validate() error { return atLeast(int(v), 1) }

func atLeast(value, least int) error {
	if value < least {
		return fmt.Errorf("%d is less than %d", value, least)
	}
	return nil
}

type byteLimit int64

// UnmarshalText has a floor, which catches "64m": that is 64 thousandths of a byte.
func (b *byteLimit) UnmarshalText(text []byte) error {
	quantity, err := resource.ParseQuantity(string(text))
	if size := quantity.AsApproximateFloat64(); err != nil || size < 1<<10 || size > 1<<40 {
		return fmt.Errorf("%q is not a size from 1Ki to 1Ti, such as 64Mi", text)
	}
	*b = byteLimit(quantity.Value())
	return nil
}

type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration of 0s or more, such as 90s or 24h", text)
	}
	*d = duration(parsed)
	return nil
}

type cidr netip.Prefix

func (c *cidr) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil || prefix.Addr().Is4In6() {
		return fmt.Errorf("%q is not a CIDR, such as 192.0.2.0/24 or 2001:db8::/64", text)
	}
	if prefix != prefix.Masked() {
		return fmt.Errorf("%q has bits set past its length; the whole range is %s", text, prefix.Masked())
	}
	*c = cidr(prefix)
	return nil
}

type addressOrCIDR netip.Prefix

func (a *addressOrCIDR) UnmarshalText(text []byte) error {
	if slices.Contains(text, '/') {
		return (*cidr)(a).UnmarshalText(text)
	}
	address, err := netip.ParseAddr(string(text))
	if err != nil || address.Is4In6() || address.Zone() != "" {
		return fmt.Errorf("%q is neither an IP address nor a CIDR", text)
	}
	*a = addressOrCIDR(netip.PrefixFrom(address, address.BitLen()))
	return nil
}

type glob Glob

func (g *glob) UnmarshalText(text []byte) error {
	parsed, err := ParseGlob(string(text))
	*g = glob(parsed)
	return err
}

type namespaceGlob Glob

func (g *namespaceGlob) UnmarshalText(text []byte) error {
	if slices.Contains(text, '/') {
		return fmt.Errorf(`%q matches no namespace; NAMESPACE/NAME goes under the key "tenant"`, text)
	}
	return (*glob)(g).UnmarshalText(text)
}

type tenantID tenant.ID

func (t *tenantID) UnmarshalText(text []byte) error {
	parsed, err := tenant.ParseID(string(text))
	*t = tenantID(parsed)
	return err
}
