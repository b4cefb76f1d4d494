package cli

import (
	"cmp"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// Option replaces a part of what Run would set up from the command line.
type Option func(*options)

// WithClient makes the commands work on this cluster.
func WithClient(c client.Client) Option {
	return func(o *options) { o.kubeClient, o.clientGiven = c, true }
}

// WithCloud makes the commands read this cloud. The caller closes the client.
func WithCloud(c *gce.Client) Option { return func(o *options) { o.cloudClient = c } }

// client returns the plugin's one client. It reads built-in kinds as protobuf, which is much quicker than JSON.
func (o *options) client() (client.Client, error) {
	if o.kubeClient != nil {
		return o.kubeClient, nil
	}
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	o.kubeClient, err = client.New(config, client.Options{
		Scheme: kube.Scheme, Mapper: fixedMapper{}, Log: klog.Background(),
	})
	return o.kubeClient, err
}

func (o *options) restConfig() (*rest.Config, error) {
	if o.clientGiven {
		return nil, errors.New("the kubeconfig names another cluster than the client that was given")
	}
	config, err := o.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	// A client-side limit would only stretch the reading of a large cluster; the server has its own.
	config.QPS = -1
	config.UserAgent = "kubectl-platter/" + version.String()
	config.WarningHandler = rest.NewWarningWriter(o.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// clusterScoped are the kinds without a namespace that the plugin uses.
var clusterScoped = []string{
	"CSIDriver", "CSINode", "Namespace", "Node", "PersistentVolume", "SelfSubjectAccessReview", "StorageClass",
	"VolumeAttachment", "VolumeAttributesClass", "VolumeGroupSnapshotClass", "VolumeGroupSnapshotContent",
	"VolumeSnapshotClass", "VolumeSnapshotContent",
}

// fixedMapper spares every command the round trips of discovery. The client calls only RESTMapping.
// A kind that the cluster does not serve is answered with NotFound.
type fixedMapper struct{ meta.RESTMapper }

func (fixedMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	mapping := &meta.RESTMapping{GroupVersionKind: kind.WithVersion(cmp.Or(versions...)), Scope: meta.RESTScopeNamespace}
	mapping.Resource, _ = meta.UnsafeGuessKindToResource(mapping.GroupVersionKind)
	if slices.Contains(clusterScoped, kind.Kind) {
		mapping.Scope = meta.RESTScopeRoot
	}
	return mapping, nil
}
