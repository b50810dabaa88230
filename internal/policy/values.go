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

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// A check says why a text is not valid.
type check func(string) error

var (
	isNamespace  = is("namespace", validation.IsDNS1123Label)
	isKey        = is("key", validation.IsQualifiedName)
	isLabelValue = is("label value", validation.IsValidLabelValue)
	isPool       = is("pool name", validation.IsDNS1123Subdomain)
	isSecretName = is("Secret name", validation.IsDNS1123Subdomain)
	isSecretKey  = is("Secret key", validation.IsConfigMapKey)
	isClass      = is("loadBalancerClass", validation.IsQualifiedName)
)

func is(what string, problemsOf func(string) []string) check {
	return func(text string) error {
		if problems := problemsOf(text); len(problems) > 0 {
			problem, _, _ := strings.Cut(problems[0], " (e.g. ")
			if len(text) > validation.DNS1123LabelMaxLength { // long enough to be a pasted credential
				return fmt.Errorf("not a valid %s: %s", what, problem)
			}
			return fmt.Errorf("%q is not a valid %s: %s", text, what, problem)
		}
		return nil
	}
}

// orEmpty also allows "", with which an override undoes an inherited value.
func orEmpty(valid check) check {
	return func(text string) error {
		if text == "" {
			return nil
		}
		return valid(text)
	}
}

func oneOf[T ~string](allowed ...T) check {
	return func(text string) error {
		if !slices.Contains(allowed, T(text)) {
			return fmt.Errorf("%.63q is not one of %q", text, allowed)
		}
		return nil
	}
}

func anyText(string) error { return nil }

func isTenantName(text string) error {
	if text == "" {
		return errors.New("a tenant's name must not be empty")
	}
	return is("tenant name", validation.IsValidLabelValue)(text)
}

// isServer does not repeat the URL, which may hold a password.
func isServer(text string) error {
	if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return errors.New("want https://HOST or https://HOST:PORT, with no user or password")
	}
	return nil
}

func isForcedKey(key string) error {
	identifiesTwin := []string{names.ClusterLabel, names.ServiceNameLabel, names.ServiceNamespaceLabel}
	if strings.HasPrefix(key, names.Prefix) || slices.Contains(identifiesTwin, key) {
		return fmt.Errorf("%q cannot be forced, because kvfleet sets it itself", key)
	}
	return isKey(key)
}

func isNamespaceGlob(text string) error {
	if strings.Contains(text, "/") {
		return fmt.Errorf(`%q matches no namespace; NAMESPACE/NAME goes under the key "tenant"`, text)
	}
	_, err := ParseGlob(text)
	return err
}

func atLeast(least int) func(int) (int, error) {
	return func(value int) (int, error) {
		if value < least {
			return 0, fmt.Errorf("%d is less than %d", value, least)
		}
		return value, nil
	}
}

// parseSize has a floor, which catches "64m": that is 64 thousandths of a byte.
func parseSize(text v1alpha1.Size) (int64, error) {
	quantity, err := resource.ParseQuantity(string(text))
	if size := quantity.AsApproximateFloat64(); err != nil || size < 1<<10 || size > 1<<40 {
		return 0, fmt.Errorf("%.63q is not a size from 1Ki to 1Ti, such as 64Mi", text)
	}
	return quantity.Value(), nil
}

func parseDuration(text v1alpha1.Duration) (time.Duration, error) {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return 0, fmt.Errorf("%.63q is not a duration of 0s or more, such as 90s or 24h", text)
	}
	return parsed, nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, fmt.Errorf("%.63q is not a CIDR, such as 192.0.2.0/24 or 2001:db8::/64", text)
	}
	if prefix != prefix.Masked() {
		return prefix, fmt.Errorf("%q has bits set past its length; the whole range is %s", text, prefix.Masked())
	}
	return prefix, nil
}

func parseAddressOrCIDR(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		return parseCIDR(text)
	}
	address, err := netip.ParseAddr(text)
	if err != nil || address.Is4In6() || address.Zone() != "" {
		return netip.Prefix{}, fmt.Errorf("%.63q is neither an IP address nor a CIDR", text)
	}
	return netip.PrefixFrom(address, address.BitLen()), nil
}

func parseKey(text string) (string, error) { return text, isKey(text) }
