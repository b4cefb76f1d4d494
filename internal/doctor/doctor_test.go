package doctor_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/internal/usage"
)

const (
	zoneA, zoneB, zoneC = statetest.ZoneA, statetest.ZoneB, statetest.ZoneC
	project, namespace  = statetest.Project, statetest.Namespace
)

var (
	now, justNow, longAgo = statetest.Now, statetest.JustNow, statetest.LongAgo
	defaultMark           = map[string]string{kube.DefaultClassAnnotation: "true"}
)

// world is a cluster in which the recovery controller runs.
type world struct {
	*statetest.World
	usage usage.Report
}

func newWorld(cluster *statetest.World) *world {
	w := &world{World: cluster}
	w.lease(state.RecoveryLease, justNow)
	return w
}

func meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), CreationTimestamp: longAgo}
}

func (w *world) lease(name string, renewed metav1.Time) {
	w.Leases = append(w.Leases, coordinationv1.Lease{
		ObjectMeta: meta(name), Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed.Time}},
	})
}

func (w *world) warn(object metav1.Object, reason, message string) {
	if object.GetUID() == "" {
		object.SetUID(types.UID("uid-" + object.GetName()))
	}
	w.Events = append(w.Events, corev1.Event{
		InvolvedObject: corev1.ObjectReference{UID: object.GetUID()},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message, LastTimestamp: justNow,
	})
}

func setCondition(
	pvc *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType, since metav1.Time, message string,
) {
	pvc.Status.Conditions = append(pvc.Status.Conditions, corev1.PersistentVolumeClaimCondition{
		Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: since, Message: message,
	})
}

func (w *world) diagnose(t testing.TB, namespace string, targets ...kube.Ref) []doctor.Finding {
	t.Helper()
	s := w.State()
	scope, err := doctor.NewScope(s, namespace, targets)
	if err != nil {
		t.Fatal(err)
	}
	return doctor.Diagnose(s, scope, w.usage)
}

// findingCase is a world with the nodes a1 and b1, and the only finding in it, if any.
type findingCase struct {
	name  string
	build func(*world)
	code  doctor.Code
	data  doctor.Safety
	// text is in the cause, the data's detail, the advice or the command.
	text string
}

var findingCases = slices.Concat(dataCases, placeCases, nodeCases, classCases, spaceCases, snapshotCases, moveCases)

// documented returns the severities that the manual gives each finding.
func documented(t *testing.T) map[doctor.Code]string {
	page, err := os.ReadFile("../../docs/reference/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := map[doctor.Code]string{}
	for _, list := range regexp.MustCompile(`(?s)A \*\*(\w+)\*\*.*?\n\n`).FindAllStringSubmatch(string(page), -1) {
		for _, code := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(list[0], -1) {
			rows[doctor.Code(code[1])] += list[1] + " "
		}
	}
	return rows
}

func TestFindings(t *testing.T) {
	severities := documented(t)
	for _, c := range findingCases {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(statetest.NewWorld("a1", "b1"))
			c.build(w)
			findings := w.diagnose(t, "")
			if len(findings) != min(len(c.code), 1) {
				t.Fatalf("got %+v, want only %q", findings, c.code)
			}
			for _, f := range findings {
				text := f.Cause + f.Data.Detail + f.Next.Advice + f.Next.Command
				if f.Code != c.code || f.Data.Safety != c.data || !strings.Contains(text, c.text) {
					t.Errorf("got %+v, want %s with data %s and the text %q", f, c.code, c.data, c.text)
				}
				if f.Cause == "" || f.Next.Advice == "" || f.Next.Command == "" || strings.Contains(text, "%!") {
					t.Errorf("%+v lacks a cause or a next step, or is garbled", f)
				}
				if !strings.Contains(severities[f.Code], string(f.Severity)) {
					t.Errorf("%s is a %s, and docs/reference/findings.md says %q", f.Code, f.Severity, severities[f.Code])
				}
			}
		})
	}
}

func TestEveryAdvisedCommandForANamespacedObjectNamesTheNamespace(t *testing.T) {
	namespaced := regexp.MustCompile(`^kubectl (platter |.* ` +
		`(pod|pvc|statefulset|deployment|volumemove|volume(group)?snapshot|snapshotschedule|resourcequota|pdb)s?[/ ])`)
	checked := 0
	for _, c := range findingCases {
		w := newWorld(statetest.NewWorld("a1", "b1"))
		c.build(w)
		for _, f := range w.diagnose(t, "") {
			if command := f.Next.Command + " "; namespaced.MatchString(command) {
				checked++
				if !strings.Contains(command, " -n "+namespace+" ") && !strings.Contains(command, " -A ") {
					t.Errorf("%s: %q lacks -n %s", c.name, command, namespace)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no command was checked")
	}
}

func TestEveryDocumentedFindingHasACase(t *testing.T) {
	for code := range documented(t) {
		if !slices.ContainsFunc(findingCases, func(c findingCase) bool { return c.code == code }) {
			t.Errorf("no case gives %s", code)
		}
	}
}

func TestMoveIsAProblemOnceItFails(t *testing.T) {
	for reason, want := range map[v1alpha1.Reason]doctor.Severity{
		v1alpha1.CreatingDisk: doctor.Note, v1alpha1.Retrying: doctor.Problem, v1alpha1.CloudRefused: doctor.Problem,
	} {
		w := newWorld(statetest.NewWorld("a1"))
		w.move(v1alpha1.Copying, reason)
		// The pod is gone, and can still be asked about.
		findings := w.diagnose(t, namespace, kube.Ref{Kind: kube.KindPod, Namespace: namespace, Name: "db-0"})
		if len(findings) != 1 || findings[0].Severity != want {
			t.Errorf("%s: got %+v, want one %s", reason, findings, want)
		}
	}
}

func TestScopeLimitsFindings(t *testing.T) {
	w := newWorld(statetest.NewWorld("a1"))
	w.StatefulSet("db", 2)
	w.WaitingFor(zoneA).Lost()
	w.Claim("data-db-1", zoneA).Disk = nil // a replica without a pod
	w.Pod("other-0", "", "1", "absent")
	w.Class("unused", map[string]string{"typ": "pd-ssd"})
	for _, c := range []struct{ namespace, targets, want string }{
		{namespace, "pod/db-0", "[ClaimLost]"},
		{namespace, "pvc/data-db-1", "[DiskGone]"},
		{namespace, "pvc/absent", "[ClaimMissing]"},
		{namespace, "statefulset/db", "[ClaimLost DiskGone]"},
		{namespace, "pod/other-0 pod/db-0 pvc/data-db-0", "[ClaimLost ClaimMissing]"},
		{namespace, "", "[ClaimLost DiskGone ClaimMissing]"},
		{"kube-system", "", "[]"},
		{"", "", "[BadParameters ClaimLost DiskGone ClaimMissing]"},
	} {
		var targets []kube.Ref
		for target := range strings.FieldsSeq(c.targets) {
			kind, name, _ := strings.Cut(target, "/")
			targets = append(targets, kube.Ref{Kind: kube.Kind(kind), Namespace: c.namespace, Name: name})
		}
		var codes []doctor.Code
		for _, f := range w.diagnose(t, c.namespace, targets...) {
			codes = append(codes, f.Code)
		}
		if got := fmt.Sprint(codes); got != c.want {
			t.Errorf("%q in %q: got %s, want %s", c.targets, c.namespace, got, c.want)
		}
	}
	absent := []kube.Ref{{Kind: kube.KindPod, Namespace: "kube-system", Name: "db-0"}}
	if _, err := doctor.NewScope(w.State(), "kube-system", absent); err == nil {
		t.Error("a pod that does not exist passed as healthy")
	}
}

// BenchmarkDiagnose times the reasoning alone, with ten PVCs a node.
func BenchmarkDiagnose(b *testing.B) {
	for _, nodes := range []int{1000, 10_000} {
		run := func(name string, cluster *statetest.World) {
			b.Run(fmt.Sprintf("%s/%d nodes", name, nodes), func(b *testing.B) {
				w := newWorld(cluster)
				for b.Loop() {
					w.diagnose(b, "")
				}
			})
		}
		run("healthy", statetest.LargeWorld(nodes))
		run("a zone lost", statetest.LargeWorld(nodes).LoseZone())
		run("a zone moves", statetest.LargeWorld(nodes).LoseZone().MoveZone())
	}
}
