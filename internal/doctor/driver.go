package doctor

import (
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
)

// sidecars gives, by what goes before the driver's name in its Lease, each sidecar of a driver's controller.
var sidecars = map[string]string{
	"":                             "provisioner",
	"external-attacher-leader-":    "attacher",
	"external-resizer-":            "resizer",
	"external-snapshotter-leader-": "snapshotter",
}

// missingDrivers speaks once of each driver that the PVCs need, and whose node plugin or controller does not run.
func (d *doctor) missingDrivers(in *Scope) (findings []Finding) {
	needed := sets.Set[string]{}
	for _, claim := range in.pvcs {
		needed.Insert(d.driverOf(claim))
	}
	for name := range needed.Delete("") {
		ref := kube.Ref{Kind: kube.KindDriver, Name: name}
		if d.runsNowhere(name) {
			findings = append(findings, *problem(DriverMissing, ref, "No node runs the driver. Running pods keep their "+
				"disks, but no pod with one of its PVCs can start or finish stopping.").
				advise("Install the driver, or see why its node pods do not run.", ListControllers))
		} else if stopped := d.stoppedSidecars(name); len(stopped) > 0 {
			findings = append(findings, *problem(ControllerNotRunning, ref, "The driver's %s last renewed its Lease over "+
				"a minute ago. Running pods keep their disks, but what needs it will wait.", slice.And(stopped)).
				advise("See why the driver's controller does not run. If you removed that sidecar, delete its Lease.",
					ListControllers))
		}
	}
	return findings
}

// stoppedSidecars goes by Leases. Without one nothing is known: GKE runs its own driver's controller out of sight.
func (d *doctor) stoppedSidecars(driver string) (stopped []string) {
	for prefix, sidecar := range sidecars {
		if lapsed, _ := d.LeaseLapsed(prefix + strings.ReplaceAll(driver, ".", "-")); lapsed {
			stopped = append(stopped, sidecar)
		}
	}
	return slice.SortedSet(stopped)
}

// recoveryRuns reports whether commands that need the recovery controller would work.
func (d *doctor) recoveryRuns() bool { return d.Served(state.Moves) && !d.RecoveryStopped() }

// driverOf returns the driver of the PVC's disk, made or still to be made, or "" if the PVC is not for a disk.
func (d *doctor) driverOf(claim *pvc) string {
	if volume := d.BoundVolume(claim); volume != nil {
		if isDisk(volume) {
			return kube.AsCSI(volume).Spec.CSI.Driver
		}
	} else if class := d.ClassOf(claim); class != nil && d.Serves(class) {
		return d.DriverName
	}
	return ""
}

// registeredDrivers goes by what the kubelets record. It is nil if there is no such record.
func registeredDrivers(s *state.State) (drivers sets.Set[string]) {
	for i := range s.CSINodes {
		if s.Node(s.CSINodes[i].Name) == nil {
			continue
		}
		if drivers == nil {
			drivers = sets.Set[string]{}
		}
		for _, driver := range s.CSINodes[i].Spec.Drivers {
			drivers.Insert(driver.Name)
		}
	}
	return drivers
}

func (d *doctor) runsNowhere(driver string) bool {
	return driver != "" && d.drivers != nil && !d.drivers.Has(driver)
}

func (d *doctor) driverNotOnNode(pod *scheduling.PodInfo) *Finding {
	record := d.CSINode(pod.Node.Name)
	for _, v := range pod.Volumes {
		if record == nil || !v.IsDisk {
			continue
		}
		name := kube.AsCSI(v.PV).Spec.CSI.Driver
		named := func(driver storagev1.CSINodeDriver) bool { return driver.Name == name }
		if !slices.ContainsFunc(record.Spec.Drivers, named) && !d.runsNowhere(name) {
			return problem(DriverMissing, podRef(pod.Pod), "The pod is on %s, where the driver %s is not running.",
				pod.Node.Name, name).withData(d.dataOf(v.PV)).
				advise("See why the driver's pod is not there, or not ready.", ListPodsOnNode, pod.Node.Name)
		}
	}
	return nil
}
