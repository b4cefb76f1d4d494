package state

import (
	"cmp"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// Kind is a kind of object or, joined with |, a set of kinds.
type Kind uint32

// To add a kind, add a constant here, a field to Objects and a row to resources.
const (
	Namespaces Kind = 1 << iota
	Nodes
	Pods
	Claims
	Volumes
	CSINodes
	Classes
	Attachments
	StatefulSets
	Deployments
	Budgets
	Moves
	AttributesClasses
	SnapshotClasses
	Snapshots
	SnapshotContents
	GroupSnapshots
	Schedules
	CSIDrivers
	WarningEvents
	Leases
	TemplateBackups
)

// TemplateBackupLabel marks a ConfigMap that holds a StatefulSet while package claimtemplate replaces it.
// Its value is the UID of the old StatefulSet.
const TemplateBackupLabel = v1alpha1.Group + "/replaces-statefulset"

const (
	// Workloads are the kinds that tell which pod uses which PVC, and who holds it.
	Workloads = Pods | Claims | StatefulSets | Moves
	// Scheduling adds what the scheduler and the eviction API weigh.
	Scheduling = Workloads | Namespaces | Nodes | Volumes | CSINodes | Classes | Attachments | Budgets
)

// resource says how to read one kind.
type resource struct {
	kind Kind
	name string
	// extension is set for a kind that a cluster need not serve.
	extension bool
	// clusterScoped kinds are read whole, whatever the query's namespace.
	clusterScoped bool
	// after is a kind whose list has to begin first.
	after   Kind
	options []client.ListOption
	pages   pages
}

var resources = []resource{
	{kind: Namespaces, name: "namespaces", clusterScoped: true,
		pages: typed(func(o *Objects, l *corev1.NamespaceList) { add(&o.Namespaces, l.Items) })},
	{kind: Nodes, name: "nodes", clusterScoped: true,
		pages: typed(func(o *Objects, l *corev1.NodeList) { add(&o.Nodes, l.Items) })},
	{kind: Pods, name: "pods",
		pages: typed(func(o *Objects, l *corev1.PodList) { add(&o.Pods, l.Items) })},
	{kind: Claims, name: "persistentvolumeclaims",
		pages: typed(func(o *Objects, l *corev1.PersistentVolumeClaimList) { add(&o.Claims, l.Items) })},
	// In the other order, a PVC that was bound in between would seem to have lost its PV.
	{kind: Volumes, name: "persistentvolumes", clusterScoped: true, after: Claims,
		pages: typed(func(o *Objects, l *corev1.PersistentVolumeList) { add(&o.Volumes, l.Items) })},
	{kind: CSINodes, name: "csinodes", clusterScoped: true,
		pages: typed(func(o *Objects, l *storagev1.CSINodeList) { add(&o.CSINodes, l.Items) })},
	{kind: Classes, name: "storageclasses", clusterScoped: true,
		pages: typed(func(o *Objects, l *storagev1.StorageClassList) { add(&o.Classes, l.Items) })},
	{kind: Attachments, name: "volumeattachments", clusterScoped: true,
		pages: typed(func(o *Objects, l *storagev1.VolumeAttachmentList) { add(&o.Attachments, l.Items) })},
	{kind: StatefulSets, name: "statefulsets",
		pages: typed(func(o *Objects, l *appsv1.StatefulSetList) { add(&o.StatefulSets, l.Items) })},
	{kind: Deployments, name: "deployments",
		pages: typed(func(o *Objects, l *appsv1.DeploymentList) { add(&o.Deployments, l.Items) })},
	{kind: Budgets, name: "poddisruptionbudgets",
		pages: typed(func(o *Objects, l *policyv1.PodDisruptionBudgetList) { add(&o.Budgets, l.Items) })},
	{kind: Moves, name: "volumemoves", extension: true,
		pages: typed(func(o *Objects, l *v1alpha1.VolumeMoveList) { add(&o.Moves, l.Items) })},
	{kind: AttributesClasses, name: "volumeattributesclasses", clusterScoped: true, extension: true,
		pages: driverClasses("storage.k8s.io/v1", "VolumeAttributesClassList",
			func(o *Objects) *[]DriverClass { return &o.AttributesClasses })},
	{kind: SnapshotClasses, name: "volumesnapshotclasses", clusterScoped: true, extension: true,
		pages: driverClasses("snapshot.storage.k8s.io/v1", "VolumeSnapshotClassList",
			func(o *Objects) *[]DriverClass { return &o.SnapshotClasses })},
	{kind: Snapshots, name: "volumesnapshots", extension: true,
		pages: typed(func(o *Objects, l *snapshotv1.VolumeSnapshotList) { add(&o.Snapshots, l.Items) })},
	{kind: SnapshotContents, name: "volumesnapshotcontents", clusterScoped: true, extension: true, after: Snapshots,
		pages: typed(func(o *Objects, l *snapshotv1.VolumeSnapshotContentList) { add(&o.SnapshotContents, l.Items) })},
	{kind: GroupSnapshots, name: "volumegroupsnapshots", extension: true,
		pages: typed(func(o *Objects, l *groupv1.VolumeGroupSnapshotList) { add(&o.GroupSnapshots, l.Items) })},
	{kind: Schedules, name: "snapshotschedules", extension: true,
		pages: typed(func(o *Objects, l *v1alpha1.SnapshotScheduleList) { add(&o.Schedules, l.Items) })},
	{kind: CSIDrivers, name: "csidrivers", clusterScoped: true,
		pages: typed(func(o *Objects, l *storagev1.CSIDriverList) { add(&o.CSIDrivers, l.Items) })},
	// The three reasons that are left out are the commonest by far, and say nothing that a pod's status does not.
	{kind: WarningEvents, name: "events",
		options: selectFields("type=Warning,reason!=FailedScheduling,reason!=Unhealthy,reason!=BackOff"),
		pages:   typed(func(o *Objects, l *corev1.EventList) { add(&o.Events, l.Items) })},
	// A controller's Lease is in the namespace of its own installation.
	{kind: Leases, name: "leases", clusterScoped: true,
		options: selectFields("metadata.namespace!=" + corev1.NamespaceNodeLease),
		pages:   typed(func(o *Objects, l *coordinationv1.LeaseList) { add(&o.Leases, l.Items) })},
	{kind: TemplateBackups, name: "configmaps", options: []client.ListOption{client.HasLabels{TemplateBackupLabel}},
		pages: typed(func(o *Objects, l *corev1.ConfigMapList) { add(&o.TemplateBackups, l.Items) })},
}

func selectFields(selector string) []client.ListOption {
	return []client.ListOption{client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie(selector)}}
}

// String names the first kind of the set, as kubectl does.
func (k Kind) String() string {
	for _, r := range resources {
		if k&r.kind != 0 {
			return r.name
		}
	}
	return "nothing"
}

// pages returns an empty list, and a function that stores its items once it has been filled.
type pages func(*Objects) (page client.ObjectList, store func())

func typed[L any, P interface {
	*L
	client.ObjectList
}](store func(*Objects, P)) pages {
	return func(o *Objects) (client.ObjectList, func()) {
		page := P(new(L))
		return page, func() { store(o, page) }
	}
}

func add[T any](items *[]T, page []T) {
	if len(*items) == 0 {
		*items = page
		return
	}
	*items = append(*items, page...)
}

// driverClasses reads either of two kinds that differ only in what they call the driver.
func driverClasses(apiVersion, kind string, field func(*Objects) *[]DriverClass) pages {
	return func(o *Objects) (client.ObjectList, func()) {
		page := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": apiVersion, "kind": kind}}
		return page, func() {
			for _, item := range page.Items {
				// The API server has checked the fields' types.
				driver, _, _ := unstructured.NestedString(item.Object, "driver")
				driverName, _, _ := unstructured.NestedString(item.Object, "driverName")
				parameters, _, _ := unstructured.NestedStringMap(item.Object, "parameters")
				class := DriverClass{Name: item.GetName(), Driver: cmp.Or(driver, driverName), Parameters: parameters}
				*field(o) = append(*field(o), class)
			}
		}
	}
}
