package demo

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/csi-translation-lib/plugins"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

const (
	// sidecarPrefix begins the parameters that the provisioner reads or adds itself.
	sidecarPrefix     = "csi.storage.k8s.io/"
	defaultAnnotation = "storageclass.kubernetes.io/is-default-class"
)

var errNotOurs = errors.New("not for Platter")

// pvc is a PersistentVolumeClaim, the request that the provisioner would make for it, and what has come of that.
type pvc struct {
	// name is NAMESPACE/NAME.
	name, class string
	request     *csi.CreateVolumeRequest
	// trial is set if the demo added the PVC to try a class, and so may choose its size.
	trial     bool
	nodeZones []string
	// err says why the PVC would not work.
	err error

	volume  *sandbox.Volume
	machine *sandbox.Machine
}

// pvcs returns what to provision in a cluster with nodes in zones, and remarks for the user.
// Without zones, each class finds nodes in the zones that it names.
func (m *Manifests) pvcs(zones []string) (pvcs []*pvc, notes []string, err error) {
	if notes, err = m.complete(); err != nil {
		return nil, nil, err
	}
	for _, claim := range m.claims {
		p := &pvc{name: claim.Namespace + "/" + claim.Name, nodeZones: zones, trial: slices.Contains(m.trials, claim)}
		p.err = m.fill(p, claim)
		if errors.Is(p.err, errNotOurs) {
			notes = append(notes, fmt.Sprintf("Claim %s is %v.", p.name, p.err))
			continue
		}
		pvcs = append(pvcs, p)
	}
	if len(pvcs) == 0 {
		notes = append(notes, "Give the demo a StorageClass with provisioner: "+cloud.DefaultDriverName+".")
		return nil, nil, fmt.Errorf("found nothing to provision.\n%s", strings.Join(notes, "\n"))
	}
	return pvcs, notes, nil
}

// complete adds the claims of StatefulSets, and one for each class that has none.
func (m *Manifests) complete() (notes []string, err error) {
	for _, set := range m.sets {
		if err := m.addClaimsOf(set); err != nil {
			return nil, err
		}
	}
	if len(m.ignored) > 0 {
		kinds := strings.Join(slices.Sorted(maps.Keys(m.ignored)), ", ")
		notes = append(notes, fmt.Sprintf("Ignored objects of these kinds: %s.", kinds))
	}
	used := map[*storagev1.StorageClass]bool{}
	for _, claim := range m.claims {
		class, _ := m.classOf(claim) // fill reports it
		used[class] = true
	}
	for _, class := range m.classes {
		if !ours(class) {
			notes = append(notes,
				fmt.Sprintf("Class %s has the provisioner %q, which is not Platter.", class.Name, class.Provisioner))
			continue
		}
		if waitsForPod(class) {
			notes = append(notes, fmt.Sprintf("Class %s waits for a pod, so in a cluster the scheduler picks the zone; "+
				"here the claim's name does.", class.Name))
		}
		if used[class] {
			continue
		}
		claim := trialClaim(class)
		notes = append(notes, fmt.Sprintf("No claim uses class %s, so the demo adds one.", class.Name))
		if err := m.addClaim(claim); err != nil {
			return nil, fmt.Errorf("claim %s: %w", claim.Name, err)
		}
		m.trials = append(m.trials, claim)
	}
	return notes, nil
}

// trialSizesGiB are tried in turn, since a class's type and rates can rule out small or large disks.
var trialSizesGiB = []int64{200, 500, 2048, 8192, 32768, 64, 5, 4}

func trialClaim(class *storagev1.StorageClass) *corev1.PersistentVolumeClaim {
	size := resource.NewQuantity(trialSizesGiB[0]*cloud.GiB, resource.BinarySI)
	mode := corev1.ReadWriteOnce
	if parsed, _ := params.ParseClass(class.Parameters); parsed.MultiZone { // the controller reports a mistake
		mode = corev1.ReadOnlyMany
	}
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "try-" + class.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class.Name,
			AccessModes:      []corev1.PersistentVolumeAccessMode{mode},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *size}},
		},
	}
}

func word[S ~string](text S) string   { return strings.ToLower(strings.TrimSpace(string(text))) }
func sameWord[S ~string](a, b S) bool { return word(a) == word(b) }
func inTree(c *storagev1.StorageClass) bool {
	return sameWord(c.Provisioner, plugins.GCEPDInTreePluginName)
}
func ours(c *storagev1.StorageClass) bool {
	return inTree(c) || sameWord(c.Provisioner, cloud.DefaultDriverName)
}

func (m *Manifests) classOf(claim *corev1.PersistentVolumeClaim) (*storagev1.StorageClass, error) {
	name, isNamed := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if !isNamed && claim.Spec.StorageClassName != nil {
		name, isNamed = *claim.Spec.StorageClassName, true
	}
	if !isNamed {
		for _, class := range m.classes {
			if word(class.Annotations[defaultAnnotation]) == "true" {
				return class, nil
			}
		}
		return nil, errors.New("it names no class, and no class here is the default; set spec.storageClassName")
	}
	if name == "" {
		return nil, fmt.Errorf("%w: its empty class asks for a volume that exists", errNotOurs)
	}
	class, found := named(m.classes, name)
	if !found {
		return nil, fmt.Errorf("its class %q is not among the files; add it with another -f", name)
	}
	if !ours(class) {
		return nil, fmt.Errorf("%w: see class %s", errNotOurs, class.Name)
	}
	return class, nil
}
