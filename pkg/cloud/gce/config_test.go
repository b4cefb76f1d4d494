package gce

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/platter-csi/platter/pkg/emulator"
)

// serveEmulator also points the metadata client at it, and reports whether a request carried credentials.
func serveEmulator(t *testing.T) (url string, sawCredentials *atomic.Bool) {
	t.Helper()
	e := emulator.New(emulator.Config{})
	sawCredentials = new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			sawCredentials.Store(true)
		}
		e.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(e.Close)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	return server.URL, sawCredentials
}

func loadConfig(t *testing.T, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gce.conf")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return LoadConfig(t.Context(), path)
}

func TestCloudConfigAsPeopleSaveIt(t *testing.T) {
	serveEmulator(t)
	const clean = "[global]\nproject-id = mine\nzone = europe-west1-b\n"
	for _, text := range []string{
		clean,
		strings.ReplaceAll(clean, "\n", "\r"),
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))(t),
		"; ours\n[ Global ]\n  Project-ID=\"mine\"  # billing\n\tZONE = Europe-West1-B ; " +
			"near\ntoken-url = nil\nmultizone\nnode-tags = a\nnode-tags = b\n[other]\nzone = x\n",
	} {
		if got, err := loadConfig(t, text); err != nil || got.Project != "mine" || got.Zone != "europe-west1-b" {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	if got, err := loadConfig(t, "[global]\nproject-id = mine\n"); err != nil ||
		got.Project != "mine" || got.Zone != emulator.DefaultZone {
		t.Errorf("the zone should come from the metadata server: got %+v, %v", got, err)
	}
	for text, cause := range map[string]string{
		"project-id = mine\n[global]\n": "[global]", "[globl]\nproject-id = mine\n": "[global]",
		"[global]\nproject_id = mine\n": "project_id", "[global]\nproject-id mine\n": "project-id mine",
		clean + "token-url = https://example.com\n": "token-url",
	} {
		if _, err := loadConfig(t, text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %s named", text, err, cause)
		}
	}
}

func TestPlainHTTPGetsNoCredentials(t *testing.T) {
	url, sawCredentials := serveEmulator(t)
	config := must(LoadConfig(t.Context(), ""))(t)
	config.Endpoint = url + "/compute/v1/"
	client := must(New(t.Context(), config))(t)
	defer client.Close()
	if zones := must(client.Zones(t.Context()))(t); len(zones) == 0 || sawCredentials.Load() {
		t.Errorf("zones %v, credentials sent: %t", zones, sawCredentials.Load())
	}
}
