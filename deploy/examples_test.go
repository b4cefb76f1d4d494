package deploy_test

import (
	"path/filepath"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

const defaultClassKey = "storageclass.kubernetes.io/is-default-class"

func examples(t *testing.T) objects {
	t.Helper()
	paths, _ := filepath.Glob("examples/*.yaml")
	var text []byte
	for _, path := range paths {
		text = append(append(text, readFile(t, path)...), "---\n"...)
	}
	return decode(t, text)
}

func TestExampleClassesWaitForAPodAndAreNotTheDefault(t *testing.T) {
	all := examples(t)
	get[*storagev1.StorageClass](t, all, "StorageClass/platter-balanced")
	for key, o := range all {
		class, ok := o.(*storagev1.StorageClass)
		if !ok {
			continue
		}
		if class.Provisioner != cloud.DefaultDriverName ||
			*class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer || class.Annotations[defaultClassKey] != "" {
			t.Errorf("%s: provisioner %s, binding %s, annotations %v",
				key, class.Provisioner, *class.VolumeBindingMode, class.Annotations)
		}
	}
}

func TestTheDriverAcceptsTheExamplesParameters(t *testing.T) {
	for key, o := range examples(t) {
		var err error
		switch class := o.(type) {
		case *storagev1.StorageClass:
			_, err = params.ParseClass(class.Parameters)
		case *storagev1.VolumeAttributesClass:
			_, err = params.ParseAttributes(class.Parameters)
		}
		if err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}
