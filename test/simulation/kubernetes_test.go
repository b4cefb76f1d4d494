package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
)

// kubernetes holds the objects that the sweep reads.
type kubernetes struct {
	// fails says whether a read fails now.
	fails func() bool

	mu      sync.Mutex
	volumes map[string]cluster.Volume
	// uncached names the PVs that the informers have missed.
	uncached map[string]bool
	// claims and contents name the PVCs and VolumeSnapshotContents that exist.
	claims, contents map[string]bool
	// retaining names the PVCs whose class has the policy Retain.
	retaining map[string]bool
	// deletedRetained only grows.
	deletedRetained []cluster.Volume
}

func newKubernetes(fails func() bool) *kubernetes {
	return &kubernetes{
		fails: fails, volumes: map[string]cluster.Volume{}, retaining: map[string]bool{},
		uncached: map[string]bool{}, claims: map[string]bool{}, contents: map[string]bool{},
	}
}

func (k *kubernetes) change(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
}

func (k *kubernetes) addVolume(volume cluster.Volume) {
	k.change(func() { k.volumes[volume.Name] = volume })
}

func (k *kubernetes) deleteVolume(name string) {
	k.change(func() {
		// Where the class retains, the disk must stay even if no controller sees the PV go, so none does.
		if volume := k.volumes[name]; volume.Retained && !k.retaining[name] {
			k.deletedRetained = append(k.deletedRetained, volume)
		}
		delete(k.volumes, name)
	})
}

// kubernetesClient is one controller's view. It sees only the deletions since it started.
type kubernetesClient struct {
	*kubernetes
	deletionsSeen int
}

func (k *kubernetes) connect() *kubernetesClient {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &kubernetesClient{k, len(k.deletedRetained)}
}

// ask answers from the objects, unless the API server fails.
func ask[T any](k *kubernetesClient, answer func() T) (result T, err error) {
	if k.fails() {
		return result, errors.New("the API server does not answer")
	}
	k.change(func() { result = answer() })
	return result, nil
}

func (k *kubernetesClient) CachedVolumes() (cached []cluster.Volume) {
	k.change(func() {
		cached = slices.DeleteFunc(slices.Collect(maps.Values(k.volumes)), func(v cluster.Volume) bool {
			return k.uncached[v.Name]
		})
	})
	return cached
}

func (k *kubernetesClient) Volumes(context.Context) ([]cluster.Volume, error) {
	return ask(k, func() []cluster.Volume { return slices.Collect(maps.Values(k.volumes)) })
}

func (k *kubernetesClient) DeletedRetainedVolumes() (deleted []cluster.Volume) {
	k.change(func() {
		deleted, k.deletionsSeen = slices.Clone(k.deletedRetained[k.deletionsSeen:]), len(k.deletedRetained)
	})
	return deleted
}

func (k *kubernetesClient) ClaimRetains(_ context.Context, _, claim string) (bool, error) {
	return ask(k, func() bool { return k.claims[claim] && k.retaining[claim] })
}

func (k *kubernetesClient) ClaimMayUse(_ context.Context, _, claim, _ string) (bool, error) {
	return ask(k, func() bool { return k.claims[claim] })
}

func (k *kubernetesClient) SnapshotContentExists(_ context.Context, name string) (bool, error) {
	return ask(k, func() bool { return k.contents[name] })
}
