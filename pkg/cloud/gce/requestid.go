package gce

import (
	"hash/fnv"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/uuid"
)

// requestMark opens every request ID. A hash of the subject follows, because
// an attach or detach does not name its disk: this way any controller, after
// any restart, can tell which operations it need not wait for. The rest is
// random, since a reused ID would replay an old operation instead of doing the work.
const requestMark = "91a77e12"

func requestPrefix(subject string) string {
	hash := fnv.New32a()
	hash.Write([]byte(subject))
	sum := hash.Sum(nil)
	id := uuid.UUID{4: sum[0], 5: sum[1], 6: 0x40 | sum[2]&0x0f, 7: sum[3]}
	return requestMark + id.String()[len(requestMark):len("00000000-0000-0000")]
}

func newRequestID(subject string) string {
	prefix := requestPrefix(subject)
	return prefix + uuid.NewString()[len(prefix):]
}

// startedFor reports whether Platter started the operation for this disk or snapshot.
func startedFor(op *computepb.Operation, subject string) bool {
	return strings.HasPrefix(op.GetClientOperationId(), requestPrefix(subject))
}

// startedBy matches the operations that Platter started for any of these subjects.
func startedBy(subjects ...string) func(*computepb.Operation) bool {
	return func(op *computepb.Operation) bool {
		return slices.ContainsFunc(subjects, func(subject string) bool { return startedFor(op, subject) })
	}
}

// mayConcern is false only for an operation that Platter started for another disk.
func mayConcern(op *computepb.Operation, disk string) bool {
	return !strings.HasPrefix(op.GetClientOperationId(), requestMark) || startedFor(op, disk)
}
