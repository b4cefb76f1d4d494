package gce

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

const maxPageSize = 500

// page is one reply to a list call.
type page[T any] struct {
	items       []T
	next        string
	unreachable []string
}

// pageFunc fetches one page. It uses an iterator's InternalFetch: Next passes
// over empty pages, and with them the zones that they report unreachable.
type pageFunc[T any] func(ctx context.Context, size int, token string) (page[T], error)

// lister is one list call with its arguments.
type lister[T any] struct {
	method string
	// fields masks the reply; the paging fields are added to it.
	fields string
	fetch  pageFunc[T]
}

func pageOf[T any](items []T, next string, err error) (page[T], error) {
	return page[T]{items: items, next: next}, err
}

// try fetches a page once. It returns when ctx ends, which the library's lists do not.
func (l lister[T]) try(ctx context.Context, c *Client, size int, token string) (page[T], error) {
	return l.tryWithin(ctx, c, attemptTimeout, size, token)
}

func (l lister[T]) tryWithin(
	ctx context.Context, c *Client, timeout time.Duration, size int, token string,
) (page[T], error) {
	return attempt(ctx, c, l.method, timeout, func(ctx context.Context) (page[T], error) {
		var result page[T]
		failed := make(chan error, 1)
		go func() {
			var err error
			result, err = l.fetch(withFields(ctx, "nextPageToken,"+l.fields), size, token)
			failed <- err
		}()
		select {
		case err := <-failed:
			return result, err
		case <-ctx.Done():
			return page[T]{}, ctx.Err()
		}
	})
}

func (l lister[T]) page(ctx context.Context, c *Client, size int, token string) (page[T], error) {
	return retry(ctx, c, func() (page[T], error) { return l.try(ctx, c, size, token) })
}

func (l lister[T]) all(ctx context.Context, c *Client) (projectList[T], error) {
	return readPages(func(token string) (page[T], error) { return l.page(ctx, c, maxPageSize, token) })
}

func readPages[T any](read func(token string) (page[T], error)) (projectList[T], error) {
	var list projectList[T]
	for token := ""; ; {
		p, err := read(token)
		if err != nil {
			return projectList[T]{}, err
		}
		list.items = append(list.items, p.items...)
		list.unreachable = append(list.unreachable, p.unreachable...)
		if token = p.next; token == "" {
			slices.Sort(list.unreachable)
			list.unreachable = slices.Compact(list.unreachable)
			return list, nil
		}
	}
}

// projectList is a whole list. An aggregated one succeeds even when it could not reach some zones.
type projectList[T any] struct {
	items []T
	// unreachable holds zones/Z and regions/R.
	unreachable []string
}

// complete fails if the list may lack something in the region or, if that is empty, anywhere.
func (l projectList[T]) complete(region string) error {
	for _, location := range l.unreachable {
		if name := lastPart(location); region == "" || name == region || inRegion(name, region) {
			return fmt.Errorf("%w, and the disk may be there", &outageError{location})
		}
	}
	return nil
}

// zoneNames returns each Z of zones/Z.
func zoneNames(locations []string) (zones []string) {
	for _, location := range locations {
		if zone, ok := strings.CutPrefix(location, "zones/"); ok {
			zones = append(zones, zone)
		}
	}
	return zones
}

// scopeNames reduces what the service reports as unreachable, which may be links, to zones/Z and regions/R.
func scopeNames(unreachable []string) []string {
	names := make([]string, len(unreachable))
	for i, text := range unreachable {
		name := lastPart(text)
		if _, err := cloud.RegionOf(name); err == nil && !strings.Contains(text, "regions/") {
			names[i] = "zones/" + name
		} else {
			names[i] = "regions/" + name
		}
	}
	return names
}
