package deploy_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
)

// everything turns on each optional part of the chart.
const everything = `
cloudConfig: "[global]\r\nproject-id = shop\r\n"
driver: {capacityTracking: true}
monitoring: {podMonitor: true, prometheusRule: true, labels: {release: prometheus}}
recovery: {enabled: true, keySecret: key, recreate: true, failOver: true, namespaces: [db], storageClasses: [ssd]}
controller:
  keySecret: key
  extraLabels: {team: db, cost-centre: 4000000}
`

func TestPodsFindWhatTheyName(t *testing.T) {
	for _, values := range []string{"", everything} {
		all := render(t, "platter", values)
		for name, pod := range all.pods() {
			wanted := []string{"ServiceAccount/" + pod.Spec.ServiceAccountName, "PriorityClass/" + pod.Spec.PriorityClassName}
			var volumes, mounts []string
			for _, volume := range pod.Spec.Volumes {
				volumes = append(volumes, volume.Name)
				if volume.ConfigMap != nil {
					wanted = append(wanted, "ConfigMap/"+volume.ConfigMap.Name)
				}
			}
			for _, container := range pod.Spec.Containers {
				for _, mount := range container.VolumeMounts {
					mounts = append(mounts, mount.Name)
				}
			}
			for _, key := range wanted {
				get[object](t, all, key)
			}
			if diff := cmp.Diff(set(volumes), set(mounts)); diff != "" {
				t.Errorf("%s (-volumes +mounts):\n%s", name, diff)
			}
		}
	}
}

func set(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func TestEveryPortIsDistinctSoThatPodsCanShareAHostNetwork(t *testing.T) {
	owners := map[int32]string{}
	for _, pod := range render(t, "platter", everything).pods() {
		for _, container := range pod.Spec.Containers {
			port := container.Ports[0].ContainerPort
			if owner, taken := owners[port]; taken {
				t.Errorf("%s and %s both use port %d", owner, container.Name, port)
			}
			owners[port] = container.Name
		}
	}
}

func TestOnlyTheNodePluginIsPrivileged(t *testing.T) {
	for name, pod := range render(t, "platter", everything).pods() {
		for _, container := range pod.Spec.Containers {
			context := container.SecurityContext
			if !*context.ReadOnlyRootFilesystem {
				t.Errorf("%s can write its root filesystem", container.Name)
			}
			if name == "platter-node" {
				continue
			}
			if !*pod.Spec.SecurityContext.RunAsNonRoot || context.Privileged != nil || *context.AllowPrivilegeEscalation ||
				pod.Spec.HostNetwork {
				t.Errorf("%s is privileged", container.Name)
			}
		}
	}
}

func TestNodePluginIsOneContainerWithRoomForFsck(t *testing.T) {
	containers := render(t, "platter", "").pods()["platter-node"].Spec.Containers
	if len(containers) != 1 {
		t.Fatalf("got %d containers, want 1", len(containers))
	}
	if limit, limited := containers[0].Resources.Limits[corev1.ResourceMemory]; limited {
		t.Errorf("a memory limit of %v would get fsck killed on some disk", &limit)
	}
}

func TestControllerToleratesTheTaintThatItRemoves(t *testing.T) {
	pod := render(t, "platter", "controller: {tolerations: []}").pods()["platter-controller"]
	want := []corev1.Toleration{{Key: cloud.DefaultDriverName + "/not-ready", Operator: corev1.TolerationOpExists}}
	if diff := cmp.Diff(want, pod.Spec.Tolerations[:1]); diff != "" {
		t.Error(diff)
	}
}

func TestNoAccountReadsSecretsOrUsesWildcards(t *testing.T) {
	for key, o := range render(t, "platter", everything) {
		var rules []rbacv1.PolicyRule
		switch role := o.(type) {
		case *rbacv1.Role:
			rules = role.Rules
		case *rbacv1.ClusterRole:
			rules = role.Rules
		}
		for _, rule := range rules {
			if words := slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs); slices.Contains(words, "*") ||
				slices.Contains(words, "secrets") {
				t.Errorf("%s allows %v", key, words)
			}
		}
	}
}

func TestAReleaseUnderAnotherDriverNameSharesNothing(t *testing.T) {
	first, second := render(t, "platter", ""), render(t, "trial", "driverName: trial.example.com")
	for key, o := range second {
		if first[key] != nil {
			t.Errorf("both releases have %s", key)
		}
		if text, _ := json.Marshal(o); strings.Contains(string(text), cloud.DefaultDriverName) {
			t.Errorf("%s still names the default driver", key)
		}
	}
	get[*storagev1.CSIDriver](t, second, "CSIDriver/trial.example.com")
}

func TestRecoveryInstallsWithoutTheDriverOrItsAlerts(t *testing.T) {
	all := render(t, "platter", "driver: {enabled: false}\nrecovery: {enabled: true}\nmonitoring: {prometheusRule: true}")
	get[object](t, all, "Deployment/platter-recovery")
	for key, o := range all {
		component := o.GetLabels()["app.kubernetes.io/component"]
		if slices.Contains([]string{"controller", "node", "driver"}, component) {
			t.Errorf("%s belongs to the driver", key)
		}
	}
	text, _ := json.Marshal(get[object](t, all, "PrometheusRule/platter-monitoring"))
	if rules := string(text); strings.Contains(rules, "PlatterControllerDown") ||
		!strings.Contains(rules, "PlatterMoveStuck") {
		t.Errorf("got the rules %s", rules)
	}
}

func TestCapacityTrackingIsAllOnOrAllOff(t *testing.T) {
	for values, want := range map[string]bool{"": false, "driver: {capacityTracking: true}": true} {
		all := render(t, "platter", values)
		advertised := *get[*storagev1.CSIDriver](t, all, "CSIDriver/"+cloud.DefaultDriverName).Spec.StorageCapacity
		published := slices.Contains(all.container(t, "csi-provisioner").Args, "--enable-capacity")
		allowed := slices.ContainsFunc(get[*rbacv1.Role](t, all, "Role/platter-controller").Rules,
			func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.Resources, "csistoragecapacities")
			})
		if advertised != want || published != want || allowed != want {
			t.Errorf("%q: advertised %t, published %t, allowed %t; want all %t", values, advertised, published, allowed, want)
		}
	}
}

func TestRecoveryControllerGetsEveryFlagThatShapesADisk(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	new(provision.Defaults).AddFlags(flags)
	var shared []string
	flags.VisitAll(func(f *flag.Flag) { shared = append(shared, "--"+f.Name+"=x") })
	all := render(t, "platter", everything+"  extraArgs: [--v=5, "+strings.Join(shared, ", ")+"]")
	args := all.container(t, "platter-recovery").Args
	for _, want := range append(shared, "--extra-labels=cost-centre=4000000,team=db") {
		if !slices.Contains(args, want) {
			t.Errorf("%q is not in %q", want, args)
		}
	}
	if slices.Contains(args, "--v=5") {
		t.Errorf("a flag that only the driver has is in %q", args)
	}
}

func TestValuesReachTheControllerUnchanged(t *testing.T) {
	all := render(t, "platter", everything+"  clusterName: ''\n  extraArgs: ['--extra-tags=a/b/c: #d']")
	args := all.container(t, "platter-controller").Args
	for _, want := range []string{
		"--cluster-name=", "--extra-labels=cost-centre=4000000,team=db", "--extra-tags=a/b/c: #d",
		"--cloud-config=/etc/platter/gce.conf",
	} {
		if !slices.Contains(args, want) {
			t.Errorf("%q is not in %q", want, args)
		}
	}
	config := get[*corev1.ConfigMap](t, all, "ConfigMap/platter-cloud-config")
	if got := config.Data["gce.conf"]; got != "[global]\r\nproject-id = shop\r\n" {
		t.Errorf("gce.conf is %q", got)
	}
}

func TestKubeletDirMovesEveryKubeletPath(t *testing.T) {
	text, _ := json.Marshal(render(t, "platter", "node: {kubeletDir: /data/kubelet/}").pods()["platter-node"])
	if pod := string(text); strings.Contains(pod, "/var/lib/kubelet") || !strings.Contains(pod, `"/data/kubelet/pods"`) {
		t.Errorf("got %s", pod)
	}
}

func TestAClassIsTheDefaultOnlyIfAsked(t *testing.T) {
	all := render(t, "platter",
		"storageClasses: {plain: {}, fast: {default: true, parameters: {provisioned-iops-on-create: 3000}}}")
	for name, want := range map[string]string{"plain": "", "fast": "true"} {
		class := get[*storagev1.StorageClass](t, all, "StorageClass/"+name)
		if got := class.Annotations[defaultClassKey]; got != want ||
			*class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer {
			t.Errorf("%s: default %q, binding %s", name, got, *class.VolumeBindingMode)
		}
	}
}

func TestTheSchedulerIsToldAClassesZones(t *testing.T) {
	all := render(t, "platter", `storageClasses:
  open: {parameters: {type: pd-ssd, allowed-zones: " "}}
  listed: {reclaimPolicy: Retain, parameters: {Zones: "US-central1-a , us-central1-b,us-central1-a,"}}
  own: {parameters: {zone: us-central1-a}, allowedTopologies: [{matchLabelExpressions: [{key: pool, values: [db]}]}]}`)
	for name, want := range map[string]string{
		"open": "[]", "listed": "[{[{topology.gke.io/zone [us-central1-a us-central1-b]}]}]", "own": "[{[{pool [db]}]}]",
	} {
		if got := fmt.Sprint(get[*storagev1.StorageClass](t, all, "StorageClass/"+name).AllowedTopologies); got != want {
			t.Errorf("%s has the topologies %s, want %s", name, got, want)
		}
	}
}

func TestNullRemovesAClass(t *testing.T) {
	if render(t, "platter", "storageClasses: {old: null}")["StorageClass/old"] != nil {
		t.Error("the class is still there")
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"{}":                                                 "--set image=",
		"{image: x, controler: {}}":                          "controler",
		"{image: x, controller: {replica: 3}}":               "replica",
		"{image: x, driverName: Not_A_Name}":                 "driverName",
		"{image: x, node: {kubeletDir: relative}}":           "kubeletDir",
		"{image: x, node: {extraArgs: [v=4]}}":               "extraArgs",
		"{image: x, sidecars: {attacher: {enabled: false}}}": "attacher",
	} {
		if _, err := helmTemplate(t, "platter", values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", values, err, want)
		}
	}
}

// docs/reference/chart.md lists each program's flags, and has its own test against the programs.
func TestProgramsGetOnlyFlagsThatTheyKnow(t *testing.T) {
	all, reference := render(t, "platter", everything), string(readFile(t, "../docs/reference/chart.md"))
	for name := range all.pods() {
		_, known, _ := strings.Cut(reference, "`"+name+"` takes ")
		known, _, _ = strings.Cut(known, "\n")
		for _, arg := range all.container(t, name).Args {
			flag, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
			if !strings.Contains(known, "`--"+flag+"`") {
				t.Errorf("%s has no flag %s", name, arg)
			}
		}
	}
}
