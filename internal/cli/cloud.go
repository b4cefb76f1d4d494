package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// credentialsTimeout bounds the search for credentials. Its last resort is the
// metadata server, for which some networks let it wait long.
const credentialsTimeout = 3 * time.Second

// connectCloud returns a client whose home is project. The caller closes it.
func (o *options) connectCloud(ctx context.Context, project string) (*gce.Client, error) {
	type result struct {
		client *gce.Client
		err    error
	}
	// The library's search takes no context, so it is left behind; an unused client holds nothing.
	done := make(chan result, 1)
	go func() {
		client, err := gce.New(ctx, gce.Config{Project: project, Endpoint: o.computeEndpoint, Interactive: true})
		done <- result{client, err}
	}()
	select {
	case r := <-done:
		return r.client, r.err
	case <-time.After(credentialsTimeout):
		return nil, cloud.Errorf(cloud.Denied, "no Google credentials were found in %s", credentialsTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// diskLister lists the disks of every project that the cluster uses.
type diskLister struct {
	*options
	// only, unless it is nil, has the disks to read one by one instead.
	only []cloud.DiskID
	// opened is the client that close has to close, if any.
	opened  *gce.Client
	running sync.WaitGroup
	// early is the listing of the driver's project, which began before the cluster had been read.
	early state.Cloud
	err   error
}

// start begins with the driver's project, if the nodes or --project tell which that is.
func (l *diskLister) start(ctx context.Context, nodes []corev1.Node) {
	if projects, err := state.Projects(nodes, nil, l.project); err == nil {
		l.running.Go(func() { l.early, l.err = l.list(ctx, projects[0], projects[:1]) })
	}
}

// finish adds the projects that only PVs name. What the cloud does not answer is a Failure, and no error.
func (l *diskLister) finish(ctx context.Context, s *state.State) (state.Cloud, error) {
	l.running.Wait()
	projects, err := state.Projects(s.Nodes, s.Volumes, l.project)
	if err != nil {
		return state.Cloud{Failures: []state.Failure{{What: wholeCloud, Err: fmt.Errorf("%w; give --project", err)}}}, nil
	}
	home := projects[0]
	if l.early.Project != "" {
		projects = projects[1:]
		if l.err != nil || len(projects) == 0 || (l.opened == nil && l.cloudClient == nil) {
			return l.early, l.err
		}
	}
	rest, err := l.list(ctx, home, projects)
	rest.Listings = append(l.early.Listings, rest.Listings...)
	rest.Failures = append(l.early.Failures, rest.Failures...)
	return rest, err
}

const wholeCloud = "the disks in the cloud"

// list gives the cloud no longer than --request-timeout, if that is set.
func (l *diskLister) list(ctx context.Context, home string, projects []string) (_ state.Cloud, err error) {
	if l.cloudClient == nil && l.opened == nil {
		l.opened, err = l.connectCloud(ctx, home)
	}
	if cloud.KindOf(err) == cloud.Denied {
		return state.Cloud{Project: home, Failures: []state.Failure{{What: wholeCloud, Err: err}}}, nil
	} else if err != nil {
		return state.Cloud{Project: home}, err
	}
	limited := ctx
	if timeout, err := clientcmd.ParseTimeout(*l.kube.Timeout); err == nil && timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	from := cmp.Or(l.cloudClient, l.opened)
	listed := state.GetDisks(limited, from, l.only...)
	// The one permission that the plugin asks for is to list.
	if l.only == nil || cloud.KindOf(listed.Err()) == cloud.Denied {
		listed = state.ListDisks(limited, from, projects...)
	}
	listed.Project = home
	return listed, ctx.Err()
}

func (l *diskLister) close() {
	l.running.Wait()
	if l.opened != nil {
		l.opened.Close()
	}
}

func uncheckedDisks(listed state.Cloud) (unchecked []string) {
	for _, failure := range listed.Failures {
		unchecked = append(unchecked, failure.What+" "+withAdvice(failure.Err))
	}
	for _, listing := range listed.Listings {
		if len(listing.Unreachable) > 0 {
			unchecked = append(unchecked, fmt.Sprintf("the disks of project %s in %s (no answer from there)",
				listing.Project, strings.Join(listing.Unreachable, ", ")))
		}
	}
	return unchecked
}

func withAdvice(err error) string {
	if cloud.KindOf(err) == cloud.Denied {
		return fmt.Sprintf("(%v). To check them, run gcloud auth application-default login "+
			"as someone with compute.disks.list", err)
	}
	return fmt.Sprintf("(%v)", err)
}
