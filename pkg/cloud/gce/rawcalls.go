package gce

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/api/googleapi"
)

// request calls the API without the library. The path follows /compute/, and starts with the version.
func (c *Client) request(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.api.endpoint+"/compute/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	for _, mask := range callctx.HeadersFromContext(ctx)[callctx.XGoogFieldMaskHeader] {
		req.Header.Set(callctx.XGoogFieldMaskHeader, mask)
	}
	resp, err := c.api.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if err := googleapi.CheckResponse(resp); err != nil {
		return nil, err
	}
	reply := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<20)+bytes.MinRead))
	_, err = reply.ReadFrom(resp.Body)
	return reply.Bytes(), err
}

// requestPage returns the text of a listReply.
func (c *Client) requestPage(
	ctx context.Context, where scope, collection string, query url.Values, size int, token string,
) ([]byte, error) {
	paging := url.Values{"maxResults": {strconv.Itoa(size)}}
	if token != "" {
		paging.Set("pageToken", token)
	}
	maps.Copy(paging, query)
	return c.request(ctx, http.MethodGet, "v1/"+where.path()+"/"+collection+"?"+paging.Encode(), nil)
}

type listReply[Item any] struct {
	Items         []Item `json:"items"`
	NextPageToken string `json:"nextPageToken"`
}

// fetchList reads the pages of a scope's collection into a small struct, and converts each item. It serves the
// lists that are read all the time, on which the library's decoder would take most of the controller's processor time.
func fetchList[Item, T any](
	c *Client, where scope, collection string, query url.Values, convert func(*Item) T,
) pageFunc[T] {
	return func(ctx context.Context, size int, token string) (page[T], error) {
		text, err := c.requestPage(ctx, where, collection, query, size, token)
		if err != nil {
			return page[T]{}, err
		}
		var reply listReply[*Item]
		if err := json.Unmarshal(text, &reply); err != nil {
			return page[T]{}, err
		}
		items := make([]T, len(reply.Items))
		for i, item := range reply.Items {
			items[i] = convert(item)
		}
		return page[T]{items: items, next: reply.NextPageToken}, nil
	}
}
