package cluster

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/growth/ceiling"
	"github.com/platter-csi/platter/pkg/cloud"
)

// peersIndex files bound PVs under their PVC's namespace and its name without the ordinal.
const peersIndex = "peers"

var ordinalSuffix = regexp.MustCompile(`-\d+$`)

// The fields that are read of a StatefulSet, a ResourceQuota and a LimitRange.
type (
	statefulSetSpec struct {
		Templates []object[none, none] `json:"volumeClaimTemplates"`
	}
	quotaSpec struct {
		Hard map[string]resource.Quantity `json:"hard"`
	}
	limitRangeSpec struct {
		Limits []struct {
			Max map[string]resource.Quantity `json:"max"`
		} `json:"limits"`
	}
)

func peersKey(item any) ([]string, error) {
	volume := item.(*object[volumeSpec, volumeStatus])
	claim := volume.Spec.ClaimRef
	if volume.Status.Phase != "Bound" || !ordinalSuffix.MatchString(claim.Name) {
		return nil, nil
	}
	return []string{claim.Namespace + "/" + ordinalSuffix.ReplaceAllString(claim.Name, "")}, nil
}

// StartGiB returns the size of a StatefulSet's new PVC if automatic growth would raise it to its peers' at once,
// which would spend one of a Hyperdisk's few resizes. It returns 0 if the PVC is to get what it asks for.
// It makes no request unless a peer is larger than that.
func (c *Cluster) StartGiB(ctx context.Context, namespace, name string, askedGiB int64) (int64, error) {
	prefix := ordinalSuffix.ReplaceAllString(name, "")
	peers, _ := c.volumes.GetIndexer().ByIndex(peersIndex, namespace+"/"+prefix) // fails only for an unknown index
	var gib int64
	for _, peer := range peers {
		gib = max(gib, peer.(*object[volumeSpec, volumeStatus]).Spec.Capacity.Storage.Value()/cloud.GiB)
	}
	if prefix == name || gib <= askedGiB {
		return 0, nil
	}
	ceilingGiB, err := c.ceilingOf(ctx, namespace, name)
	if err != nil || ceilingGiB <= askedGiB {
		return 0, err
	}
	if limited, err := c.limitsStorage(ctx, namespace); limited || err != nil {
		return 0, err
	}
	return min(gib, ceilingGiB), nil
}

// ceilingOf returns 0 unless the PVC is a StatefulSet's, and grows by itself.
func (c *Cluster) ceilingOf(ctx context.Context, namespace, name string) (int64, error) {
	set, err := c.statefulSetOf(ctx, namespace, ordinalSuffix.ReplaceAllString(name, ""))
	if set == nil {
		return 0, err
	}
	var claim object[claimSpec, none]
	request := c.core.Get().Namespace(namespace).Resource("persistentvolumeclaims").Name(name)
	if err := read(ctx, request, &claim); err != nil {
		return 0, err
	}
	class, err := c.readClass(ctx, claimOf(claim).Class)
	if err != nil {
		return 0, err
	}
	text, onClaim := claim.Annotations[ceiling.Annotation]
	if !onClaim {
		text = cmp.Or(set.Annotations[ceiling.Annotation], class.Annotations[ceiling.Annotation])
	}
	gib, _ := ceiling.Parse(text) // the recovery controller reports one that cannot be read
	return gib, nil
}

// statefulSetOf takes TEMPLATE-SET, of which either part may have dashes. It returns nil if there is no such set.
func (c *Cluster) statefulSetOf(ctx context.Context, namespace, prefix string) (*metav1.ObjectMeta, error) {
	parts := strings.Split(prefix, "-")
	for i := 1; i < len(parts); i++ {
		var set object[statefulSetSpec, none]
		request := c.apps.Get().Namespace(namespace).Resource("statefulsets").Name(strings.Join(parts[i:], "-"))
		if err := read(ctx, request, &set); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		isTemplate := func(template object[none, none]) bool { return template.Name == strings.Join(parts[:i], "-") }
		if slices.ContainsFunc(set.Spec.Templates, isTemplate) {
			return &set.ObjectMeta, nil
		}
	}
	return nil, nil
}

// limitsStorage reports whether a ResourceQuota or a LimitRange bounds the namespace's PVCs.
// Those see only what a PVC asks for, so there the disk must not be larger than that.
func (c *Cluster) limitsStorage(ctx context.Context, namespace string) (bool, error) {
	var quotas list[quotaSpec, none]
	if err := read(ctx, c.core.Get().Namespace(namespace).Resource("resourcequotas"), &quotas); err != nil {
		return false, err
	}
	for _, quota := range quotas.Items {
		for name := range quota.Spec.Hard {
			if strings.HasSuffix(name, "requests.storage") {
				return true, nil
			}
		}
	}
	var ranges list[limitRangeSpec, none]
	err := read(ctx, c.core.Get().Namespace(namespace).Resource("limitranges"), &ranges)
	for _, limitRange := range ranges.Items {
		for _, limit := range limitRange.Spec.Limits {
			if _, found := limit.Max["storage"]; found {
				return true, nil
			}
		}
	}
	return false, err
}
