package servicestatus

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// What the infra cluster says about a write is put in other words for the tenant, since it may speak of
// other tenants.

var (
	// A webhook or an admission policy chooses the reason, code and causes of its denial, but the API
	// server words the start of the message.
	denied  = regexp.MustCompile(`^admission webhook "|^\S+ "[^"]*" is forbidden: \w+AdmissionPolicy `)
	invalid = regexp.MustCompile(`^\S+ "[^"]*" is invalid: `)
	// tenantsField matches the fields whose values are the tenant's own.
	tenantsField = regexp.MustCompile(`^spec\.(ports|ipFamil|sessionAffinity|[lL]oadBalancerSourceRanges)`)
)

// Failure words a failed write to the infra cluster for the tenant. The server's own text is passed
// on only where it is about the tenant's fields: a quota's, for one, counts the neighbours' Services.
func Failure(err error) desired.Cause {
	var status metav1.Status
	if answer, found := errors.AsType[*apierrors.StatusError](err); found {
		status = answer.ErrStatus
	}
	switch {
	case denied.MatchString(status.Message):
		return desired.Causef(names.InfraError, "an admission rule of the infra cluster refused a change to the "+
			"load balancer; it is retried, and kvfleet's log has the rule's reason")
	case apierrors.IsForbidden(err) && strings.Contains(status.Message, "exceeded quota"):
		return desired.Causef(names.InfraQuotaExceeded, "the infra cluster refused the load balancer: "+
			"exceeded quota; ask the operator to raise the ResourceQuota")
	case apierrors.IsInvalid(err) && invalid.MatchString(status.Message) && status.Details != nil:
		var fields []string
		for _, cause := range status.Details.Causes {
			if tenantsField.MatchString(cause.Field) {
				fields = append(fields, cause.Field+": "+cause.Message)
			} else { // its value may be the operator's, or a webhook's
				field, _, _ := strings.Cut(cause.Field, "[")
				fields = append(fields, field+" is invalid")
			}
		}
		return desired.Causef(names.InvalidService, "the infra cluster refused the load balancer: %s",
			text.List(slices.Compact(fields), 3))
	case apierrors.IsInternalError(err) && strings.Contains(status.Message, "range is full"):
		return desired.Causef(names.InfraError, "the infra cluster has run out of node ports or cluster IPs")
	default:
		return desired.Causef(names.InfraError, "the infra cluster did not accept a change to the load balancer; "+
			"it is retried, and kvfleet's log has the cause")
	}
}
