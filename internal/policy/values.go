package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// A check returns an error if a text is not valid.
type check func(string) error

var (
	isNamespace  = is("namespace", validation.IsDNS1123Label)
	isKey        = is("key", validation.IsQualifiedName)
	isLabelValue = is("label value", validation.IsValidLabelValue)
	isObjectName = is("name", validation.IsDNS1123Subdomain)
	isPool       = is("pool name", validation.IsDNS1123Subdomain)
	isSecretName = is("Secret name", validation.IsDNS1123Subdomain)
	isSecretKey  = is("Secret key", validation.IsConfigMapKey)
	isClass      = is("loadBalancerClass", validation.IsQualifiedName)
)

// is makes a check from one of Kubernetes' validation functions.
func is(what string, problemsOf func(string) []string) check {
	return func(text string) error {
		problems := problemsOf(text)
		if len(problems) == 0 {
			return nil
		}
		problem, _, _ := strings.Cut(problems[0], " (e.g. ")
		if len(text) > validation.DNS1123LabelMaxLength { // long enough to be a pasted credential
			return fmt.Errorf("not a valid %s: %s", what, problem)
		}
		return fmt.Errorf("%q is not a valid %s: %s", text, what, problem)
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

func isAnnotationValue(text string) error {
	if !utf8.ValidString(text) {
		return errors.New("the value is not valid UTF-8")
	}
	return nil
}

// checkServiceAnnotations refuses annotations with which the API server would refuse every twin.
func checkServiceAnnotations(annotations map[string]string) error {
	size := 0
	for key, value := range annotations {
		size += len(key) + len(value)
	}
	if size > maxAnnotationBytes {
		return fmt.Errorf("%d bytes are more than the limit of %d KiB, which is half of what Kubernetes allows a twin",
			size, maxAnnotationBytes>>10)
	}
	if ranges := strings.TrimSpace(annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); ranges != "" {
		for cidr := range strings.SplitSeq(ranges, ",") {
			if _, err := parseCIDR(strings.TrimSpace(cidr)); err != nil {
				return fmt.Errorf("%s: %w", corev1.AnnotationLoadBalancerSourceRangesKey, err)
			}
		}
	}
	mode, hasMode := annotations[corev1.AnnotationTopologyMode]
	hints, hasHints := annotations[corev1.DeprecatedAnnotationTopologyAwareHints]
	if hasMode && hasHints && mode != hints {
		return fmt.Errorf("%s and %s must have the same value",
			corev1.AnnotationTopologyMode, corev1.DeprecatedAnnotationTopologyAwareHints)
	}
	return nil
}

func isTenantName(text string) error {
	if text == "" {
		return errors.New("a tenant's name must not be empty")
	}
	return is("tenant name", validation.IsValidLabelValue)(text)
}

// isServer does not repeat the URL, which may hold a password.
func isServer(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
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

// shortQuantity keeps out numbers such as 1e-999999999, which ParseQuantity takes minutes to round.
var shortQuantity = regexp.MustCompile(`^\+?[0-9.]{1,20}([a-zA-Z]{0,2}|[eE][-+]?[0-9]{1,2})$`)

// parseSize refuses less than 1Ki, to catch "64m", which means 64 thousandths of a byte.
func parseSize(text v1alpha1.Size) (int64, error) {
	notASize := fmt.Errorf("%.63q is not a size from 1Ki to 1Ti, such as 64Mi", text)
	if !shortQuantity.MatchString(string(text)) {
		return 0, notASize
	}
	quantity, err := resource.ParseQuantity(string(text))
	size := quantity.AsApproximateFloat64()
	if err != nil || size < 1<<10 || size > 1<<40 {
		return 0, notASize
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
