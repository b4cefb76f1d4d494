package fakecluster

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// subresource serves status and eviction.
type subresource struct {
	client.SubResourceClient
	api apiClient
}

func (a apiClient) Status() client.SubResourceWriter { return subresource{api: a} }

func (a apiClient) SubResource(string) client.SubResourceClient { return subresource{api: a} }

func (s subresource) Create(
	ctx context.Context, pod, eviction client.Object, options ...client.SubResourceCreateOption,
) error {
	o := ptr.Deref(eviction.(*policyv1.Eviction).DeleteOptions, metav1.DeleteOptions{})
	o.DryRun = append(o.DryRun, (&client.SubResourceCreateOptions{}).ApplyOptions(options).DryRun...)
	return s.api.delete(ctx, "evict", pod, &o)
}

func (s subresource) Update(ctx context.Context, object client.Object, o ...client.SubResourceUpdateOption) error {
	return s.api.write(ctx, object, nil, true, (&client.SubResourceUpdateOptions{}).ApplyOptions(o).DryRun != nil)
}

func (s subresource) Patch(
	ctx context.Context, object client.Object, patch client.Patch, o ...client.SubResourcePatchOption,
) error {
	return s.api.write(ctx, object, patch, true, (&client.SubResourcePatchOptions{}).ApplyOptions(o).DryRun != nil)
}
