// Package usage asks the kubelets, through the API server, how full the volumes of their pods are.
// That works with any CSI driver, and needs no Prometheus.
package usage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const (
	// timeout is how long one kubelet may take to answer.
	timeout = 4 * time.Second
	// parallel is how many requests may be waiting, not counting those that have waited for slow.
	// Without that exception, the nodes of one dead zone would hold up all others.
	parallel = 64
	slow     = 100 * time.Millisecond
)

// Usage is how much of a filesystem is in use. The kubelet measures it every minute or two.
type Usage struct {
	UsedBytes      int64 `json:"usedBytes"`
	AvailableBytes int64 `json:"availableBytes"`
	InodesUsed     int64 `json:"inodesUsed"`
	InodesFree     int64 `json:"inodesFree"`
	// Time is when the kubelet measured.
	Time time.Time `json:"time,omitzero"`
}

// BytesPercent is rounded up and leaves out the blocks that are reserved for root, as df does.
func (u Usage) BytesPercent() int { return percent(u.UsedBytes, u.AvailableBytes) }

// InodesPercent is 0 for a filesystem that has no limit on inodes, such as btrfs.
func (u Usage) InodesPercent() int { return percent(u.InodesUsed, u.InodesFree) }

func percent(used, free int64) int {
	if used <= 0 {
		return 0
	}
	return int((100*used + used + free - 1) / (used + free))
}

// Report is what the kubelets said.
type Report struct {
	PVCs map[types.NamespacedName]Usage
	// NodeErrors says, by node, why its kubelet gave no answer.
	NodeErrors map[string]error
	// OutOfSpace holds the pods whose last crash logged "No space left on device".
	OutOfSpace map[types.NamespacedName]bool
	// Unchecked names the PVCs that have no figure and should, and says why. Only Measure sets it.
	Unchecked []string
}

// Read asks each node of the pods once. It also reads the last log lines of pods that keep crashing, because a kubelet
// reports no volumes for a pod without a running container. core is a client of the core API group.
func Read(ctx context.Context, core rest.Interface, pods []*corev1.Pod) Report {
	report := Report{
		PVCs: map[types.NamespacedName]Usage{}, NodeErrors: map[string]error{}, OutOfSpace: map[types.NamespacedName]bool{},
	}
	var mu sync.Mutex
	var forbidden error
	readNode := func(node string) {
		mu.Lock()
		err := forbidden
		mu.Unlock()
		var found map[types.NamespacedName]Usage
		if err == nil {
			found, err = readSummary(ctx, core, node)
		}
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(report.PVCs, found)
		if err != nil {
			report.NodeErrors[node] = err
		}
		if apierrors.IsForbidden(err) {
			forbidden = err
		}
	}
	var requests []func()
	asked := map[string]bool{}
	for _, pod := range pods {
		if node := pod.Spec.NodeName; !asked[node] {
			asked[node] = true
			requests = append(requests, func() { readNode(node) })
		}
		if container, ok := crashed(pod); ok {
			requests = append(requests, func() {
				if loggedNoSpace(ctx, core, pod, container) {
					mu.Lock()
					defer mu.Unlock()
					report.OutOfSpace[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = true
				}
			})
		}
	}
	runAll(requests)
	return report
}

func runAll(requests []func()) {
	var all sync.WaitGroup
	slots := make(chan struct{}, parallel)
	for _, request := range requests {
		slots <- struct{}{}
		all.Go(func() {
			release := sync.OnceFunc(func() { <-slots })
			defer release()
			defer time.AfterFunc(slow, release).Stop()
			request()
		})
	}
	all.Wait()
}

// summary is the part of the kubelet's Summary API that is about volumes. Decoding only that is much quicker.
type summary struct {
	Pods []struct {
		Volumes []struct {
			Usage
			PVC types.NamespacedName `json:"pvcRef"`
		} `json:"volume"`
	} `json:"pods"`
}

func readSummary(ctx context.Context, core rest.Interface, node string) (map[types.NamespacedName]Usage, error) {
	body, err := get(ctx, core.Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats/summary"))
	if err != nil {
		return nil, err
	}
	var stats summary
	if err := json.Unmarshal(body, &stats); err != nil {
		return nil, fmt.Errorf("read the kubelet's answer: %w", err)
	}
	found := map[types.NamespacedName]Usage{}
	for _, pod := range stats.Pods {
		for _, volume := range pod.Volumes {
			// A raw block volume has a capacity and nothing else.
			if volume.PVC.Name != "" && volume.UsedBytes+volume.AvailableBytes > 0 {
				found[volume.PVC] = volume.Usage
			}
		}
	}
	return found, nil
}

func get(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := request.SetHeader("Accept", "application/json, */*").MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("no answer in %s", timeout)
	} else if err != nil {
		return nil, err
	}
	return result.Raw()
}

// crashed returns a container of the pod that has failed and is not ready again.
func crashed(pod *corev1.Pod) (container string, ok bool) {
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			last := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			if !status.Ready && last != nil && last.ExitCode != 0 {
				return status.Name, true
			}
		}
	}
	return "", false
}

// loggedNoSpace is false if the log cannot be read. The pod's volumes then stay unmeasured, which callers report.
func loggedNoSpace(ctx context.Context, core rest.Interface, pod *corev1.Pod, container string) bool {
	// The container may have been started again since the pod was read, so its crash is in one of two logs.
	for _, previous := range []string{"false", "true"} {
		log, _ := get(ctx, core.Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("log").
			Param("container", container).Param("previous", previous).Param("tailLines", "50").Param("limitBytes", "65536"))
		if strings.Contains(strings.ToLower(string(log)), "no space left on device") {
			return true
		}
	}
	return false
}
