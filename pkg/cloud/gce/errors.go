package gce

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/apiv1/computepb"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/googleapi"

	"github.com/platter-csi/platter/pkg/cloud"
)

// cause is a condition that this package handles in its own way.
type cause int

const (
	// unanswered requests may or may not have reached the service.
	unanswered cause = iota + 1
	rateLimited
	// filtersSpent means that filtered lists have passed over too much this minute. Other reads still work.
	filtersSpent
	notReady
	unsupported
	// tooFrequent means that a disk has had its snapshots for the hour, or a snapshot its restores.
	tooFrequent
)

// apiError is a failure that the service reported, or its silence.
type apiError struct {
	kind    cloud.Kind
	cause   cause
	message string
}

func (e *apiError) Error() string { return e.message }
func (e *apiError) Unwrap() error { return &cloud.Error{Kind: e.kind, Message: e.message} }

func causeOf(err error) cause {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e.cause
	}
	return 0
}

// TooFrequent reports whether the cloud has refused because of its hourly limit for one disk or snapshot.
func TooFrequent(err error) bool { return causeOf(err) == tooFrequent }

// byReason is keyed in lower case without underscores, because one condition
// comes as resourceNotReady from a call and as RESOURCE_NOT_READY from an operation.
var byReason = map[string]apiError{
	"notfound":                             {kind: cloud.NotFound},
	"resourcenotfound":                     {kind: cloud.NotFound},
	"alreadyexists":                        {kind: cloud.Mismatch},
	"resourcealreadyexists":                {kind: cloud.Mismatch},
	"resourceinusebyanotherresource":       {kind: cloud.InUse},
	"resourcenotready":                     {kind: cloud.Transient, cause: notReady},
	"quotaexceeded":                        {kind: cloud.Exhausted},
	"regionquotaexceeded":                  {kind: cloud.Exhausted},
	"limitexceeded":                        {kind: cloud.Exhausted},
	"zoneresourcepoolexhausted":            {kind: cloud.Exhausted},
	"zoneresourcepoolexhaustedwithdetails": {kind: cloud.Exhausted},
	"ratelimitexceeded":                    {kind: cloud.Transient, cause: rateLimited},
	"userratelimitexceeded":                {kind: cloud.Transient, cause: rateLimited},
	"resourceoperationrateexceeded":        {kind: cloud.Transient, cause: tooFrequent},
	"conditionnotmet":                      {kind: cloud.Transient},
	"operationcanceledbyuser":              {kind: cloud.Transient},
	"unsupportedoperation":                 {kind: cloud.Invalid, cause: unsupported},
	"badrequest":                           {kind: cloud.Invalid, cause: unsupported},
	"invalidusage":                         {kind: cloud.Invalid},
}

// byStatus serves unknown reasons. It has no 404: without the service's own
// reason that may be a proxy's answer, and must not be read as "gone".
var byStatus = map[int]apiError{
	http.StatusBadRequest:      {kind: cloud.Invalid},
	http.StatusUnauthorized:    {kind: cloud.Denied},
	http.StatusForbidden:       {kind: cloud.Denied},
	http.StatusTooManyRequests: {kind: cloud.Transient, cause: rateLimited},
}

func classify(status int, reason, message string) *apiError {
	e, ok := byReason[strings.ToLower(strings.ReplaceAll(reason, "_", ""))]
	if !ok {
		e, ok = byStatus[status]
	}
	if !ok {
		e = apiError{kind: cloud.Transient, cause: unanswered}
	}
	e.message = message
	if e.cause == rateLimited && strings.Contains(message, "Filtered list cost overhead") {
		e.cause = filtersSpent
	}
	for _, known := range byWording {
		if e.kind == cloud.Invalid && strings.Contains(message, known.words) {
			return &apiError{kind: known.kind, message: message + " (" + known.advice + ")"}
		}
	}
	return &e
}

// byWording lists conditions that will pass, but that the service reports as a bad request. Only
// their wording tells them apart. As InvalidArgument, the resizer would mark the PVC infeasible.
var byWording = []struct {
	words  string
	kind   cloud.Kind
	advice string
}{
	{
		"due to being rate limited", cloud.Exhausted,
		"a Hyperdisk can be changed only once or twice in 4 to 6 hours; the change is tried again until then",
	},
	{"there is an ongoing mutation", cloud.Transient, "it is tried again once the disk's running operation has ended"},
	{"exceeds the overprovisioning limit", cloud.Exhausted, "the storage pool is full"},
	{
		"disks count should be less than", cloud.Exhausted,
		"this machine takes few disks of this type; to keep the scheduler within that limit, set the Node label " +
			cloud.AttachLimitLabel,
	},
}

// callError replaces the library's error, whose gRPC status would turn a rate limit into PermissionDenied.
func callError(method string, err error) error {
	refused, isAuth := errors.AsType[*auth.Error](err)
	if _, noAccount := errors.AsType[metadata.NotDefinedError](err); noAccount || (isAuth && !refused.Temporary()) {
		return cloud.Errorf(cloud.Denied, "%s: the Google credentials gave no token: %v", method, err)
	}
	if e, ok := errors.AsType[*metadata.Error](err); ok && byStatus[e.Code].kind == cloud.Denied {
		return cloud.Errorf(cloud.Denied, "%s: the metadata server gave no token; with Workload Identity, check that "+
			"the pod's ServiceAccount has roles/iam.workloadIdentityUser on its Google service account: %v", method, err)
	}
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return classify(0, "", method+": "+err.Error())
	}
	var reason string
	if len(answer.Errors) > 0 {
		reason = answer.Errors[0].Reason
	}
	return classify(answer.Code, reason, method+": "+cmp.Or(answer.Message, http.StatusText(answer.Code)))
}

// operationError is nil unless the operation has failed.
func operationError(op *computepb.Operation) error {
	status := int(op.GetHttpErrorStatusCode())
	for _, e := range op.GetError().GetErrors() {
		return classify(status, e.GetCode(), op.GetOperationType()+" failed with "+e.GetCode()+": "+e.GetMessage())
	}
	if status >= http.StatusBadRequest {
		return classify(status, "", op.GetOperationType()+" failed: "+op.GetHttpErrorMessage())
	}
	return nil
}

// asRetryable turns a failure to find out into one that callers retry. A final
// error would make a sidecar forget work that may be running.
func asRetryable(err error) error {
	if err == nil || !final(err) {
		return err
	}
	return cloud.Errorf(cloud.Transient, "the outcome is not known yet: %v", err)
}

func final(err error) bool {
	return cloud.KindOf(err) != cloud.Transient && !errors.Is(err, context.Canceled) &&
		!errors.Is(err, context.DeadlineExceeded)
}

func notFound(err error) bool { return cloud.KindOf(err) == cloud.NotFound }
