package deploy_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/test/need"
)

// Objects are compared, not text, because versions of Helm differ in their blank lines.
func TestManifestsAreWhatTheChartRenders(t *testing.T) {
	need.Programs(t, "helm", "bash")
	dependOn(t, "chart")
	fresh := t.TempDir()
	if _, err := output(exec.CommandContext(t.Context(), "../hack/manifests", fresh)); err != nil {
		t.Fatal(err)
	}
	got := decode(t, readFile(t, "manifests/platter.yaml"))
	want := decode(t, readFile(t, filepath.Join(fresh, "platter.yaml")))
	if diff := cmp.Diff(got, want); diff != "" {
		t.Errorf("deploy/manifests is stale; run make generate (-have +want):\n%s", diff)
	}
}

func TestKustomizeAddsTheNamespaceAndNamesTheImage(t *testing.T) {
	need.Programs(t, "kubectl")
	dependOn(t, "manifests")
	text, err := output(exec.CommandContext(t.Context(), "kubectl", "kustomize", "manifests"))
	if err != nil {
		t.Fatal(err)
	}
	all := decode(t, text)
	for _, name := range []string{"controller", "node"} {
		if image := all.container(t, "platter-"+name).Image; !strings.HasPrefix(image, "registry.invalid/") {
			t.Errorf("kustomization.yaml does not replace the %s's image %q", name, image)
		}
		get[*corev1.Namespace](t, all, "Namespace/"+all["ServiceAccount/platter-"+name].GetNamespace())
	}
}
