package gce

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"github.com/googleapis/gax-go/v2/callctx"

	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud"
)

const defaultUniverse = "googleapis.com"

type connection struct {
	http     *http.Client
	endpoint string
	outages  *outages
}

func newConnection(lifetime context.Context, config Config) (connection, error) {
	var endpoint string
	if config.Endpoint != "" {
		u, err := url.Parse(strings.TrimSpace(config.Endpoint))
		if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return connection{}, cloud.Errorf(cloud.Invalid,
				"the Compute endpoint %q is not a URL such as https://compute.googleapis.com", config.Endpoint)
		}
		endpoint = u.Scheme + "://" + u.Host
	}
	client, universe := config.HTTPClient, defaultUniverse
	switch {
	case client != nil:
	case strings.HasPrefix(endpoint, "http://"):
		// Without HTTP/2, a burst needs a connection for each call.
		client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: attemptTimeout}}
	default:
		var err error
		if client, universe, err = authenticatedClient(lifetime, config.Interactive); err != nil {
			return connection{}, cloud.Errorf(cloud.Denied, "no Google credentials: %v", err)
		}
	}
	breakers := &outages{next: cmp.Or(client.Transport, http.DefaultTransport), lifetime: lifetime}
	return connection{
		outages:  breakers,
		http:     &http.Client{Transport: &transport{base: client, outages: breakers, lifetime: lifetime}},
		endpoint: cmp.Or(endpoint, "https://compute."+universe),
	}, nil
}

func authenticatedClient(ctx context.Context, interactive bool) (client *http.Client, universe string, err error) {
	creds, err := credentials.DetectDefault(&credentials.DetectOptions{
		Scopes: []string{"https://www.googleapis.com/auth/compute"},
	})
	if err != nil {
		return nil, "", err
	}
	// The metadata server gets one second to answer this, and is often slower while a pod starts.
	// The library then goes by the variable or the default, and a key for another universe fails its first call.
	detected, err := creds.UniverseDomain(ctx)
	if err != nil && interactive {
		return nil, "", err
	}
	universe = cmp.Or(os.Getenv("GOOGLE_CLOUD_UNIVERSE_DOMAIN"), detected, defaultUniverse)
	client, err = httptransport.NewClient(&httptransport.Options{
		Credentials: creds, UniverseDomain: universe, DisableTelemetry: true,
	})
	return client, universe, err
}

// withFields asks for a partial response.
func withFields(ctx context.Context, mask string) context.Context {
	return callctx.SetHeaders(ctx, callctx.XGoogFieldMaskHeader, mask)
}

// transport supplies what the client library lacks.
type transport struct {
	base     *http.Client
	outages  *outages
	lifetime context.Context
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	var ctx context.Context
	var cancel context.CancelFunc
	if req.Context().Done() == nil { // the library's lists drop their context
		ctx, cancel = context.WithTimeout(t.lifetime, attemptTimeout)
	} else {
		ctx, cancel = context.WithCancel(req.Context())
	}
	req = req.Clone(ctx)
	req.Header.Set("User-Agent", "platter/"+version.String())
	query := req.URL.Query()
	// The discovery document promises the fields parameter, and says nothing of the header.
	if mask := req.Header.Get(callctx.XGoogFieldMaskHeader); mask != "" {
		req.Header.Del(callctx.XGoogFieldMaskHeader)
		query.Set("fields", mask)
	}
	// The API repeats paths; the library has room for one.
	if paths := query.Get("paths"); paths != "" {
		query["paths"] = strings.Split(paths, ",")
	}
	req.URL.RawQuery = query.Encode()

	resp, err := t.outages.send(req, cancel)
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

func (t *transport) CloseIdleConnections() { t.base.CloseIdleConnections() }

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
