package kube

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FieldChanged returns when a writer of the field last changed the object. It is zero if managedFields does not tell.
func FieldChanged(object metav1.Object, field string) (changed metav1.Time) {
	key := []byte(`"f:` + field + `"`)
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && changed.Before(entry.Time) && bytes.Contains(entry.FieldsV1.GetRawBytes(), key) {
			changed = *entry.Time
		}
	}
	return changed
}
