package gce

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// connectWithMetadata makes a client whose only credentials are those of a metadata server that answers as told.
func connectWithMetadata(t *testing.T, answer http.HandlerFunc) (*Client, error) {
	t.Helper()
	metadata, compute := httptest.NewServer(answer), httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(metadata.Close)
	t.Cleanup(compute.Close)
	t.Setenv("GCE_METADATA_HOST", metadata.Listener.Addr().String())
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("HOME", t.TempDir())
	client, err := New(t.Context(), Config{Project: "sandbox", Zone: emulator.DefaultZone, Endpoint: compute.URL})
	if err == nil {
		t.Cleanup(client.Close)
	}
	return client, err
}

func TestMissingWorkloadIdentityBindingIsDenied(t *testing.T) {
	client := must(connectWithMetadata(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Unable to generate access token; IAM returned 403 Forbidden", http.StatusForbidden)
	}))(t)
	_, err := client.Disk(t.Context(), cloud.DiskID{Project: "sandbox", Zone: emulator.DefaultZone, Name: "data"})
	wantKind(t, err, cloud.Denied)
	if !strings.Contains(err.Error(), "Workload Identity") {
		t.Errorf("the likely cause is missing from: %v", err)
	}
}

func TestSlowMetadataServerDoesNotStopTheStart(t *testing.T) {
	_, err := connectWithMetadata(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	check(t, err)
}
