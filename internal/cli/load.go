package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// pageSize is larger than kubectl's 500: a kind's pages are read one after
// another, so from afar their number sets the time.
const pageSize = 2000

// planKinds make a plan more exact, if the user may read them.
const planKinds = state.AttributesClasses | state.SnapshotClasses | state.Deployments

// load reads the whole cluster and as much of the cloud as it can. Each string of
// unchecked names something that could not be read, and why.
func (o *options) load(ctx context.Context) (s *state.State, unchecked []string, err error) {
	_, finish, err := o.startLoad(ctx, planKinds, true)
	if err != nil {
		return nil, nil, err
	}
	return finish()
}

// loadAround is load for a command about some replicas. Of a project's disks, which may be very many, it reads theirs.
func (o *options) loadAround(ctx context.Context, targets []kube.Ref) (s *state.State, unchecked []string, err error) {
	if len(targets) == 0 {
		return o.load(ctx)
	}
	_, finish, err := o.startLoad(ctx, planKinds, false)
	if err != nil {
		return nil, nil, err
	}
	if s, unchecked, err = finish(); err != nil {
		return nil, nil, err
	}
	disks := &diskLister{options: o, only: []cloud.DiskID{}}
	defer disks.close()
	for _, target := range targets {
		replicas, _ := s.Replicas(target) // the command says so if it needs one that does not exist
		for _, replica := range replicas {
			for _, name := range replica.Claims {
				if id, ok := s.DiskOfClaim(replica.Namespace, name); ok {
					disks.only = append(disks.only, id)
				}
			}
		}
	}
	read, err := disks.finish(ctx, s)
	return s.WithCloud(read), append(uncheckedDisks(read), unchecked...), err
}

// loadObjects reads some kinds, in one namespace or with "" in all, and leaves the cloud out.
func (o *options) loadObjects(ctx context.Context, kinds state.Kind, namespace string) (*state.State, error) {
	return o.query(ctx, state.Query{Kinds: kinds, Namespace: namespace})
}

// loadWorkloads reads what tells the replicas of one namespace, and the extra kinds if it may.
func (o *options) loadWorkloads(ctx context.Context, extra state.Kind, namespace string) (*state.State, error) {
	extra |= state.Deployments
	return o.query(ctx, state.Query{Kinds: state.Workloads | extra, Optional: extra, Namespace: namespace})
}

func (o *options) query(ctx context.Context, query state.Query) (*state.State, error) {
	c, err := o.client()
	if err != nil {
		return nil, err
	}
	query.DriverName, query.PageSize = o.driverName, pageSize
	s, err := state.Load(ctx, c, query)
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w; ask for the read-only role in Platter's docs/reference/permissions.md", err)
	case errors.As(err, new(*url.Error)):
		return nil, fmt.Errorf("the cluster does not answer: %w; kubectl config get-contexts shows which one is meant", err)
	}
	return s, err
}

// finishLoad waits for the cloud, and returns what load does.
type finishLoad func() (s *state.State, unchecked []string, err error)

// startLoad returns as soon as the cluster has been read, while the cloud's much longer list goes on.
// The extra kinds, like VolumeMoves, are unchecked if they cannot be read. The caller must call finish.
func (o *options) startLoad(ctx context.Context, extra state.Kind, withCloud bool) (*state.State, finishLoad, error) {
	ctx, cancel := context.WithCancel(ctx)
	query := state.Query{Kinds: state.Scheduling | extra, Optional: state.Moves | extra, Unordered: true}
	disks := &diskLister{options: o}
	stop := func() {
		cancel()
		disks.close()
	}
	if withCloud {
		query.MayListDisks = func(nodes []corev1.Node) { disks.start(ctx, nodes) }
	}
	s, err := o.query(ctx, query)
	if err != nil {
		stop()
		return nil, nil, err
	}
	return s, func() (*state.State, []string, error) {
		defer stop()
		if !withCloud {
			return s, uncheckedKinds(s), nil
		}
		listed, err := disks.finish(ctx, s)
		return s.WithCloud(listed), append(uncheckedDisks(listed), uncheckedKinds(s)...), err
	}, nil
}

func uncheckedKinds(s *state.State) (unchecked []string) {
	for _, kind := range slices.Sorted(maps.Keys(s.Unread)) {
		if kind == state.Deployments {
			continue // they decide no verdict, and the controller reads them for its own plan
		}
		what := "the " + kind.String()
		if kind == state.Moves {
			what = "whether a move holds a PVC or disk"
		}
		unchecked = append(unchecked, fmt.Sprintf("%s (%v)", what, s.Unread[kind]))
	}
	return unchecked
}
