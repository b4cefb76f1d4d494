// Package growth decides when a PVC grows by itself, and by how much. It makes
// no request: internal/operator/grow acts on its answers, and doctor shows them.
package growth

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/pkg/cloud"
)

// The annotations that users put on a PVC, a StatefulSet or a StorageClass. For each, the nearest object wins.
const (
	CeilingAnnotation   = "platter-csi.github.io/grow-to"
	ThresholdAnnotation = "platter-csi.github.io/grow-at"
)

const defaultThreshold = 0.8

// Policy says how far and when one PVC grows.
type Policy struct {
	// CeilingGiB is zero if growth is off.
	CeilingGiB int64
	// Threshold is the fraction of bytes or inodes in use at which the PVC grows.
	Threshold float64
}

// On reports whether the PVC grows by itself.
func (p Policy) On() bool { return p.CeilingGiB > 0 }

// PolicyFor reads the annotations. set and class may be nil.
func PolicyFor(
	pvc *corev1.PersistentVolumeClaim, set *appsv1.StatefulSet, class *storagev1.StorageClass,
) (Policy, error) {
	nearest := func(key string) (value, owner string) {
		if value, ok := pvc.Annotations[key]; ok {
			return value, "the PVC"
		}
		if set != nil && set.Annotations[key] != "" {
			return set.Annotations[key], "StatefulSet " + set.Name
		}
		if class != nil && class.Annotations[key] != "" {
			return class.Annotations[key], "StorageClass " + class.Name
		}
		return "", ""
	}
	policy := Policy{Threshold: defaultThreshold}
	var ok bool
	ceiling, owner := nearest(CeilingAnnotation)
	if policy.CeilingGiB, ok = parseCeiling(ceiling); !ok {
		return Policy{}, fmt.Errorf("the annotation %s of %s is %.40q; write a size of at least 1Gi, such as 500Gi "+
			"or 2Ti, or off", CeilingAnnotation, owner, ceiling)
	}
	threshold, owner := nearest(ThresholdAnnotation)
	if !policy.On() || threshold == "" {
		return policy, nil
	}
	if policy.Threshold, ok = parseThreshold(threshold); !ok {
		return Policy{}, fmt.Errorf("the annotation %s of %s is %.40q; write how full the volume may get, "+
			"from 10%% to 99%%", ThresholdAnnotation, owner, threshold)
	}
	return policy, nil
}

// sizePattern has no exponent, since a huge one would take Kubernetes's parser minutes.
var sizePattern = regexp.MustCompile(`^(\d{1,15}(?:\.\d{1,9})?) *(?:([mgt])(i?)b?)?$`)

// parseCeiling rounds down, because disks come in whole GiB.
func parseCeiling(text string) (gib int64, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" || text == "off" || text == "false" || text == "0" {
		return 0, true
	}
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	size, err := resource.ParseQuantity(parts[1] + strings.ToUpper(parts[2]) + parts[3])
	gib = int64(size.AsApproximateFloat64() / cloud.GiB)
	return gib, err == nil && gib >= 1
}

func parseThreshold(text string) (fraction float64, ok bool) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
	return percent / 100, err == nil && percent >= 10 && percent <= 99
}
