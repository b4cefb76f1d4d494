package demo

import (
	"bufio"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Sample is what the demo provisions unless it is given files.
//
//go:embed sample.yaml
var Sample string

var errTwice = errors.New("it is defined twice; remove one")

// Manifests gathers the objects that decide what is provisioned.
type Manifests struct {
	classes    []*storagev1.StorageClass
	attributes []*storagev1.VolumeAttributesClass
	claims     []*corev1.PersistentVolumeClaim
	sets       []*appsv1.StatefulSet
	// trials are the claims that the demo added for classes that had none.
	trials []*corev1.PersistentVolumeClaim
	// ignored holds the other kinds that were found.
	ignored map[string]bool
}

// Read adds the objects in a YAML or JSON file. Errors mention it as name.
func (m *Manifests) Read(name string, file io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(text) > maxFileBytes {
		return fmt.Errorf("%s is over %d MiB; keep only the classes and claims that you want to try", name, maxFileBytes>>20)
	}
	// YAML ends a line at a bare CR too, but the reader would miss the documents after one.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	documents := yamlutil.NewYAMLReader(bufio.NewReader(strings.NewReader(lines)))
	var size expansion
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = size.check(document)
		}
		if err == nil {
			err = m.add(document, "", 0)
		}
		if err != nil {
			return fmt.Errorf("%s, document %d: %w", name, number, err)
		}
	}
}

// add takes one object or list. The items of a StorageClassList and the like name no kind of their own.
func (m *Manifests) add(document []byte, itemKind string, listDepth int) error {
	var header *struct {
		Kind     string
		Metadata struct{ Name string }
		Items    []json.RawMessage
	}
	if err := yaml.Unmarshal(document, &header); err != nil {
		return fmt.Errorf("not a Kubernetes object: %w", innermost(err))
	}
	if header == nil {
		return nil // only comments
	}
	kind := cmp.Or(strings.TrimSpace(header.Kind), itemKind)
	if itemKind, isList := strings.CutSuffix(strings.ToLower(kind), "list"); isList {
		if listDepth == maxListDepth {
			return fmt.Errorf("its lists are nested more than %d deep", maxListDepth)
		}
		for _, item := range header.Items {
			if err := m.add(item, itemKind, listDepth+1); err != nil {
				return err
			}
		}
		return nil
	}
	if kind == "" {
		return errors.New("it has no kind; add one, such as kind: StorageClass")
	}
	err := m.addObject(document, kind)
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) {
		err = errors.New("a size or other quantity is not as Kubernetes writes it, such as 10Gi or 500M")
	}
	if err != nil {
		return fmt.Errorf("%s %q: %w", kind, header.Metadata.Name, innermost(err))
	}
	return nil
}

// innermost drops the libraries' account of converting YAML to JSON.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func (m *Manifests) addObject(document []byte, kind string) error {
	switch strings.ToLower(kind) {
	case "storageclass":
		return decode(document, func(class *storagev1.StorageClass) error { return addNew(&m.classes, class) })
	case "volumeattributesclass":
		return decode(document, func(class *storagev1.VolumeAttributesClass) error { return addNew(&m.attributes, class) })
	case "persistentvolumeclaim":
		return decode(document, m.addClaim)
	case "statefulset":
		return decode(document, func(set *appsv1.StatefulSet) error { return appendLimited(&m.sets, set) })
	}
	if m.ignored == nil {
		m.ignored = map[string]bool{}
	}
	m.ignored[kind] = true
	return nil
}

// decode is strict, since a misspelt field would otherwise show a disk that the user did not mean.
func decode[T any, P interface {
	*T
	metav1.Object
}](document []byte, use func(P) error) error {
	if err := checkQuantities(document); err != nil {
		return err
	}
	object := P(new(T))
	if err := yaml.UnmarshalStrict(document, object); err != nil {
		return err
	}
	object.SetName(strings.TrimSpace(object.GetName()))
	object.SetNamespace(cmp.Or(strings.TrimSpace(object.GetNamespace()), metav1.NamespaceDefault))
	if object.GetName() == "" {
		return errors.New("it has no metadata.name")
	}
	if err := checkNames(object.GetName(), object.GetNamespace()); err != nil {
		return err
	}
	return use(object)
}

func checkNames(names ...string) error {
	for _, name := range names {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("the name %q is not one that Kubernetes takes; "+
				"use lower-case letters, digits, dashes and dots", name)
		}
	}
	return nil
}

func addNew[T metav1.Object](list *[]T, object T) error {
	if _, found := named(*list, object.GetName()); found {
		return errTwice
	}
	return appendLimited(list, object)
}

func appendLimited[T any](list *[]T, object T) error {
	if len(*list) == maxObjects {
		return fmt.Errorf("the demo takes up to %d objects of this kind; remove some", maxObjects)
	}
	*list = append(*list, object)
	return nil
}

func named[T metav1.Object](list []T, name string) (object T, found bool) {
	if i := slices.IndexFunc(list, func(o T) bool { return o.GetName() == strings.TrimSpace(name) }); i >= 0 {
		return list[i], true
	}
	return object, false
}

func (m *Manifests) addClaim(claim *corev1.PersistentVolumeClaim) error {
	if m.hasClaim(claim) {
		return errTwice
	}
	if len(m.claims) == maxClaims {
		return fmt.Errorf("the demo takes up to %d claims; remove some, or lower the replicas", maxClaims)
	}
	m.claims = append(m.claims, claim)
	return nil
}

func (m *Manifests) hasClaim(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(m.claims, func(c *corev1.PersistentVolumeClaim) bool {
		return c.Name == claim.Name && c.Namespace == claim.Namespace
	})
}

// addClaimsOf makes the claims that the StatefulSet controller would: those that do not exist yet.
func (m *Manifests) addClaimsOf(set *appsv1.StatefulSet) error {
	first, replicas := 0, 1
	if set.Spec.Ordinals != nil {
		first = int(set.Spec.Ordinals.Start)
	}
	if set.Spec.Replicas != nil {
		replicas = int(*set.Spec.Replicas)
	}
	for _, template := range set.Spec.VolumeClaimTemplates {
		for i := range replicas {
			claim := template.DeepCopy()
			claim.Namespace = set.Namespace
			claim.Name = fmt.Sprintf("%s-%s-%d", strings.TrimSpace(template.Name), set.Name, first+i)
			err := checkNames(claim.Name)
			if err == nil {
				err = m.addClaim(claim)
			}
			if err != nil && !errors.Is(err, errTwice) {
				return fmt.Errorf("StatefulSet %q: %w", set.Name, err)
			}
		}
	}
	return nil
}
