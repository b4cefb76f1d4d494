package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
)

const getsAtOnce = 16

// DiskReader is the part of the cloud's client that a state is read through.
type DiskReader interface {
	Project() string
	Disk(ctx context.Context, id cloud.DiskID) (cloud.Disk, error)
	ProjectDisks(ctx context.Context, project string) (disks []cloud.Disk, unreachable []string, err error)
}

// Failure is a part of the cloud that could not be read.
type Failure struct {
	// What is a phrase such as "the disks of project shop".
	What string
	Err  error
}

// Err joins the failures, for a caller that cannot do without any part.
func (c Cloud) Err() error {
	errs := make([]error, len(c.Failures))
	for i, f := range c.Failures {
		errs[i] = fmt.Errorf("read %s: %w", f.What, f.Err)
	}
	return errors.Join(errs...)
}

// ListDisks lists every disk of the projects or, if none is given, of the reader's own.
func ListDisks(ctx context.Context, from DiskReader, projects ...string) Cloud {
	if len(projects) == 0 {
		projects = []string{from.Project()}
	}
	listings, errs := make([]Listing, len(projects)), make([]error, len(projects))
	var reads sync.WaitGroup
	for i, project := range projects {
		listings[i].Project = project
		reads.Go(func() { listings[i].Disks, listings[i].Unreachable, errs[i] = from.ProjectDisks(ctx, project) })
	}
	reads.Wait()
	c := Cloud{Project: from.Project()}
	for i, listing := range listings {
		if errs[i] != nil {
			c.Failures = append(c.Failures, Failure{"the disks of project " + listing.Project, errs[i]})
		} else {
			c.Listings = append(c.Listings, listing)
		}
	}
	return c
}

// GetDisks reads single disks. Every other disk stays Unchecked, and so does a multi-zone handle.
func GetDisks(ctx context.Context, from DiskReader, ids ...cloud.DiskID) Cloud {
	c := Cloud{Project: from.Project(), Lookups: map[string]*cloud.Disk{}}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(getsAtOnce)
	for _, id := range slices.DeleteFunc(slices.Clone(ids), cloud.DiskID.MultiZone) {
		reads.Go(func() error {
			id := c.withProject(id)
			disk, err := from.Disk(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				c.Lookups[id.String()] = &disk
			case cloud.KindOf(err) == cloud.NotFound:
				c.Lookups[id.String()] = nil
			default:
				c.Failures = append(c.Failures, Failure{"disk " + id.Name, err})
			}
			return nil
		})
	}
	_ = reads.Wait() // the errors are in Failures
	return c
}
