package doctor

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/driver"
)

// Step is what to do next. A word in capitals in its command is for the user to fill in.
type Step struct {
	Advice  string `json:"advice"`
	Action  Action `json:"action"`
	Command string `json:"command"`
}

// Action names a kind of command. A finding can advise no other than these, and
// TestEveryAdvisedCommandWorks in test/e2e/plugin fails for one that it does not run.
type Action string

// Commands that only read.
const (
	Describe           Action = "Describe"
	ShowManifest       Action = "ShowManifest"
	ListClasses        Action = "ListClasses"
	ListNodes          Action = "ListNodes"
	ListPodsOnNode     Action = "ListPodsOnNode"
	ListControllers    Action = "ListControllers"
	ListDisks          Action = "ListDisks"
	ListCloudSnapshots Action = "ListCloudSnapshots"
	CheckDrain         Action = "CheckDrain"
	PlanMove           Action = "PlanMove"
	PlanEvacuation     Action = "PlanEvacuation"
)

// Commands that change something.
const (
	Delete                Action = "Delete"
	RetainPV              Action = "RetainPV"
	ReservePV             Action = "ReservePV"
	Adopt                 Action = "Adopt"
	AdoptDisk             Action = "AdoptDisk"
	SetDefaultClass       Action = "SetDefaultClass"
	UnsetDefaultClass     Action = "UnsetDefaultClass"
	AllowZones            Action = "AllowZones"
	AllowExpansion        Action = "AllowExpansion"
	Resize                Action = "Resize"
	LowerRequest          Action = "LowerRequest"
	RevertAttributesClass Action = "RevertAttributesClass"
	UpdateTemplate        Action = "UpdateTemplate"
	TaintOutOfService     Action = "TaintOutOfService"
	DetachDisk            Action = "DetachDisk"
	Move                  Action = "Move"
	ContinueMove          Action = "ContinueMove"
	AbortMove             Action = "AbortMove"
	FinishMove            Action = "FinishMove"
)

// commands take objects as a kube.Ref, which brings its -n along.
var commands = map[Action]string{
	Describe:           "kubectl describe %s",
	ShowManifest:       "kubectl get %s -o yaml",
	ListClasses:        "kubectl get storageclasses",
	ListNodes:          "kubectl get nodes -L " + driver.ZoneKey + "," + corev1.LabelInstanceTypeStable,
	ListPodsOnNode:     "kubectl get pods -A --field-selector spec.nodeName=%s",
	ListControllers:    "kubectl get deployments,daemonsets -A",
	ListDisks:          "kubectl platter disks -n %s",
	ListCloudSnapshots: "gcloud compute snapshots list --project %s --filter 'sourceDisk~%s$'",
	CheckDrain:         "kubectl platter drain-check -n %s",
	PlanMove:           "kubectl platter move %s %s --dry-run",
	PlanEvacuation:     "kubectl platter evacuate --zone %s -n %s --from-backup --dry-run",

	Delete:            "kubectl delete %s",
	RetainPV:          `kubectl patch %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`,
	ReservePV:         `kubectl patch %s -p '{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}'`,
	Adopt:             "kubectl platter adopt %s",
	AdoptDisk:         "kubectl platter adopt %s --disk %s",
	SetDefaultClass:   "kubectl annotate storageclass %s " + kube.DefaultClassAnnotation + "=true --overwrite",
	UnsetDefaultClass: "kubectl annotate storageclass %s " + kube.DefaultClassAnnotation + "- " + betaDefaultClass + "-",
	AllowZones: `kubectl patch %s -p '{"allowedTopologies":[{"matchLabelExpressions":` +
		`[{"key":"` + driver.ZoneKey + `","values":["%s"]}]}]}'`,
	AllowExpansion:        `kubectl patch %s -p '{"allowVolumeExpansion":true}'`,
	Resize:                "kubectl platter resize %s --to %s",
	LowerRequest:          `kubectl patch %s -p '{"spec":{"resources":{"requests":{"storage":"SIZE"}}}}'`,
	RevertAttributesClass: `kubectl patch %s -p '{"spec":{"volumeAttributesClassName":%s}}'`,
	UpdateTemplate:        "kubectl platter resize %s --update-template",
	TaintOutOfService:     "kubectl taint node %s " + corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute",
	DetachDisk:            "gcloud compute instances detach-disk %s --project %s --zone %s --disk %s --disk-scope %s",
	Move:                  "kubectl platter move %s %s",
	ContinueMove:          "kubectl platter move continue %s",
	AbortMove:             "kubectl platter move abort %s",
	FinishMove:            "kubectl platter move finish %s",
}

const betaDefaultClass = kube.BetaDefaultClassAnnotation

// Actions lists every kind of command that a finding can advise.
func Actions() []Action { return slices.Sorted(maps.Keys(commands)) }
