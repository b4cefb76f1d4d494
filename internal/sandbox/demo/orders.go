package demo

import (
	"errors"
	"fmt"
	"regexp"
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
)

const (
	// sidecarPrefix begins the parameters that the provisioner reads or adds itself.
	sidecarPrefix     = "csi.storage.k8s.io/"
	defaultAnnotation = "storageclass.kubernetes.io/is-default-class"
	// trialSize is above the minimum of every type but hyperdisk-throughput.
	trialSize = "200Gi"
)

var (
	defaultZones = []string{"us-central1-a", "us-central1-b", "us-central1-c"}
	zonePattern  = regexp.MustCompile(`\b[a-z]+-[a-z]+[0-9]+-[a-z]\b`)
	errNotOurs   = errors.New("not for Platter")
)

// order is a claim and the request that the provisioner would make for it.
type order struct {
	claim, class string
	request      *csi.CreateVolumeRequest
	// zones are where the cluster has nodes.
	zones []string
	// err says why the claim would stay Pending.
	err error

	volume  *sandbox.Volume
	machine *sandbox.Machine
}

// orders returns what to provision in a cluster with nodes in zones, and remarks for the user.
// Without zones, each class finds nodes in the zones that it names.
func (m *Manifests) orders(zones []string) (orders []*order, notes []string, err error) {
	if notes, err = m.complete(); err != nil {
		return nil, nil, err
	}
	for _, claim := range m.claims {
		o := &order{claim: claim.Namespace + "/" + claim.Name, zones: zones}
		if o.err = m.fill(o, claim); errors.Is(o.err, errNotOurs) {
			notes = append(notes, fmt.Sprintf("Claim %s is %v.", o.claim, o.err))
			continue
		}
		orders = append(orders, o)
	}
	if len(orders) == 0 {
		notes = append(notes, "Give the demo a StorageClass with provisioner: "+cloud.DefaultDriverName+".")
		return nil, nil, fmt.Errorf("found nothing to provision.\n%s", strings.Join(notes, "\n"))
	}
	return orders, notes, nil
}

// complete adds the claims of StatefulSets, and one for each class that has none.
func (m *Manifests) complete() (notes []string, err error) {
	for _, set := range m.sets {
		if err := m.addClaimsOf(set); err != nil {
			return nil, err
		}
	}
	if len(m.ignored) > 0 {
		notes = append(notes, fmt.Sprintf("Ignored objects of these kinds: %s.", strings.Join(m.ignored, ", ")))
	}
	for _, class := range m.classes {
		switch {
		case !ours(class):
			notes = append(notes, fmt.Sprintf("Class %s has the provisioner %q, which is not Platter.", class.Name, class.Provisioner))
			continue
		case class.VolumeBindingMode != nil && sameWord(*class.VolumeBindingMode, storagev1.VolumeBindingWaitForFirstConsumer):
			notes = append(notes, fmt.Sprintf("Class %s waits for a pod, so in a cluster the scheduler picks the zone; here the claim's name does.", class.Name))
		}
		if !slices.ContainsFunc(m.claims, func(c *corev1.PersistentVolumeClaim) bool { found, _ := m.classOf(c); return found == class }) {
			claim := trialClaim(class)
			notes = append(notes, fmt.Sprintf("No claim uses class %s, so the demo adds one of %s.", class.Name, claim.Spec.Resources.Requests.Storage()))
			if err := m.addClaim(claim); err != nil {
				return nil, fmt.Errorf("claim %s: %w", claim.Name, err)
			}
		}
	}
	return notes, nil
}

func trialClaim(class *storagev1.StorageClass) *corev1.PersistentVolumeClaim {
	size := resource.MustParse(trialSize)
	for _, value := range class.Parameters {
		if least := cloud.LookupDiskType(word(value)).MinGiB << 30; least > size.Value() {
			size = *resource.NewQuantity(least, resource.BinarySI)
		}
	}
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "try-" + class.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class.Name,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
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
