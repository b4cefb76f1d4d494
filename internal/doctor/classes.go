package doctor

import (
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/takeover"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

func classRef(class *storagev1.StorageClass) kube.Ref { return kube.RefTo(kube.KindClass, class) }

func (d *doctor) badClass(class *storagev1.StorageClass) *Finding {
	if !d.Serves(class) {
		return nil
	}
	_, err := state.ParseClass(class)
	if err == nil {
		_, err = d.AllowedZones(class)
	}
	return d.refusedOrDifferent(classRef(class), err, takeover.StorageClass(class))
}

func (d *doctor) badKeepAfterDelete(class *storagev1.StorageClass) *Finding {
	if _, _, err := recyclebin.KeepAfterDelete(class); err != nil {
		return warning(BadParameters, classRef(class), "Its released PVs never expire: %s", sentence(err.Error())).
			advise("Correct the annotation.", ShowManifest, classRef(class))
	}
	return nil
}

// badDriverClasses checks the VolumeAttributesClasses and VolumeSnapshotClasses that are in use, or all of them.
func (d *doctor) badDriverClasses(in *Scope) (findings []Finding) {
	used := sets.Set[kube.Ref]{}
	for _, claim := range in.pvcs {
		used.Insert(kube.Ref{Kind: kube.KindAttributesClass, Name: ptr.Deref(claim.Spec.VolumeAttributesClassName, "")})
	}
	for _, snapshot := range in.snapshots {
		used.Insert(kube.Ref{Kind: kube.KindSnapshotClass, Name: ptr.Deref(snapshot.Spec.VolumeSnapshotClassName, "")})
	}
	add := func(ref kube.Ref, driver string, err error, found []takeover.Difference) {
		f := d.refusedOrDifferent(ref, err, found)
		if f != nil && driver == d.DriverName && (in.wholeCluster || used.Has(ref)) {
			findings = append(findings, *f)
		}
	}
	for _, class := range d.AttributesClasses {
		_, err := params.ParseAttributes(class.Parameters)
		add(kube.Ref{Kind: kube.KindAttributesClass, Name: class.Name}, class.Driver, err,
			takeover.AttributesClass(class.Parameters))
	}
	for _, class := range d.SnapshotClasses {
		_, err := params.ParseSnapshotClass(class.Parameters)
		add(kube.Ref{Kind: kube.KindSnapshotClass, Name: class.Name}, class.Driver, err,
			takeover.SnapshotClass(class.Parameters))
	}
	return findings
}

func (d *doctor) refusedOrDifferent(class kube.Ref, err error, found []takeover.Difference) *Finding {
	if err == nil {
		return d.differences(class, found)
	}
	return adviseReplace(problem(BadParameters, class, "Platter refuses every request with this class: %s",
		sentence(err.Error())), "correct it")
}

func adviseReplace(f *Finding, change string) *Finding {
	return f.advise("Save the class, "+change+", and put it back with kubectl replace --force. "+
		"Existing volumes are not touched.", ShowManifest, f.Object)
}

// unknownDiskType finds a type that the parser lets through, since the cloud may have newer types than Platter knows.
func (d *doctor) unknownDiskType(class *storagev1.StorageClass) *Finding {
	parsed, err := state.ParseClass(class)
	if !d.Serves(class) || err != nil {
		return nil
	}
	for _, diskType := range parsed.Types() {
		if doubt := d.DoubtType(class.Name, diskType); doubt != "" {
			return adviseReplace(warning(UnknownDiskType, classRef(class),
				"The class %s. Unless that is a newer type, the cloud refuses its disks.", doubt), "check the type's spelling")
		}
	}
	return nil
}

func (d *doctor) immediateBinding(class *storagev1.StorageClass) *Finding {
	if !d.Serves(class) || kube.WaitsForPod(class) {
		return nil
	}
	return adviseReplace(warning(ImmediateBinding, classRef(class), "The class binds immediately: a disk's zone is "+
		"chosen before its pod is scheduled, and may be one where the pod cannot run."),
		"set volumeBindingMode: WaitForFirstConsumer")
}

// hiddenZones finds a class whose parameters rule out a zone that the scheduler takes as allowed. The scheduler then
// picks the same node after every refusal. With capacity tracking it learns the zones from the driver.
func (d *doctor) hiddenZones(class *storagev1.StorageClass) *Finding {
	parsed, err := state.ParseClass(class)
	zones, noZone := d.AllowedZones(class)
	if !d.Serves(class) || !kube.WaitsForPod(class) || err != nil || noZone != nil || len(parsed.AllowedZones) == 0 ||
		slices.ContainsFunc(d.CSIDrivers, func(driver storagev1.CSIDriver) bool {
			return driver.Name == d.DriverName && ptr.Deref(driver.Spec.StorageCapacity, false)
		}) {
		return nil
	}
	var hidden []string
	offered := d.AllowedBy(class)
	for _, node := range d.NodeInfos {
		if node.Zone != "" && offered.Of(node) && !slices.Contains(parsed.AllowedZones, node.Zone) {
			hidden = append(hidden, node.Zone)
		}
	}
	if len(hidden) == 0 {
		return nil
	}
	f := warning(ZonesHidden, classRef(class), "The class's parameters allow only %s, but the scheduler does not read "+
		"those. A pod that it sends to %s can stay Pending.",
		slice.And(parsed.AllowedZones), strings.Join(slice.SortedSet(hidden), " or "))
	if len(class.AllowedTopologies) > 0 {
		return f.advise("Take those zones out of allowedTopologies, which can be edited. Platter's controller does "+
			"that once a pod has been sent there, but a tool that syncs the class may undo it.", ShowManifest, f.Object)
	}
	return f.advise("List the zones under allowedTopologies. Platter's controller does that by itself when it runs.",
		AllowZones, f.Object, strings.Join(zones, `","`))
}

// severalDefaults speaks once for all the default classes, about the one that wins.
func (d *doctor) severalDefaults(class *storagev1.StorageClass) *Finding {
	if len(d.defaultClasses) < 2 || class != d.defaultClasses[0] {
		return nil
	}
	var others []string
	for _, other := range d.defaultClasses[1:] {
		others = append(others, other.Name)
	}
	return warning(SeveralDefaults, classRef(class), "%d StorageClasses are marked as the default. %s wins over %s, "+
		"because the newest does.", len(d.defaultClasses), class.Name, slice.And(others)).
		advise("Leave the mark on one class.", UnsetDefaultClass, strings.Join(others, " "))
}
