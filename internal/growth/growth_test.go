package growth_test

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

func annotated(ceiling, threshold string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: "x"}
	for key, value := range map[string]string{growth.CeilingAnnotation: ceiling, growth.ThresholdAnnotation: threshold} {
		if value != "" {
			metav1.SetMetaDataAnnotation(&meta, key, value)
		}
	}
	return meta
}

func pvcWith(ceiling, threshold string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: annotated(ceiling, threshold)}
}

func TestAnnotationsAsPeopleWriteThem(t *testing.T) {
	for text, gib := range map[string]int64{
		"2Ti": 2048, " 2 TiB\n": 2048, "500gi": 500, "1.5Ti": 1536, "100GB": 93, "2048Mi": 2, "3221225472": 3,
		"off": 0, "False": 0,
	} {
		if policy, err := growth.PolicyFor(pvcWith(text, ""), nil, nil); err != nil || policy.CeilingGiB != gib {
			t.Errorf("grow-to %q gives %+v, %v; want %d GiB", text, policy, err, gib)
		}
	}
	for _, text := range []string{"85%", " 85 % ", "85"} {
		if policy, err := growth.PolicyFor(pvcWith("1Ti", text), nil, nil); err != nil || policy.Threshold != 0.85 {
			t.Errorf("grow-at %q gives %+v, %v", text, policy, err)
		}
	}
	for _, c := range [][2]string{
		{"500", ""}, {"true", ""}, {"500m", ""}, {"-1Ti", ""}, {"1e999999999", ""},
		{"1Ti", "0.8"}, {"1Ti", "100%"}, {"1Ti", "NaN"}, {"1Ti", "10Gi"},
	} {
		policy, err := growth.PolicyFor(pvcWith(c[0], c[1]), nil, nil)
		if err == nil || policy.On() || !strings.Contains(err.Error(), "of the PVC") {
			t.Errorf("%q gives %+v, %v", c, policy, err)
		}
	}
}

func TestNearestAnnotationWins(t *testing.T) {
	class := &storagev1.StorageClass{ObjectMeta: annotated("1Ti", "70%")}
	set := &appsv1.StatefulSet{ObjectMeta: annotated("2Ti", "")}
	for _, c := range []struct {
		pvc  *corev1.PersistentVolumeClaim
		set  *appsv1.StatefulSet
		want growth.Policy
	}{
		{pvcWith("", ""), nil, growth.Policy{CeilingGiB: 1024, Threshold: 0.7}},
		{pvcWith("", "90%"), set, growth.Policy{CeilingGiB: 2048, Threshold: 0.9}},
		{pvcWith("50Gi", ""), set, growth.Policy{CeilingGiB: 50, Threshold: 0.7}},
		{pvcWith("off", ""), set, growth.Policy{Threshold: 0.8}},
	} {
		if got, err := growth.PolicyFor(c.pvc, c.set, class); err != nil || got != c.want {
			t.Errorf("%v gives %+v, %v; want %+v", c.pvc.Annotations, got, err, c.want)
		}
	}
}

func TestFailingResizeIsAnObstacleThatQuotesTheCloud(t *testing.T) {
	pvc := pvcWith("1Ti", "")
	pvc.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("20Gi")}
	pvc.Status.Phase = corev1.ClaimBound
	pvc.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	class, policy := &storagev1.StorageClass{AllowVolumeExpansion: new(true)}, growth.Policy{CeilingGiB: 20}
	if obstacle := growth.FindObstacle(pvc, class, policy); obstacle != nil {
		t.Errorf("a resize that is under way is the obstacle %+v", obstacle)
	}
	pvc.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{
		Type: corev1.PersistentVolumeClaimControllerResizeError, Status: corev1.ConditionTrue,
		Message: "Quota 'SSD_TOTAL_GB' exceeded",
	}}
	obstacle := growth.FindObstacle(pvc, class, policy)
	if obstacle == nil || obstacle.Reason != growth.ResizeFailing || !strings.Contains(obstacle.Message, "SSD_TOTAL_GB") {
		t.Errorf("got %+v", obstacle)
	}
}

func TestWaitFollowsEachDiskTypesLimit(t *testing.T) {
	const h = time.Hour
	for diskType, waits := range map[string][]time.Duration{ // after growths at 0, 1 h and 9 h
		"pd-ssd":                               {0, 0, 0},
		"hyperdisk-balanced":                   {0, 3 * h, 0},
		"hyperdisk-balanced-high-availability": {0, 3 * h, 0},
		"hyperdisk-extreme":                    {4 * h, 7 * h, 4 * h},
		"hyperdisk-throughput":                 {6 * h, 11 * h, 9 * h},
	} {
		pvc := pvcWith("1Ti", "")
		for i, after := range []time.Duration{0, h, 9 * h} {
			schedule := growth.ScheduleFor(pvc, cloud.LookupDiskType(diskType), time.Unix(0, 0).Add(after))
			if schedule.Wait != waits[i] {
				t.Errorf("%s, growth %d: the wait is %s, want %s", diskType, i+1, schedule.Wait, waits[i])
			}
			pvc.Annotations[growth.HistoryAnnotation] = schedule.History
		}
	}
}

func TestOnlySustainedWritingIsExtrapolated(t *testing.T) {
	const size = 100 * cloud.GiB
	for name, c := range map[string]struct {
		// percentAt gives the use at each of 600 seconds.
		percentAt   func(second float64) float64
		least, most int64
	}{
		"idle below the threshold":       {func(float64) float64 { return 79 }, 0, 0},
		"idle at the threshold":          {func(float64) float64 { return 80 }, 125, 125},
		"one large file, and room left":  {func(s float64) float64 { return 5 + 70*min(1, max(0, s-595)) }, 0, 0},
		"one large file":                 {func(s float64) float64 { return 5 + 80*min(1, max(0, s-595)) }, 125, 145},
		"emptying":                       {func(s float64) float64 { return 99 - s/60 }, 125, 125},
		"1% a second, still mostly free": {func(s float64) float64 { return max(0, s-560) }, 0, 0},
		"1% a second, 25 seconds left":   {func(s float64) float64 { return max(0, s-525) }, 460, 480},
	} {
		var trend growth.Trend
		for second := int64(0); second <= 600; second += 2 {
			used := int64(c.percentAt(float64(second)) * size / 100)
			usage := driver.VolumeUsage{DiskBytes: size, Bytes: driver.Usage{Used: used, Available: size - used}}
			trend.Add(usage, time.Unix(second, 0))
		}
		if need := trend.Need(growth.Policy{Threshold: 0.8}, 0); need.GiB < c.least || need.GiB > c.most {
			t.Errorf("%s: it needs %+v, want %d to %d GiB", name, need, c.least, c.most)
		}
	}
}
