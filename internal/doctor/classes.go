package doctor

import (
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

func (d *doctor) refusedClass(class *storagev1.StorageClass) *Finding {
	if !d.Serves(class) {
		return nil
	}
	_, err := state.ParseClass(class)
	return badParameters(kube.RefTo(kube.KindClass, class), err)
}

// refusedDriverClasses judges the attributes classes that the claims name or,
// with all, every attributes and snapshot class.
func (d *doctor) refusedDriverClasses(in scope, all bool) []Finding {
	named := sets.Set[string]{}
	for claim := range in.claims {
		named.Insert(ptr.Deref(claim.Spec.VolumeAttributesClassName, ""))
	}
	var findings []Finding
	for _, class := range d.AttributesClasses {
		if _, err := params.ParseAttributes(class.Parameters); err != nil && class.Driver == d.DriverName && (all || named.Has(class.Name)) {
			findings = append(findings, *badParameters(kube.Ref{Kind: kube.KindAttributesClass, Name: class.Name}, err))
		}
	}
	for _, class := range d.SnapshotClasses {
		if _, err := params.ParseSnapshotClass(class.Parameters); err != nil && class.Driver == d.DriverName && all {
			findings = append(findings, *badParameters(kube.Ref{Kind: kube.KindSnapshotClass, Name: class.Name}, err))
		}
	}
	return findings
}

func badParameters(class kube.Ref, err error) *Finding {
	if err == nil {
		return nil
	}
	return &Finding{
		Code: BadParameters, Severity: Problem, Object: class,
		Cause: fmt.Sprintf("Platter refuses every request with this class: %v.", err),
		Data:  Data{Safety: Unaffected},
		Next:  replaceClass(class, "correct it"),
	}
}

func replaceClass(class kube.Ref, change string) Step {
	return step("Save the class, "+change+", and put it back with kubectl replace --force. Existing volumes are not touched.", "kubectl get %s -o yaml", class)
}

// unknownType finds what the parser lets through, since the cloud may have newer types than Platter.
func (d *doctor) unknownType(class *storagev1.StorageClass) *Finding {
	parsed, err := state.ParseClass(class)
	if !d.Serves(class) || err != nil {
		return nil
	}
	for _, diskType := range parsed.Types() {
		if doubt := d.DoubtType(class.Name, diskType); doubt != "" {
			return &Finding{
				Code: UnknownDiskType, Severity: Warning, Object: kube.RefTo(kube.KindClass, class),
				Cause: "The class " + doubt + ". Unless that is a newer type, the cloud refuses its disks.",
				Data:  Data{Safety: Unaffected},
				Next:  replaceClass(kube.RefTo(kube.KindClass, class), "check the type's spelling"),
			}
		}
	}
	return nil
}

func (d *doctor) immediateClass(class *storagev1.StorageClass) *Finding {
	if !d.Serves(class) || kube.WaitsForPod(class) {
		return nil
	}
	return &Finding{
		Code: ImmediateBinding, Severity: Warning, Object: kube.RefTo(kube.KindClass, class),
		Cause: "The class binds immediately: a disk's zone is chosen before its pod is scheduled, and may be one where the pod cannot run.",
		Data:  Data{Safety: Unaffected},
		Next:  replaceClass(kube.RefTo(kube.KindClass, class), "set volumeBindingMode: WaitForFirstConsumer"),
	}
}

// hiddenZones finds a class whose parameters rule out a zone that the scheduler
// takes as allowed. It then picks the same node after every refusal.
func (d *doctor) hiddenZones(class *storagev1.StorageClass) *Finding {
	parsed, err := state.ParseClass(class)
	if !d.Serves(class) || !kube.WaitsForPod(class) || err != nil || len(parsed.AllowedZones) == 0 {
		return nil
	}
	offered := d.AllowedBy(class)
	var refused []string
	for _, node := range d.NodeInfos {
		if node.Zone != "" && offered.Of(node) && !slices.Contains(parsed.AllowedZones, node.Zone) {
			refused = append(refused, node.Zone)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return &Finding{
		Code: ZonesHidden, Severity: Warning, Object: kube.RefTo(kube.KindClass, class),
		Cause: fmt.Sprintf("The class's parameters allow only %s, but the scheduler does not read those. A pod that it sends to %s can stay Pending.",
			slice.And(parsed.AllowedZones), strings.Join(slice.SortedSet(refused), " or ")),
		Data: Data{Safety: Unaffected},
		Next: replaceClass(kube.RefTo(kube.KindClass, class), "list the same zones under allowedTopologies"),
	}
}

// rivalDefault speaks once for all the defaults, about the one that wins.
func (d *doctor) rivalDefault(class *storagev1.StorageClass) *Finding {
	if len(d.defaults) < 2 || class != d.defaults[0] {
		return nil
	}
	var losers []string
	for _, other := range d.defaults[1:] {
		losers = append(losers, other.Name)
	}
	return &Finding{
		Code: SeveralDefaults, Severity: Warning, Object: kube.RefTo(kube.KindClass, class),
		Cause: fmt.Sprintf("%d classes are marked as the default. %s wins over %s, because the newest does.", len(d.defaults), class.Name, slice.And(losers)),
		Data:  Data{Safety: Unaffected},
		Next: step("Leave the mark on one class.", "kubectl annotate storageclass %s %s- %s-",
			strings.Join(losers, " "), kube.DefaultClassAnnotation, kube.BetaDefaultClassAnnotation),
	}
}
