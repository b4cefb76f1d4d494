package sandbox_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/test/need"
)

func TestADriverGetsNoCredentialsAndItsFailureIsShown(t *testing.T) {
	need.Programs(t, "sh", "env")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "/secret")
	t.Setenv("KUBERNETES_SERVICE_HOST", "secret")
	s, err := sandbox.Start(sandbox.Config{})
	if err != nil {
		t.Fatal(err)
	}
	driver := sandbox.Driver{Controller: []string{"sh", "-c", `echo "$@"; env; exit 3`, "sh"}}
	_, err = s.StartController(t.Context(), driver)
	message := fmt.Sprint(errors.Join(err, s.Close()))
	for _, want := range []string{
		"did not start", "exit status 3", "--compute-endpoint=" + s.ComputeURL, "GCE_METADATA_HOST=" + s.MetadataHost,
	} {
		if !strings.Contains(message, want) {
			t.Errorf("%q is missing from: %s", want, message)
		}
	}
	if strings.Contains(message, "secret") || strings.Contains(message, "\nHOME=") {
		t.Errorf("the driver saw too much: %s", message)
	}
}
