// Package growth decides when a PVC grows by itself, and by how much. It makes
// no request: internal/operator/grow acts on its answers, and doctor shows them.
package growth

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/growth/ceiling"
)

// The annotations that users put on a PVC, a StatefulSet or a StorageClass. For each, the nearest object wins.
const (
	CeilingAnnotation   = ceiling.Annotation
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
	size, owner := nearest(CeilingAnnotation)
	if policy.CeilingGiB, ok = ceiling.Parse(size); !ok {
		return Policy{}, fmt.Errorf("the annotation %s of %s is %.40q; write a size of at least 1Gi, such as 500Gi "+
			"or 2Ti, or off", CeilingAnnotation, owner, size)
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

func parseThreshold(text string) (fraction float64, ok bool) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
	return percent / 100, err == nil && percent >= 10 && percent <= 99
}
