package conformance

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/volume"
	storage "k8s.io/kubernetes/test/e2e/storage/framework"
	"k8s.io/kubernetes/test/e2e/storage/testsuites"
	"k8s.io/kubernetes/test/e2e/storage/utils"
)

// In Kubernetes 1.34, a definition in YAML cannot give the suite a VolumeGroupSnapshotClass. This one in Go does.
var _ = framework.Describe("External Storage", "[Driver: "+driverName+"] [groups]", func() {
	storage.DefineTestSuites(groupDriver{}, []func() storage.TestSuite{testsuites.InitVolumeGroupSnapshottableTestSuite})
})

const driverName = "pd.csi.storage.gke.io"

type groupDriver struct{}

func (groupDriver) GetDriverInfo() *storage.DriverInfo {
	return &storage.DriverInfo{
		Name:               driverName,
		SupportedFsType:    sets.NewString(""),
		SupportedSizeRange: volume.SizeRange{Min: "1Gi"},
		Capabilities:       map[storage.Capability]bool{storage.CapVolumeGroupSnapshot: true},
	}
}

func (groupDriver) SkipUnsupportedTest(storage.TestPattern) {}

func (d groupDriver) PrepareTest(_ context.Context, f *framework.Framework) *storage.PerTestConfig {
	f.DynamicClient = contentsAsV1beta1{f.DynamicClient}
	return &storage.PerTestConfig{Driver: d, Prefix: "external", Framework: f}
}

func (groupDriver) GetDynamicProvisionStorageClass(
	_ context.Context, config *storage.PerTestConfig, _ string,
) *storagev1.StorageClass {
	return storage.GetStorageClass(driverName, map[string]string{"type": "pd-balanced"},
		new(storagev1.VolumeBindingWaitForFirstConsumer), config.Framework.Namespace.Name)
}

// GetVolumeGroupSnapshotClass passes over the suite's only parameter, deletionPolicy, which is a field of the class.
func (groupDriver) GetVolumeGroupSnapshotClass(
	_ context.Context, config *storage.PerTestConfig, _ map[string]string,
) *unstructured.Unstructured {
	return utils.GenerateVolumeGroupSnapshotClassSpec(driverName, map[string]string{}, config.Framework.Namespace.Name)
}

// contentsAsV1beta1 shows a VolumeGroupSnapshotContent's members under the name that they had in v1beta1, which the
// spec reads. Upstream's conversion webhook would do that, but it refuses v1, which the snapshot controller uses.
type contentsAsV1beta1 struct{ dynamic.Interface }

func (c contentsAsV1beta1) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	if resource != utils.VolumeGroupSnapshotContentGVR {
		return c.Interface.Resource(resource)
	}
	resource.Version = "v1"
	return contents{c.Interface.Resource(resource)}
}

type contents struct {
	dynamic.NamespaceableResourceInterface
}

func (c contents) Get(
	ctx context.Context, name string, options metav1.GetOptions, subresources ...string,
) (*unstructured.Unstructured, error) {
	content, err := c.NamespaceableResourceInterface.Get(ctx, name, options, subresources...)
	if err != nil {
		return nil, err
	}
	members, _, _ := unstructured.NestedSlice(content.Object, "status", "volumeSnapshotInfoList") // the spec counts them
	return content, unstructured.SetNestedSlice(content.Object, members, "status", "volumeSnapshotHandlePairList")
}
