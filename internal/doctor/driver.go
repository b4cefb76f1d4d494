package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
)

// absentDrivers speaks once of each driver that the claims need and that no node runs.
func (d *doctor) absentDrivers(in scope) []Finding {
	needed := sets.Set[string]{}
	for claim := range in.claims {
		needed.Insert(d.driverOf(claim))
	}
	var findings []Finding
	for name := range needed.Delete("") {
		if d.runsNowhere(name) {
			findings = append(findings, Finding{
				Code: DriverMissing, Severity: Problem, Object: kube.Ref{Kind: kube.KindDriver, Name: name},
				Cause: "No node runs the driver. Running pods keep their disks, but no pod with one of its claims can start or finish stopping.",
				Data:  Data{Safety: Unaffected},
				Next:  step("Install the driver, or see why its node pods do not run.", "kubectl get daemonsets -A"),
			})
		}
	}
	return findings
}

// driverOf returns the driver of the claim's disk, made or still to be made, or "" if it is no disk's claim.
func (d *doctor) driverOf(claim *corev1.PersistentVolumeClaim) string {
	if volume := d.BoundVolume(claim); volume != nil {
		if _, isDisk := kube.DiskID(volume); isDisk {
			return kube.AsCSI(volume).Spec.CSI.Driver
		}
	} else if class := d.ClassOf(claim); class != nil && d.Serves(class) {
		return d.DriverName
	}
	return ""
}

// runsNowhere goes by what the kubelets record. Without any such record, nothing is known.
func (d *doctor) runsNowhere(driver string) bool {
	absent, known := d.absent[driver]
	if known {
		return absent
	}
	for _, node := range d.NodeInfos {
		if record := d.CSINode(node.Name); record != nil {
			absent = !registered(record, driver)
			if !absent {
				break
			}
		}
	}
	d.absent[driver] = absent
	return absent
}

func (d *doctor) driverNotOnNode(driver string, node *scheduling.NodeInfo) *Finding {
	if record := d.CSINode(node.Name); record == nil || registered(record, driver) {
		return nil
	}
	return &Finding{
		Code:  DriverMissing,
		Cause: "The pod is on " + node.Name + ", where the driver " + driver + " is not running.",
		Next:  step("See why the driver's pod is not there, or not ready.", "kubectl get pods -A --field-selector spec.nodeName=%s", node.Name),
	}
}

func registered(record *storagev1.CSINode, driver string) bool {
	return slices.ContainsFunc(record.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
}
