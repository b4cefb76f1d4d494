// Package deploy_test checks what the chart renders, the manifests and the examples.
package deploy_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/test/need"
)

type object interface {
	runtime.Object
	metav1.Object
}

// objects are keyed by "Kind/name".
type objects map[string]object

// helmTemplate renders a release, in a namespace of the same name, with values in YAML.
func helmTemplate(t *testing.T, release, values string) ([]byte, error) {
	t.Helper()
	need.Programs(t, "helm")
	dependOn(t, "chart")
	helm := exec.CommandContext(t.Context(), "helm", "template", release, "chart", "--namespace",
		release, "--kube-version=1.34.0", "--values=-")
	helm.Stdin = strings.NewReader(values)
	return output(helm)
}

func render(t *testing.T, release, values string) objects {
	t.Helper()
	text, err := helmTemplate(t, release, "image: example.com/platter:1\n"+values)
	if err != nil {
		t.Fatal(err)
	}
	return decode(t, text)
}

func output(cmd *exec.Cmd) ([]byte, error) {
	text, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, errors.New(string(exit.Stderr))
	}
	return text, err
}

// dependOn reads a folder, since go test caches a result unless the test itself read what changed.
func dependOn(t *testing.T, folder string) {
	t.Helper()
	if err := os.CopyFS(t.TempDir(), os.DirFS(folder)); err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// decode refuses unknown fields in Kubernetes' own kinds, and two objects of one name.
func decode(t *testing.T, text []byte) objects {
	t.Helper()
	all := objects{}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		o, err := decodeOne(document)
		if err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		} else if o == nil {
			continue
		}
		key := o.GetObjectKind().GroupVersionKind().Kind + "/" + o.GetName()
		if all[key] != nil {
			t.Fatalf("there are two of %s", key)
		}
		all[key] = o
	}
}

var strict = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

// decodeOne returns nil for a document of comments.
func decodeOne(document []byte) (object, error) {
	var loose unstructured.Unstructured
	if err := yaml.UnmarshalStrict(document, &loose.Object); err != nil || loose.Object == nil {
		return nil, err
	}
	if !scheme.Scheme.Recognizes(loose.GroupVersionKind()) {
		return &loose, nil
	}
	typed, _, err := strict.Decode(document, nil, nil)
	if err != nil {
		return nil, err
	}
	return typed.(object), nil
}

func get[T object](t *testing.T, all objects, key string) T {
	t.Helper()
	o, ok := all[key].(T)
	if !ok {
		t.Fatalf("there is no %s", key)
	}
	return o
}

// pods returns each workload's pod template, by the workload's name.
func (all objects) pods() map[string]corev1.PodTemplateSpec {
	pods := map[string]corev1.PodTemplateSpec{}
	for _, o := range all {
		switch workload := o.(type) {
		case *appsv1.Deployment:
			pods[o.GetName()] = workload.Spec.Template
		case *appsv1.DaemonSet:
			pods[o.GetName()] = workload.Spec.Template
		}
	}
	return pods
}

func (all objects) container(t *testing.T, name string) corev1.Container {
	t.Helper()
	for _, pod := range all.pods() {
		for _, container := range pod.Spec.Containers {
			if container.Name == name {
				return container
			}
		}
	}
	t.Fatalf("there is no container %s", name)
	return corev1.Container{}
}
