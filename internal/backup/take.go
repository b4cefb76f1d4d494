package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
)

// CheckName returns an error unless the name can be that of a backup.
func CheckName(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%.80q cannot name a backup: use at most 63 lower-case letters, digits and dashes", name)
	}
	return nil
}

// Source is a PVC to back up. PV is nil if the caller may not read PVs.
type Source struct {
	PVC *corev1.PersistentVolumeClaim
	PV  *corev1.PersistentVolume
}

// Plan is the backup of one replica before it is taken.
type Plan struct {
	Record
	Namespace string `json:"namespace"`
	// Class is a VolumeGroupSnapshotClass or, for one PVC, a VolumeSnapshotClass. Empty is the default one.
	Class string `json:"class,omitempty"`

	sources []Source
}

// NewPlan checks that the PVCs can be backed up together. It fills in the record's replica and claims.
func NewPlan(record Record, unit Unit, classes Classes) (Plan, error) {
	if err := cmp.Or(CheckName(record.Name), unit.Obstacle); err != nil {
		return Plan{}, err
	}
	sources := slices.SortedFunc(slices.Values(unit.Sources), func(a, b Source) int {
		return strings.Compare(a.PVC.Name, b.PVC.Name)
	})
	plan := Plan{Record: record, Namespace: sources[0].PVC.Namespace, sources: sources}
	plan.Replica, plan.Claims = unit.Replica, nil
	for _, source := range sources {
		claim, err := source.record()
		if err != nil {
			return Plan{}, err
		}
		plan.Claims = append(plan.Claims, claim)
	}
	var err error
	plan.Class, err = classes.choose(plan.ClaimNames())
	return plan, err
}

func (s Source) record() (Claim, error) {
	pvc := s.PVC
	switch {
	case pvc.DeletionTimestamp != nil:
		return Claim{}, fmt.Errorf("PVC %s is being deleted; adopt it first", pvc.Name)
	case pvc.Status.Phase != corev1.ClaimBound:
		return Claim{}, fmt.Errorf("PVC %s is not bound to a volume", pvc.Name)
	case s.PV != nil && s.PV.Spec.CSI == nil:
		return Claim{}, fmt.Errorf("PVC %s has an in-tree PV, and Kubernetes takes snapshots only of CSI volumes; "+
			"move it to a class of the CSI driver", pvc.Name)
	}
	claim := Claim{
		Name: pvc.Name, VolumeName: pvc.Spec.VolumeName, Spec: unboundSpec(pvc.Spec),
		Labels: without(pvc.Labels, isGroupLabel), Annotations: without(pvc.Annotations, isSystemAnnotation),
	}
	if size, ok := pvc.Status.Capacity[corev1.ResourceStorage]; ok {
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: size}
	}
	if s.PV != nil {
		claim.describeVolume(s.PV)
	}
	return claim, nil
}

func (c *Claim) describeVolume(pv *corev1.PersistentVolume) {
	if csi := pv.Spec.CSI; csi != nil {
		c.VolumeHandle, c.FSType, c.Zones = csi.VolumeHandle, csi.FSType, kube.VolumeZones(pv)
	}
}

// ObjectName is the name of the snapshot object. A backup's name has no dot, so no two backups share one.
func (r Record) ObjectName() string {
	name := r.Name + "." + r.Replica
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return r.Name + "." + digest(r.Replica)
	}
	return name
}

func digest(text string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(text))) }

// groupLabel is particular to this set of PVCs, so backups of other sets that overlap it do not disturb it.
func (r Record) groupLabel() string {
	return groupLabelPrefix + digest(strings.Join(r.ClaimNames(), " "))
}

// Take creates the snapshot object, or returns the one that an earlier try created.
func (p Plan) Take(ctx context.Context, c client.Client) (Backup, error) {
	if len(p.Claims) > 1 {
		if err := p.labelPVCs(ctx, c); err != nil {
			return Backup{}, err
		}
	}
	object := p.object()
	err := c.Create(ctx, object)
	if apierrors.IsAlreadyExists(err) {
		object.SetAnnotations(nil) // a read adds to the map that it is given
		err = c.Get(ctx, client.ObjectKeyFromObject(object), object)
	}
	if err != nil {
		return Backup{}, err
	}
	b, ok := FromSnapshot(object)
	if !ok || !slices.Equal(b.ClaimNames(), p.ClaimNames()) || object.GetDeletionTimestamp() != nil {
		return Backup{}, fmt.Errorf("the name %s is taken by a snapshot of other PVCs, or by one that is being deleted",
			object.GetName())
	}
	return b, nil
}

func (p Plan) labelPVCs(ctx context.Context, c client.Client) error {
	label := p.groupLabel()
	for _, source := range p.sources {
		if source.PVC.Labels[label] == "true" {
			continue
		}
		pvc := source.PVC.DeepCopy()
		metav1.SetMetaDataLabel(&pvc.ObjectMeta, label, "true")
		if err := c.Patch(ctx, pvc, client.MergeFrom(source.PVC)); err != nil {
			return fmt.Errorf("label PVC %s: %w", pvc.Name, err)
		}
	}
	return nil
}

// object has no owner, so that no deletion of a schedule or of a workload takes a backup with it.
func (p Plan) object() client.Object {
	meta := metav1.ObjectMeta{Namespace: p.Namespace, Name: p.ObjectName(), Labels: map[string]string{NameLabel: p.Name}}
	if p.Schedule != "" {
		meta.Labels[ScheduleLabel] = p.Schedule
	}
	var class *string
	if p.Class != "" {
		class = &p.Class
	}
	var object client.Object = &snapshotv1.VolumeSnapshot{ObjectMeta: meta, Spec: snapshotv1.VolumeSnapshotSpec{
		Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &p.Claims[0].Name},
		VolumeSnapshotClassName: class,
	}}
	if len(p.Claims) > 1 {
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{p.groupLabel(): "true"}}
		object = &groupv1.VolumeGroupSnapshot{ObjectMeta: meta, Spec: groupv1.VolumeGroupSnapshotSpec{
			Source:                       groupv1.VolumeGroupSnapshotSource{Selector: selector},
			VolumeGroupSnapshotClassName: class,
		}}
	}
	writeAnnotation(object, recordAnnotation, p.Record)
	return object
}
