package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/internal/provision/pv"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// collectedLabel marks a disk for the GCE PD CSI driver's collector, which may delete one that has no PVC yet.
const collectedLabel = "volume-publish-status-gke-io"

// Origin is the old end of a PVC, on which the new one is modelled. It is zero if there is none.
type Origin struct {
	PV   *corev1.PersistentVolume
	Disk cloud.Disk
}

// NewVolume is the disk and the PV that a PVC gets.
type NewVolume struct {
	Origin Origin
	// Disk lacks the name of its snapshot, unless it is restored from a backup.
	Disk cloud.DiskSpec
	// PV is reserved for the PVC, and retains its disk.
	PV *corev1.PersistentVolume
}

// NewVolume works out the new end from the old PV, its disk, the class and the backup.
// It needs the kinds Classes, Namespaces and StatefulSets, and uses AttributesClasses.
func (p Planner) NewVolume(move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, origin Origin) (NewVolume, error) {
	request, err := p.diskRequest(move, v, origin)
	if err != nil {
		return NewVolume{}, err
	}
	model, err := p.modelPV(move, v, origin)
	if err != nil {
		return NewVolume{}, err
	}
	request.Tags = cloud.Tags{
		ClaimName: v.Claim.Name, ClaimNamespace: move.Namespace, VolumeName: v.Target.Volume,
		CreatedBy: model.Spec.CSI.Driver, ClusterID: p.ClusterID(),
	}
	made := NewVolume{Origin: origin}
	request.Volume.Usage, err = pv.Usage(model.Spec.AccessModes, model.Spec.VolumeMode)
	if err == nil {
		made.Disk, err = p.Defaults.Disk(request)
	}
	if err = cmp.Or(err, made.Disk.CheckSharing()); err != nil {
		return NewVolume{}, fmt.Errorf("PVC %s cannot have a disk of class %q: %w", v.Claim.Name, v.Target.Class, err)
	}
	labels := cloud.Labels{}
	maps.Copy(labels, origin.Disk.Labels)
	maps.Copy(labels, made.Disk.Labels)
	delete(labels, collectedLabel)
	made.Disk.Labels = labels

	if made.PV, err = newPV(v, request.Class, made.Disk, model); err != nil {
		return NewVolume{}, err
	}
	if made.PV, err = swap.Reserve(p.State, made.PV, move.Namespace, v.Claim.Name); err != nil {
		return NewVolume{}, err
	}
	if name := made.PV.Spec.VolumeAttributesClassName; name != nil && v.DropAttributesClass {
		return NewVolume{}, fmt.Errorf("a %s disk cannot have the rates of VolumeAttributesClass %s, which the "+
			"StatefulSet's template names for PVC %s; take it out of the template first", v.Target.Type, *name, v.Claim.Name)
	}
	return made, nil
}

// diskRequest lacks the tags and the usage.
func (p Planner) diskRequest(
	move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, origin Origin,
) (provision.Request, error) {
	old := origin.Disk
	if old.UID != 0 {
		v.Source.Type = old.Type
	}
	class, err := p.targetClass(v)
	if err != nil {
		return provision.Request{}, err
	}
	if !slices.Contains(class.Types(), v.Target.Type) {
		return provision.Request{}, fmt.Errorf("class %s no longer makes %s disks", v.Target.Class, v.Target.Type)
	}
	class = class.Resolve(v.Target.Type)
	// The filesystem comes with the data, whatever the class would format.
	class.FSType, class.Format = "", params.Class{}.Format
	// A class without a key does not take the disk's away.
	key := cloud.UnversionedKey(old.KMSKey)
	class.KMSKey = cmp.Or(class.KMSKey, key)
	if keepsClass(v) {
		class.KMSKey, class.Confidential, class.SnapshotSchedules = key, old.Confidential, old.SnapshotSchedules
		class.Performance = settable(class.Type, old.Performance)
	}
	request := provision.Request{Class: class, Volume: params.Volume{Zones: v.Target.Zones, SourceGiB: old.SizeGiB}}
	if !v.DropAttributesClass {
		request.Attributes = p.attributesOf(v, old)
	}
	request.Volume.Source.Snapshot = cloud.SnapshotID{Project: swap.DiskID(v.Target).Project, Kind: cloud.Snapshots}
	if move.Spec.Restores() {
		backedUp := p.backedUp(move, v.Claim.Name)
		// A user who may not read the handle only gets a preview.
		if id, err := cloud.ParseSnapshotID(backedUp.SnapshotHandle); err == nil {
			request.Volume.Source.Snapshot = id
		}
		bytes := cmp.Or(backedUp.SizeBytes, backedUp.Spec.Resources.Requests.Storage().Value())
		request.Volume.SourceGiB = (bytes + cloud.GiB - 1) / cloud.GiB
	}
	size := max(max(old.SizeGiB, request.Volume.SourceGiB)*cloud.GiB, v.Claim.RequestBytes)
	if origin.PV != nil {
		size = max(size, origin.PV.Spec.Capacity.Storage().Value())
	}
	request.Volume.Size.Required = size
	return request, nil
}

// attributesOf returns what the PVC's VolumeAttributesClass asks for.
// If that cannot be read, the disk's rates stand in.
func (p Planner) attributesOf(v v1alpha1.MovedVolume, old cloud.Disk) params.Attributes {
	if v.Claim.AttributesClass == "" {
		return params.Attributes{}
	}
	for _, class := range p.AttributesClasses {
		if class.Name == v.Claim.AttributesClass {
			if attributes, err := params.ParseAttributes(class.Parameters); err == nil {
				// One that was set after the plan is left to the resizer, which reports what it cannot do.
				if old.ID.Name != "" {
					attributes.Performance = settable(v.Target.Type, attributes.Performance)
				}
				return attributes
			}
		}
	}
	return params.Attributes{Performance: settable(v.Target.Type, settable(old.Type, old.Performance))}
}

// settable returns those of the rates that a disk of the type can be given.
func settable(diskType string, rates cloud.Performance) cloud.Performance {
	facts := cloud.LookupDiskType(diskType)
	if !facts.IOPS.Settable {
		rates.IOPS = 0
	}
	if !facts.Throughput.Settable {
		rates.ThroughputMiB = 0
	}
	return rates
}

func offers(diskType string, rates cloud.Performance) bool { return settable(diskType, rates) == rates }

// modelPV returns the PV from which the new one takes its modes, its filesystem and its mount options.
func (p Planner) modelPV(
	move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, origin Origin,
) (*corev1.PersistentVolume, error) {
	model := &corev1.PersistentVolume{}
	if origin.PV != nil {
		model = kube.AsCSI(origin.PV).DeepCopy()
	} else {
		model.Spec.AccessModes, model.Spec.MountOptions = v.Claim.AccessModes, p.Class(v.Target.Class).MountOptions
		model.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: p.DriverName}
	}
	context, err := driver.ParseVolumeContext(model.Spec.CSI.VolumeAttributes)
	if err != nil {
		return nil, fmt.Errorf("PV %s: %w", model.Name, err)
	}
	if !keepsClass(v) {
		class, _ := p.targetClass(v) // diskRequest has checked it
		context.ForceAttach = class.ForceAttach
	}
	// A disk that no pod has used yet still has to be formatted.
	hasContent := origin.Disk.UID == 0 || origin.Disk.EverAttached()
	if move.Spec.Restores() {
		backedUp := p.backedUp(move, v.Claim.Name)
		if backedUp.FSType != "" && backedUp.FSType != model.Spec.CSI.FSType {
			model.Spec.CSI.FSType = backedUp.FSType
			context = driver.VolumeContext{ForceAttach: context.ForceAttach}
		}
		model.Spec.VolumeMode, hasContent = backedUp.Spec.VolumeMode, true
	}
	context.HasContent = context.HasContent || hasContent
	model.Spec.CSI.VolumeAttributes = context.Attributes()
	return model, nil
}

func newPV(
	v v1alpha1.MovedVolume, class params.Class, disk cloud.DiskSpec, model *corev1.PersistentVolume,
) (*corev1.PersistentVolume, error) {
	made := pv.New(pv.Options{
		Name: v.Target.Volume, ClassName: v.Target.Class, Driver: model.Spec.CSI.Driver, Class: class,
		Disk: cloud.Disk{ID: swap.DiskID(v.Target), DiskSpec: disk},
	})
	made.Labels = model.Labels
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, driver.ZoneKey} {
		delete(made.Labels, key)
	}
	// It gets no attributes class: the resizer sets that once it has seen to it that the disk has the rates.
	made.Spec.AccessModes, made.Spec.VolumeMode = model.Spec.AccessModes, model.Spec.VolumeMode
	made.Spec.MountOptions, made.Spec.CSI.VolumeAttributes = model.Spec.MountOptions, model.Spec.CSI.VolumeAttributes
	made.Spec.CSI.FSType, made.Spec.CSI.ReadOnly = model.Spec.CSI.FSType, model.Spec.CSI.ReadOnly
	pvc := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{AccessModes: v.Claim.AccessModes}}
	if !volumehelper.CheckAccessModes(pvc, made) {
		return nil, fmt.Errorf("PVC %s has the access modes %v, which only an in-tree volume offers; "+
			"restore a snapshot into a new PVC instead", v.Claim.Name, v.Claim.AccessModes)
	}
	return made, nil
}
