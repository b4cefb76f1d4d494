package cli

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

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
		client, err := gce.New(ctx, gce.Config{Project: project, Endpoint: o.computeEndpoint})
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

// loadCloud lists the disks of projects, of which the first is the
// driver's. What the cloud does not answer is unchecked, and no error.
func (o *options) loadCloud(ctx context.Context, projects []string) (disks state.Cloud, unchecked []string, err error) {
	disks.Project = projects[0]
	client, err := o.connectCloud(ctx, disks.Project)
	if cloud.KindOf(err) == cloud.Denied {
		return disks, []string{"the disks in the cloud " + withAdvice(err)}, nil
	} else if err != nil {
		return disks, nil, err
	}
	defer client.Close()

	listings, errs := o.listProjects(ctx, client, projects)
	for i, listing := range listings {
		if errs[i] != nil {
			unchecked = append(unchecked, "the disks of project "+listing.Project+" "+withAdvice(errs[i]))
			continue
		}
		disks.Listings = append(disks.Listings, listing)
		if len(listing.Unreachable) > 0 {
			unchecked = append(unchecked, fmt.Sprintf("the disks of project %s in %s (no answer from there)", listing.Project, strings.Join(listing.Unreachable, ", ")))
		}
	}
	return disks, unchecked, ctx.Err()
}

// listProjects gives the cloud no longer than --request-timeout, if that is set.
func (o *options) listProjects(ctx context.Context, client *gce.Client, projects []string) ([]state.Listing, []error) {
	if config, err := o.restConfig(); err == nil && config.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, config.Timeout)
		defer cancel()
	}
	listings, errs := make([]state.Listing, len(projects)), make([]error, len(projects))
	var reads sync.WaitGroup
	for i, project := range projects {
		listings[i].Project = project
		reads.Go(func() { listings[i].Disks, listings[i].Unreachable, errs[i] = client.ProjectDisks(ctx, project) })
	}
	reads.Wait()
	return listings, errs
}

func withAdvice(err error) string {
	if cloud.KindOf(err) == cloud.Denied {
		return fmt.Sprintf("(%v). To check them, run gcloud auth application-default login as someone with compute.disks.list", err)
	}
	return fmt.Sprintf("(%v)", err)
}
