package gce

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/api/googleapi"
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
		reply, err := c.beta(ctx, http.MethodGet, id.String(), nil)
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

func (c *Client) insertMultiWriter(ctx context.Context, id cloud.DiskID, d *computepb.Disk, requestID string) (*computepb.Operation, error) {
	body, err := protojson.Marshal(d)
	if err != nil {
		return nil, err
	}
	body = bytes.Replace(body, []byte("{"), []byte(`{"multiWriter":true,`), 1)
	reply, err := c.beta(ctx, http.MethodPost, "projects/"+id.Project+"/"+id.Scope()+"/disks?requestId="+requestID, body)
	if err != nil {
		return nil, err
	}
	op := &computepb.Operation{}
	return op, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(reply, op)
}

func (c *Client) beta(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.api.endpoint+"/compute/beta/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.api.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if err := googleapi.CheckResponse(resp); err != nil {
		return nil, err
	}
	return io.ReadAll(resp.Body)
}
