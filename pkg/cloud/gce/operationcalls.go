package gce

import (
	"context"
	"slices"

	"cloud.google.com/go/compute/apiv1/computepb"
)

const operationFields = "name,selfLink,status,operationType,targetLink,targetId,clientOperationId,error,httpErrorStatusCode,httpErrorMessage"

// wait uses the service's own wait. The library's Operation.Wait polls instead, and notices seconds late.
func (c *Client) wait(ctx context.Context, where scope, name string) (*computepb.Operation, error) {
	return attempt(ctx, c, where.operations()+".wait", waitTimeout, func(ctx context.Context) (*computepb.Operation, error) {
		switch {
		case where.zone != "":
			return c.api.zoneOperations.Wait(ctx, &computepb.WaitZoneOperationRequest{Project: where.project, Zone: where.zone, Operation: name})
		case where.region != "":
			return c.api.regionOperations.Wait(ctx, &computepb.WaitRegionOperationRequest{Project: where.project, Region: where.region, Operation: name})
		}
		return c.api.globalOperations.Wait(ctx, &computepb.WaitGlobalOperationRequest{Project: where.project, Operation: name})
	})
}

func (s scope) operations() string {
	switch {
	case s.zone != "":
		return "zoneOperations"
	case s.region != "":
		return "regionOperations"
	}
	return "globalOperations"
}

func (c *Client) operationLister(where scope, filter *string) lister[*computepb.Operation] {
	fetch := func(ctx context.Context, size int, token string) (page[*computepb.Operation], error) {
		switch {
		case where.zone != "":
			request := &computepb.ListZoneOperationsRequest{Project: where.project, Zone: where.zone, Filter: filter}
			return pageOf(c.api.zoneOperations.List(ctx, request).InternalFetch(size, token))
		case where.region != "":
			request := &computepb.ListRegionOperationsRequest{Project: where.project, Region: where.region, Filter: filter}
			return pageOf(c.api.regionOperations.List(ctx, request).InternalFetch(size, token))
		}
		request := &computepb.ListGlobalOperationsRequest{Project: where.project, Filter: filter}
		return pageOf(c.api.globalOperations.List(ctx, request).InternalFetch(size, token))
	}
	return lister[*computepb.Operation]{where.operations() + ".list", "items(" + operationFields + ")", fetch}
}

func (c *Client) listPending(ctx context.Context, where scope, _ []string) ([]*computepb.Operation, error) {
	list, err := c.operationLister(where, new("status != DONE")).all(ctx, c)
	if causeOf(err) == filtersSpent {
		list, err = c.operationLister(where, nil).all(ctx, c)
	}
	return slices.DeleteFunc(list.items, done), err
}

// listOperationsNamed tries once, since the next poll is the retry.
func (c *Client) listOperationsNamed(ctx context.Context, where scope, endings []string) ([]*computepb.Operation, error) {
	p, err := c.operationLister(where, endsWith("name", endings)).try(ctx, c, maxPageSize, "")
	return p.items, err
}

// listOperationsOn finds the operations, finished ones too, on resources with these names anywhere in a project.
func (c *Client) listOperationsOn(ctx context.Context, project string, endings []string) (projectList[*computepb.Operation], error) {
	request := &computepb.AggregatedListGlobalOperationsRequest{Project: project, Filter: endsWith("targetLink", endings)}
	fetch := func(ctx context.Context, size int, token string) (page[*computepb.Operation], error) {
		it := c.api.globalOperations.AggregatedList(ctx, request)
		scopes, next, err := it.InternalFetch(size, token)
		reply, _ := it.Response.(*computepb.OperationAggregatedList)
		p := page[*computepb.Operation]{next: next, unreachable: scopeNames(reply.GetUnreachables())}
		for _, s := range scopes {
			p.items = append(p.items, s.Value.GetOperations()...)
		}
		return p, err
	}
	return lister[*computepb.Operation]{"globalOperations.aggregatedList", "unreachables,items/*/operations(" + operationFields + ")", fetch}.all(ctx, c)
}
