package gce

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Only the beta API has the multiWriter field. Linking the beta library for
// one field would add megabytes, so these two requests are made by hand.

// MultiWriter reports whether a persistent disk was made for two writers. Other reads cannot tell.
func (c *Client) MultiWriter(ctx context.Context, id cloud.DiskID) (bool, error) {
	id, err := c.resolve(ctx, id)
	if err != nil {
		return false, err
	}
	return read(ctx, c, diskMethod(id.Regional(), "get"), func(ctx context.Context) (bool, error) {
		reply, err := c.request(ctx, http.MethodGet, "beta/"+id.String(), nil)
		if err != nil {
			return false, err
		}
		var disk struct {
			MultiWriter bool `json:"multiWriter"`
		}
		err = json.Unmarshal(reply, &disk)
		return disk.MultiWriter, err
	})
}

func (c *Client) insertMultiWriter(
	ctx context.Context, id cloud.DiskID, d *computepb.Disk, requestID string,
) (*computepb.Operation, error) {
	body, err := protojson.Marshal(d)
	if err != nil {
		return nil, err
	}
	body = bytes.Replace(body, []byte("{"), []byte(`{"multiWriter":true,`), 1)
	path := "beta/" + scopeOfDisk(id).path() + "/disks?requestId=" + requestID
	reply, err := c.request(ctx, http.MethodPost, path, body)
	if err != nil {
		return nil, err
	}
	op := &computepb.Operation{}
	return op, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(reply, op)
}
