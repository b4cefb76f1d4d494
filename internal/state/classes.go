package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// DriverClass is a VolumeAttributesClass or a VolumeSnapshotClass.
type DriverClass struct {
	Name, Driver string
	Parameters   map[string]string
}

// ClassOf returns the PVC's class, or nil.
func (s *State) ClassOf(claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	if claim == nil {
		return nil
	}
	return s.classes[volumehelper.GetPersistentVolumeClaimClass(claim)]
}

// ClassOfTemplate names the StorageClass that a PVC from the template would get, or "".
func (s *State) ClassOfTemplate(template *corev1.PersistentVolumeClaim) string {
	if class := s.DefaultClass(); class != nil && !volumehelper.PersistentVolumeClaimHasClass(template) {
		return class.Name
	}
	return volumehelper.GetPersistentVolumeClaimClass(template)
}

// DefaultClass returns the class that a PVC without one gets, or nil.
func (s *State) DefaultClass() *storagev1.StorageClass { return cmp.Or(s.DefaultClasses()...) }

// DefaultClasses lists the classes that are marked as the default, the one
// that wins first: the newest, and of those the first by name.
func (s *State) DefaultClasses() []*storagev1.StorageClass {
	var defaults []*storagev1.StorageClass
	for _, class := range s.classes {
		if class.Annotations[kube.DefaultClassAnnotation] == "true" ||
			class.Annotations[kube.BetaDefaultClassAnnotation] == "true" {
			defaults = append(defaults, class)
		}
	}
	slices.SortFunc(defaults, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return defaults
}

// Serves reports whether the driver makes the class's volumes.
func (s *State) Serves(class *storagev1.StorageClass) bool {
	return kube.DriverOf(class) == s.DriverName
}

// ParseClass reads a class of the driver, or of the in-tree provisioner, as the driver would.
func ParseClass(class *storagev1.StorageClass) (params.Class, error) {
	if class.Provisioner == kube.InTree.GetInTreePluginName() {
		var err error
		if class, err = kube.InTree.TranslateInTreeStorageClassToCSI(klog.Background(), class.DeepCopy()); err != nil {
			return params.Class{}, driver.Invalid("%v", err)
		}
	}
	return params.ParseClass(class.Parameters)
}

// AllowedZones lists the zones that both the class's allowedTopologies and, for a
// class of the driver, its parameters allow. It is empty if any zone will do.
func (s *State) AllowedZones(class *storagev1.StorageClass) ([]string, error) {
	var listed []string
	if parsed, err := ParseClass(class); err == nil && s.Serves(class) {
		listed = parsed.AllowedZones
	}
	zones := topologyZones(class.AllowedTopologies)
	if len(zones) == 0 {
		return listed, nil
	}
	zones = slices.DeleteFunc(zones, func(zone string) bool { return len(listed) > 0 && !slices.Contains(listed, zone) })
	if len(zones) == 0 {
		return nil, fmt.Errorf("class %s allows no zone, since its parameters and allowedTopologies disagree", class.Name)
	}
	return zones, nil
}

// topologyZones is empty if any zone will do.
func topologyZones(terms []corev1.TopologySelectorTerm) (zones []string) {
	for _, term := range terms {
		i := slices.IndexFunc(term.MatchLabelExpressions, func(e corev1.TopologySelectorLabelRequirement) bool {
			return slices.Contains(kube.ZoneKeys, e.Key)
		})
		if i < 0 {
			return nil
		}
		zones = append(zones, term.MatchLabelExpressions[i].Values...)
	}
	return zones
}

// indexClassKinds notes the type of each class's disks, where that is certain.
func (s *State) indexClassKinds() {
	s.ClassKinds = map[string]cloud.DiskKind{}
	for name, class := range s.classes {
		if parsed, err := ParseClass(class); s.Serves(class) && err == nil && len(parsed.Types()) == 1 {
			s.ClassKinds[name] = cloud.DiskKind{Type: parsed.Type, Regional: parsed.Regional}
		}
	}
}

// HasClass reports whether a class of this name exists or has volumes: those made by hand need no object for it.
func (s *State) HasClass(name string) bool { return s.classes[name] != nil || s.hasVolumeOf(name) }

func (s *State) hasVolumeOf(class string) bool {
	for i := range s.Volumes {
		if class != "" && volumehelper.GetPersistentVolumeClass(&s.Volumes[i]) == class {
			return true
		}
	}
	return false
}

// DoubtType returns why a disk type that the class names may be
// misspelt, or "". A volume of the class shows that the type is merely new.
func (s *State) DoubtType(class, diskType string) string {
	if cloud.LookupDiskType(diskType).Known || s.hasVolumeOf(class) {
		return ""
	}
	return fmt.Sprintf("has made no volume yet, and its type %q is none of %s", diskType,
		strings.Join(cloud.DiskTypeNames(), ", "))
}
