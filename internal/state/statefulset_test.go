package state_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/operator/operatortest"
)

func TestEverySetThatWouldMakeAClaimIsFound(t *testing.T) {
	w := &operatortest.World{}
	for _, names := range [][3]string{
		{operatortest.Shop, "a", "b-c"}, {operatortest.Shop, "a-b", "c"}, {operatortest.Shop, "x", "d"},
		{"other", "a", "b-c"},
	} {
		w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: names[0], Name: names[2]},
			Spec: appsv1.StatefulSetSpec{
				VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: names[1]}}},
			},
		})
	}
	for claim, want := range map[string][]string{
		"a-b-c-12": {"b-c-12", "c-12"}, "a-b-c-012": nil, "a-b-c": nil, "a-d-1": nil, "c-1": nil, "a": nil,
	} {
		var got []string
		for _, m := range w.State().Makers(operatortest.Shop, claim) {
			got = append(got, m.Pod())
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", claim, got, want)
		}
	}
}
