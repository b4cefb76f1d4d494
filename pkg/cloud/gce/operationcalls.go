package gce

import (
	"context"
	"net/url"

	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/protobuf/proto"
)

const (
	// resultFields are all that changes when an operation ends.
	resultFields    = "name,status,endTime,error/errors(code,message),httpErrorStatusCode,httpErrorMessage"
	operationFields = resultFields + ",selfLink,operationType,targetLink,targetId,clientOperationId,insertTime"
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

// The queries for a list of operations. The service refuses an order together with a filter.
var (
	newestFirst = url.Values{"orderBy": {"creationTimestamp desc"}}
	onlyRunning = url.Values{"filter": {"status != DONE"}}
)

// listedOperation has the operationFields.
type listedOperation struct {
	Name                *string          `json:"name"`
	Status              string           `json:"status"`
	EndTime             *string          `json:"endTime"`
	Error               *computepb.Error `json:"error"`
	HTTPErrorStatusCode *int32           `json:"httpErrorStatusCode"`
	HTTPErrorMessage    *string          `json:"httpErrorMessage"`
	SelfLink            *string          `json:"selfLink"`
	OperationType       *string          `json:"operationType"`
	TargetLink          *string          `json:"targetLink"`
	TargetID            *uint64          `json:"targetId,string"`
	ClientOperationID   *string          `json:"clientOperationId"`
	InsertTime          *string          `json:"insertTime"`
}

func (o *listedOperation) operation() *computepb.Operation {
	return &computepb.Operation{
		Name: o.Name, Status: new(computepb.Operation_Status(computepb.Operation_Status_value[o.Status])),
		EndTime: o.EndTime, Error: o.Error, HttpErrorStatusCode: o.HTTPErrorStatusCode, HttpErrorMessage: o.HTTPErrorMessage,
		SelfLink: o.SelfLink, OperationType: o.OperationType, TargetLink: o.TargetLink, TargetId: o.TargetID,
		ClientOperationId: o.ClientOperationID, InsertTime: o.InsertTime,
	}
}

func (c *Client) operationLister(where scope, query url.Values, fields string) lister[*computepb.Operation] {
	return lister[*computepb.Operation]{
		method: where.operations() + ".list",
		fields: "items(" + fields + ")",
		fetch:  fetchList(c, where, "operations", query, (*listedOperation).operation),
	}
}
