package demo

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"
)

// fill builds the request as external-provisioner does with --extra-create-metadata.
func (m *Manifests) fill(p *pvc, claim *corev1.PersistentVolumeClaim) error {
	class, err := m.classOf(claim)
	if err == nil && inTree(class) {
		translator := plugins.NewGCEPersistentDiskCSITranslator()
		class, err = translator.TranslateInTreeStorageClassToCSI(klog.Background(), class.DeepCopy())
	}
	if err == nil {
		err = checkSpec(claim.Spec)
	}
	if err != nil {
		return err
	}
	p.class = class.Name
	capability, err := capabilityOf(claim, class)
	if err != nil {
		return err
	}
	// A UID made from the name gives the same disk name on every run.
	name := "pvc-" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(p.name)).String()
	parameters, err := driverParameters(class)
	if err != nil {
		return err
	}
	maps.Copy(parameters, map[string]string{
		sidecarPrefix + "pvc/name":      claim.Name,
		sidecarPrefix + "pvc/namespace": claim.Namespace,
		sidecarPrefix + "pv/name":       name,
	})
	p.request = &csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, VolumeCapabilities: []*csi.VolumeCapability{capability},
		CapacityRange: &csi.CapacityRange{RequiredBytes: claim.Spec.Resources.Requests.Storage().Value()},
	}
	if attributesName := claim.Spec.VolumeAttributesClassName; attributesName != nil && *attributesName != "" {
		attributes, found := named(m.attributes, *attributesName)
		if !found {
			return fmt.Errorf("its VolumeAttributesClass %q is not among the files; add it with another -f", *attributesName)
		}
		p.request.MutableParameters = attributes.Parameters
	}
	return p.place(class)
}

// driverParameters returns those that the provisioner passes on.
func driverParameters(class *storagev1.StorageClass) (map[string]string, error) {
	parameters := map[string]string{}
	for key, value := range class.Parameters {
		switch name, reserved := strings.CutPrefix(word(key), sidecarPrefix); {
		case !reserved:
			parameters[key] = value
		case name != "fstype" && !strings.HasSuffix(name, "-secret-name") && !strings.HasSuffix(name, "-secret-namespace"):
			return nil, fmt.Errorf("class %s has the parameter %q, which the provisioner refuses; "+
				"under %s it knows fstype and the names of secrets", class.Name, key, sidecarPrefix)
		}
	}
	return parameters, nil
}

func checkSpec(spec corev1.PersistentVolumeClaimSpec) error {
	switch {
	case spec.Resources.Requests.Storage().Sign() <= 0:
		return errors.New("it asks for no space; set spec.resources.requests.storage, such as 10Gi")
	case spec.Resources.Requests.Storage().CmpInt64(math.MaxInt64) >= 0:
		return errors.New("it asks for more than any disk holds; check the unit of spec.resources.requests.storage")
	case spec.Selector != nil:
		return errors.New("a claim with a selector is never provisioned; remove spec.selector")
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return errors.New("the sandbox does not have its data source; " +
			"remove spec.dataSource and spec.dataSourceRef to try the class")
	}
	return nil
}

func capabilityOf(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (*csi.VolumeCapability, error) {
	known := []corev1.PersistentVolumeAccessMode{
		corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadOnlyMany, corev1.ReadWriteMany,
	}
	var modes []corev1.PersistentVolumeAccessMode
	for _, given := range claim.Spec.AccessModes {
		i := slices.IndexFunc(known, func(mode corev1.PersistentVolumeAccessMode) bool { return sameWord(mode, given) })
		if i < 0 {
			return nil, fmt.Errorf("access mode %q is not one of %v", given, known)
		}
		modes = append(modes, known[i])
	}
	if len(modes) == 0 {
		return nil, fmt.Errorf("it has no access mode; set spec.accessModes to one of %v", known)
	}
	mode, err := accessmodes.ToCSIAccessMode(modes, true)
	if err != nil {
		return nil, err
	}
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
	switch volumeMode := claim.Spec.VolumeMode; {
	case volumeMode == nil || sameWord(*volumeMode, corev1.PersistentVolumeFilesystem):
		mount := &csi.VolumeCapability_MountVolume{MountFlags: class.MountOptions}
		for key, value := range class.Parameters {
			if word(key) == sidecarPrefix+"fstype" {
				mount.FsType = value
			}
		}
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: mount}
	case sameWord(*volumeMode, corev1.PersistentVolumeBlock):
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	default:
		return nil, fmt.Errorf("volumeMode %q is neither Filesystem nor Block", *volumeMode)
	}
	return capability, nil
}
