// Package resize says whether a PVC can grow, how far its resize is, and what its StatefulSet's template then lacks.
package resize

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

var sizePattern = regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,9})?) *(?:(?i:([MGT])iB?)|([MGT]))$`)

// ParseSize reads a size such as 20Gi, 20 GiB or 20G. It refuses 20 and 20GB, which people mean in different ways.
func ParseSize(text string) (resource.Quantity, error) {
	parts := sizePattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return resource.Quantity{}, fmt.Errorf("%.40q is not a size with a clear unit; write it like 200Gi or 2Ti", text)
	}
	return resource.ParseQuantity(parts[1] + cmp.Or(parts[3], strings.ToUpper(parts[2])+"i"))
}

// Check returns why the PVC cannot be given that size, or nil. What the state could not read is left to the API server.
func Check(s *state.State, pvc *corev1.PersistentVolumeClaim, size resource.Quantity) error {
	request, capacity := pvc.Spec.Resources.Requests.Storage(), pvc.Status.Capacity.Storage()
	className, class := volumehelper.GetPersistentVolumeClaimClass(pvc), s.ClassOf(pvc)
	move := s.MoveOf(pvc.Namespace, pvc.Name)
	switch {
	case size.Cmp(*request) == 0:
		return nil
	case move != nil:
		return fmt.Errorf("PVC %s is being moved by VolumeMove %s; resize it when its pod is back", pvc.Name, move.Name)
	case pvc.DeletionTimestamp != nil || pvc.Status.Phase != corev1.ClaimBound:
		return fmt.Errorf("PVC %s is not Bound, or is being deleted; kubectl platter doctor %s says more",
			pvc.Name, kube.RefTo(kube.KindClaim, pvc))
	// A request that is still pending may be lowered, but not back to the present size.
	case size.Cmp(*capacity) < 0 || (size.Cmp(*capacity) == 0 && size.Cmp(*request) < 0):
		return fmt.Errorf("PVC %s has %s and asks for %s, and a disk cannot shrink. To get a smaller one: create a PVC "+
			"of %s, stop the pod, copy the files across with a Job that mounts both, and have the workload use the new "+
			"PVC. Platter's docs/reference/growth.md has the steps under \"Shrinking\"", pvc.Name, capacity, request, &size)
	case class == nil && s.Unread[state.Classes] == nil:
		return fmt.Errorf("PVC %s can only grow if its StorageClass %q exists and allows that", pvc.Name, className)
	case class != nil && !ptr.Deref(class.AllowVolumeExpansion, false):
		return fmt.Errorf("StorageClass %s of PVC %s does not allow expansion; this changes that: "+
			`kubectl patch storageclass %[1]s -p '{"allowVolumeExpansion":true}'`, className, pvc.Name)
	}
	// A request can never be taken back to the present size, so one that no disk can meet must not be made.
	if volume := s.BoundVolume(pvc); volume != nil {
		_, diskType := s.DiskFacts(volume)
		limit := cloud.LookupDiskType(diskType).MaxGiB
		if _, isDisk := kube.DiskID(volume); isDisk && size.CmpInt64(cmp.Or(limit, largestDiskGiB)*cloud.GiB) > 0 {
			return fmt.Errorf("the disk of PVC %s can have at most %dGi", pvc.Name, cmp.Or(limit, largestDiskGiB))
		}
	}
	return nil
}

// largestDiskGiB is the limit of Compute Engine's largest disk types.
const largestDiskGiB = 64 * 1024

// Select returns the PVCs that a target means. For a pod or StatefulSet with several, template picks one by the name
// of its volumeClaimTemplate or of the pod's volume. A StatefulSet's replicas that were scaled away are included.
func Select(s *state.State, target kube.Ref, template string) (pvcs []*corev1.PersistentVolumeClaim, err error) {
	replicas, err := s.Replicas(target)
	if err != nil {
		return nil, err
	}
	for _, replica := range replicas {
		names := replica.Named
		if target.Kind != kube.KindClaim {
			if names, err = pickClaim(replica, target, template); err != nil {
				return nil, err
			}
		}
		for _, name := range names {
			if pvc := s.Claim(replica.Namespace, name); pvc != nil {
				pvcs = append(pvcs, pvc)
			}
		}
	}
	if len(pvcs) == 0 {
		return nil, fmt.Errorf("%s has no such PVC yet", target)
	}
	return pvcs, nil
}

func pickClaim(replica state.Replica, target kube.Ref, template string) ([]string, error) {
	byTemplate := map[string]string{}
	var templates []string
	if replica.Member.Set != nil && (target.Kind == kube.KindStatefulSet || replica.Pod == nil) {
		for _, name := range replica.Member.ClaimNames() {
			templates = append(templates, replica.Member.Template(name).Name)
			byTemplate[replica.Member.Template(name).Name] = name
		}
	} else if replica.Pod != nil {
		for i, volume := range replica.Pod.Spec.Volumes {
			if name := kube.ClaimName(replica.Pod, &replica.Pod.Spec.Volumes[i]); name != "" {
				templates, byTemplate[volume.Name] = append(templates, volume.Name), name
			}
		}
	}
	if template == "" && len(templates) == 1 {
		template = templates[0]
	}
	if name, ok := byTemplate[template]; ok {
		return []string{name}, nil
	}
	if len(templates) == 0 {
		return nil, fmt.Errorf("%s has no volumeClaimTemplate; name its PVC as pvc/NAME", target)
	}
	return nil, fmt.Errorf("say which PVC of %s is meant, with --claim %s",
		target, strings.Join(slices.Sorted(slices.Values(templates)), " or --claim "))
}

// TemplateChanges returns what the StatefulSet's templates need so that a new replica gets what the present ones have.
// resized holds, by name, PVCs as they are about to be. A template is left alone while a move holds one of its PVCs.
func TemplateChanges(
	s *state.State, set *appsv1.StatefulSet, resized map[string]*corev1.PersistentVolumeClaim,
) (changes []claimtemplate.Change) {
	defaultClass := ""
	if class := s.DefaultClass(); class != nil {
		defaultClass = class.Name
	}
	for i := range set.Spec.VolumeClaimTemplates {
		template := &set.Spec.VolumeClaimTemplates[i]
		var pvcs []*corev1.PersistentVolumeClaim
		moving := false
		for _, member := range s.Members(set) {
			name := template.Name + "-" + member.Pod()
			moving = moving || s.MoveOf(set.Namespace, name) != nil
			pvc := cmp.Or(resized[name], s.Claim(set.Namespace, name))
			if pvc != nil && pvc.Status.Phase == corev1.ClaimBound && (member.Wanted() || resized[name] != nil) {
				pvcs = append(pvcs, pvc)
			}
		}
		if !moving {
			changes = append(changes, claimtemplate.Changes(template, pvcs, defaultClass)...)
		}
	}
	return changes
}
