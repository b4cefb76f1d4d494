package gce

import (
	"cmp"
	"context"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/protobuf/proto"
)

const (
	// resultFields are all that changes when an operation ends.
	resultFields    = "name,status,endTime,error,httpErrorStatusCode,httpErrorMessage"
	operationFields = resultFields + ",selfLink,operationType,targetLink,targetId,clientOperationId,insertTime"
	newestFirst     = "creationTimestamp desc"
)

// withResult completes an operation with the resultFields of a later read.
func withResult(op, result *computepb.Operation) *computepb.Operation {
	finished := proto.CloneOf(op)
	proto.Merge(finished, result)
	return finished
}

// wait uses the service's own wait. The library's Operation.Wait polls instead, and notices seconds late.
func (c *Client) wait(ctx context.Context, where scope, name string) (*computepb.Operation, error) {
	request := func(ctx context.Context) (*computepb.Operation, error) {
		switch {
		case where.zone != "":
			return c.api.zoneOperations.Wait(ctx,
				&computepb.WaitZoneOperationRequest{Project: where.project, Zone: where.zone, Operation: name})
		case where.region != "":
			return c.api.regionOperations.Wait(ctx,
				&computepb.WaitRegionOperationRequest{Project: where.project, Region: where.region, Operation: name})
		}
		return c.api.globalOperations.Wait(ctx,
			&computepb.WaitGlobalOperationRequest{Project: where.project, Operation: name})
	}
	return attempt(ctx, c, where.operations()+".wait", waitTimeout, request)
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

// operationQuery has a filter or an order. The service refuses both together.
type operationQuery struct {
	filter  *string
	orderBy string
	// fields defaults to operationFields.
	fields string
}

func (c *Client) operationLister(where scope, query operationQuery) lister[*computepb.Operation] {
	project, filter, order := where.project, query.filter, optional(query.orderBy)
	fetch := func(ctx context.Context, size int, token string) (page[*computepb.Operation], error) {
		var it *compute.OperationIterator
		switch {
		case where.zone != "":
			it = c.api.zoneOperations.List(ctx, &computepb.ListZoneOperationsRequest{
				Project: project, Zone: where.zone, Filter: filter, OrderBy: order,
			})
		case where.region != "":
			it = c.api.regionOperations.List(ctx, &computepb.ListRegionOperationsRequest{
				Project: project, Region: where.region, Filter: filter, OrderBy: order,
			})
		default:
			it = c.api.globalOperations.List(ctx, &computepb.ListGlobalOperationsRequest{
				Project: project, Filter: filter, OrderBy: order,
			})
		}
		return pageOf(it.InternalFetch(size, token))
	}
	fields := "items(" + cmp.Or(query.fields, operationFields) + ")"
	return lister[*computepb.Operation]{where.operations() + ".list", fields, fetch}
}
