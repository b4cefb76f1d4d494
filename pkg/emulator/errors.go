package emulator

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
)

// Error is a failure in both of the API's spellings.
type Error struct {
	// Status is the HTTP status.
	Status int
	// Reason, such as notFound, is set if a call can be refused with this error.
	Reason string
	// Code, such as RESOURCE_NOT_FOUND, is set if an operation can end with it.
	Code    string
	Message string

	// infoReason is the reason of the ErrorInfo that rate limits carry.
	infoReason string
	quota      *quotaInfo
}

func (e *Error) Error() string { return e.Message }

// Errors to inject.
var (
	ErrBackend = &Error{
		Status: http.StatusServiceUnavailable, Reason: "backendError", Code: "INTERNAL_ERROR",
		Message: "Internal error. Please try again or contact Google Support.",
	}
	ErrInternal = &Error{
		Status: http.StatusInternalServerError, Reason: "internalError", Code: "INTERNAL_ERROR",
		Message: "Internal error. Please try again or contact Google Support.",
	}
	ErrRateLimit    = rateLimited("Queries")
	ErrFilterBudget = rateLimited(filterMetric)
	ErrForbidden    = forbidden("compute.disks.get", "the resource")
	ErrQuota        = quotaExceeded("SSD_TOTAL_GB", 100, DefaultRegion)
	ErrStockOut     = &Error{
		Status: http.StatusServiceUnavailable, Code: "ZONE_RESOURCE_POOL_EXHAUSTED",
		Message: "The zone does not have enough resources available to fulfill the request. Try a different zone, " +
			"or try again later.",
	}
)

var (
	errQueueFull = &Error{
		Status: http.StatusForbidden, Reason: "rateLimitExceeded", Message: "Too many pending operations on a resource.",
	}
	errTooManyOps = &Error{
		Status: http.StatusForbidden, Reason: "rateLimitExceeded", Message: "Rate Limit Exceeded",
		infoReason: "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED",
	}
	errUnreachable = &Error{
		Status: http.StatusServiceUnavailable, Reason: "backendError", Message: "The service is currently unavailable.",
	}
	errFingerprint = &Error{
		Status: http.StatusPreconditionFailed, Reason: "conditionNotMet",
		Message: "Labels fingerprint either invalid or resource labels have changed",
	}
)

func newError(status int, reason, code, format string, args ...any) *Error {
	return &Error{Status: status, Reason: reason, Code: code, Message: fmt.Sprintf(format, args...)}
}

func notFound(link string) *Error {
	return newError(http.StatusNotFound, "notFound", "RESOURCE_NOT_FOUND", "The resource '%s' was not found", pathOf(link))
}

func alreadyExists(link string) *Error {
	return newError(http.StatusConflict, "alreadyExists", "RESOURCE_ALREADY_EXISTS", "The resource '%s' already exists",
		pathOf(link))
}

func notReady(link string) *Error {
	return newError(http.StatusBadRequest, "resourceNotReady", "RESOURCE_NOT_READY", "The resource '%s' is not ready",
		pathOf(link))
}

func inUse(disk, user string) *Error {
	return newError(http.StatusBadRequest, "resourceInUseByAnotherResource", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
		"The disk resource '%s' is already being used by '%s'", pathOf(disk), pathOf(user))
}

func invalid(field string, value any, why string) *Error {
	return newError(http.StatusBadRequest, "invalid", "", "Invalid value for field '%s': '%v'. %s", field, value, why)
}

func invalidUsage(format string, args ...any) *Error {
	return newError(http.StatusBadRequest, "invalid", "INVALID_USAGE", format, args...)
}

func badRequest(format string, args ...any) *Error {
	return newError(http.StatusBadRequest, "badRequest", "", format, args...)
}

func forbidden(permission, resource string) *Error {
	return newError(http.StatusForbidden, "forbidden", "", "Required '%s' permission for '%s'", permission, resource)
}

func rateLimited(metric string) *Error {
	err := newError(http.StatusForbidden, "rateLimitExceeded", "",
		"Quota exceeded for quota metric '%[1]s' and limit '%[1]s per minute' of service 'compute.googleapis.com'.", metric)
	err.infoReason = "RATE_LIMIT_EXCEEDED"
	return err
}

func tooFrequent(link string) *Error {
	return newError(http.StatusForbidden, "", "RESOURCE_OPERATION_RATE_EXCEEDED",
		"Operation rate exceeded for resource '%s'. Too frequent operations from the source resource.", pathOf(link))
}

func quotaExceeded(metric string, limit int64, region string) *Error {
	err := newError(http.StatusForbidden, "quotaExceeded", "QUOTA_EXCEEDED",
		"Quota '%s' exceeded.  Limit: %d.0 in region %s.", metric, limit, region)
	err.quota = &quotaInfo{
		MetricName: "compute.googleapis.com/" + strings.ToLower(metric),
		LimitName:  strings.ReplaceAll(metric, "_", "-") + "-per-project-region",
		Limit:      limit, Dimensions: map[string]string{"region": region},
	}
	return err
}

// hostFailure reports a failure of the machine that runs the emulator.
func hostFailure(err error) *Error {
	if err == nil {
		return nil
	}
	return newError(http.StatusServiceUnavailable, "backendError", "INTERNAL_ERROR", "Internal error of the emulator: %v",
		err)
}

// asError keeps a nil *Error from becoming an error that is not nil.
func asError(err *Error) error {
	if err == nil {
		return nil
	}
	return err
}

type quotaInfo struct {
	MetricName string            `json:"metricName,omitempty"`
	LimitName  string            `json:"limitName,omitempty"`
	Limit      int64             `json:"limit,omitempty"`
	Dimensions map[string]string `json:"dimensions,omitempty"`
}

type errorDetail struct {
	QuotaInfo *quotaInfo `json:"quotaInfo,omitempty"`
}

type errorItem struct {
	Message string `json:"message"`
	Domain  string `json:"domain"`
	Reason  string `json:"reason"`
}

type errorInfo struct {
	Type   string `json:"@type"`
	Reason string `json:"reason"`
	Domain string `json:"domain"`
}

type errorBody struct {
	Code    int         `json:"code"`
	Message string      `json:"message"`
	Errors  []errorItem `json:"errors"`
	Details []errorInfo `json:"details,omitempty"`
}

func (e *Error) response() response {
	body := errorBody{
		Code: e.Status, Message: e.Message, Errors: []errorItem{{e.Message, "global", cmp.Or(e.Reason, "backendError")}},
	}
	if e.infoReason != "" {
		body.Errors[0].Domain = "usageLimits"
		body.Details = []errorInfo{{"type.googleapis.com/google.rpc.ErrorInfo", e.infoReason, "compute.googleapis.com"}}
	}
	return jsonResponse(e.Status, map[string]errorBody{"error": body})
}

func (op *Operation) setError(err *Error) {
	cause := OperationError{Code: cmp.Or(err.Code, "INVALID_USAGE"), Message: err.Message}
	if err.quota != nil {
		cause.Details = []errorDetail{{err.quota}}
	}
	op.Error = &OperationErrors{[]OperationError{cause}}
	op.HTTPStatus, op.HTTPMessage = err.Status, strings.ToUpper(http.StatusText(err.Status))
}
