package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/state"
)

// Reserve returns a copy of the volume that only a claim of this name can take,
// and that a StatefulSet's claim would take. Kubernetes passes over a reserved
// volume that does not fit, without a word, and provisions an empty one.
func Reserve(s *state.State, volume *corev1.PersistentVolume, namespace, claim string) (*corev1.PersistentVolume, error) {
	if volume.DeletionTimestamp != nil {
		return nil, fmt.Errorf("volume %s is being deleted, so no claim can be bound to it", volume.Name)
	}
	reserved := volume.DeepCopy()
	reserved.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: claim}
	makers := s.Makers(namespace, claim)
	if len(makers) > 0 {
		// The resizer puts the claim's own attributes class back once the two are bound.
		reserved.Spec.VolumeAttributesClassName = attributesClass(makers[0].Template(claim))
	}
	for _, m := range makers {
		if misfit := misfit(reserved, m.Template(claim)); misfit != "" {
			return nil, fmt.Errorf("StatefulSet %s could replace claim %s with an empty one, since its template asks for %s", m.Set.Name, claim, misfit)
		}
	}
	return reserved, nil
}

func misfit(volume *corev1.PersistentVolume, template *corev1.PersistentVolumeClaim) string {
	const mend = "; make the template agree with the claim"
	switch request := template.Spec.Resources.Requests.Storage(); {
	case volume.Spec.Capacity.Storage().Cmp(*request) < 0:
		return fmt.Sprintf("%s and the volume has %s; grow the claim first", request, volume.Spec.Capacity.Storage())
	case volumehelper.CheckVolumeModeMismatches(&template.Spec, &volume.Spec):
		return "another volumeMode" + mend
	case !volumehelper.CheckAccessModes(template, volume):
		return "other accessModes" + mend
	case !ptr.Equal(attributesClass(template), volume.Spec.VolumeAttributesClassName):
		return "another volumeAttributesClassName" + mend
	}
	return ""
}

func attributesClass(claim *corev1.PersistentVolumeClaim) *string {
	if name := claim.Spec.VolumeAttributesClassName; ptr.Deref(name, "") != "" {
		return name
	}
	return nil
}
