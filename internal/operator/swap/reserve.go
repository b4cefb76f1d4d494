package swap

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/state"
)

// replacesAnnotation names the PV whose place a StandIn takes.
const replacesAnnotation = v1alpha1.Group + "/replaces"

// ClaimRef names a PVC, whichever has that name.
func ClaimRef(namespace, name string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: namespace, Name: name}
}

// Reserve returns a copy of the PV that only a PVC of this name can take, and that a StatefulSet's PVC
// would take. Kubernetes passes over a reserved PV that does not fit, without a word, and provisions an empty one.
func Reserve(s *state.State, pv *corev1.PersistentVolume, namespace, claim string) (*corev1.PersistentVolume, error) {
	if pv.DeletionTimestamp != nil {
		return nil, fmt.Errorf("PV %s is being deleted, so no PVC can be bound to it", pv.Name)
	}
	reserved := pv.DeepCopy()
	reserved.Spec.ClaimRef = ClaimRef(namespace, claim)
	makers := s.Makers(namespace, claim)
	if len(makers) > 0 {
		// The resizer puts the PVC's own attributes class back once the two are bound.
		reserved.Spec.VolumeAttributesClassName = AttributesClass(makers[0].Template(claim))
	}
	for _, m := range makers {
		if misfit := misfit(reserved, m.Template(claim)); misfit != "" {
			return nil, fmt.Errorf("StatefulSet %s could replace PVC %s with an empty one, "+
				"since its template asks for %s", m.Set.Name, claim, misfit)
		}
	}
	return reserved, nil
}

func misfit(pv *corev1.PersistentVolume, template *corev1.PersistentVolumeClaim) string {
	const advice = "; make the template agree with the PVC"
	switch request := template.Spec.Resources.Requests.Storage(); {
	case pv.Spec.Capacity.Storage().Cmp(*request) < 0:
		return fmt.Sprintf("%s and the PV has %s; grow the PVC first", request, pv.Spec.Capacity.Storage())
	case volumehelper.CheckVolumeModeMismatches(&template.Spec, &pv.Spec):
		return "another volumeMode" + advice
	case !volumehelper.CheckAccessModes(template, pv):
		return "other accessModes" + advice
	case !ptr.Equal(AttributesClass(template), pv.Spec.VolumeAttributesClassName):
		return "another volumeAttributesClassName" + advice
	}
	return ""
}

// AttributesClass returns the PVC's VolumeAttributesClass as a PV has to spell it: nil, and never "".
func AttributesClass(pvc *corev1.PersistentVolumeClaim) *string {
	if name := pvc.Spec.VolumeAttributesClassName; ptr.Deref(name, "") != "" {
		return name
	}
	return nil
}

// StandIn returns another PV for the old disk if the old PV cannot be reserved for its PVC, and otherwise nil. That is
// so if it is being deleted, or has an attributes class that the template lacks and Kubernetes will not let it drop.
func StandIn(
	s *state.State, move *v1alpha1.VolumeMove, old *corev1.PersistentVolume,
) (*corev1.PersistentVolume, error) {
	claim := old.Spec.ClaimRef.Name
	standIn, err := Reserve(s, &corev1.PersistentVolume{Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Name:   NewVolumeName(move, old.Name+"/"+claim),
		Labels: old.Labels, Annotations: old.Annotations, Finalizers: []string{v1alpha1.MoveFinalizer},
	}}, move.Namespace, claim)
	if err != nil {
		return nil, err
	}
	dropsClass := old.Spec.VolumeAttributesClassName != nil && standIn.Spec.VolumeAttributesClassName == nil
	if old.DeletionTimestamp == nil && !dropsClass {
		return nil, nil
	}
	standIn.Spec.ClaimRef.UID = move.UID // it is reserved once the journal knows of it
	metav1.SetMetaDataAnnotation(&standIn.ObjectMeta, replacesAnnotation, old.Name)
	return standIn, nil
}
